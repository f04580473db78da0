#!/usr/bin/env bash
# Builds the microkernels as the C library of davit_tiles.h, in FOLDER/TARGET/libdavit_tiles.a.
# usage: build-tiles.sh FOLDER [TARGET...]
set -euo pipefail

# A target's architecture, its -march, and its units from the most particular.
declare -A targets=(
    [cpu-x86_64-v3]="x86_64 x86-64-v3 avx"
    [cpu-x86_64-v4]="x86_64 x86-64-v4 avx"
    [cpu-x86_64-v4+avx512vnni]="x86_64 cascadelake vnni avx"
    [cpu-aarch64]="aarch64 armv8-a neon"
    [cpu-aarch64+dotprod]="aarch64 armv8-a+dotprod dotprod neon"
)
sources=$(cd "$(dirname "${BASH_SOURCE[0]}")/c" && pwd)
folder=$(realpath -m "$1")
shift
(($# > 0)) || set -- "${!targets[@]}"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for target; do
    read -r architecture march variants <<<"${targets[$target]}"
    read -ra units <<<"linkable matrices elementwise $variants support"
    clang=(clang --no-default-config "--target=$architecture-unknown-unknown-elf" "-march=$march" -fPIC -c)
    for unit in "${units[@]}"; do
        "${clang[@]}" -std=c23 -ffreestanding -Wall -Wextra -Werror -O1 -fwrapv -fwrapv-pointer -emit-llvm "$sources/$unit.c"
    done
    # Each routine comes from the first unit that has it.
    llvm-link --only-needed --internalize "${units[@]/%/.bc}" -o davit_tiles.bc
    "${clang[@]}" -O2 davit_tiles.bc
    mkdir -p "$folder/$target"
    llvm-ar rcs "$folder/$target/libdavit_tiles.a" davit_tiles.o
done

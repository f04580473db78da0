#!/usr/bin/env bash
# usage: build-rocm.sh SOURCE LLVM PREFIX
#
# Builds the ROCm device libraries with the clang that is installed under LLVM, and makes PREFIX an installation of
# them. SOURCE is their own tree, or ROCm's llvm-project.
set -euo pipefail

fail() {
    echo "$1" >&2
    exit 1
}

source=$1 llvm=$2 prefix=$3
for within in amd device-libs; do
    if [[ -d $source/$within ]]; then source=$source/$within; fi
done
[[ -f $source/CMakeLists.txt && -d $source/ocml && -f $source/LICENSE.TXT ]] ||
    fail "$1 is not the source of the ROCm device libraries: it needs CMakeLists.txt, LICENSE.TXT and ocml/"
command -v cmake >/dev/null || fail "building the ROCm device libraries needs cmake"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$prefix"
# The source asks CMake for clang's package, which comes only with clang's headers. It needs no more than the program.
cat >"$work/ClangConfig.cmake" <<'END'
add_executable(clang IMPORTED GLOBAL)
set_target_properties(clang PROPERTIES IMPORTED_LOCATION "${LLVM_TOOLS_BINARY_DIR}/clang")
END
export CLANG_NO_DEFAULT_CONFIG=1
{
    cmake -S "$source" -B "$work/build" -DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH="$llvm" \
        -DClang_DIR="$work" -DCLANG_OPTIONS_APPEND=-Wno-error -DCMAKE_INSTALL_PREFIX="$prefix" &&
        cmake --build "$work/build" --parallel "$(nproc)" &&
        cmake --install "$work/build"
} >&2 || fail "$1 does not build with $llvm/bin/clang; each release of ROCm is written for its own version of LLVM"
install -D -m 644 "$source/LICENSE.TXT" "$prefix/share/doc/ROCm-Device-Libs/LICENSE.TXT"

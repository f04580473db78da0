#!/usr/bin/env bash
# Names the models whose kernels differ between two builds, as a change that should alter no code must show none.
set -euo pipefail

if (($# < 3)); then
    echo "usage: [TARGET=cpu] compare-kernels.sh OLD_DAVIT NEW_DAVIT MODEL..." >&2
    exit 2
fi

# Values are renumbered in order of appearance, so that one which is made and never used is no difference.
kernels() {
    "$1" compile "$2" --emit kernel --target "${TARGET:-cpu}" 2>&1 |
        perl -pe '%seen = () if /^kernel/; s/%(\d+)/"%" . ($seen{$1} ||= 1 + keys %seen)/ge' || true
}

differing=0
for model in "${@:3}"; do
    lines=$(diff <(kernels "$1" "$model") <(kernels "$2" "$model") | grep -c '^[<>]' || true)
    if ((lines > 0)); then
        echo "$model: $lines lines differ"
        differing=$((differing + 1))
    fi
done
echo "$differing of $(($# - 2)) models differ"
((differing == 0))

#!/usr/bin/env bash
# Installs Davit in each way, and uses it from a clean folder. `./x test-install` runs this.
#
#   --release DIR   takes the release that `./x dist DIR` wrote, instead of making one
#   --quick         has `cargo install` and `pip install` use the dev profile and the usual build folder
#
# `cargo install --git` and `pip install git+...` see only what is committed.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
fixtures=$root/tests/fixtures/v1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

release=$work/built
how=(--target-dir "$CARGO_TARGET_DIR/install")
quick=
while (($# > 0)); do
    case $1 in
    --release) release=$(realpath "$2") && shift ;;
    --quick) how=(--debug --target-dir "$CARGO_TARGET_DIR") quick=1 ;;
    *) echo "usage: ./x test-install [--release DIR] [--quick]" >&2 && exit 2 ;;
    esac
    shift
done

# Goes on in a new folder that holds only the model.
begin() {
    echo "== $1"
    mkdir "$work/$1" && cd "$work/$1"
    cp "$fixtures/model.mlir" .
}

# Runs a command as a user would who has neither the toolchain nor a cache.
bare() { env --ignore-environment PATH=/usr/bin:/bin HOME="$PWD" "$@"; }

expect() {
    local printed
    printed=$("${@:2}")
    [[ $printed == *"$1"* ]] || { printf '%s printed\n%s\nand not\n%s\n' "${*:2}" "$printed" "$1" >&2 && exit 1; }
}

use_command() {
    local target
    for target in cpu wasm; do
        bare "$1" compile model.mlir --target "$target" -o "$target.dvm"
        expect '[25.5, 5.5]]' bare "$1" run "$target.dvm" --input 2x3xf32=1,2,3,4,5,6 --input 2x2xf32=1
    done
    # This needs the device libraries.
    echo 'func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %y = stablehlo.tanh %x : tensor<4xf32>
      return %y : tensor<4xf32> }' >tanh.mlir
    bare "$1" compile tanh.mlir --target rocm-gfx1100 -o rocm.dvm
    expect rocm-gfx1100 bare "$1" inspect rocm.dvm
}

# Installs the Python package from $1 in a new environment, and uses it and its command.
use_python_package() {
    python3 -m venv 'an environment'
    local bin="$PWD/an environment/bin"
    "$bin/python" -m pip install --quiet --disable-pip-version-check "$1"
    use_command "$bin/davit"
    expect "used  $PWD/an environment/" bare "$bin/davit" doctor
    cp "$root/tests/installed.py" .
    expect 'all is well' bare "$bin/python" installed.py "$minilm"
}

total='sum 22,1.5,49,9'
[[ $release != "$work/built" ]] || "$root/x" dist "$release"

begin 'the release archive'
tar --create --file davit.tar --directory "$release" .
mkdir 'un packed' && tar --extract --file davit.tar --directory 'un packed'
unpacked="$PWD/un packed"
use_command "$unpacked/bin/davit"
expect "$unpacked" bare "$unpacked/bin/davit" doctor
# Every link in its documents must lead somewhere.
while IFS=: read -r page link; do
    [[ -e $(dirname "$page")/$link ]] || { echo "$page links to $link, which is not shipped" >&2 && exit 1; }
done < <(grep --recursive --include='*.md' --exclude-dir=npm --only-matching --perl-regexp '\]\(\K(?!https?:)[^)#]+' "$unpacked")
# Whatever it loads must be the system's.
if bare ldd "$unpacked"/{bin/davit,lib/libdavit.so} | grep ' => ' | grep -Ev ' => (/usr)?/lib'; then exit 1; fi
# No file may name a folder of the machine that built it.
folders=("${CARGO_HOME:-$HOME/.cargo}/registry" "$CARGO_TARGET_DIR/debug" davit/toolchain)
if grep --recursive --files-with-matches --fixed-strings "${folders[@]/#/--regexp=}" "$unpacked"; then exit 1; fi

(($(stat --format=%s "$unpacked/lib/libdavit.so") < 1200000)) || { echo "libdavit.so exceeds 1.2 MB" >&2 && exit 1; }
cp "$fixtures/program.c" .
bare cc program.c -I "$unpacked/include" -L "$unpacked/lib" -ldavit -Wl,-rpath,"$unpacked/lib" -o shared
bare cc program.c -I "$unpacked/include" "$unpacked/lib/libdavit.a" -lm -o static
expect "$total" bare ./shared cpu.dvm
expect "$total" bare ./static cpu.dvm
echo 'func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }' >pixel.mlir
bare "$unpacked/bin/davit" compile pixel.mlir -o pixel.dvm
printf '\0\377\0' >pixel.rgb
bare cc "$unpacked/examples/c/classify.c" -I "$unpacked/include" "$unpacked/lib/libdavit.a" -lm -o classify
expect 'class 1: 2.429' bare ./classify pixel.dvm pixel.rgb
expect 'class 1: 2.429' cargo run --quiet --manifest-path "$unpacked/examples/rust/Cargo.toml" \
    --target-dir "$work/example" -- pixel.dvm pixel.rgb

begin 'the npm tarball'
cp "$fixtures/program.js" .
echo '{ "type": "module" }' >package.json
npm install --offline --no-audit --silent --cache .npm "./$(npm pack --silent --cache .npm "$release/npm")"
expect "$total" node program.js model.mlir
expect "$total" node program.js "$fixtures/wasm.dvm"

tools=$work/tools/bin
python3 -m venv "$work/tools"
"$tools/pip" install --quiet --disable-pip-version-check auditwheel huggingface_hub
minilm=$("$tools/python" -c 'from huggingface_hub import hf_hub_download as download
print(download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))')

begin 'the wheel'
wheel=$(echo "$release"/python/*.whl)
(($(stat --format=%s "$wheel") <= 65000000)) || { echo "the wheel exceeds 65 MB" >&2 && exit 1; }
"$tools/auditwheel" show "$wheel" | tr '\n' ' ' | grep 'consistent with the following platform tag: "manylinux' >/dev/null
use_python_package "$wheel"
if grep --recursive --files-with-matches --fixed-strings "${folders[@]/#/--regexp=}" 'an environment'/lib/*/*/davit*; then exit 1; fi

begin 'pip install'
DAVIT_QUICK=$quick use_python_package "git+file://$root"

begin 'cargo install'
cargo install --locked --git "file://$root" --root "$PWD/root" "${how[@]}" davit-cli
use_command "$PWD/root/bin/davit"

echo '== all the installations work'

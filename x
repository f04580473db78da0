#!/usr/bin/env bash
# Sets up what is missing, builds Davit, and runs it or its tests.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/davit
toolchain=$cache/toolchain
python=$cache/python/bin/python
CARGO_TARGET_DIR=$(realpath -ms "${CARGO_TARGET_DIR:-$cache/target}")
export CARGO_TARGET_DIR

usage() {
    cat >&2 <<'END'
usage: ./x run ARGS...      build, and run `davit ARGS...`
       ./x test [ARGS...]   run every test, or those that `cargo test ARGS...` chooses
       ./x python ARGS...   build the Python package, and run `python ARGS...` with it
       ./x test-python      test that package, and compare with ONNX Runtime and NumPy; it takes pytest's arguments
       ./x test-torch       test the back end of torch.compile, in the oldest Python that the package supports
       ./x test-web         run the tests of the npm package and the playground
       ./x test-install     install in each way, and use each from a clean folder
         --release DIR        take a release that is already written
         --quick              have `cargo install` and `pip install` reuse the build folder and its profile
       ./x www [--port N]   build the playground, and serve it on 127.0.0.1
       ./x bench [FILTER]   run the benchmarks
       ./x compare MODEL... time ONNX files beside ONNX Runtime; see `./x compare --help`
       ./x dist DIR         write a release: the command in DIR/bin, the libraries in DIR/lib and DIR/include,
                            the packages in DIR/npm and DIR/python, and the site DIR/www
         --rocm-source TREE   build its ROCm device libraries from their source
       ./x wheel DIR        write only the Python package, in DIR
       ./x env COMMAND...   run a command, such as cargo, with the toolchain
END
    exit 2
}

fail() {
    printf 'x: %s\n' "$@" >&2
    exit 1
}

has() { command -v "$1" >/dev/null; }

# Uses the machine's own Rust and LLVM, if they have all that the build needs.
use_system_tools() {
    has rustc && has cargo && has node || return 1
    [[ $(rustc --version) =~ ^rustc\ 1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 95)) || return 1
    [[ $(node --version) =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= 24)) || return 1
    [[ -d $(rustc --print sysroot)/lib/rustlib/wasm32-unknown-unknown ]] || return 1
    local config prefix
    for config in "${LLVM_SYS_221_PREFIX:-/nonexistent}/bin/llvm-config" llvm-config-22 llvm-config; do
        has "$config" && [[ $("$config" --version) == 22.* ]] || continue
        prefix=$("$config" --prefix)
        if [[ -x $prefix/bin/clang && -f $prefix/lib/liblldELF.a && -f $prefix/lib/libLLVMCore.a ]]; then
            export PATH=$prefix/bin:$PATH LLVM_SYS_221_PREFIX=$prefix
            return 0
        fi
    done
    return 1
}

# Whether the cached toolchain has every package that environment.yml lists, at its version.
toolchain_is_current() {
    local name version
    while IFS='=' read -r name version; do
        compgen -G "$toolchain/conda-meta/$name-${version:-[0-9]}*.json" >/dev/null || return 1
    done < <(sed -n '/^dependencies:/,$s/^  - //p' "$root/environment.yml")
}

# Makes the folder $1 from the list of packages $2.
create_environment() {
    local create
    if has micromamba; then
        create=(micromamba create --yes)
    elif has mamba; then
        create=(mamba env create --yes)
    elif has conda; then
        create=(conda env create --yes)
    else
        fail "Davit needs one of these:" \
            "  - micromamba, mamba or conda, with which this script installs the rest in $toolchain" \
            "  - Rust 1.95 or later with the wasm32-unknown-unknown target, Node.js 24, and LLVM 22 with clang and the" \
            "    static libraries of LLVM and lld (Debian: llvm-22-dev libpolly-22-dev liblld-22-dev clang-22)"
    fi
    echo "x: installing tools in $1" >&2
    rm -rf "$1"
    "${create[@]}" --prefix "$1" --file "$2" >&2
}

# DAVIT_TOOLCHAIN=conda passes over the machine's own tools.
set_up() {
    { has cc && has c++; } || fail "Davit needs a C and a C++ compiler (Debian: build-essential)"
    if ! toolchain_is_current && [[ ${DAVIT_TOOLCHAIN:-} != conda ]] && use_system_tools; then return; fi
    mkdir -p "$cache"
    # A second run waits for the first one's installation, and then finds it done.
    { flock 9 && { toolchain_is_current || create_environment "$toolchain" "$root/environment.yml"; }; } 9>"$cache/lock"
    export PATH=$toolchain/bin:$PATH LLVM_SYS_221_PREFIX=$toolchain
}

cargo_here() { (cd "$root" && cargo "$@"); }

# Naming the tests gives every dependency the features that it has under `./x test`, so that it is built only once.
build() { cargo_here build --package={davit-cli,davit-tests} --bin davit "$@"; }

# Only Davit's own crates gain from a release's settings, so the dependencies are those of the usual build.
for_release=(--config=profile.dev.{opt-level=3,debug-assertions=false,overflow-checks=false,incremental=false})
[[ -z ${DAVIT_QUICK:-} ]] || for_release=()

# Puts on PYTHONPATH the package as it is in the checkout, over the usual build.
link_python_package() {
    local folder=$CARGO_TARGET_DIR/python
    build --package=davit-python --lib "$@"
    rm -rf "$folder"
    mkdir -p "$folder"
    cp --recursive --symbolic-link "$root/python/davit" "$folder"
    ln --symbolic "$CARGO_TARGET_DIR/debug/libdavit_python.so" "$folder/davit/_native.abi3.so"
    export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
}

# The tools that build and check the npm package.
install_web_tools() {
    [[ $root/node_modules/.package-lock.json -nt $root/package-lock.json ]] || (cd "$root" && npm ci >&2)
}

build_package() {
    install_web_tools
    node "$root/web/build.ts" "$@"
}

# Runs Vite's command $1 over the package in $2, with the site in $3.
vite() {
    DAVIT_PACKAGE=$2 "$root/node_modules/.bin/vite" "$1" "$root/www" --outDir "$(realpath -m "$3")" "${@:4}"
}

# The package is tested in the oldest Node that it supports, too.
oldest_node() {
    local node
    for node in $(type -ap node); do
        [[ $("$node" --version) == v20.* ]] && echo "$node" && return
    done
    [[ -x $cache/node20/bin/node ]] || create_environment "$cache/node20" "$root/web/test/environment.yml"
    echo "$cache/node20/bin/node"
}

# Installs the Debian packages after $1, which says who needs what.
install_packages() {
    local apt=(apt-get --quiet --yes)
    ((EUID == 0)) || apt=(sudo --non-interactive "${apt[@]}")
    { has apt-get && "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${@:2}"; } >&2 ||
        fail "$1 (Debian: ${*:2})"
}

# Makes the folder $1 a virtual environment with the requirements $2.
create_venv() {
    cmp --quiet "$2" "$1/installed" && return
    python3 -m venv --clear "$1" || fail "this needs Python 3 with venv (Debian: python3-venv)"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --requirement "$2" >&2
    cp "$2" "$1/installed"
}

# ONNX Runtime and the other packages that tests and benchmarks compare Davit with.
install_python_tools() { create_venv "$cache/python" "$root/tests/python/requirements.txt"; }

install_browsers() {
    has chromium || has chromium-browser || has google-chrome ||
        install_packages "the browser tests need Chromium" chromium
    has firefox-esr || has firefox || install_packages "the browser tests need Firefox" firefox-esr
}

install_vulkan() {
    local share=/usr/share/vulkan tools=$cache/spirv-tools
    [[ -x $tools/bin/spirv-val ]] || create_environment "$tools" "$root/tests/spirv-environment.yml"
    PATH=$tools/bin:$PATH
    if compgen -G "$share/icd.d/lvp_icd*" >/dev/null &&
        [[ -f $share/explicit_layer.d/VkLayer_khronos_validation.json ]]; then return; fi
    install_packages "the GPU tests need lavapipe and Vulkan's validation layer" \
        libvulkan1 mesa-vulkan-drivers vulkan-validationlayers
}

install_qemu() {
    has qemu-aarch64 || install_packages "the tests of other CPUs need qemu" qemu-user
}

# Writes into the release $1 the C libraries, and the Rust crate with the two beneath it.
ship_libraries() {
    local built=$CARGO_TARGET_DIR/library crates=$1/lib/rust
    cargo_here rustc --package davit-c --features vulkan --profile library --crate-type cdylib,staticlib
    install -D "$built/libdavit_c.so" "$1/lib/libdavit.so"
    strip --strip-debug --remove-section=.llvmbc -o "$1/lib/libdavit.a" "$built/libdavit_c.a"
    install -D --mode 644 "$root/native-host/embed-c/include/davit.h" "$1/include/davit.h"
    "$root/bitcode/build-tiles.sh" "$1/lib/tiles"
    install --mode 644 "$root/bitcode/include/davit_tiles.h" "$1/include"
    rm -rf "$crates"
    mkdir -p "$crates"
    cp -r "$root/native-host/embed" "$crates/davit"
    cp -r "$root/native-host/runtime" "$root/compiler-core/ir" "$crates"
    sed -e '/^members/c members = ["davit", "ir", "runtime"]' -e 's#path = "[a-z-]*/#path = "#' \
        -e '/^.workspace.lints/{N;q}' "$root/Cargo.toml" >"$crates/Cargo.toml"
}

# Writes the examples into the release $1, which they then use in place of a checkout.
ship_examples() {
    tar --create --directory "$root" --exclude={node_modules,package-lock.json,model,target} examples | tar --extract --directory "$1"
    sed -i 's#native-host/embed#lib/rust/davit#' "$1/examples/rust/Cargo.toml"
    sed -i -e '\#^../../x dist#d' -e 's#/tmp/davit/npm#../../npm#' "$1"/examples/*/README.md
}

# Blanks this machine's folders in files of a release, where messages of panics and the search for ROCm name them.
# rustc's --remap-path-prefix would do it at the cost of a second build of every dependency.
forget_folders() (
    export LC_ALL=C
    for folder in "${CARGO_HOME:-$HOME/.cargo}/registry/" "$CARGO_TARGET_DIR/debug/" "$cache/"; do
        sed -i "s#${folder//[^[:alnum:]\/]/.}#${folder//[^\/]/_}#g" "$@"
    done
)

# Writes the wheel into the folder $1, with the ROCm device libraries that are installed under $2.
ship_wheel() {
    local tools=$cache/maturin/bin work=$CARGO_TARGET_DIR/wheel
    create_venv "$cache/maturin" "$root/python/requirements.txt"
    rm -rf "$work"
    mkdir -p "$1"
    (cd "$root" && PATH=$tools:$PATH maturin build --locked --profile dev "${for_release[@]}" --strip \
        --compression-method stored --out "$work")
    "$tools/wheel" unpack --dest "$work" "$work"/*.whl >&2
    "$root/bitcode/stage-rocm.sh" "$2" "$work"/*/davit || fail "install them there"
    forget_folders "$work"/*/davit/_native.abi3.so
    "$tools/wheel" pack --dest-dir "$1" "$work"/*/ >&2
}

# Builds the ROCm device libraries from the tree $1, and installs them in $2.
build_rocm() {
    local tools=$cache/rocm-tools llvm=$LLVM_SYS_221_PREFIX
    [[ -x $tools/bin/cmake ]] || create_environment "$tools" "$root/bitcode/rocm-environment.yml"
    # A tree that runs this pass is older than the toolchain's LLVM, which has dropped it.
    if grep -qs amdgpu-unify-metadata "$1"/{,amd/device-libs/,device-libs/}cmake/OCL.cmake; then llvm=$tools; fi
    PATH=$tools/bin:$PATH "$root/bitcode/build-rocm.sh" "$1" "$llvm" "$2"
}

test_web() {
    install_browsers
    export DAVIT_PACKAGE=$CARGO_TARGET_DIR/npm DAVIT_COMMAND=$CARGO_TARGET_DIR/debug/davit DAVIT_OLDEST_NODE
    DAVIT_OLDEST_NODE=$(oldest_node)
    build_package "$DAVIT_PACKAGE"
    export DAVIT_SITE=$CARGO_TARGET_DIR/www
    vite build "$DAVIT_PACKAGE" "$DAVIT_SITE" --logLevel warn
    (cd "$root" && node --test --test-concurrency=1 --test-timeout=300000 '{web,www}/test/*.test.ts')
}

test_python() {
    install_vulkan
    install_python_tools
    link_python_package
    (cd "$root" && DAVIT_COMMAND=$CARGO_TARGET_DIR/debug/davit "$python" -B -m pytest "$@")
}

# PyTorch comes from conda-forge, since its wheel brings gigabytes of CUDA.
test_torch() {
    local wanted=$root/tests/torch/environment.yml
    if ! cmp --quiet "$wanted" "$cache/torch/installed"; then
        create_environment "$cache/torch" "$wanted"
        cp "$wanted" "$cache/torch/installed"
    fi
    link_python_package
    (cd "$root" && "$cache/torch/bin/python" -B -m pytest --override-ini=addopts= -p no:cacheprovider tests/torch "$@")
}

verb=${1:-}
shift || usage
case $verb in
run)
    set_up
    # A first build takes minutes, so it shows its progress.
    if [[ -x $CARGO_TARGET_DIR/debug/davit ]]; then build --quiet; else build; fi
    exec "$CARGO_TARGET_DIR/debug/davit" "$@"
    ;;
test)
    set_up
    install_vulkan
    install_qemu
    # The end-to-end tests run all of these.
    build --package={davit-c,classify} --lib --bins --example native-davit
    cargo_here test --workspace "$@"
    [[ $* == "" || $* == --locked ]] || exit 0
    test_python
    test_torch
    test_web
    ;;
test-install)
    set_up
    "$root/tests/install.sh" "$@"
    ;;
python)
    set_up
    install_python_tools
    link_python_package --quiet
    exec "$python" -B "$@"
    ;;
test-python)
    set_up
    test_python "$@"
    ;;
test-torch)
    set_up
    test_torch "$@"
    ;;
test-web)
    set_up
    build
    test_web
    ;;
www)
    set_up
    build_package "$CARGO_TARGET_DIR/npm"
    vite build "$CARGO_TARGET_DIR/npm" "$CARGO_TARGET_DIR/www" --logLevel warn
    vite preview "$CARGO_TARGET_DIR/npm" "$CARGO_TARGET_DIR/www" "$@"
    ;;
bench)
    set_up
    build
    cargo_here bench --profile dev --package davit-tests --bench models --bench microkernels -- "$@"
    ;;
compare)
    set_up
    build --quiet
    install_python_tools
    exec "$python" "$root/tests/benches/compare.py" --davit "$CARGO_TARGET_DIR/debug/davit" "$@"
    ;;
dist)
    if [[ ${1:-} == --rocm-source ]]; then set -- "${@:3}" "${@:1:2}"; fi
    (($# == 1)) || [[ $# == 3 && $2 == --rocm-source ]] || usage
    set_up
    mkdir -p "$1/bin"
    rocm=$LLVM_SYS_221_PREFIX
    if (($# == 3)); then
        rocm=$CARGO_TARGET_DIR/rocm-device-libs
        build_rocm "$3" "$rocm"
    fi
    "$root/bitcode/stage-rocm.sh" "$rocm" "$1/bin" || fail "install them there, or pass --rocm-source"
    build "${for_release[@]}"
    install --strip "$CARGO_TARGET_DIR/debug/davit" "$1/bin/davit"
    ship_wheel "$1/python" "$rocm"
    ship_libraries "$1"
    ship_examples "$1"
    build_package "$1/npm" --release
    forget_folders "$1/bin/davit" "$1"/lib/libdavit.{so,a} "$1"/npm/*.wasm
    vite build "$1/npm" "$1/www" --logLevel warn
    cp -r "$root"/{LICENSE,README.md,docs} "$1"
    ;;
wheel)
    (($# == 1)) || usage
    set_up
    ship_wheel "$1" "$LLVM_SYS_221_PREFIX"
    ;;
env)
    (($# > 0)) || usage
    set_up
    exec "$@"
    ;;
*) usage ;;
esac

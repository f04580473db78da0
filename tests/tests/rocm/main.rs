//! The ROCm targets. The ignored tests need what `.ci/rocm.sh` provides: a gfx1100, or Debian's old device libraries.

mod code;
mod hip;
mod libraries;
mod schedule;
mod search;

use std::fs;
use std::path::{Path, PathBuf};

use davit_llvm::amdgpu::{Math, Options};
use davit_tests::{Folder, assert_says, folder_with, programs};

/// The device libraries that the build staged.
fn staged() -> PathBuf {
    Path::new(Folder::new(&[]).command("").get_program()).with_file_name("davit_platform_libs/rocm")
}

/// Makes a folder of links to those libraries in `from` whose names `keep` accepts.
fn link_libraries(from: &Path, to: &Path, keep: impl Fn(&str) -> bool) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if keep(entry.file_name().to_str().unwrap()) {
            std::os::unix::fs::symlink(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

fn gfx1100() -> Options {
    Options { chip: "gfx1100".into(), wave: 32, code_object_version: 5, math: Math::default() }
}

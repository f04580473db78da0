//! Finds files and targets, and runs other programs: C compilers, and what they make.

use std::path::{Path, PathBuf};
use std::process::Command;

use davit_driver::{Backend, Registry, Target};
use davit_ir::machine::{Cpu, Machine};

/// A path from the root of the checkout.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A path in cargo's folder for this profile. A test is PROFILE/deps/NAME.
pub fn built(path: &str) -> PathBuf {
    let found = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(path);
    assert!(found.exists(), "{} is not built; run the tests with `./x test`", found.display());
    found
}

/// Runs a command that must succeed, and returns what it wrote.
#[track_caller]
pub fn output(command: &mut Command) -> Vec<u8> {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; `./x test` installs it"));
    let said = [&output.stderr, &output.stdout].map(|bytes| String::from_utf8_lossy(&bytes[..bytes.len().min(4000)]));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, said.join("\n"));
    output.stdout
}

pub fn target(name: &str) -> Target {
    Registry::new(None).select_one(&[name.into()]).unwrap()
}

pub fn processor(target: &Target) -> (&Machine, &Cpu) {
    let Backend::Llvm { machine, cpu } = &target.backend else { panic!("{} is no CPU", target.name) };
    (machine, cpu)
}

/// clang, for freestanding C on a CPU target.
pub fn clang(target: &Target) -> Command {
    let mut command = Command::new("clang");
    command.args("--no-default-config -std=c23 -ffreestanding -O1 -Wall -Wextra -Werror".split(' '));
    command.arg(format!("--target={}", processor(target).1.triple));
    command.args(["bitcode/c", "tests/c"].map(|folder| format!("-I{}", source(folder).display())));
    command
}

/// An object from a file of `tests/c` that calls microkernels, which the compiler's own linker supplies.
pub fn with_microkernels(target: &Target, file: &str, options: &[&str]) -> Vec<u8> {
    let (machine, cpu) = processor(target);
    let mut command = clang(target);
    command.arg(format!("-DREGISTERS={}", machine.vector_registers)).args(options);
    let bitcode = output(command.args(["-fwrapv", "-emit-llvm", "-c", "-o-"]).arg(source("tests/c").join(file)));
    davit_llvm::compile_bitcode(&bitcode, cpu).unwrap()
}

//! Builds and runs C programs over `libdavit.so`.

use std::process::Command;

use crate::Folder;
use crate::tools::{built, output, source};

pub const INCLUDE: &str = "native-host/embed-c/include";

/// Builds a file of the checkout as the folder's `program`.
pub fn build(folder: &Folder, file: &str) {
    build_with(folder, file, INCLUDE);
}

pub fn build_with(folder: &Folder, file: &str, include: &str) {
    std::os::unix::fs::symlink(built("libdavit_c.so"), folder.path("libdavit.so")).unwrap();
    let mut command = Command::new("cc");
    command.args("-std=c99 -Wall -Wextra -Werror -pedantic -pthread -I".split(' ')).arg(source(include));
    command.arg(source(file)).args("-L. -ldavit -lm -Wl,-rpath,$ORIGIN -o program".split(' '));
    output(command.current_dir(folder.path("")));
}

/// Runs a command line, in which spaces separate the words, in the folder.
pub fn run(folder: &Folder, line: &str) -> String {
    let mut words = line.split(' ');
    String::from_utf8(output(Command::new(words.next().unwrap()).args(words).current_dir(folder.path("")))).unwrap()
}

//! Runs the built `davit` command in a temporary folder.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// Which build of the command to run.
#[derive(Clone, Copy, Debug)]
pub enum Build {
    /// The one that ships, whose core runs under wasmtime.
    Shipped,
    /// The example whose core is linked natively.
    Native,
}

pub struct Folder {
    folder: TempDir,
    program: PathBuf,
}

impl Folder {
    pub fn new(files: &[(&str, &[u8])]) -> Folder {
        Folder::with_build(Build::Shipped, files)
    }

    pub fn with_build(build: Build, files: &[(&str, &[u8])]) -> Folder {
        let program = crate::tools::built(match build {
            Build::Shipped => "davit",
            Build::Native => "examples/native-davit",
        });
        let folder = Folder { folder: TempDir::new().unwrap(), program };
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &[u8]) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// `davit`, with arguments that spaces separate.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments.split_whitespace()).current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    /// Runs a command that must succeed, and returns what it printed.
    #[track_caller]
    pub fn succeed(&self, arguments: &str) -> String {
        self.succeed_with_input(arguments, b"")
    }

    #[track_caller]
    pub fn succeed_with_input(&self, arguments: &str, input: &[u8]) -> String {
        let mut command = self.command(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "davit {arguments}: {}\n{errors}", output.status);
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a command that must end with status 1 and change no file, and returns its message.
    #[track_caller]
    pub fn refuse(&self, arguments: &str) -> String {
        let before = self.contents();
        let output = self.command(arguments).output().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(1), "davit {arguments}\n{errors}");
        assert!(self.contents() == before, "davit {arguments} changed a file");
        errors
    }

    fn contents(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let paths = fs::read_dir(&self.folder).unwrap().map(|entry| entry.unwrap().path());
        let mut contents: Vec<_> = paths.map(|path| (path.clone(), fs::read(path).ok())).collect();
        contents.sort();
        contents
    }
}

/// A folder that holds only `model.mlir`.
pub fn folder_with(program: &str) -> Folder {
    Folder::new(&[("model.mlir", program.as_bytes())])
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(message.contains(part), "`{part}` is not in:\n{message}"));
}

//! Colour and progress appear on a terminal, and nowhere else.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};

use davit_tests::samples::dense_folder;

/// What a command shows when its standard error is a terminal.
fn on_terminal(mut command: Command, variables: &[(&str, &str)]) -> String {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the two descriptors are new, and have no other owner.
    #[allow(unsafe_code)]
    let (mut screen, terminal) = unsafe {
        assert_eq!(libc::openpty(&raw mut ours, &raw mut theirs, null_mut(), null(), null()), 0);
        (File::from_raw_fd(ours), OwnedFd::from_raw_fd(theirs))
    };
    command.env_clear().env("TERM", "xterm").envs(variables.iter().copied());
    let mut child = command.stdout(Stdio::null()).stderr(terminal).spawn().unwrap();
    drop(command);
    let mut shown = String::new();
    // A terminal ends with an error, once nothing holds its other side.
    screen.read_to_string(&mut shown).unwrap_err();
    child.wait().unwrap();
    shown
}

#[test]
fn errors_are_coloured_unless_the_user_objects() {
    let folder = dense_folder();
    for arguments in ["run typo.mlir", "run --typo"] {
        assert!(on_terminal(folder.command(arguments), &[]).contains("\x1b["));
        for objection in [("NO_COLOR", "1"), ("TERM", "dumb")] {
            let plain = on_terminal(folder.command(arguments), &[objection]);
            assert!(plain.starts_with("error: ") && !plain.contains('\x1b'), "{plain:?}");
        }
    }
}

/// A benchmark lasts for a second, if a million calls take that long.
#[test]
fn long_work_shows_a_line_and_erases_it() {
    let folder = dense_folder();
    let bench = || folder.command("bench model.mlir --target vm");
    let shown = on_terminal(bench(), &[]);
    assert!(shown.contains("timing... ") && shown.ends_with("\r\x1b[K"), "{shown:?}");
    assert_eq!(bench().output().unwrap().stderr, b"");
}

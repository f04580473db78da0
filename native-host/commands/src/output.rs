//! Everything that the command writes: files, whole or not at all, and the standard streams.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use davit_ir::{Diagnostic, Result, ensure};
use rustix::fs::{AtFlags, CWD};

/// Refuses an output that would take the place of one of the files that it is made from.
pub fn spare<'a>(output: &Path, mut sources: impl Iterator<Item = &'a PathBuf>) -> Result<()> {
    let identity = |path: &Path| {
        let file = fs::metadata(path).ok().filter(|found| found.is_file() && path != "-")?;
        Some((file.dev(), file.ino()))
    };
    sources.try_for_each(|source| {
        let is_lost = identity(output).is_some_and(|output| Some(output) == identity(source));
        ensure!(!is_lost, "the output would replace {}, which it is made from; give it another name", source.display());
        Ok(())
    })
}

/// Has `produce` write the file at `path`, or standard output for `-`.
///
/// A file is written beside its place and then renamed, so a failure leaves what was there before.
pub fn write_file(path: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let buffered = |sink: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(256 << 10, sink);
        produce(&mut out)?;
        out.flush()
    };
    let outcome = if path == Path::new("-") {
        buffered(&mut io::stdout().lock())
    } else {
        destination(path).and_then(|found| match found {
            Some(place) => replace(&place, buffered),
            None => buffered(&mut fs::OpenOptions::new().append(true).open(path)?),
        })
    };
    match outcome.map_err(io::Error::downcast::<Diagnostic>) {
        Ok(()) => Ok(()),
        Err(Ok(diagnostic)) => Err(diagnostic),
        // The reader has seen enough, as `head` does.
        Err(Err(error)) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(Err(error)) => Err(Diagnostic::invalid(format!("cannot write {}: {error}", path.display()))),
    }
}

/// The place that `path` leads to, so that a symbolic link stays a link.
///
/// There is none for what must not be replaced: a device, a pipe, a folder, or an open stream such as `/dev/stdout`.
fn destination(path: &Path) -> io::Result<Option<PathBuf>> {
    match fs::metadata(path) {
        Ok(found) if !found.is_file() => return Ok(None),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut place = std::path::absolute(path)?;
    while let Ok(next) = fs::read_link(&place) {
        let folder = place.parent().unwrap_or(&place).canonicalize()?;
        if folder.starts_with("/proc") {
            return Ok(None);
        }
        place = folder.join(next);
    }
    Ok(Some(place))
}

fn replace(place: &Path, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let folder = place.parent().unwrap_or(place);
    // It has no name until it is whole, so nothing is left of it if the process is killed.
    let mut draft = tempfile::tempfile_in(folder)?;
    produce(&mut draft)?;
    let named = tempfile::Builder::new().prefix(".davit-").make_in(folder, |name| give_name(&mut draft, name))?;
    if let Ok(earlier) = fs::metadata(place) {
        named.as_file().set_permissions(earlier.permissions())?;
        // Some file systems report a full disk only now, and a crash must not cost both files.
        named.as_file().sync_data()?;
    }
    named.persist(place)?;
    Ok(())
}

/// Links a file that has no name or, where the system cannot, copies it.
fn give_name(draft: &mut fs::File, name: &Path) -> io::Result<fs::File> {
    let handle = format!("/proc/self/fd/{}", draft.as_raw_fd());
    if rustix::fs::linkat(CWD, handle, CWD, name, AtFlags::SYMLINK_FOLLOW).is_ok() {
        return draft.try_clone();
    }
    let mut copy = fs::File::create_new(name)?;
    let copied = draft.rewind().and_then(|()| io::copy(draft, &mut copy));
    copied.map(|_| copy).inspect_err(|_| drop(fs::remove_file(name)))
}

/// Writes to standard output.
pub fn print(text: &str) -> Result<()> {
    write_file(Path::new("-"), |out| out.write_all(text.as_bytes()))
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(&format!("{value:#}\n"))
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Whether standard error is a terminal that obeys escape codes.
pub fn has_terminal() -> bool {
    io::stderr().is_terminal() && env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

pub fn note(text: &str) {
    remark(&format!("note: {}\n", plain(text)));
}

/// Text from a user's file, with nothing in it that a terminal would obey.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Such as `1 input` or `2 inputs`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file that once had a name cannot be linked, as on a file system without unnamed files.
    #[test]
    fn a_draft_that_cannot_be_linked_is_copied() {
        let folder = tempfile::tempdir().unwrap();
        let (mut draft, name) = (tempfile::NamedTempFile::new().unwrap().into_file(), folder.path().join("out"));
        draft.write_all(b"whole").unwrap();
        give_name(&mut draft, &name).unwrap();
        assert_eq!(fs::read(name).unwrap(), b"whole");
    }
}

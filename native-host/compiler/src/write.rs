//! Writes files, whole or not at all.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use davit_driver::Summary;
use davit_ir::dvm::Variant;
use davit_ir::{Diagnostic, Result, ensure};
use rustix::fs::{AtFlags, CWD};

use crate::files::Sources;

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

/// Streams a `.dvm`, as [`davit_driver::write_module`] does.
pub fn module(
    out: &mut dyn Write,
    sources: &Sources,
    summary: &Summary,
    tensor_program: Option<&str>,
    variants: &[Variant<Vec<u8>>],
) -> io::Result<()> {
    // The system's error says more than a diagnostic can carry, such as that a pipe's reader has left.
    let mut failure = None;
    let mut sink =
        |bytes: &[u8]| out.write_all(bytes).map_err(|error| Diagnostic::invalid(failure.insert(error).to_string()));
    let outcome = davit_driver::write_module(&mut sink, sources, summary, tensor_program, variants);
    outcome.map_err(|diagnostic| failure.unwrap_or_else(|| io::Error::other(diagnostic)))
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

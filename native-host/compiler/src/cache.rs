//! Keeps the results of compiling in a folder, for later processes.
//!
//! An entry is one file, named by its key: a checksum, and then the value. It is written whole and renamed into place,
//! so processes need no lock. An entry that cannot be read, or written, only costs the time to compile.

use std::fs::{self, DirBuilder};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use blake3::{Hasher, OUT_LEN};
use davit_ir::{Diagnostic, Result};
use davit_runtime::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::write::write_file;

/// Only such files are ever removed from the folder.
const EXTENSION: &str = "davit-cache";

pub type Digest = [u8; OUT_LEN];

pub struct Cache {
    /// Without one, nothing is kept.
    pub folder: Option<PathBuf>,
    /// Beyond this, the entries that were used longest ago are removed.
    pub limit_bytes: u64,
    /// Differs between any two compilers that might give different code.
    pub version: &'static str,
}

/// A file is read in pieces, so that none of its pages count as this process's memory.
pub fn digest(bytes: &Bytes) -> Result<Digest> {
    const PIECE_BYTES: usize = 256 << 10;
    let (mut hasher, mut buffer) = (Hasher::new(), vec![0; bytes.len().min(PIECE_BYTES)]);
    for start in (0..bytes.len()).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(bytes.len() - start).min(PIECE_BYTES)];
        bytes.read(start as u64, piece)?;
        hasher.update(piece);
    }
    Ok(hasher.finalize().into())
}

impl Cache {
    /// The value that was kept for `key`, or else the one that `make` gives.
    pub fn get<T: Serialize + DeserializeOwned>(
        &self,
        key: &impl Serialize,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(folder) = &self.folder else { return make() };
        let key = blake3::hash(&davit_driver::encode(&(self.version, key)));
        let path = folder.join(key.to_hex().as_str()).with_extension(EXTENSION);
        if let Some(value) = read(&path, key.as_bytes()) {
            return Ok(value);
        }
        let value = make()?;
        let _ = self.write(folder, &path, key.as_bytes(), &davit_driver::encode(&value));
        Ok(value)
    }

    fn write(&self, folder: &Path, path: &Path, key: &Digest, value: &[u8]) -> Result<()> {
        if (OUT_LEN + value.len()) as u64 <= self.limit_bytes {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
            made.map_err(|error| Diagnostic::invalid(error.to_string()))?;
            // Whatever is there is of no use, and a link must not be followed.
            let _ = fs::remove_file(path);
            write_file(path, |out| {
                out.write_all(blake3::keyed_hash(key, value).as_bytes()).and_then(|()| out.write_all(value))
            })?;
        }
        self.trim(folder);
        Ok(())
    }

    fn trim(&self, folder: &Path) {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let measured = |path: PathBuf| {
            let facts = fs::metadata(&path).ok().filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
            Some((facts.modified().ok()?, facts.len(), path))
        };
        let (mut entries, mut total) = (Vec::from_iter(paths.filter_map(measured)), 0);
        entries.sort();
        for (_, bytes, path) in entries.into_iter().rev() {
            total += bytes;
            if total > self.limit_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path, key: &Digest) -> Option<T> {
    let (mut file, mut content) = (fs::File::open(path).ok()?, Vec::new());
    // It holds machine code, so another user's is not taken.
    file.metadata().ok().filter(|facts| facts.is_file() && [0, user()].contains(&facts.uid()))?;
    file.read_to_end(&mut content).ok()?;
    let (_, value) =
        content.split_first_chunk().filter(|(checksum, value)| blake3::keyed_hash(key, value) == **checksum)?;
    let _ = file.set_modified(SystemTime::now());
    davit_driver::decode(value).ok()
}

#[allow(unsafe_code)]
fn user() -> u32 {
    // SAFETY: it has no conditions, and cannot fail.
    unsafe { libc::geteuid() }
}

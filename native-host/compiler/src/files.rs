//! The files that a compilation reads, and the ones among them that the core may read.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use davit_driver::{Format, Source};
use davit_ir::{Diagnostic, Result, SourceId};
use davit_runtime::{Buffer, Bytes};

#[derive(Clone)]
pub struct File {
    /// For messages.
    pub name: String,
    /// Standard input has none.
    pub path: Option<PathBuf>,
    pub bytes: Bytes,
}

impl File {
    /// Maps a file, or reads it if it is a stream. `-` is standard input.
    pub fn open(path: &Path) -> Result<File> {
        let standard_input = path == Path::new("-");
        let name = if standard_input { "<stdin>".into() } else { path.display().to_string() };
        let bytes = if standard_input {
            read_stream(io::stdin())
        } else {
            fs::File::open(path).and_then(|file| match Bytes::map(&file) {
                Ok(bytes) if !bytes.is_empty() => Ok(bytes),
                _ => read_stream(file),
            })
        };
        let bytes = bytes.map_err(|error| Diagnostic::invalid(format!("cannot read {name}: {error}")))?;
        Ok(File { name, path: (!standard_input).then(|| path.into()), bytes })
    }

    pub fn from_slice(name: &str, content: &[u8]) -> Result<File> {
        Ok(File { name: name.into(), path: None, bytes: Buffer::copy_of(content)?.into() })
    }

    pub fn format(&self) -> Format {
        Format::sniff(&self.bytes[..self.bytes.len().min(Format::HEAD_BYTES)])
    }

    /// Turns a model in MLIR bytecode, or in UTF-16, into the text that the core reads.
    pub fn into_model(self) -> Result<File> {
        if !self.format().holds_bytecode() {
            return self.into_utf8();
        }
        let text = davit_bytecode::to_text(&self.bytes).map_err(|error| error.within(&self.name))?;
        Ok(File { bytes: Buffer::copy_of(text.as_bytes())?.into(), ..self })
    }

    /// Turns UTF-16, which PowerShell's `>` writes, into UTF-8, and leaves anything else as it is.
    pub fn into_utf8(self) -> Result<File> {
        // Without a byte-order mark, it starts with two characters of ASCII.
        let encoding = match self.bytes[..] {
            // UTF-32.
            [0xff, 0xfe, 0, 0, ..] => return Ok(self),
            [0xff, 0xfe, ..] | [b'\t'..=b'~', 0, b'\t'..=b'~', 0, ..] => encoding_rs::UTF_16LE,
            [0xfe, 0xff, ..] | [0, b'\t'..=b'~', 0, b'\t'..=b'~', ..] => encoding_rs::UTF_16BE,
            _ => return Ok(self),
        };
        let bytes = Buffer::copy_of(encoding.decode(&self.bytes).0.as_bytes())?.into();
        Ok(File { bytes, ..self })
    }
}

fn read_stream(stream: impl Read) -> io::Result<Bytes> {
    /// Keeps an endless stream, such as `/dev/zero`, from taking all memory.
    const LIMIT: u64 = 2 << 30;
    let mut content = Vec::new();
    if stream.take(LIMIT).read_to_end(&mut content)? as u64 == LIMIT {
        return Err(io::Error::other("it exceeds the limit of 2 GiB for a stream; save it as a file"));
    }
    Ok(Buffer::copy_of(&content).map_err(io::Error::other)?.into())
}

/// All that the core can see of the world.
#[derive(Clone, Default)]
pub struct Sources(Arc<Vec<Bytes>>);

impl Sources {
    pub(crate) fn add(&mut self, name: &str, bytes: &Bytes) -> Source {
        let id = SourceId(self.0.len() as u32);
        Arc::make_mut(&mut self.0).push(bytes.clone());
        Source { id, name: name.into(), bytes: bytes.len() as u64 }
    }

    pub(crate) fn all(&self) -> &[Bytes] {
        &self.0
    }

    pub(crate) fn get(&self, source: SourceId) -> Result<&Bytes> {
        self.0.get(source.0 as usize).ok_or_else(|| Diagnostic::bug(format!("there is no source {}", source.0)))
    }
}

impl davit_ir::Sources for Sources {
    fn read(&self, source: SourceId, offset: u64, into: &mut [u8]) -> Result<()> {
        self.get(source)?.read(offset, into)
    }
}

//! NumPy's `.npz` format: a zip archive of `.npy` files, compressed or not.

use std::collections::BTreeSet;
use std::io::{self, Cursor, Read, Write};

use davit_ir::{Diagnostic, ModelType, Result, ensure};
use davit_runtime::{Buffer, Bytes};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, npy};

/// Reads each member, with its name. Those that are not compressed are not copied.
pub fn parse(file: &Bytes) -> Result<Vec<(String, Array)>> {
    let mut archive = ZipArchive::new(Cursor::new(&**file)).map_err(damaged)?;
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        if !matches!(member.compression(), CompressionMethod::Stored | CompressionMethod::Deflated) {
            return Err(Diagnostic::unsupported("the archive is compressed by another method than deflate")
                .help("save it with `numpy.savez` or `numpy.savez_compressed`"));
        }
        let name = String::from_utf8_lossy(member.name_raw()).into_owned();
        let in_place = member.data_start().filter(|_| member.compression() == CompressionMethod::Stored);
        let content = match in_place.and_then(|start| file.slice(start, member.size())) {
            Some(content) => content,
            None => {
                let mut buffer = Buffer::zeroed(member.size())?;
                member.read_exact(&mut buffer).map_err(damaged)?;
                buffer.into()
            }
        };
        ensure!(crc32fast::hash(&content) == member.crc32(), "the archive is damaged: `{name}` fails its checksum");
        content.release();
        let array = npy::parse(&content).map_err(|error| error.within(format!("member `{name}`")))?;
        arrays.push((name.strip_suffix(".npy").unwrap_or(&name).to_owned(), array));
    }
    Ok(arrays)
}

fn damaged(error: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::invalid(format!("the archive is truncated or damaged ({error})"))
}

/// Writes the tensors under their names. Of those that share one, as an ONNX output that is listed twice does, the first.
pub fn write<'a>(out: impl Write, tensors: impl IntoIterator<Item = (String, ModelType, &'a [u8])>) -> io::Result<()> {
    let mut archive = ZipWriter::new_stream(out);
    let mut names = BTreeSet::new();
    for (name, ty, data) in tensors.into_iter().filter(|(name, ..)| names.insert(name.clone())) {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(format!("{name}.npy"), options.large_file(data.len() >= 1 << 31))?;
        npy::write(&mut archive, &ty, data)?;
    }
    archive.finish()?;
    Ok(())
}

//! Reads a `.dvm`'s manifest and checks its sections, trusting nothing in the file.

use super::{END, HEADER_BYTES, MAGIC, Manifest, Section, TRAILER_BYTES, VERSION};
use crate::hal::ALIGNMENT;
use crate::{Diagnostic, Result, ensure};

/// Fills a buffer with the file's bytes from an offset on.
type Read<'a> = dyn Fn(u64, &mut [u8]) -> Result<()> + 'a;

/// Far above the manifest of a program at the limit of a million ops.
const MAX_MANIFEST_BYTES: u64 = 1 << 30;
/// Small enough to stay in the L2 cache between the read and the checksum.
const PIECE_BYTES: u64 = 128 << 10;

/// Reads the manifest of a file of `length` bytes. Its sections lie within the file, but are not yet verified.
pub fn read_manifest(length: u64, read: &Read) -> Result<Manifest> {
    ensure!(length >= HEADER_BYTES + TRAILER_BYTES, "the module is truncated: it has only {length} bytes");
    ensure!(field(read, 0)? == MAGIC, "this is not a Davit module");
    let version = u32::from_le_bytes(field(read, 8)?);
    if !(1..=VERSION).contains(&version) {
        let message = format!("the module has format version {version}, and this Davit reads versions 1 to {VERSION}");
        return Err(Diagnostic::unsupported(message).help("compile the model again, or use the Davit that wrote it"));
    }

    let trailer = length - TRAILER_BYTES;
    ensure!(field(read, trailer + 12)? == END, "the module is truncated or damaged: its end is missing");
    let bytes = u64::from_le_bytes(field(read, trailer)?);
    let crc32 = u32::from_le_bytes(field(read, trailer + 8)?);
    ensure!(bytes <= MAX_MANIFEST_BYTES.min(trailer - HEADER_BYTES), "the module is damaged: its manifest is too long");
    let offset = trailer - bytes;
    verify_section(Section { offset, bytes, crc32 }, read)?;

    let mut json = vec![0; bytes as usize];
    read(offset, &mut json)?;
    let manifest: Manifest = serde_json::from_slice(&json)
        .map_err(|error| Diagnostic::invalid(format!("the module's manifest is malformed: {error}")))?;
    for section in manifest.sections() {
        let placed = section.offset % ALIGNMENT == 0 && section.offset.saturating_add(section.bytes) <= offset;
        ensure!(placed, "the module's manifest is malformed: the section at byte {} is misplaced", section.offset);
    }
    for (n, constant) in manifest.constants.iter().enumerate() {
        let (ty, bytes) = (&constant.ty, constant.section.bytes);
        ensure!(ty.bytes() == bytes, "the module's manifest is malformed: constant {n}, a {ty}, has {bytes} bytes");
    }
    Ok(manifest)
}

/// Compares a section with its checksum.
pub fn verify_section(section: Section, read: &Read) -> Result<()> {
    let Section { offset, bytes, crc32 } = section;
    let mut checksum = crc32fast::Hasher::new();
    let mut buffer = vec![0; bytes.min(PIECE_BYTES) as usize];
    let mut done = 0;
    while done < bytes {
        let piece = &mut buffer[..(bytes - done).min(PIECE_BYTES) as usize];
        read(offset + done, piece)?;
        checksum.update(piece);
        done += piece.len() as u64;
    }
    ensure!(checksum.finalize() == crc32, "the module is damaged: the {bytes} bytes at {offset} fail their checksum");
    Ok(())
}

fn field<const N: usize>(read: &Read, offset: u64) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    read(offset, &mut bytes)?;
    Ok(bytes)
}

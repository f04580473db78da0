//! The `.dvm` container: a compiled module as users store it. `docs/format.md` describes it for other readers.
//!
//! ```text
//! header    MAGIC, then VERSION as a u32
//! sections  constants, executables and the tensor program, each aligned to 64 bytes by zeros
//! manifest  JSON
//! trailer   the manifest's length as a u64, its CRC-32 as a u32, then END
//! ```
//!
//! Numbers are little-endian. The manifest comes last, so a file is written in one pass with no seeking, and one
//! that was cut short has no trailer.

mod read;
mod write;

use serde::{Deserialize, Serialize};

pub use read::{read_manifest, verify_section};
pub use write::{Sink, Writer};

use crate::{FixedType, Signature, hal};

/// As in PNG, the odd bytes show up a transfer that treated the file as text.
pub const MAGIC: [u8; 8] = *b"\x89DVM\r\n\x1a\n";
/// The one that is written. Each earlier version is read too: a later one only adds to it.
pub const VERSION: u32 = 2;
const END: [u8; 4] = *b"DVM.";
const HEADER_BYTES: u64 = 12;
const TRAILER_BYTES: u64 = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The name and version of the program that wrote the file.
    pub producer: String,
    pub signatures: Vec<Signature>,
    /// Shared by the tensor program and every variant.
    pub constants: Vec<StoredConstant>,
    /// The tensor program as text, from which any target can be compiled.
    pub tensor_program: Option<Section>,
    pub variants: Vec<Variant>,
}

/// A range of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    pub offset: u64,
    pub bytes: u64,
    pub crc32: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredConstant {
    #[serde(rename = "type")]
    pub ty: FixedType,
    pub section: Section,
}

/// The module as compiled for one target. `Code` holds the executable: in a file, a section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant<Code = Section> {
    pub target: String,
    /// The executable's kind, as its usual file extension: `so`, `wasm`, `hsaco`, `spv` or `wgsl`.
    pub format: String,
    /// What a machine must have to run the executable: its architecture first, then instruction set extensions.
    pub requires: Vec<String>,
    /// It holds all of the program's kernels.
    pub executable: Code,
    pub program: hal::Program,
}

impl<Code> Variant<Code> {
    /// The same variant, with its executable held another way.
    pub fn with_executable<Other>(&self, executable: Other) -> Variant<Other> {
        let Variant { target, format, requires, program, .. } = self;
        Variant {
            target: target.clone(),
            format: format.clone(),
            requires: requires.clone(),
            executable,
            program: program.clone(),
        }
    }
}

impl Manifest {
    pub fn sections(&self) -> impl Iterator<Item = Section> {
        let constants = self.constants.iter().map(|constant| constant.section);
        constants.chain(self.tensor_program).chain(self.variants.iter().map(|variant| variant.executable))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Result};

    fn sample() -> (Vec<u8>, Manifest) {
        let mut file = Vec::new();
        let mut sink = |bytes: &[u8]| {
            file.extend_from_slice(bytes);
            Ok(())
        };
        let mut writer = Writer::new(&mut sink).unwrap();
        let section = writer.streamed_section(|put| put(&[1, 2, 3]).and_then(|()| put(&[4]))).unwrap();
        let manifest = Manifest {
            constants: vec![StoredConstant { ty: FixedType::new(DType::U8, &[4]), section }],
            tensor_program: Some(writer.section(b"text").unwrap()),
            ..Manifest::default()
        };
        writer.finish(&manifest).unwrap();
        (file, manifest)
    }

    fn open(file: &[u8]) -> Result<Manifest> {
        let read = |offset: u64, into: &mut [u8]| {
            into.copy_from_slice(&file[offset as usize..][..into.len()]);
            Ok(())
        };
        let manifest = read_manifest(file.len() as u64, &read)?;
        manifest.sections().try_for_each(|section| verify_section(section, &read))?;
        Ok(manifest)
    }

    #[test]
    fn what_is_written_is_read_back_aligned() {
        let (file, manifest) = sample();
        assert_eq!(open(&file).unwrap(), manifest);
        assert_eq!(manifest.sections().map(|section| section.offset).collect::<Vec<_>>(), [64, 128]);
        assert_eq!(file[64..68], [1, 2, 3, 4]);
    }

    #[test]
    fn every_cut_is_refused() {
        let (file, _) = sample();
        for length in 0..file.len() {
            assert!(open(&file[..length]).is_err(), "the first {length} bytes were accepted");
        }
    }

    #[test]
    fn every_flipped_bit_outside_the_padding_is_refused() {
        let (file, _) = sample();
        for at in (0..12).chain(64..68).chain(128..file.len()) {
            for bit in 0..8 {
                let mut damaged = file.clone();
                damaged[at] ^= 1 << bit;
                assert!(open(&damaged).is_err(), "bit {bit} of byte {at} went unnoticed");
            }
        }
    }
}

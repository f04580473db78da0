//! The reader of a `.dvm`, and the verifier of its host programs.

#![no_main]

use davit_fuzz::File;
use davit_ir::{Port, Result, SourceId, Sources, dvm};

fn open(file: &[u8]) -> Result<()> {
    let read = |offset, into: &mut [u8]| File(file).read(SourceId(0), offset, into);
    let manifest = dvm::read_manifest(file.len() as u64, &read)?;
    let sizes: Vec<u64> = manifest.constants.iter().map(|constant| constant.section.bytes).collect();
    manifest.variants.iter().try_for_each(|variant| variant.program.verify(&manifest.signatures, &sizes))?;
    for variant in &manifest.variants {
        for (entry, signature) in manifest.signatures.iter().enumerate() {
            // An entry point with open shapes is verified only when it is called.
            for open in [0, 1, 70, u64::MAX] {
                let shape = |port: &Port| port.ty.shape.iter().map(|extent| extent.fixed().unwrap_or(open)).collect();
                let shapes: Vec<Vec<u64>> = signature.inputs.iter().map(shape).collect();
                _ = variant.program.call(
                    entry,
                    signature,
                    &Vec::from_iter(shapes.iter().map(Vec::as_slice)),
                    &[],
                    &sizes,
                );
            }
        }
    }
    manifest.sections().try_for_each(|section| dvm::verify_section(section, &read))
}

/// A changed manifest would only ever fail its checksum, so this gives it the trailer that fits it.
fn sealed(file: &[u8]) -> Option<Vec<u8>> {
    const START: &[u8] = b"{\"producer\"";
    let body = &file[..file.len().checked_sub(16)?];
    let manifest = &body[body.windows(START.len()).position(|window| window == START)?..];
    let (length, checksum) = (manifest.len() as u64, crc32fast::hash(manifest));
    Some([body, &length.to_le_bytes(), &checksum.to_le_bytes(), b"DVM."].concat())
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    _ = open(file);
    _ = sealed(file).map(|file| open(&file));
});

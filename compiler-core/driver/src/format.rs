//! Tells what a file is from its first bytes, including the things that people mistake for a model.

use davit_ir::{Diagnostic, dvm};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Module,
    Onnx,
    Safetensors,
    Npy,
    Zip,
    /// Something that the core never reads: what it is, and what to do about it.
    Foreign(&'static str, Option<&'static str>),
}

const CHECKPOINT: Format = to_export("a PyTorch checkpoint or a pickle");
const JAX_EXPORT: Format = Format::Foreign(
    "a FlatBuffer, as `jax.export` serializes it",
    Some("make it text: `print(jax.export.deserialize(bytearray(file.read())).mlir_module())`"),
);
const MLIR_BYTECODE: Format = Format::Foreign(
    "MLIR bytecode",
    Some(
        "make it text: `from jax.extend.mlir import deserialize_portable_artifact as load, ir; \
         print(load(file.read(), ir.Context()))`",
    ),
);

const fn to_export(what: &'static str) -> Format {
    Format::Foreign(what, Some("export the model as StableHLO or ONNX, and weights as .safetensors"))
}

const fn to_unpack(what: &'static str) -> Format {
    Format::Foreign(what, Some("unpack it first"))
}

impl Format {
    /// How much of a file [`sniff`](Format::sniff) wants.
    pub const HEAD_BYTES: usize = 512;

    pub fn sniff(head: &[u8]) -> Format {
        let contains = |word: &[u8]| head.windows(word.len()).any(|window| window == word);
        let has_at = |offset: usize, word: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(word));
        let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(head).trim_ascii_start();
        let opens = |word: &[u8]| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        match head {
            [] => Format::Foreign("empty", None),
            _ if has_at(0, &dvm::MAGIC[..4]) => Format::Module,
            _ if has_at(0, b"\x93NUMPY") => Format::Npy,
            _ if has_at(0, b"ML\xefR") => MLIR_BYTECODE,
            [b'P', b'K', 3, 4, ..] if contains(b"data.pkl") => CHECKPOINT,
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
            // The length of a JSON header, then the header.
            [_, _, _, _, 0, 0, 0, 0, b'{', ..] => Format::Safetensors,
            [0x80, 2..=5, ..] => CHECKPOINT,
            _ if has_at(0, b"GGUF") => to_export("a GGUF file"),
            _ if has_at(0, b"\x89HDF") => to_export("an HDF5 file, as Keras saves"),
            _ if has_at(4, b"TFL3") => to_export("a TensorFlow Lite model"),
            // Its version, then a graph. ONNX has a short name in that field.
            [0x08, 1, 0x12, 0x80..=0xff, ..] => to_export("a TensorFlow SavedModel"),
            [0x1f, 0x8b, ..] => to_unpack("compressed with gzip"),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => to_unpack("compressed with zstd"),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => to_unpack("compressed with bzip2"),
            _ if has_at(0, b"\xfd7zXZ") => to_unpack("compressed with xz"),
            [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Format::Foreign("UTF-32", Some("save it as UTF-8")),
            // A FlatBuffer without an identifier: its root follows the table of fields, which starts with its own size.
            &[root, 0, 0, 0, 0, 0, size, 0, ..] if size > 8 && root.checked_sub(6) == Some(size) => JAX_EXPORT,
            &[root, 0, 0, 0, size, 0, ..] if size > 8 && root.checked_sub(4) == Some(size) => JAX_EXPORT,
            // A protobuf message that starts with a small number in field 1, `ir_version`.
            [0x08, 1..=0x1f, ..] => Format::Onnx,
            _ if has_at(256, b"\0ustar") => to_unpack("a tar archive"),
            _ if opens(b"version https://git-lfs") => {
                Format::Foreign("a Git LFS pointer", Some("fetch the real file with `git lfs pull`"))
            }
            _ if opens(b"<!doctype html") || opens(b"<html") => {
                Format::Foreign("a web page (HTML)", Some("download it again, from the link to the raw file"))
            }
            _ if opens(b"HloModule") => {
                Format::Foreign("HLO text", Some("save StableHLO, as `jax.jit(f).lower(*args).as_text()` gives it"))
            }
            _ if head.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace()) => Format::Text,
            _ => Format::Foreign("damaged, or binary data of an unknown kind", None),
        }
    }

    /// Whether it is a model that a host may turn into text first.
    pub fn holds_bytecode(self) -> bool {
        self == MLIR_BYTECODE || self == JAX_EXPORT
    }

    /// The error for a file of this format that was given where `wanted` belongs.
    pub fn mistaken_for(self, name: &str, wanted: &str) -> Diagnostic {
        let (what, help) = match self {
            Format::Text => ("text", None),
            Format::Module => ("a Davit module", None),
            Format::Onnx => ("an ONNX model", None),
            Format::Safetensors => ("a .safetensors file", Some("weights go with --weights")),
            Format::Npy => ("a .npy file", Some("inputs go with --input")),
            Format::Zip => ("a zip archive", Some("a .npz file goes with --input or --weights")),
            Format::Foreign(what, help) => (what, help),
        };
        Diagnostic { help: help.map(String::from), ..Diagnostic::invalid(format!("{name} is {what}, not {wanted}")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_known_by_their_content() {
        let tar = [&b"model.onnx"[..], &[0; 247], b"ustar"].concat();
        for (head, what) in [
            (&b"\nfunc.func @main"[..], "text"),
            ("\u{feff}// Größe\r\n".as_bytes(), "text"),
            (b"\x08\x08\x12\x07pytorch", "an ONNX model"),
            // Its header's length reads like the start of a pickle.
            (b"\x80\x02\0\0\0\0\0\0{\"w\":", "a .safetensors file"),
            (b"\x80\x02}q\0", "a PyTorch checkpoint"),
            (b"PK\x03\x04\0\0archive/data.pkl", "a PyTorch checkpoint"),
            (b"\n<!DOCTYPE HTML>", "a web page"),
            (b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
            (b"ML\xefR\rStableHLO_v1.15.0", "MLIR bytecode"),
            (b"<\0\0\0\x38\0`\0^\0X\0", "a FlatBuffer"),
            (b"GGUF\x03\0\0\0", "a GGUF file"),
            (b"\x89HDF\r\n\x1a\n", "an HDF5 file"),
            (b"\x1c\0\0\0TFL3", "a TensorFlow Lite model"),
            (b"\x08\x01\x12\xc5\x9a\x02", "a TensorFlow SavedModel"),
            (b"\xfd7zXZ\0", "compressed with xz"),
            (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
            (b"BZh91AY&SY", "compressed with bzip2"),
            (&tar, "a tar archive"),
            (b"\xff\xfe\0\0m\0\0\0", "UTF-32"),
            (b"\x7fELF\x02\x01", "damaged, or binary"),
        ] {
            let message = Format::sniff(head).mistaken_for("it", "that").message;
            assert!(message.starts_with(&format!("it is {what}")), "{}: {message}", head.escape_ascii());
        }
    }
}

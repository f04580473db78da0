//! The reader of MLIR bytecode and of serialized JAX exports, and the importer on what it gives.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(text) = davit_bytecode::to_text(file) {
        davit_fuzz::import(text.as_bytes());
    }
});

//! The model and its weights, which stay in JavaScript's memory.

use davit_ir::{Constant, ConstantData, DType, Diagnostic, Encoding, Result, SourceId, Sources};
use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// A file, as `web/src/runtime/store.ts` has it.
    pub type Store;
    #[wasm_bindgen(method, getter)]
    pub fn name(this: &Store) -> String;
    #[wasm_bindgen(method, getter)]
    pub fn length(this: &Store) -> u32;
    #[wasm_bindgen(method)]
    fn read(this: &Store, offset: u32, into: &mut [u8]);
    #[wasm_bindgen(method, js_name = read)]
    fn read_outside(this: &Store, offset: u32, into: &Uint8Array);
    #[wasm_bindgen(method)]
    fn expect(this: &Store, offset: u32, bytes: u32);
}

pub struct Buffers(pub Vec<Store>);

impl Buffers {
    fn holding(&self, source: SourceId, offset: u64, bytes: u64) -> Result<&Store> {
        let store = &self.0[source.0 as usize];
        if offset.saturating_add(bytes) > store.length().into() {
            let truncated = format!("the data is truncated: it ends after {} bytes", store.length());
            return Err(Diagnostic::invalid(truncated).within(store.name()));
        }
        Ok(store)
    }

    /// Tells a constant's file what [`Buffers::copy_constant`] will read.
    pub fn expect(&self, constant: &Constant) -> Result<()> {
        if let ConstantData::External { source, offset, encoding } = constant.data {
            let bytes = constant.ty.bytes() * if encoding == Encoding::Hex { 2 } else { 1 };
            self.holding(source, offset, bytes)?.expect(offset as u32, bytes as u32);
        }
        Ok(())
    }

    /// A constant that needs no decoding does not pass through this module's memory.
    pub fn copy_constant(&self, constant: &Constant, into: &Uint8Array) -> Result<()> {
        if let ConstantData::External { source, offset, encoding: Encoding::Raw } = constant.data
            && constant.ty.dtype != DType::Bool
        {
            self.holding(source, offset, constant.ty.bytes())?.read_outside(offset as u32, into);
            return Ok(());
        }
        let mut filled = 0;
        davit_driver::stream_constant(self, constant, &mut |piece| {
            let start = filled;
            filled += piece.len() as u32;
            into.subarray(start, filled).copy_from(piece);
            Ok(())
        })
    }
}

impl Sources for Buffers {
    fn read(&self, source: SourceId, offset: u64, into: &mut [u8]) -> Result<()> {
        self.holding(source, offset, into.len() as u64).map(|store| store.read(offset as u32, into))
    }
}

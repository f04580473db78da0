//! Tensors in memory, and the files of them that the core does not read itself.

pub mod npy;
pub mod npz;
pub(crate) mod shards;

use std::ops::Deref;

use davit_ir::scalar::Scalar;
use davit_ir::{ModelType, Result};
use davit_runtime::{Buffer, Bytes};

/// Little-endian elements in row-major order, at any alignment.
#[derive(Clone)]
pub struct Array {
    pub ty: ModelType,
    /// Whether these are bytes to which only a model gives a meaning, as NumPy saves minifloats and short integers.
    pub is_opaque: bool,
    pub data: Bytes,
}

impl Array {
    /// `part` gives each number as it is stored. A complex element has two.
    pub fn from_fn(ty: ModelType, mut part: impl FnMut(usize) -> Result<Scalar>) -> Result<Array> {
        let mut data = Buffer::zeroed(ty.storage().bytes())?;
        for index in 0..ty.storage().elements() as usize {
            part(index)?.write(&mut data, index);
        }
        Ok(Array { ty, is_opaque: false, data: data.into() })
    }
}

pub fn views(buffers: &[impl Deref<Target = [u8]>]) -> Vec<&[u8]> {
    buffers.iter().map(|buffer| &**buffer).collect()
}

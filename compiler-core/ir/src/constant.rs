//! Constants, and the sources that keep the large ones outside the compiler.

use serde::{Deserialize, Serialize};

use crate::{FixedType, Result};

/// A file or buffer that the host has opened for the compiler: the model, or a file of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceId(pub u32);

/// The compiler's only way to the outside.
pub trait Sources {
    /// Fills `into` with the bytes of `source` from `offset` on.
    fn read(&self, source: SourceId, offset: u64, into: &mut [u8]) -> Result<()>;
}

/// A tensor that is known when compiling: little-endian elements in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Constant {
    pub ty: FixedType,
    pub data: ConstantData,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ConstantData {
    Bytes(Vec<u8>),
    /// A handle. The host copies the bytes into the module; the compiler never holds them.
    External {
        source: SourceId,
        offset: u64,
        encoding: Encoding,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Encoding {
    Raw,
    /// Two hexadecimal digits a byte, as in MLIR text.
    Hex,
}

//! The C library: `include/davit.h`, over the crate `davit`. The header states what each function asks of its caller.

#![allow(unsafe_code)]

mod boundary;
mod call;
mod model;
mod shape;
mod tensor;

use davit::DType::{self, *};

/// In the order of the header's constants.
const DTYPES: [DType; 13] = [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64];

//! Codes that lie one after another in a stream of bits, the low bits first.

use davit_ir::index::Index;
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Element, Result, Size, TensorType};

use super::arrays::{map, rearrange, scalar, stack};
use super::storage::wrap;

/// Cuts the stream along `axis`, of which each element has `from` bits, into `count` unsigned integers of `to` bits.
/// After its end come zeros.
pub fn repack(b: &mut Builder, x: Value, axis: usize, [from, to]: [u64; 2], count: Size) -> Result<Value> {
    let dtype = if from.max(to) > 32 { DType::U64 } else { DType::U32 };
    let parts = to.div_ceil(from) + u64::from(!from.is_multiple_of(to) && !to.is_multiple_of(from));
    let (mut shape, zero) = (b.shape(x), scalar(b, b.dtype(x), 0.0)?);
    let mut padding = vec![Padding::default(); shape.len()];
    padding[axis].high = ((count * to - to).max(0) / from + parts - shape[axis]).max(0);
    let x = b.pad(x, zero, padding)?;
    shape[axis] = count;
    let index = (Index::axis(axis, count) * to).remainder(from);
    let skipped = b.one(Op::Iota { index, ty: TensorType::new(dtype, &shape) }, &[])?;
    let mut codes = scalar(b, dtype, 0.0)?;
    for part in 0..parts {
        let word = rearrange(b, x, axis, count, &|code| (code * to).quotient(from) + Size::from(part))?;
        codes = map(b, [codes, word, skipped], |[codes, word, skipped]| {
            let word = word.convert(dtype);
            codes | if part == 0 { word >> skipped } else { word << (word.like(i128::from(part * from)) - skipped) }
        })?;
    }
    map(b, [codes], |[codes]| codes & ((1 << to) - 1))
}

/// The first `count` elements in a vector of bytes that has a code for each `width` bits.
///
/// Constant weights then take a byte each once they are loaded, since a product reads those five times as fast.
pub fn elements(b: &mut Builder, bytes: Value, width: u64, element: Element, count: Size) -> Result<Value> {
    let low = |b: &mut Builder, x: Value, skipped: u64| {
        map(b, [x], |[x]| wrap((x >> i128::from(skipped)).convert(element.storage()), element))
    };
    if !8u64.is_multiple_of(width) {
        return repack(b, bytes, 0, [8, width], count).and_then(|codes| low(b, codes, 0));
    }
    let parts = (0..8 / width).map(|part| low(b, bytes, part * width)).collect::<Result<Vec<_>>>()?;
    let codes = stack(b, &parts, 1).and_then(|codes| b.reshape(codes, &[b.ty(codes).elements()]))?;
    // Padded, they have a buffer in their own order, which can be put in panels.
    let zero = scalar(b, element.storage(), 0.0)?;
    let padding = Padding { high: u64::from(width < 8).into(), ..Padding::default() };
    b.pad(codes, zero, vec![padding]).and_then(|codes| b.slice_axis(codes, 0, 0, count))
}

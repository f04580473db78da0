//! Small codes packed into words, and GGML's blocks of quantized weights.

use davit_ir::DType::{self, F16, F32, I8, I32, U8, U32, U64};
use davit_ir::index::Index;
use davit_ir::scalar::ScalarOp::{Add, Rem};
use davit_ir::tensor::{Builder, Op, Padding, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{Diagnostic, Result, Size, TensorType, ensure, sizes};

use super::Rule::One;
use super::{Site, Table};
use crate::decompose::arrays::{along, floats, fold, map, rearrange, repeat, scalar};
use crate::decompose::indexing::take;
use crate::decompose::lookup::table;
use crate::decompose::packing::repack;
use crate::onnx::site::{as_extent, as_extents, missing};

pub const OPS: Table = &[("DequantizePacked", One(dequantize)), ("Pack", One(pack)), ("Unpack", One(unpack))];

/// Codes are the digits of groups, and each group takes a whole number of bits.
struct Groups {
    radix: u64,
    digits: u64,
    bits: u64,
}

impl Groups {
    fn of(site: &Site) -> Result<Groups> {
        let (radix, digits) = match ["bits", "radix", "group_size"].map(|key| site.optional_int(key)) {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(digits @ 1..64)] => (radix, digits as u32),
            _ => return Err(Diagnostic::invalid("it needs `bits` up to 8, or a `radix` up to 256 and a `group_size`")),
        };
        let count = radix.checked_pow(digits).ok_or_else(|| Diagnostic::invalid("a group does not fit 63 bits"))?;
        Ok(Groups { radix: radix as u64, digits: digits.into(), bits: u64::from((count - 1).ilog2() + 1) })
    }

    /// What each digit of a group is worth.
    fn worths(&self, b: &mut Builder) -> Result<Value> {
        table(b, U64, &Vec::from_iter((0..self.digits as u32).map(|digit| self.radix.pow(digit) as i64)))
    }
}

fn word_bits(dtype: DType) -> Result<u64> {
    ensure!(matches!(dtype, U8 | U32), "words cannot be {dtype}");
    Ok(dtype.bits().into())
}

fn pack(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, groups, dtype) = (site.input(0)?, Groups::of(site)?, site.dtype("output_type")?.unwrap_or(U8));
    let (mut shape, word) = (b.shape(x), word_bits(dtype)?);
    let axis = site.axis(-1, shape.len())?;
    let (count, zero) = (shape[axis].div_ceil(groups.digits), scalar(b, b.dtype(x), 0.0)?);
    let mut padding = vec![Padding::default(); shape.len()];
    padding[axis].high = count * groups.digits - shape[axis];
    shape[axis] = count;
    let split = [&shape[..=axis], &[groups.digits.into()], &shape[axis + 1..]].concat();
    let digits = b.pad(x, zero, padding).and_then(|x| b.reshape(x, &split))?;
    let worths = groups.worths(b).and_then(|worths| along(b, worths, axis + 1, split.len()))?;
    let terms = map(b, [digits, worths], |[digit, worth]| digit.convert(U64) * worth)?;
    let numbers = fold(b, Add, terms, &[axis + 1]).and_then(|sums| b.reshape(sums, &shape))?;
    let words = repack(b, numbers, axis, [groups.bits, word], (count * groups.bits).div_ceil(word))?;
    b.convert(words, dtype)
}

fn unpack(b: &mut Builder, site: &Site) -> Result<Value> {
    let (x, groups) = (site.input(0)?, Groups::of(site)?);
    let (shape, word) = (b.shape(x), word_bits(b.dtype(x))?);
    let (axis, codes) =
        (site.axis(-1, shape.len())?, site.open_number(b, 1, "count").and_then(|count| as_extent(b, count))?);
    check_size(&[codes])?;
    let count = codes.div_ceil(groups.digits);
    b.require_equal(
        shape[axis],
        (count * groups.bits).div_ceil(word),
        "the words that it has and that its codes take",
    )?;
    let numbers = repack(b, x, axis, [word, groups.bits], count)?;
    if groups.digits == 1 {
        return b.convert(numbers, U8);
    }
    let worths = groups.worths(b).and_then(|worths| along(b, worths, axis, shape.len()))?;
    let worths = rearrange(b, worths, axis, codes, &|code| code.remainder(groups.digits))?;
    let numbers = repeat(b, numbers, axis, groups.digits, codes)?;
    map(b, [numbers, worths], |[x, worth]| {
        (x / worth.convert(x.dtype())).binary(Rem, i128::from(groups.radix)).convert(U8)
    })
}

/// Where a block has one field for each of its elements or groups: its first byte, its width, and its run. A run of
/// bytes has consecutive fields in its low bits, then the next in the bits above, and so on. A width of 8 is signed.
type Field = [u64; 3];

/// An integer in fields, the low bits first, less a bias.
type Number = (&'static [Field], i128);

/// Each format with the elements and the bytes of a block, the byte of its scale, and its codes.
const FORMATS: [(&str, [u64; 3], Number); 16] = [
    ("q4_0", [32, 18, 0], (&[[2, 4, 16]], 8)),
    ("q4_1", [32, 20, 0], (&[[4, 4, 16]], 0)),
    ("q5_0", [32, 22, 0], (&[[6, 4, 16], [2, 1, 1]], 16)),
    ("q5_1", [32, 24, 0], (&[[8, 4, 16], [4, 1, 1]], 0)),
    ("q8_0", [32, 34, 0], (&[[2, 8, 1]], 0)),
    ("q8_1", [32, 36, 0], (&[[4, 8, 1]], 0)),
    ("q2_k", [256, 84, 80], (&[[16, 2, 32]], 0)),
    ("q3_k", [256, 110, 108], (&[[32, 2, 32], [0, 1, 32]], 4)),
    ("q4_k", [256, 144, 0], (&[[16, 4, 32]], 0)),
    ("q5_k", [256, 176, 0], (&[[48, 4, 32], [16, 1, 32]], 0)),
    ("q6_k", [256, 210, 208], (&[[0, 4, 64], [128, 2, 32]], 32)),
    ("q8_k", [256, 292, 0], (&[[4, 8, 1]], 0)),
    ("iq4_nl", [32, 18, 0], (&[[2, 4, 16]], 0)),
    ("iq4_xs", [256, 136, 0], (&[[8, 4, 16]], 0)),
    ("tq2_0", [256, 66, 64], (&[[0, 2, 32]], 1)),
    ("mxfp4", [32, 17, 0], (&[[1, 4, 16]], 0)),
];
const NONLINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
/// Twice the values of `f4E2M1FN`.
const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The first `count` numbers of each row of bytes, as i32.
fn read(b: &mut Builder, blocks: Value, (fields, bias): Number, count: u64) -> Result<Value> {
    let (mut number, mut filled) = (scalar(b, I32, -bias as f64)?, 0);
    for &[first, width, run] in fields {
        let place = |at: Index| at.clone().quotient(run * 8 / width) * run + at.remainder(run) + Size::from(first);
        let bytes = rearrange(b, blocks, 1, count, &place)?;
        let index = Index::axis(0, count).quotient(run).remainder(8 / width) * width;
        let shifts = b.one(Op::Iota { index, ty: TensorType::new(I32, &sizes![count]) }, &[])?;
        number = map(b, [number, bytes, shifts], |[number, byte, shift]| match width {
            8 => byte.bitcast(I8).convert(I32),
            _ => number + (((byte.convert(I32) >> shift) & ((1 << width) - 1)) << filled),
        })?;
        filled += i128::from(width);
    }
    Ok(number)
}

/// The float that starts at one byte of each row, as a column of f32.
fn float_at(b: &mut Builder, blocks: Value, first: u64, dtype: DType) -> Result<Value> {
    let bits = u64::from(dtype.bits());
    let word =
        b.slice_axis(blocks, 1, first, first + bits / 8).and_then(|bytes| repack(b, bytes, 1, [8, bits], Size::ONE))?;
    map(b, [word], |[word]| word.convert(dtype.unsigned()).bitcast(dtype).convert(F32))
}

/// The eight 6-bit factors of the scale, or of the minimum, in `q4_k` and `q5_k`.
fn six_bits(b: &mut Builder, blocks: Value, which: u64) -> Result<Value> {
    let (own, shared) = (b.slice_axis(blocks, 1, 4 + 4 * which, 8 + 4 * which)?, b.slice_axis(blocks, 1, 12, 16)?);
    let early = map(b, [own], |[own]| own & 63)?;
    let late = map(b, [own, shared], |[own, shared]| (shared >> i128::from(4 * which)) & 15 | (own >> 6) << 4)?;
    b.concat(&[early, late], 1)
}

fn dequantize(b: &mut Builder, site: &Site) -> Result<Value> {
    let name = site.strings("format").and_then(<[String]>::first).ok_or_else(|| missing("format"))?;
    let Some(&(format, [length, bytes, scale], codes)) =
        FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0))
    else {
        return Err(Diagnostic::unsupported(format!("the format `{name}` is not supported")));
    };
    let (x, shape) = (site.input(0)?, Size::all(&as_extents(site.ints("shape").ok_or_else(|| missing("shape"))?)?));
    check_size(&shape)?;
    let fits = b.dtype(x) == U8 && shape.last().is_some_and(|extent| extent.is_multiple_of(length));
    ensure!(fits, "it takes bytes, and a `shape` whose rows are whole blocks of {length}");
    let blocks = b.reshape(x, &sizes![volume(&shape) / length, bytes])?;

    let mut codes = read(b, blocks, codes, length)?;
    if let Some(values) = [("iq4", NONLINEAR), ("mxfp4", DOUBLED)].iter().find(|book| format.starts_with(book.0)) {
        codes = floats(b, F32, &values.1.map(f64::from)).and_then(|values| take(b, values, codes, 0, 0))?;
    }
    let own = match format {
        "q8_k" => float_at(b, blocks, scale, F32)?,
        // Half of the power of two that the byte is the exponent of.
        "mxfp4" => b.slice_axis(blocks, 1, 0, 1).and_then(|byte| {
            map(b, [byte], |[byte]| {
                let exponent = byte.convert(I32);
                ((exponent - 1) << 23).unless(exponent.lt(2), (exponent + 1) << 21).bitcast(F32)
            })
        })?,
        _ => float_at(b, blocks, scale, F16)?,
    };
    // Groups within a block may have factors of its scale, and of the minimum that follows the scale.
    let (factors, lows) = match format {
        "q4_1" | "q5_1" => (None, Some(table(b, I32, &[-1]).and_then(|factor| b.reshape(factor, &sizes![1, 1]))?)),
        "q2_k" => {
            let both = read(b, blocks, (&[[0, 4, 16]], 0), 32)?;
            (Some(b.slice_axis(both, 1, 0, 16)?), Some(b.slice_axis(both, 1, 16, 32)?))
        }
        "q3_k" => (Some(read(b, blocks, (&[[96, 4, 8], [104, 2, 4]], 32), 16)?), None),
        "q4_k" | "q5_k" => (Some(six_bits(b, blocks, 0)?), Some(six_bits(b, blocks, 1)?)),
        "q6_k" => (Some(read(b, blocks, (&[[192, 8, 1]], 0), 16)?), None),
        "iq4_xs" => (Some(read(b, blocks, (&[[4, 4, 1], [2, 2, 1]], 32), 8)?), None),
        _ => (None, None),
    };
    let spread = |b: &mut Builder, float: Value, factors: Value| {
        let products = map(b, [float, factors], |[float, factor]| float * factor.convert(F32))?;
        repeat(b, products, 1, Size::from(length) / b.shape(factors)[1], length)
    };
    let scales = factors.map_or(Ok(own), |factors| spread(b, own, factors))?;
    let mut y = map(b, [codes, scales], |[code, scale]| code.convert(F32) * scale)?;
    if let Some(factors) = lows {
        let lows = float_at(b, blocks, scale + 2, F16).and_then(|low| spread(b, low, factors))?;
        y = map(b, [y, lows], |[y, low]| y - low)?;
    }
    b.reshape(y, &shape).and_then(|y| b.convert(y, site.dtype("output_dtype")?.unwrap_or(F32)))
}

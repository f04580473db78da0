//! The counter-based generators of Salmon et al., with counters and words laid out as XLA lays them out.

use davit_ir::index::{Index, axes, linearize};
use davit_ir::tensor::{Builder, Op, Value, check_size};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, TensorType, ensure, sizes};

use super::arrays::{each, expand, map, stack};
use super::formula::{Expr, formulas};
use crate::extents::fixed;

#[derive(Clone, Copy, PartialEq)]
pub enum Generator {
    /// Threefry-2x32 of 20 rounds. The state is a key and a counter.
    Threefry,
    /// Philox-4x32 of 10 rounds. The state is a key, and a counter whose upper half is a third word, or else the key.
    Philox,
}

/// The next state, and integers of type `ty`. Those narrower than 32 bits use up a whole word each.
pub fn generate(b: &mut Builder, generator: Generator, state: Value, ty: &TensorType) -> Result<Vec<Value>> {
    let given = b.ty(state);
    let fits =
        given.dtype == DType::U64 && (given.shape == [2] || given.shape == [3] && generator == Generator::Philox);
    ensure!(fits, "the state must be 2xui64, or for Philox 3xui64");
    ensure!(ty.dtype.is_integer(), "it gives integers, not {}", ty.dtype);
    check_size(&ty.shape)?;
    let words = (0..given.shape[0].typical()).map(|n| b.slice_axis(state, 0, n, n + 1)).collect::<Result<Vec<_>>>()?;
    let [key, low, high] = [words[0], words[1], words[2 % words.len()]];

    // One block of the generator fills `lanes` consecutive places along the middle axis.
    let is_wide = ty.dtype.bits() == 64;
    let lanes: u64 = (if generator == Generator::Philox { 4 } else { 2 }) >> u32::from(is_wide);
    let [outer, extent, inner] =
        if lanes == 2 && !is_wide { around_split(&ty.shape)? } else { [Size::ONE, ty.elements(), Size::ONE] };
    let blocks = [outer, extent.div_ceil(lanes), inner];
    let count = volume(&blocks);
    let numbers = b.iota(TensorType::new(DType::U64, &[count]), 0)?;
    let operands = each(b, &[key, low, high, numbers], |b, x| expand(b, x, &[count]))?;
    let columns = formulas(b, &operands, |operands| {
        let (key, counter) = (halves(operands[0]), operands[1] + operands[3]);
        let words = match generator {
            Generator::Threefry => threefry(key, halves(counter)).to_vec(),
            Generator::Philox => philox(key, [halves(counter), halves(carried(operands[2], counter, operands[1]))]),
        };
        let join = |pair: &[_]| join(pair, ty.dtype);
        words.chunks(1 << u32::from(is_wide)).map(join).collect()
    })?;
    let columns = each(b, &columns, |b, x| b.reshape(x, &blocks))?;
    let stacked = stack(b, &columns, 2)?;
    let joined = b.reshape(stacked, &[outer, blocks[1] * lanes, inner])?;
    let output = b.slice_axis(joined, 1, 0, extent)?;

    let next_low = map(b, [low], |[low]| low + count)?;
    let next_high = map(b, [high, next_low, low], |[high, next, low]| carried(high, next, low))?;
    Ok(vec![b.concat(&[key, next_low, next_high][..words.len()], 0)?, b.reshape(output, &ty.shape)?])
}

/// Two tensors of floats from 0 to below 1, which are new each time. They follow from the `seed`, or else the model's,
/// and from how many draws came before.
pub fn fresh_uniforms(b: &mut Builder, seed: Option<u32>, ty: &TensorType) -> Result<[Value; 2]> {
    let [low, high, count] = b.draw()?;
    let [low, high] = seed.map_or([low, high], |seed| sizes![seed, 0]);
    check_size(&ty.shape)?;
    let indices = [low, high, count].map(Index::constant).into_iter().chain([linearize(&axes(&ty.shape), &ty.shape)]);
    let words = indices
        .map(|index| b.one(Op::Iota { index, ty: TensorType::new(DType::U32, &ty.shape) }, &[]))
        .collect::<Result<Vec<_>>>()?;
    let bits = if ty.dtype == DType::F64 { 32 } else { 24 };
    let found = formulas(b, &words, |words| {
        threefry([words[0], words[1]], [words[3], words[2]])
            .map(|word| (word >> (32 - bits)).convert(ty.dtype) * 0.5f64.powi(bits as i32))
            .to_vec()
    })?;
    Ok([found[0], found[1]])
}

/// The volumes before, along and after the first even axis, or else the first of the longest.
fn around_split(shape: &[Size]) -> Result<[Size; 3]> {
    let around = |axis: usize| [volume(&shape[..axis]), shape[axis], volume(&shape[axis + 1..])];
    let mut odd = Vec::new();
    for (axis, &extent) in shape.iter().enumerate() {
        if extent.is_multiple_of(2) || shape.iter().enumerate().all(|(other, &extent)| other == axis || extent == 1) {
            return Ok(around(axis));
        }
        odd.push(fixed(extent, "an extent that decides the order of Threefry's bits")?);
    }
    Ok(odd.iter().position(|extent| Some(extent) == odd.iter().max()).map_or([Size::ONE; 3], around))
}

/// The upper half of a counter whose lower half has gone from `before` to `after`.
fn carried<'a>(high: Expr<'a>, after: Expr<'a>, before: Expr<'a>) -> Expr<'a> {
    high.unless(after.lt(before), high + 1)
}

fn halves(x: Expr) -> [Expr; 2] {
    [x, x >> 32].map(|half| half.convert(DType::U32))
}

fn join<'a>(words: &[Expr<'a>], dtype: DType) -> Expr<'a> {
    let low = words[0].convert(dtype);
    words.get(1).map_or(low, |high| low | (high.convert(dtype) << 32))
}

fn threefry<'a>(key: [Expr<'a>; 2], counter: [Expr<'a>; 2]) -> [Expr<'a>; 2] {
    const ROTATIONS: [[i128; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let [mut x, mut y] = [counter[0] + keys[0], counter[1] + keys[1]];
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            x = x + y;
            y = ((y << rotation) | (y >> (32 - rotation))) ^ x;
        }
        [x, y] = [x + keys[group % 3], y + keys[(group + 1) % 3] + group as i128];
    }
    [x, y]
}

fn philox<'a>(mut key: [Expr<'a>; 2], mut state: [[Expr<'a>; 2]; 2]) -> Vec<Expr<'a>> {
    for _ in 0..10 {
        let [first, second] =
            [(state[0][0], 0xd251_1f53), (state[1][0], 0xcd9e_8d57)].map(|(x, by)| halves(x.convert(DType::U64) * by));
        state = [[second[1] ^ state[0][1] ^ key[0], second[0]], [first[1] ^ state[1][1] ^ key[1], first[0]]];
        key = [key[0] + 0x9e37_79b9, key[1] + 0xbb67_ae85];
    }
    state.concat()
}

//! Sequences and optionals. Their ops only sort values when compiling, unless a position depends on data.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure};

use super::Rule::Items;
use super::control::over_slices;
use super::layout::parts;
use super::{Site, Table, delegate};
use crate::decompose::arrays::{self, positions};
use crate::decompose::indexing::take;
use crate::decompose::selection::set_positions;
use crate::onnx::item::{Item, require_even, short_length};
use crate::onnx::site::TYPICAL_SIZE;

pub const OPS: Table = &[
    ("ConcatFromSequence", Items(|b, site| tensor(concat(b, site)))),
    ("Optional", Items(|_, site| Ok(vec![ignoring(site, "type", site.item(0))]))),
    ("OptionalGetElement", Items(contents)),
    ("OptionalHasElement", Items(|b, site| tensor(b.splat(Scalar::bool(site.item(0) != Item::Absent), &[])))),
    ("SequenceAt", Items(|b, site| tensor(at(b, site)))),
    ("SequenceConstruct", Items(|_, site| Ok(vec![Item::List(site.rest(0)?)]))),
    ("SequenceEmpty", Items(|_, site| Ok(vec![ignoring(site, "dtype", Item::List(Vec::new()))]))),
    ("SequenceErase", Items(erase)),
    ("SequenceInsert", Items(|b, site| Ok(vec![insert(b, site)?]))),
    ("SequenceLength", Items(|b, site| tensor(b.size(site.item(0).length(b)?, DType::I64)))),
    ("SequenceMap", Items(map)),
    ("SplitToSequence", Items(|b, site| Ok(vec![split(b, site)?]))),
];

fn tensor(x: Result<Value>) -> Result<Vec<Item>> {
    Ok(vec![Item::Tensor(x?)])
}

/// What is empty needs no type.
fn ignoring(site: &Site, key: &str, item: Item) -> Item {
    site.ignore(&[key]);
    item
}

fn contents(_: &mut Builder, site: &Site) -> Result<Vec<Item>> {
    ensure!(site.item(0) != Item::Absent, "the optional is empty");
    Ok(vec![site.item(0)])
}

/// A position in a sequence of this length, counted from the start. It must be below `end`.
fn place(position: i64, length: usize, end: usize) -> Result<usize> {
    let place = if position < 0 { position + length as i64 } else { position };
    ensure!((0..end as i64).contains(&place), "a sequence of {length} tensors has no position {position}");
    Ok(place as usize)
}

fn at(b: &mut Builder, site: &Site) -> Result<Value> {
    let (sequence, position) = (site.item(0), b.reshape(site.input(1)?, &[])?);
    if let Item::List(xs) = &sequence
        && let Ok(position) = site.number(b, 1, "position")
    {
        return Ok(xs[place(position, xs.len(), xs.len())?]);
    }
    let gather = |b: &mut Builder, x| {
        Ok::<_, Diagnostic>(
            delegate(b, "Gather", &Site::new(site.scope, vec![Some(x), Some(position)], Vec::new(), 1))?[0],
        )
    };
    let Item::Ragged([padded, extents]) = sequence else { return sequence.stack(b).and_then(|stack| gather(b, stack)) };
    let (x, extents) = (gather(b, padded)?, gather(b, extents)?);
    let ranges = Vec::from_iter(b.resolve(extents, TYPICAL_SIZE)?.into_iter().map(|extent| (Size::ZERO, extent, 1)));
    b.slice(x, &ranges)
}

fn insert(b: &mut Builder, site: &Site) -> Result<Item> {
    let x = site.input(1)?;
    match (site.item(0), site.optional(2)) {
        (Item::Tail(owner, xs), None) => Ok(Item::Tail(owner, [xs, vec![x]].concat())),
        (sequence, None) => sequence.chain(b, Item::List(vec![x])),
        (sequence, Some(_)) => {
            let mut xs = sequence.list(b)?;
            xs.insert(place(site.number(b, 2, "position")?, xs.len(), xs.len() + 1)?, x);
            Ok(Item::List(xs))
        }
    }
}

fn erase(b: &mut Builder, site: &Site) -> Result<Vec<Item>> {
    let mut xs = site.item(0).list(b)?;
    let position = site.optional(1).map_or(Ok(-1), |_| site.number(b, 1, "position"))?;
    xs.remove(place(position, xs.len(), xs.len())?);
    Ok(vec![Item::List(xs)])
}

fn split(b: &mut Builder, site: &Site) -> Result<Item> {
    let x = site.input(0)?;
    let (mut shape, keeps_axis) = (b.shape(x), site.int("keepdims", 1) != 0);
    let axis = site.axis(0, shape.len())?;
    let extent = b.known(shape[axis]);
    let is_listed = site.optional(1).is_some_and(|split| b.ty(split).rank() > 0);
    let is_unit = site.optional(1).and_then(|split| b.as_splat(split)).is_some_and(|width| width.to_int() == 1);
    if is_listed && is_unit {
        b.require_equal(b.ty(site.input(1)?).elements(), extent, "the sum of the parts, and the extent")?;
    }
    let sizes = match site.optional(1) {
        Some(_) if is_listed && !is_unit => site.shape(b, 1, "split")?,
        given => {
            let width = given.filter(|_| !is_unit).map_or(Ok(Size::ONE), |_| site.open_number(b, 1, "split"))?;
            b.require_at_most(1, width, "the extent of a part")?;
            if width == 1 {
                let others = Vec::from_iter((0..shape.len()).filter(|&other| other != axis));
                let stack = b.move_last(x, &others)?;
                let length = std::mem::replace(&mut shape[axis], Size::ONE);
                shape.insert(0, length);
                return if keeps_axis || is_listed { b.reshape(stack, &shape) } else { Ok(stack) }.map(Item::Stack);
            }
            (0..short_length(extent.div_ceil(width))?).map(|part| width.min(extent - width * part)).collect()
        }
    };
    parts(b, x, axis, sizes).map(Item::List)
}

fn concat(b: &mut Builder, site: &Site) -> Result<Value> {
    let (sequence, adds_axis) = (site.item(0), site.flag("new_axis"));
    if let (Item::List(xs), false) = (&sequence, adds_axis) {
        ensure!(!xs.is_empty(), "the sequence is empty");
        return b.concat(xs, site.axis(0, b.ty(xs[0]).rank())?);
    }
    let ragged = if let (&Item::Ragged(pair), false) = (&sequence, adds_axis) { Some(pair) } else { None };
    let stack = ragged.map_or_else(|| sequence.stack(b), |[padded, _]| Ok(padded))?;
    let rank = b.ty(stack).rank();
    let axis = site.axis(0, rank - usize::from(!adds_axis))?;
    let joined = b.transpose(stack, &Vec::from_iter((1..=axis).chain([0]).chain(axis + 1..rank)))?;
    let mut shape = b.shape(joined);
    if !adds_axis {
        let length = shape.remove(axis);
        shape[axis] *= length;
    }
    let joined = b.reshape(joined, &shape)?;
    let Some(pair) = ragged else { return Ok(joined) };
    require_even(b, pair, Some(axis))?;
    let operands = [positions(b, &[b.ty(stack).shape[axis + 1]], 0)?, b.slice_axis(pair[1], 1, axis, axis + 1)?];
    let real =
        arrays::map(b, operands, |[place, extent]| place.lt(extent)).and_then(|flags| set_positions(b, flags))?;
    take(b, joined, real, axis, 0)
}

/// Stacks take a loop, and lists take a copy of the body for each position.
fn map(b: &mut Builder, site: &Site) -> Result<Vec<Item>> {
    let (body, inputs, length) = (site.graph("body")?, site.items_from(0), site.item(0).length(b)?);
    let sequences = Vec::from_iter(inputs.iter().filter(|input| input.is_sequence()));
    for sequence in &sequences {
        b.require_equal(sequence.length(b)?, length, "the lengths of the sequences")?;
    }
    let apply = |b: &mut Builder, slices: &[Value]| {
        let mut slices = slices.iter().copied();
        let argument = |input: &Item| if input.is_sequence() { slices.next() } else { input.tensor() };
        site.scope.nested(b, body, &Vec::from_iter(inputs.iter().filter_map(argument)))
    };
    if sequences.iter().all(|sequence| matches!(sequence, Item::Stack(_))) {
        let stacks = sequences.iter().map(|sequence| sequence.stack(b)).collect::<Result<Vec<_>>>()?;
        let results = over_slices(b, &stacks, &[], &|b, slices, _| apply(b, slices))?;
        return Ok(results.into_iter().map(Item::Stack).collect());
    }
    let lists = sequences.iter().map(|sequence| sequence.list(b)).collect::<Result<Vec<_>>>()?;
    let mut results = vec![Vec::new(); body.outputs.len()];
    for at in 0..lists[0].len() {
        let values = apply(b, &Vec::from_iter(lists.iter().filter_map(|list| list.get(at).copied())))?;
        results.iter_mut().zip(values).for_each(|(list, x)| list.push(x));
    }
    Ok(results.into_iter().map(Item::List).collect())
}

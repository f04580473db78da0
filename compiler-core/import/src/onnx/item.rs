//! What a name in a graph holds. Sequences and optionals exist only here: the program has just their tensors.

use davit_ir::index::Index;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure};

use super::syntax::Graph;
use crate::decompose::arrays::{map, positions, rearrange, squeeze, stack};
use crate::decompose::sizes::require_all;
use crate::extents::fixed;

/// The most tensors that a sequence is taken apart into.
const MAX_LENGTH: u64 = 1 << 12;

/// An optional that holds something is that thing.
#[derive(Clone, PartialEq)]
pub enum Item {
    /// An input that is left out, or an empty optional.
    Absent,
    Tensor(Value),
    List(Vec<Value>),
    /// A sequence of the slices along the first axis, whose extent may be open.
    Stack(Value),
    /// A stack whose slices are padded to one shape, and a row of the true extents for each.
    Ragged([Value; 2]),
    /// What one turn has appended to a sequence, which is known by its loop's body and its place in the state.
    Tail((*const Graph, usize), Vec<Value>),
}

pub fn items(values: &[Value]) -> Vec<Item> {
    values.iter().copied().map(Item::Tensor).collect()
}

pub fn tensors(items: &[Item]) -> Result<Vec<Value>> {
    let refusal = || Diagnostic::unsupported("sequences and empty optionals are not supported here");
    items.iter().map(|item| item.tensor().ok_or_else(refusal)).collect()
}

/// The length of a sequence that is to be taken apart.
pub fn short_length(length: Size) -> Result<u64> {
    match fixed(length, "the length of the sequence")? {
        length @ ..=MAX_LENGTH => Ok(length),
        length => Err(Diagnostic::limit(format!("a sequence of {length} tensors exceeds the limit of {MAX_LENGTH}"))),
    }
}

impl Item {
    pub fn tensor(&self) -> Option<Value> {
        if let Item::Tensor(x) = *self { Some(x) } else { None }
    }

    pub fn is_sequence(&self) -> bool {
        !matches!(self, Item::Absent | Item::Tensor(_))
    }

    pub fn values(&mut self) -> &mut [Value] {
        match self {
            Item::Absent => &mut [],
            Item::Tensor(x) | Item::Stack(x) => std::slice::from_mut(x),
            Item::List(xs) | Item::Tail(_, xs) => xs,
            Item::Ragged(pair) => pair,
        }
    }

    pub fn length(&self, b: &Builder) -> Result<Size> {
        match self {
            Item::List(xs) => Ok(xs.len().into()),
            Item::Stack(x) | Item::Ragged([x, _]) => Ok(b.known(b.ty(*x).shape[0])),
            Item::Tail(..) => Err(Diagnostic::unsupported("a loop may only append to a sequence that it carries")),
            _ => Err(Diagnostic::invalid("it needs a sequence")),
        }
    }

    /// The tensors of a sequence.
    pub fn list(&self, b: &mut Builder) -> Result<Vec<Value>> {
        let length = short_length(self.length(b)?)?;
        let Item::Stack(x) = *self else { return Ok(self.clone().values().to_vec()) };
        let slice = |at| rearrange(b, x, 0, 1, &|_| Index::constant(at)).and_then(|slice| squeeze(b, slice, &[0]));
        (0..length).map(slice).collect()
    }

    /// The tensors of a sequence, joined along a new first axis.
    pub fn stack(&self, b: &mut Builder) -> Result<Value> {
        match *self {
            Item::Stack(x) => return Ok(x),
            Item::Ragged(pair) => return require_even(b, pair, None).map(|()| pair[0]),
            _ => {}
        }
        let xs = self.list(b)?;
        ensure!(!xs.is_empty(), "the sequence is empty");
        check_alike(b, &xs, 0)?;
        stack(b, &xs, 0)
    }

    /// This sequence and then another.
    pub fn chain(&self, b: &mut Builder, other: Item) -> Result<Item> {
        let length = self.length(b)?;
        if length == 0 {
            return Ok(other);
        }
        if short_length(length + other.length(b)?).is_ok() {
            return Ok(Item::List([self.list(b)?, other.list(b)?].concat()));
        }
        let parts = [self.stack(b)?, other.stack(b)?];
        check_alike(b, &parts, 1)?;
        b.concat(&parts, 0).map(Item::Stack)
    }
}

/// Ends each call in which the tensors of a ragged sequence differ in shape, but along one axis.
pub fn require_even(b: &mut Builder, [padded, extents]: [Value; 2], but: Option<usize>) -> Result<()> {
    let operands = [extents, b.size_list(&b.shape(padded)[1..], DType::I64)?, positions(b, &b.shape(extents), 1)?];
    let agree = map(b, operands, |[own, most, axis]| own.eq(most) | axis.eq(but.map_or(-1, |axis| axis as i128)))?;
    require_all(b, agree, "the tensors that it joins differ in shape")
}

/// Refuses tensors whose shapes differ from axis `first` on.
fn check_alike(b: &Builder, xs: &[Value], first: usize) -> Result<()> {
    let shape = |x: Value| &b.ty(x).shape[first..];
    let Some(&other) = xs.iter().find(|&&x| !b.may_equal(shape(x), shape(xs[0]))) else { return Ok(()) };
    let (one, other) = (b.ty(xs[0]), b.ty(other));
    Err(Diagnostic::unsupported(format!("the sequence's tensors must have one shape here, unlike {one} and {other}")))
}

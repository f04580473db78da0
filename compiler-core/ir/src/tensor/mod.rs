//! The tensor level: SSA over tensors whose extents are [`Size`]s, the same for every target.
//!
//! The set of ops is small because index maps do the rearranging. Broadcast, transpose, reshape, slice, reverse,
//! sliding windows, dynamic slice and gather are all one [`Op::View`]; matrix products and convolutions are both one
//! [`Op::Contract`]. In an op's maps, `Name::Axis(n)` is a coordinate of the op's iteration space, and
//! `Name::Value(n)` is the element of its `n`th start operand at that point, clamped to the variable's range.
//!
//! Only [`Op::Bind`] has an effect. A block sees every value made before it in the blocks around it.

mod bind;
mod builder;
mod fold;
mod known;
mod open;
mod parse;
mod print;
mod replay;
mod require;
mod shapes;
#[cfg(test)]
mod tests;
mod verify;

pub use builder::Builder;
pub use parse::parse;
pub use require::{Relation, Requirement};
pub use shapes::distinct;
pub use verify::{check_depth, check_size, verify};

use crate::index::Index;
use crate::scalar::{Lambda, Scalar, ScalarOp};
use crate::size::Symbol;
pub use crate::text::MAX_DEPTH;
use crate::{Constant, Location, Signature, Size, TensorType};

/// The most axes of a tensor or an iteration space.
pub const MAX_RANK: usize = 64;

/// Entry points over one pool of constants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub constants: Vec<Constant>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub signature: Signature,
    /// One for each open axis of an input, and the late ones.
    pub symbols: Vec<Symbol>,
    /// The type of each value.
    pub types: Vec<TensorType>,
    pub body: Block,
}

impl Function {
    pub fn ty(&self, value: Value) -> &TensorType {
        &self.types[value.index()]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A position in [`Program::constants`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConstantId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub params: Vec<Value>,
    /// What the nodes take for granted. [`Function::requirements`] adds what they imply.
    pub requirements: Vec<Requirement>,
    pub nodes: Vec<Node>,
    pub results: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Op {
    /// Every element is `value`.
    Splat {
        value: Scalar,
        shape: Vec<Size>,
    },
    Constant(ConstantId),
    /// Every element is `index` at its position, converted.
    Iota {
        index: Index,
        ty: TensorType,
    },
    /// The operands have one shape.
    Elementwise(ScalarOp),
    /// `(source, starts...)`: `result[p] = source[map(p)]`. The starts are integers of the result's shape.
    /// The map stays inside the source.
    View {
        map: Vec<Index>,
        shape: Vec<Size>,
    },
    /// `(source, fill)`, where `fill` has rank 0.
    Pad(Vec<Padding>),
    Concat {
        axis: usize,
    },
    /// `(inputs..., inits...)`: folds the inputs over their last `axes` axes, with
    /// `combiner(accumulators..., elements...)`. The inits have rank 0. The order is row-major, unless the combiner is
    /// an [associative op](Lambda::associative_op).
    Reduce {
        axes: usize,
        combiner: Lambda,
    },
    /// As a `Reduce` over the last axis, but the results have the inputs' shape and hold each step's accumulators.
    Scan {
        combiner: Lambda,
    },
    /// `(lhs, rhs)`: `result[p] = Σ_q lhs[lhs(p ++ q)] * rhs[rhs(p ++ q)]`, over all `q` in `depth`, in any order.
    /// The elements are first converted to the result's type, which is neither `Bool` nor a 16-bit float.
    /// Both maps stay inside their operands.
    Contract {
        lhs: Vec<Index>,
        rhs: Vec<Index>,
        depth: Vec<Size>,
        ty: TensorType,
    },
    /// `(targets..., updates..., starts...)`: for each position `p` of the updates, in row-major order, the elements
    /// at `map(p)` become `combiner(targets[map(p)]..., updates[p]...)`. A position outside the targets is skipped.
    /// The starts are integers of the updates' shape.
    Scatter {
        map: Vec<Index>,
        combiner: Lambda,
    },
    /// Sorts the operands together and stably along their last axis. `less` takes one position's elements, then
    /// another's, and says whether the first must come before the second.
    Sort {
        less: Lambda,
    },
    /// The operands are the first state. Both blocks take the state; `condition` gives a rank-0 `Bool`.
    While {
        condition: Block,
        body: Block,
    },
    /// `(selector)`, a rank-0 `I32`: the results of that branch, or of the last if it is out of range.
    Case {
        branches: Vec<Block>,
    },
    /// `(values, tensors...)`: gives each of some late symbols an element of `values`, a vector of `I32`, clamped to its
    /// range. Until then a symbol is 0, and afterwards it keeps its value beyond the end of the block. With no operands,
    /// the values are the next [draw](crate::hal::Draws).
    ///
    /// A loop whose state changes shape binds its symbols again in each turn. The results are then the tensors that
    /// outlast the change: the same bytes, with the `types` that the new values give them.
    Bind {
        symbols: Vec<u32>,
        types: Vec<TensorType>,
    },
}

/// The padding of one axis. Negative edges crop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Padding {
    pub low: Size,
    pub high: Size,
    /// Between each two elements.
    pub interior: u64,
}

impl Padding {
    /// The extent after padding, which may be negative if the edges crop too much.
    pub fn apply(self, extent: Size) -> Size {
        let gaps = if self.interior == 0 { Size::ZERO } else { (extent - 1).max(0) * self.interior };
        extent + gaps + self.low + self.high
    }
}

impl Op {
    /// Replaces each of its own sizes, but not those within its blocks.
    pub fn map_sizes(&mut self, new: &dyn Fn(Size) -> Size) {
        let sizes = |sizes: &mut [Size]| sizes.iter_mut().for_each(|size| *size = new(*size));
        let indices = |map: &mut [Index]| map.iter_mut().for_each(|index| *index = index.map_sizes(new));
        match self {
            Op::Splat { shape, .. } => sizes(shape),
            Op::Iota { index, ty } => {
                indices(std::slice::from_mut(index));
                sizes(&mut ty.shape);
            }
            Op::View { map, shape } => {
                indices(map);
                sizes(shape);
            }
            Op::Pad(padding) => padding.iter_mut().for_each(|pad| (pad.low, pad.high) = (new(pad.low), new(pad.high))),
            Op::Contract { lhs, rhs, depth, ty } => {
                [lhs, rhs].into_iter().for_each(|map| indices(map));
                [depth, &mut ty.shape].into_iter().for_each(|extents| sizes(extents));
            }
            Op::Scatter { map, .. } => indices(map),
            Op::Bind { types, .. } => types.iter_mut().for_each(|ty| sizes(&mut ty.shape)),
            _ => {}
        }
    }

    /// Whether it binds a symbol that is `wanted`, itself or within its blocks.
    pub fn binds_any(&self, wanted: &dyn Fn(u32) -> bool) -> bool {
        match self {
            Op::Bind { symbols, .. } => symbols.iter().copied().any(wanted),
            _ => self.blocks().into_iter().flat_map(|block| &block.nodes).any(|node| node.op.binds_any(wanted)),
        }
    }

    pub fn binds(&self) -> bool {
        self.binds_any(&|_| true)
    }

    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Op::While { condition, body } => vec![condition, body],
            Op::Case { branches } => branches.iter().collect(),
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Op::While { condition, body } => vec![condition, body],
            Op::Case { branches } => branches.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

impl Block {
    /// Calls `visit` on every node in order, on the nodes of nested blocks before their owner.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        for node in &self.nodes {
            node.op.blocks().into_iter().for_each(|block| block.walk(visit));
            visit(node);
        }
    }
}

//! The tensor level: SSA over statically shaped tensors, the same for every target.
//!
//! The set of ops is small because index maps do the rearranging. Broadcast, transpose, reshape, slice, reverse,
//! sliding windows, dynamic slice and gather are all one [`Op::View`]; matrix products and convolutions are both one
//! [`Op::Contract`]. In an op's maps, `Name::Axis(n)` is a coordinate of the op's iteration space, and
//! `Name::Value(n)` is the element of its `n`th start operand at that point, clamped to the variable's range.
//!
//! Ops have no effects. A block sees every value made before it in the blocks around it.

mod builder;
mod fold;
mod parse;
mod print;
mod shapes;
#[cfg(test)]
mod tests;
mod verify;

pub use builder::Builder;
pub use parse::parse;
pub use shapes::distinct;
pub use verify::{check_depth, check_size, verify};

use crate::index::Index;
use crate::scalar::{Lambda, Scalar, ScalarOp};
pub use crate::text::MAX_DEPTH;
use crate::{Constant, Location, Signature, TensorType};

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
        shape: Vec<u64>,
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
        shape: Vec<u64>,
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
        depth: Vec<u64>,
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
}

/// The padding of one axis. Negative edges crop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    /// Between each two elements.
    pub interior: u64,
}

impl Padding {
    /// The extent after padding, which may be negative if the edges crop too much.
    pub fn apply(self, extent: u64) -> i128 {
        let spread = i128::from(extent) + i128::from(extent.saturating_sub(1)) * i128::from(self.interior);
        spread + i128::from(self.low) + i128::from(self.high)
    }
}

impl Op {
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

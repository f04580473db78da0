//! The kernel level: structured loops over buffers, on scalars and vectors.
//!
//! A kernel's body computes one tile. Every decision has been made, so a back end translates one construct at a
//! time. A value is visible from its `Let` to the end of that block, nested blocks included.
//!
//! Only [primitive](is_primitive) scalar ops remain, and the code before them has ruled out the cases in which
//! processors differ: no integer division is by zero or overflows, every shift count is less than the width, and a
//! float that is converted to an integer is in range. Memory holds no `Bool` and no 16-bit float, but their bits as
//! `U8` and `U16`.
//!
//! On a GPU a tile is a workgroup. Each of its threads runs the body with values and variables of its own, and they
//! share the locals. Unless a barrier lies between, no thread may touch an element that another writes.

mod builder;
mod print;
mod verify;

pub use builder::{Builder, Level};
use serde::{Deserialize, Serialize};
pub use verify::verify;

use crate::hal::ALIGNMENT;
use crate::machine::MatrixUnit;
use crate::scalar::{Scalar, ScalarOp};
use crate::{DType, Size};

/// The most lanes of a vector. Any count up to it may occur: a back end splits wide vectors and pads ragged ones.
pub const MAX_LANES: u64 = 128;

/// A back end should try to keep a local up to this size in registers.
pub const REGISTER_LOCAL_BYTES: u64 = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub tiles: Size,
    /// On a GPU, how many threads run each tile.
    pub threads: Option<u64>,
    /// The type of counters and addresses: `I32` or `I64`.
    pub index: DType,
    /// No binding that is written overlaps another.
    pub bindings: Vec<Array>,
    /// If there are any, the last binding is an array of `I32` in which the host has put their values.
    pub sizes: Vec<Size>,
    /// Private to a tile, which finds anything in them.
    pub locals: Vec<Array>,
    /// The type of each value.
    pub types: Vec<Type>,
    /// The type of each variable.
    pub variables: Vec<Type>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Array {
    pub dtype: DType,
    pub len: Size,
}

impl Array {
    pub fn new(dtype: DType, len: impl Into<Size>) -> Array {
        Array { dtype, len: len.into() }
    }

    pub fn bytes(self) -> Size {
        self.len * self.dtype.bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Memory {
    Binding(u32),
    Local(u32),
}

/// An offset in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Fixed(u64),
    /// This one of the kernel's sizes.
    Listed(usize),
}

/// A scalar has one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Type {
    pub dtype: DType,
    pub lanes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Value(pub u32);

/// A mutable register, for what a loop or a branch carries. It is assigned before it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Variable(pub u32);

/// Element `index + offset` of `memory`. The index is never negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    pub memory: Memory,
    pub index: Value,
    pub offset: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Expr {
    /// In every lane.
    Constant(Scalar),
    /// Which tile this is.
    TileNumber,
    /// On a GPU, which of the tile's threads this is.
    ThreadNumber,
    /// Each lane's number, in the index type.
    LaneNumbers,
    Splat(Value),
    /// Lane by lane. A `Bitcast` may also change the count of lanes, if it keeps the size of the whole.
    Apply(ScalarOp, Vec<Value>),
    /// A routine of the machine's math library, on scalars.
    Call(ScalarOp, Vec<Value>),
    /// The sums after a matrix instruction, given the bits of its two factors of `dtypes` and the sums before.
    /// Every thread must reach it.
    MatrixProduct {
        unit: MatrixUnit,
        dtypes: [DType; 2],
        operands: [Value; 3],
    },
    /// On a GPU, the value in the thread whose number differs from this one's in these bits. Every thread must reach it.
    Exchange(Value, u32),
    /// Of two `I16` vectors, the `I32` sums of neighbouring products: half as many lanes.
    ///
    /// A machine with `byte_pairs` also takes a register of `I8`, and gives `I16`. No byte of the second is negative.
    DotPairs(Value, Value),
    /// On a machine with `byte_products`, of three registers of `I32`: the third, plus the four products of the signed
    /// bytes in each lane of the others. The second is `U32` if its bytes are unsigned. They are of the machine's kind,
    /// or under 128.
    DotQuads([Value; 3]),
    /// The chosen lanes of two vectors of one type, numbered through both. One lane gives a scalar.
    Shuffle(Value, Value, Vec<u8>),
    /// Whether any lane of a `Bool` is true.
    Any(Value),
    /// As many elements in a row as the result has lanes.
    Load(Address),
    /// The address's index is a vector.
    Gather(Address),
    Read(Variable),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Statement {
    Let(Value, Expr),
    Assign(Variable, Value),
    /// Writes the lanes in a row.
    Store(Address, Value),
    /// A hint that the address will soon be read. It may be out of bounds.
    Prefetch(Address),
    /// Runs `body` with `counter` in `0..count`.
    For {
        counter: Value,
        count: Value,
        body: Vec<Statement>,
    },
    /// Runs `test`, and if `condition` then holds, runs `body` and starts again. The body sees the test's values.
    While {
        test: Vec<Statement>,
        condition: Value,
        body: Vec<Statement>,
    },
    If {
        condition: Value,
        body: Vec<Statement>,
    },
    /// These two are only for a machine with a tile routine.
    Tile(Factors, Box<Tile>),
    Pack(Box<Pack>),
    /// On a GPU, waits for the tile's other threads and their writes. Every thread must reach it.
    Barrier,
}

/// The one operation that multiplies matrices: strided rows of A times a packed panel of B.
///
/// With `k` counting the steps of `depth` in row-major order, and `j` in `0..columns`:
/// `sums[r * sums_stride + j] (+)= Σ rows[r][k's offset] * panel[k * panel_stride + j]`.
///
/// A back end meets only the factors that it has a routine for: the schedule expands the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tile {
    pub sums: Address,
    pub sums_stride: u64,
    /// A `Bool`: whether to add to the sums rather than replace them.
    pub accumulate: Value,
    pub rows: Vec<Address>,
    pub panel: Address,
    pub panel_stride: u64,
    /// A whole number of vector registers, of `lanes` each.
    pub columns: u64,
    pub lanes: u64,
    /// The outer and the inner loop.
    pub depth: [Run; 2],
    /// Step `k` prefetches the element `k` strides past the address. The stride is not 0.
    pub prefetch: Option<(Address, Value)>,
}

/// What a tile routine multiplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Factors {
    /// Rows of `F32`, and a panel of this type or of its bits.
    Floats(DType),
    /// Each element holds four bytes, and each step sums four products. The panel's are `I8`, and the rows' this type.
    Bytes(DType),
    /// Each element holds two `BF16`, and each step sums two products.
    Pairs,
}

impl Factors {
    pub fn name(self) -> &'static str {
        match self {
            Factors::Floats(dtype) | Factors::Bytes(dtype) => dtype.name(),
            Factors::Pairs => "pairs",
        }
    }
}

/// Copies `columns` 32-bit elements in a row, for each of the `steps`, into a panel. Zeros fill each step's `width`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pack {
    pub panel: Address,
    pub width: u64,
    pub from: Address,
    pub columns: u64,
    pub steps: Run,
}

/// `count` steps, at least one, of `stride` elements each. Both have the index type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub count: Value,
    pub stride: Value,
}

/// Whether a back end must be able to apply `op` to `dtype`.
///
/// `F16` occurs only on a machine that converts it, and only between a bitcast and a conversion from or to `F32`.
pub fn is_primitive(op: ScalarOp, dtype: DType) -> bool {
    use ScalarOp::*;
    match (op, dtype) {
        (Bitcast(to), _) => dtype != DType::BF16 && to != DType::BF16,
        (Convert(DType::F32), DType::F16) | (Convert(DType::F16), DType::F32) => true,
        // A `Bool` converts through a select or a comparison.
        (Convert(to), from) => [from, to].iter().all(|&dtype| !dtype.is_half() && dtype != DType::Bool),
        (_, DType::Bool) => matches!(op, Not | And | Or | Xor | Select),
        _ => !dtype.is_half() && !op.is_function(dtype),
    }
}

/// Visits each statement, and then those within it.
pub fn walk<'a>(block: &'a [Statement], visit: &mut dyn FnMut(&'a Statement)) {
    for statement in block {
        visit(statement);
        match statement {
            Statement::For { body, .. } | Statement::If { body, .. } => walk(body, visit),
            Statement::While { test, body, .. } => [test, body].into_iter().for_each(|block| walk(block, visit)),
            _ => {}
        }
    }
}

impl Kernel {
    pub fn ty(&self, value: Value) -> Type {
        self.types[value.0 as usize]
    }

    pub fn array(&self, memory: Memory) -> Array {
        match memory {
            Memory::Binding(number) => self.bindings[number as usize],
            Memory::Local(number) => self.locals[number as usize],
        }
    }

    pub fn writes(&self, memory: Memory) -> bool {
        let mut found = false;
        walk(&self.body, &mut |statement| match statement {
            Statement::Store(address, _) => found |= address.memory == memory,
            Statement::Tile(_, tile) => found |= tile.sums.memory == memory,
            Statement::Pack(pack) => found |= pack.panel.memory == memory,
            _ => {}
        });
        found
    }

    /// Where local `number` starts in a thread's scratch, in bytes. Those of fixed length come first.
    pub fn local_offset(&self, number: usize) -> Size {
        let place = |number: usize| (self.locals[number].len.is_open(), number);
        self.room((0..self.locals.len()).filter(|&other| place(other) < place(number)))
    }

    /// The same, as a back end finds it.
    pub fn local_start(&self, number: usize) -> Start {
        let offset = self.local_offset(number);
        let listed =
            || Start::Listed(self.sizes.iter().position(|&size| size == offset).expect("the builder lists it"));
        offset.fixed().map_or_else(listed, Start::Fixed)
    }

    pub fn scratch_bytes(&self) -> Size {
        self.room(0..self.locals.len())
    }

    fn room(&self, locals: impl Iterator<Item = usize>) -> Size {
        locals.map(|number| self.locals[number].bytes().next_multiple_of(ALIGNMENT)).sum()
    }
}

impl Expr {
    /// The values that the expression reads.
    pub fn operands(&self) -> Vec<Value> {
        match self {
            Expr::Constant(_) | Expr::TileNumber | Expr::ThreadNumber | Expr::LaneNumbers | Expr::Read(_) => Vec::new(),
            Expr::Splat(x) | Expr::Any(x) | Expr::Exchange(x, _) => vec![*x],
            Expr::Apply(_, operands) | Expr::Call(_, operands) => operands.clone(),
            Expr::MatrixProduct { operands, .. } | Expr::DotQuads(operands) => operands.to_vec(),
            Expr::DotPairs(x, y) | Expr::Shuffle(x, y, _) => vec![*x, *y],
            Expr::Load(address) | Expr::Gather(address) => vec![address.index],
        }
    }
}

impl Tile {
    pub fn addresses(&self) -> impl Iterator<Item = Address> {
        let prefetch = self.prefetch.map(|(address, _)| address);
        [self.sums, self.panel].into_iter().chain(prefetch).chain(self.rows.iter().copied())
    }
}

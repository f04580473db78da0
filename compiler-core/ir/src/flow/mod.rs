//! The flow level: dispatches, the buffers between them, and the control flow around them.
//!
//! A dispatch is a grid of independent points and a short list of stages. Each stage has an iteration space, some of
//! whose axes are the grid's, and a scalar body that loads and stores through index maps. What only passes between
//! stages lives in a local, of which each grid point has its own. The schedule cuts the grid into tiles.
//!
//! In a stage's indices, `Name::Axis(n)` counts through its parallel axes and then its depth axes, and
//! `Name::Value(n)` is its expression `n`, clamped to the variable's range.

mod parse;
mod print;
mod stage;
mod verify;

pub use parse::parse;
pub use stage::{Access, Contraction, Expr, ExprId, Fold, Kind, Panels, Stage, Store};
pub use verify::{verify, verify_stage};

pub use crate::kernel::{Array, Memory};
use crate::size::Factor;
use crate::{Location, Size};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    pub buffers: Vec<Buffer>,
    /// No two are equal.
    pub dispatches: Vec<Dispatch>,
    /// Runs once, at load, and fills the state.
    pub initializer: Vec<Step>,
    pub entries: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BufferId(pub u32);

impl BufferId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A buffer from one of its elements on. It has the length of the binding that it is passed for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub buffer: BufferId,
    pub start: u64,
}

impl From<BufferId> for Part {
    fn from(buffer: BufferId) -> Part {
        Part { buffer, start: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Buffer {
    pub array: Array,
    pub place: Place,
}

impl Buffer {
    /// The caller cannot set memory aside for a late output, so the VM copies that out in the end.
    pub fn is_in_arena(&self) -> bool {
        matches!(self.place, Place::Temporary | Place::Late(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Input(u32),
    Output(u32),
    /// An output whose shape depends on data.
    Late(u32),
    Constant(u32),
    /// Written by the initializer for the entries. It starts as zeros.
    State,
    /// Belongs to one call of one function.
    Temporary,
}

/// Which of a dispatch's factors stand for others in one call. The layers of a decoder each have a cache whose length is
/// its own, and can still share their kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Renaming(pub Vec<(&'static Factor, &'static Factor)>);

impl Renaming {
    pub fn apply(&self, size: Size) -> Size {
        size.substitute(&|own| self.0.iter().find(|pair| pair.0 == own).map(|pair| pair.1.size()))
    }

    pub fn array(&self, array: Array) -> Array {
        Array { len: self.apply(array.len), ..array }
    }
}

/// A tensor function's [`Op::Bind`](crate::tensor::Op::Bind).
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub symbols: Vec<u32>,
    /// Their values. A draw has none.
    pub from: Option<BufferId>,
    /// Each carried tensor, before and after.
    pub moves: Vec<[BufferId; 2]>,
}

impl Bind {
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.from.iter().chain(self.moves.as_flattened()).copied()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// `origins` are the source ops that the dispatch computes here.
    Call {
        dispatch: u32,
        bindings: Vec<Part>,
        origins: Vec<Location>,
        renaming: Renaming,
    },
    /// Does nothing in a call in which the second buffer is longer.
    Copy {
        from: BufferId,
        to: BufferId,
    },
    /// Ends the call with an error unless this holds.
    Require(crate::tensor::Requirement),
    Bind(Bind),
    /// Runs `test`, and while the `Bool` in `flag` then holds, runs `body` and starts again.
    While {
        test: Vec<Step>,
        flag: BufferId,
        body: Vec<Step>,
    },
    /// Runs the branch that the `I32` in `selector` names, or the last if it is out of range.
    Case {
        selector: BufferId,
        branches: Vec<Vec<Step>>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Dispatch {
    pub grid: Vec<Size>,
    pub bindings: Vec<Array>,
    /// The size of each is that of one grid point's.
    pub locals: Vec<Array>,
    pub stages: Vec<Stage>,
    pub repeat: Option<Repeat>,
}

/// Makes a whole loop of a dispatch that has no grid. Its first `test` stages run, and while the `Bool` in `flag` then
/// holds, the others run and it starts again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repeat {
    pub test: usize,
    pub flag: Memory,
}

impl Dispatch {
    /// Replaces every size.
    pub fn map_sizes(&mut self, new: &dyn Fn(Size) -> Size) {
        let lengths = self.bindings.iter_mut().chain(&mut self.locals).map(|array| &mut array.len);
        lengths.chain(&mut self.grid).for_each(|size| *size = new(*size));
        for stage in &mut self.stages {
            stage.extents.iter_mut().chain(&mut stage.depth).for_each(|extent| *extent = new(*extent));
            stage.map_indices(|index| index.map_sizes(new));
        }
    }

    pub fn array(&self, memory: Memory) -> Array {
        match memory {
            Memory::Binding(number) => self.bindings[number as usize],
            Memory::Local(number) => self.locals[number as usize],
        }
    }
}

/// What `davit compile --explain` says of one dispatch.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Explanation {
    pub kernel: u32,
    pub name: String,
    /// How many steps call it, and the source ops of the first.
    pub calls: u32,
    pub origins: Vec<Location>,
    /// Each begins with the pass that made the choice.
    pub remarks: Vec<String>,
}

//! The flow level as text. `{:#}` adds each call's source locations.

use std::fmt::{Display, Formatter, Result};

use super::{
    Access, Bind, BufferId, Contraction, Dispatch, Expr, ExprId, Fold, Kind, Panels, Part, Place, Program, Stage, Step,
};
use crate::text::{join, list, origins};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> Result {
        for (number, buffer) in self.buffers.iter().enumerate() {
            writeln!(f, "buffer #{number}: {} {}", buffer.array, buffer.place)?;
        }
        self.dispatches
            .iter()
            .enumerate()
            .try_for_each(|(number, dispatch)| write!(f, "dispatch @{number}{dispatch}"))?;
        let initializer = Some(("initializer", &self.initializer)).filter(|(_, steps)| !steps.is_empty());
        for (head, steps) in initializer.into_iter().chain(self.entries.iter().map(|steps| ("entry", steps))) {
            print_block(f, head, steps, 0)?;
        }
        Ok(())
    }
}

fn print_block(f: &mut Formatter, head: &str, steps: &[Step], indent: usize) -> Result {
    writeln!(f, "{:indent$}{head} {{", "")?;
    let inner = indent + 2;
    for step in steps {
        match step {
            Step::Call { dispatch, bindings, origins: places, renaming } => {
                let renamed = join(renaming.0.iter().map(|(own, actual)| format!(" with {own} = {actual}")), "");
                let places = origins(f, places);
                writeln!(f, "{:inner$}call @{dispatch}({}){renamed}{places}", "", list(bindings))?;
            }
            Step::Copy { from, to } => writeln!(f, "{:inner$}copy {from} to {to}", "")?,
            Step::Require(requirement) => writeln!(f, "{:inner$}{requirement}", "")?,
            Step::Bind(bind) => writeln!(f, "{:inner$}{bind}", "")?,
            Step::While { test, flag, body } => {
                print_block(f, "loop", test, inner)?;
                print_block(f, &format!("while {flag}"), body, inner)?;
            }
            Step::Case { selector, branches } => {
                writeln!(f, "{:inner$}case {selector}", "")?;
                branches.iter().try_for_each(|branch| print_block(f, "branch", branch, inner))?;
            }
        }
    }
    writeln!(f, "{:indent$}}}", "")
}

impl Display for Bind {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "bind [{}] to {}", list(&self.symbols), self.from.map_or("a draw".into(), |from| from.to_string()))?;
        self.moves.iter().try_for_each(|[from, to]| write!(f, ", {from} becomes {to}"))
    }
}

impl Display for Dispatch {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let bindings = self.bindings.iter().enumerate().map(|(number, array)| format!("b{number}: {array}"));
        writeln!(f, "({}) grid [{}] {{", list(bindings), list(&self.grid))?;
        self.locals.iter().enumerate().try_for_each(|(number, array)| writeln!(f, "  local l{number}: {array}"))?;
        for (stage, done) in self.stages.iter().zip(1..) {
            stage.fmt(f)?;
            if let Some(repeat) = self.repeat.filter(|repeat| repeat.test == done) {
                writeln!(f, "  while {}", repeat.flag)?;
            }
        }
        writeln!(f, "}}")
    }
}

impl Display for Stage {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let extents = self.extents.iter().enumerate().map(|(axis, extent)| {
            self.grid.iter().position(|&shared| shared == axis).map_or(extent.to_string(), |along| format!("g{along}"))
        });
        write!(f, "  {} [{}]", self.kind.name(), list(extents))?;
        if !self.depth.is_empty() {
            write!(f, " depth [{}]", list(&self.depth))?;
        }
        match &self.kind {
            Kind::Map | Kind::Scatter { guard: None } => {}
            Kind::Reduce(Fold { inputs, inits, combiner }) | Kind::Scan(Fold { inputs, inits, combiner }) => {
                write!(f, " of {} from {} {combiner}", list(inputs), list(inits))?;
            }
            Kind::Contract(Contraction { lhs, rhs, dtype, parts }) => {
                write!(f, " {dtype}{} {lhs} by {rhs}", ["", " pairs", " quads"][parts.ilog2() as usize])?;
            }
            Kind::Scatter { guard: Some(guard) } => write!(f, " if {guard}")?,
            Kind::Sort { inputs, less } => write!(f, " of {} {less}", list(inputs))?,
        }
        writeln!(f, " {{")?;
        self.exprs.iter().enumerate().try_for_each(|(number, expr)| writeln!(f, "    %{number} = {expr}"))?;
        self.stores.iter().try_for_each(|store| writeln!(f, "    {} = {}", store.to, store.value))?;
        writeln!(f, "  }}")
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Expr::Constant(scalar) => write!(f, "{} {scalar}", scalar.dtype()),
            Expr::Index(index, dtype) => write!(f, "index {dtype} [{index}]"),
            Expr::Load(access) => write!(f, "load {access}"),
            Expr::Apply(op, operands) => write!(f, "{op} {}", list(operands)),
            Expr::Result(number) => write!(f, "result {number}"),
        }
    }
}

impl Display for Panels {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Panels::Loose(expr) => expr.fmt(f),
            Panels::Scaled { codes, term, width } => write!(f, "codes {width} {codes} summing {term}"),
            Panels::Packed { start, width } => write!(f, "panels {width} {start}"),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Place::Input(number) => write!(f, "input {number}"),
            Place::Output(number) => write!(f, "output {number}"),
            Place::Late(number) => write!(f, "late output {number}"),
            Place::Constant(number) => write!(f, "constant {number}"),
            Place::State => write!(f, "state"),
            Place::Temporary => write!(f, "temporary"),
        }
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}[{}]", self.memory, self.index)
    }
}

impl Display for ExprId {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for BufferId {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "#{}", self.0)
    }
}

impl Display for Part {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if self.start == 0 { self.buffer.fmt(f) } else { write!(f, "{} + {}", self.buffer, self.start) }
    }
}

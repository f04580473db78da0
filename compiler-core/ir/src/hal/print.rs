//! The hal level as text. `{:#}` adds each dispatch's source locations.

use std::fmt::{self, Display, Formatter};

use super::{Check, Command, Formula, Function, Pool, Program, Quantity, Slot, Template};
use crate::text::{self, list};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (n, kernel) in self.kernels.iter().enumerate() {
            let threads = kernel.threads.map(|threads| format!(", threads {threads}")).unwrap_or_default();
            let tiles = kernel.tiles.map_or("open".into(), |tiles| tiles.to_string());
            writeln!(f, "kernel {n} {}: tiles {tiles}{threads}, scratch {}", kernel.name, kernel.scratch_bytes)?;
        }
        writeln!(f, "state {}", self.state_bytes)?;
        write!(f, "\ninitializer")?;
        self.initializer.fmt(f)?;
        for (n, entry) in self.entries.iter().enumerate() {
            write!(f, "\nentry {n}")?;
            entry.fmt(f)?;
        }
        Ok(())
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "(arena {}) {{", self.arena_bytes)?;
        print_commands(f, &self.commands)
    }
}

impl Display for Template {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let scratch = Some(self.scratch_bytes).filter(|bytes| bytes.0 != 0).map(|bytes| format!(", scratch {bytes}"));
        writeln!(f, "(arena {}{}) {{", self.arena_bytes, scratch.unwrap_or_default())?;
        self.formulas.iter().enumerate().try_for_each(|(n, formula)| writeln!(f, "  ${n} = {formula}"))?;
        self.checks.iter().try_for_each(|check| writeln!(f, "  {check}"))?;
        if !self.results.is_empty() {
            writeln!(f, "  results {}", list(&self.results))?;
        }
        self.late.iter().try_for_each(|slot| writeln!(f, "  late {slot}"))?;
        print_commands(f, &self.commands)
    }
}

fn print_commands<N: Display>(f: &mut Formatter, commands: &[Command<N>]) -> fmt::Result
where
    Slot<N>: Display,
{
    for (n, command) in commands.iter().enumerate() {
        write!(f, "  {n}: ")?;
        command.fmt(f)?;
        writeln!(f)?;
    }
    writeln!(f, "}}")
}

impl Display for Quantity {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if self.0 >= 0 { self.0.fmt(f) } else { write!(f, "${}", !self.0) }
    }
}

impl Display for Formula {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Formula::Extent(input, axis) => write!(f, "extent {axis} of {}", Pool::Input(*input)),
            Formula::Bound(number) => write!(f, "bound {number}"),
            Formula::Add(x, y) => write!(f, "{x} + {y}"),
            Formula::Sub(x, y) => write!(f, "{x} - {y}"),
            Formula::Mul(x, y) => write!(f, "{x} * {y}"),
            Formula::Div(x, y) => write!(f, "{x} / {y}"),
            Formula::Min(x, y) => write!(f, "min({x}, {y})"),
            Formula::Max(x, y) => write!(f, "max({x}, {y})"),
            Formula::Joint(x, y) => write!(f, "joint({x}, {y})"),
        }
    }
}

impl Display for Check {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "require {} {} {} {}", self.left, self.relation.name(), self.right, text::quoted(&self.what))
    }
}

impl Display for Slot<Quantity> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.offset.fixed().zip(self.bytes.fixed()) {
            Some((offset, bytes)) => Slot { pool: self.pool, offset, bytes }.fmt(f),
            None => write!(f, "{}[{}..+{}]", self.pool, self.offset, self.bytes),
        }
    }
}

impl<N: Display> Display for Command<N>
where
    Slot<N>: Display,
{
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Command::Dispatch { kernel, bindings, origins, tiles } => {
                let tiles = tiles.as_ref().map(|tiles| format!(" tiles {tiles}")).unwrap_or_default();
                write!(f, "dispatch {kernel}({}){tiles}{}", list(bindings), text::origins(f, origins))
            }
            Command::Copy { from, to } => write!(f, "copy {from} -> {to}"),
            Command::Branch { on, targets, turns } => {
                write!(f, "branch {on} -> {}", list(targets))?;
                turns.iter().try_for_each(|turns| write!(f, " for {turns} turns"))
            }
            Command::Write { to, values } => write!(f, "write {} -> {to}", list(values)),
            Command::Require(check) => check.fmt(f),
            Command::Fail(message) => write!(f, "fail {}", text::quoted(message)),
            Command::Bind { symbols, from, moves } => {
                write!(f, "bind {} to {}", list(symbols), from.as_ref().map_or("a draw".into(), Slot::to_string))?;
                moves.iter().try_for_each(|[from, to]| write!(f, ", move {from} -> {to}"))
            }
            Command::Jump(target) => write!(f, "jump {target}"),
            Command::Release(constant) => write!(f, "release {}", Pool::Constant(*constant)),
        }
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}[{}..{}]", self.pool, self.offset, self.offset.saturating_add(self.bytes))
    }
}

impl Display for Pool {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Pool::Input(n) => write!(f, "input{n}"),
            Pool::Output(n) => write!(f, "output{n}"),
            Pool::Constant(n) => write!(f, "constant{n}"),
            Pool::State => f.write_str("state"),
            Pool::Arena => f.write_str("arena"),
        }
    }
}

//! The kernel level as text.

use std::fmt::{Display, Formatter, Result};

use super::{Address, Array, Expr, Kernel, Memory, Pack, Statement, Tile, Type, Value};
use crate::text::list;

impl Display for Kernel {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let bindings = self.bindings.iter().enumerate().map(|(number, array)| format!("b{number}: {array}"));
        let threads = self.threads.map(|threads| format!(" threads {threads}")).unwrap_or_default();
        writeln!(f, "kernel {}({}) tiles {}{threads} {{", self.name, list(bindings), self.tiles)?;
        if !self.sizes.is_empty() {
            writeln!(f, "  sizes {}", list(&self.sizes))?;
        }
        self.locals.iter().enumerate().try_for_each(|(number, array)| writeln!(f, "  local l{number}: {array}"))?;
        self.print_block(f, &self.body, 2)?;
        writeln!(f, "}}")
    }
}

impl Kernel {
    fn print_block(&self, f: &mut Formatter, block: &[Statement], indent: usize) -> Result {
        for statement in block {
            write!(f, "{:indent$}", "")?;
            let (head, body) = match statement {
                Statement::Let(value, expr) => (format!("{value} = {expr} : {}", self.ty(*value)), None),
                Statement::Assign(variable, value) => (format!("${} = {value}", variable.0), None),
                Statement::Store(address, value) => (format!("{address} = {value}"), None),
                Statement::Prefetch(address) => (format!("prefetch {address}"), None),
                Statement::Barrier => ("barrier".into(), None),
                Statement::Tile(factors, tile) => (format!("tile.{} {tile}", factors.name()), None),
                Statement::Pack(pack) => (pack.to_string(), None),
                Statement::For { counter, count, body } => (format!("for {counter} < {count} {{"), Some(body)),
                Statement::If { condition, body } => (format!("if {condition} {{"), Some(body)),
                Statement::While { test, condition, body } => {
                    writeln!(f, "loop {{")?;
                    self.print_block(f, test, indent + 2)?;
                    (format!("{:indent$}}} while {condition} {{", ""), Some(body))
                }
            };
            writeln!(f, "{head}")?;
            if let Some(body) = body {
                self.print_block(f, body, indent + 2)?;
                writeln!(f, "{:indent$}}}", "")?;
            }
        }
        Ok(())
    }
}

impl Display for Expr {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Expr::Constant(scalar) => scalar.fmt(f),
            Expr::TileNumber => write!(f, "tile_number"),
            Expr::ThreadNumber => write!(f, "thread_number"),
            Expr::LaneNumbers => write!(f, "lane_numbers"),
            Expr::Splat(x) => write!(f, "splat {x}"),
            Expr::Apply(op, operands) => write!(f, "{op} {}", list(operands)),
            Expr::Call(op, operands) => write!(f, "call {op} {}", list(operands)),
            Expr::MatrixProduct { dtypes: [left, right], operands, .. } => {
                write!(f, "matrix_product.{left}.{right} {}", list(operands))
            }
            Expr::Exchange(x, bits) => write!(f, "exchange {x}, {bits}"),
            Expr::DotQuads(operands) => write!(f, "dot_quads {}", list(operands)),
            Expr::DotPairs(x, y) => write!(f, "dot_pairs {x}, {y}"),
            Expr::Shuffle(x, y, lanes) => write!(f, "shuffle {x}, {y} [{}]", list(lanes)),
            Expr::Any(x) => write!(f, "any {x}"),
            Expr::Load(address) => address.fmt(f),
            Expr::Gather(address) => write!(f, "gather {address}"),
            Expr::Read(variable) => write!(f, "${}", variable.0),
        }
    }
}

impl Display for Tile {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Tile { sums, sums_stride, accumulate, rows, panel, panel_stride, columns, depth, prefetch, .. } = self;
        let depth = list(depth.map(|run| format!("{} by {}", run.count, run.stride)));
        write!(f, "{}x{columns} {sums} by {sums_stride} accumulate {accumulate}", rows.len())?;
        write!(f, " rows ({}) depth ({depth}) panel {panel} by {panel_stride}", list(rows))?;
        prefetch.iter().try_for_each(|(address, stride)| write!(f, " prefetch {address} by {stride}"))
    }
}

impl Display for Pack {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Pack { panel, width, from, columns, steps } = self;
        write!(f, "pack {}x{columns} {panel} by {width} from {from} by {}", steps.count, steps.stride)
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self.offset {
            0 => write!(f, "{}[{}]", self.memory, self.index),
            offset => write!(f, "{}[{} + {offset}]", self.memory, self.index),
        }
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut Formatter) -> Result {
        match self {
            Memory::Binding(number) => write!(f, "b{number}"),
            Memory::Local(number) => write!(f, "l{number}"),
        }
    }
}

impl Display for Array {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}x{}", self.len, self.dtype)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter) -> Result {
        if self.lanes == 1 { self.dtype.fmt(f) } else { write!(f, "{}x{}", self.dtype, self.lanes) }
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "%{}", self.0)
    }
}

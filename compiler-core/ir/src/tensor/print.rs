//! The tensor level as text. `{:#}` adds each op's source location.
//!
//! A `.dvm` stores this text, so a change to it must leave older text readable.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter, Result};

use super::{Block, Function, Node, Op, Padding, Program, Value};
use crate::Port;
use crate::order::tree;
use crate::text::{list, origins, quoted};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter) -> Result {
        self.functions.iter().try_for_each(|function| function.fmt(f))
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "%{}", self.0)
    }
}

impl Display for Padding {
    fn fmt(&self, f: &mut Formatter) -> Result {
        write!(f, "{}:{}:{}", self.low, self.high, self.interior)
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter) -> Result {
        let Function { signature, body, .. } = self;
        self.symbols.iter().try_for_each(|symbol| writeln!(f, "{symbol}"))?;
        let port = |Port { name, element, .. }: &Port, value: Value| match element.is_plain() {
            true => format!("{}: {}", quoted(name), self.ty(value)),
            false => format!("{}: {} as \"{element}\"", quoted(name), self.ty(value)),
        };
        let inputs =
            body.params.iter().zip(&signature.inputs).map(|(&value, input)| format!("{value} {}", port(input, value)));
        let donors: BTreeMap<u32, u32> = tree(signature.aliases.iter().map(|&(input, output)| (output, input)));
        let outputs =
            signature.outputs.iter().zip(&body.results).zip(0..).map(|((output, &value), number)| {
                match donors.get(&number) {
                    Some(&input) => format!("{} aliases {}", port(output, value), body.params[input as usize]),
                    None => port(output, value),
                }
            });
        write!(f, "func {}({})", quoted(&signature.name), list(inputs))?;
        if !signature.positions.is_empty() {
            write!(f, " at [{}]", list(&signature.positions))?;
        }
        writeln!(f, " -> ({}) {{", list(outputs))?;
        self.print_block(f, body, 2)?;
        writeln!(f, "}}")
    }
}

impl Function {
    fn print_block(&self, f: &mut Formatter, block: &Block, indent: usize) -> Result {
        for requirement in &block.requirements {
            write!(f, "{:indent$}", "")?;
            requirement.fmt(f)?;
            writeln!(f)?;
        }
        block.nodes.iter().try_for_each(|node| self.print_node(f, node, indent))?;
        writeln!(f, "{:indent$}{}", "", format!("return {}", list(&block.results)).trim_end())
    }

    fn print_node(&self, f: &mut Formatter, node: &Node, indent: usize) -> Result {
        let operands = list(&node.operands);
        let text = match &node.op {
            Op::Splat { value, .. } => format!("splat {value}"),
            Op::Constant(id) => format!("constant @{}", id.0),
            Op::Iota { index, .. } => format!("iota [{index}]"),
            Op::Elementwise(op) => format!("{op} {operands}"),
            Op::View { map, .. } => format!("view {operands} [{}]", list(map)),
            Op::Pad(padding) => format!("pad {operands} [{}]", list(padding)),
            Op::Concat { axis } => format!("concat {operands} axis {axis}"),
            Op::Reduce { axes, combiner } => format!("reduce {operands} axes {axes} {combiner}"),
            Op::Scan { combiner } => format!("scan {operands} {combiner}"),
            Op::Contract { lhs, rhs, depth, .. } => {
                format!("contract {operands} [{}] [{}] depth [{}]", list(lhs), list(rhs), list(depth))
            }
            Op::Scatter { map, combiner } => format!("scatter {operands} [{}] {combiner}", list(map)),
            Op::Sort { less } => format!("sort {operands} {less}"),
            Op::While { .. } => format!("while {operands}"),
            Op::Case { .. } => format!("case {operands}"),
            Op::Bind { symbols, .. } => format!("bind {operands} [{}]", list(symbols)),
        };
        let types = list(node.results.iter().map(|&value| self.ty(value)));
        let place = origins(f, &[node.location]);
        match &node.results[..] {
            [] => writeln!(f, "{:indent$}{text}{place}", "")?,
            results => writeln!(f, "{:indent$}{} = {text} : {types}{place}", "", list(results))?,
        }
        for block in node.op.blocks() {
            let params = block.params.iter().map(|&value| format!("{value}: {}", self.ty(value)));
            writeln!(f, "{:indent$}block({}) {{", "", list(params))?;
            self.print_block(f, block, indent + 2)?;
            writeln!(f, "{:indent$}}}", "")?;
        }
        Ok(())
    }
}

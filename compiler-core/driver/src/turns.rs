//! About how many turns a shader's loops take in one thread, since some devices allow only so many.

use std::collections::BTreeMap;

use davit_ir::Size;
use davit_ir::hal::{Command, Formula, Formulas, Program};
use davit_ir::kernel::{Address, Expr, Kernel, Memory, Statement, Value};
use davit_ir::scalar::ScalarOp;

/// Taken for a count that is neither a constant nor made of open sizes.
const SHORT: u64 = 16;
/// A count's expression is shallower than this.
const DEEPEST: usize = 8;

pub fn of(kernel: &Kernel) -> Size {
    Counter { kernel, definitions: BTreeMap::new() }.block(&kernel.body)
}

/// Has each call work out the turns of the kernels in which they are open.
pub fn note_open(program: &mut Program, kernels: &[Kernel]) {
    let turns: Vec<Size> = kernels.iter().map(of).collect();
    for entry in &mut program.entries {
        let mut formulas = Formulas::after(std::mem::take(&mut entry.formulas));
        for command in &entry.commands {
            if let Command::Dispatch { kernel, .. } = *command
                && turns[kernel as usize].is_open()
            {
                let own = formulas.size(turns[kernel as usize]);
                entry.loop_turns = formulas.add(Formula::Max(entry.loop_turns, own));
            }
        }
        entry.formulas = formulas.finish();
    }
}

struct Counter<'a> {
    kernel: &'a Kernel,
    definitions: BTreeMap<Value, &'a Expr>,
}

impl<'a> Counter<'a> {
    fn block(&mut self, block: &'a [Statement]) -> Size {
        let of = |statement: &'a Statement| match statement {
            Statement::Let(value, expr) => {
                self.definitions.insert(*value, expr);
                Size::ZERO
            }
            Statement::For { count, body, .. } => {
                let is_constant = matches!(self.definitions.get(count), Some(Expr::Constant(_)));
                let count = self.at_first(*count, DEEPEST).filter(|count| is_constant || count.is_open());
                (self.block(body) + 1) * count.unwrap_or(SHORT.into())
            }
            Statement::While { .. } => Size::ONE,
            Statement::If { body, .. } => self.block(body),
            _ => Size::ZERO,
        };
        block.iter().map(of).sum()
    }

    /// A value in the first thread of the first tile, on the first turn of each loop.
    fn at_first(&self, value: Value, depth: usize) -> Option<Size> {
        let sizes = Memory::Binding((self.kernel.bindings.len() as u32).wrapping_sub(1));
        let (op, operands) = match self.definitions.get(&value) {
            None | Some(Expr::TileNumber | Expr::ThreadNumber) => return Some(Size::ZERO),
            Some(Expr::Constant(scalar)) if scalar.dtype().is_integer() => return Some(scalar.to_int().into()),
            Some(&&Expr::Load(Address { memory, offset, .. })) if memory == sizes => {
                return self.kernel.sizes.get(offset as usize).copied();
            }
            Some(Expr::Apply(op, operands)) => (*op, operands),
            _ => return None,
        };
        let depth = depth.checked_sub(1)?;
        let operands: Vec<Size> =
            operands.iter().map(|&operand| self.at_first(operand, depth)).collect::<Option<_>>()?;
        Some(match (op, &operands[..]) {
            (ScalarOp::Convert(_) | ScalarOp::Bitcast(_), &[x]) => x,
            (ScalarOp::Add, &[x, y]) => x + y,
            (ScalarOp::Sub, &[x, y]) => x - y,
            (ScalarOp::Mul, &[x, y]) => x * y,
            (ScalarOp::Div, &[x, y]) => x / y,
            (ScalarOp::ShrLogical, &[x, Size::Fixed(bits @ 0..63)]) => x / (1i64 << bits),
            (ScalarOp::Rem | ScalarOp::And, &[x, _]) if x == 0 => x,
            (ScalarOp::Min, &[x, y]) => x.min(y),
            (ScalarOp::Max, &[x, y]) => x.max(y),
            _ => return None,
        })
    }
}

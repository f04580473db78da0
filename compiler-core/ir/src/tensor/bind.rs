//! Makes sizes of numbers that a call computes.

use super::{Builder, Node, Op, Value};
use crate::scalar::{Scalar, ScalarOp};
use crate::size::{MAX_OPEN, Symbol};
use crate::{DType, Diagnostic, Result, Size, TensorType, ensure};

const MOST: i64 = MAX_OPEN as i64;

impl Builder {
    /// How many there are so far.
    pub fn late_symbols(&self) -> u32 {
        self.symbols.iter().filter(|symbol| symbol.is_late()).count() as u32
    }

    /// A symbol that is not yet bound, from `min` on.
    pub fn late_symbol(&mut self, min: i64, typical: u64) -> Size {
        let axis = self.late_symbols();
        let (label, name, typical) = ("data".into(), format!("data.{axis}"), typical.min(MAX_OPEN));
        let symbol = Symbol { input: Symbol::DATA, axis, label, name, min, max: MAX_OPEN, typical };
        self.symbols.push(symbol.clone());
        Size::symbol(symbol)
    }

    /// Gives late `symbols` the integers in `values`, and then each of the `carried` tensors its type.
    pub fn bind(&mut self, symbols: &[Size], values: Value, carried: &[(Value, TensorType)]) -> Result<Vec<Value>> {
        let mut values = self.reshape(values, &[symbols.len().into()])?;
        if self.dtype(values).bytes() > 4 {
            for (op, bound) in [(ScalarOp::Min, MOST), (ScalarOp::Max, -MOST)] {
                let bound = if self.dtype(values).is_signed() { bound } else { bound.max(0) };
                let bound = self.splat(Scalar::int(self.dtype(values), bound.into()), &self.shape(values))?;
                values = self.apply(op, &[values, bound])?;
            }
        }
        let (mut operands, types): (Vec<Value>, _) = carried.iter().cloned().unzip();
        operands.insert(0, self.convert(values, DType::I32)?);
        self.op(Op::Bind { symbols: numbers(symbols), types }, &operands)
    }

    /// The next [draw](crate::hal::Draws).
    pub fn draw(&mut self) -> Result<[Size; 3]> {
        let symbols = [(); 3].map(|()| self.late_symbol(0, 1));
        self.op(Op::Bind { symbols: numbers(&symbols), types: Vec::new() }, &[]).map(|_| symbols)
    }

    /// The elements of a small tensor of integers. What the shapes do not decide is bound to new symbols, which are
    /// expected to be about `typical`.
    pub fn resolve(&mut self, x: Value, typical: u64) -> Result<Vec<Size>> {
        let ty = self.ty(x);
        ensure!(!ty.dtype.is_float(), "sizes must be integers, not {ty}");
        let followed = self.followed_form(x, (-MOST, typical))?;
        self.sizes(followed)
            .ok_or_else(|| Diagnostic::unsupported(format!("{} has too many elements to be sizes", self.ty(x))))
    }

    /// As [`Builder::resolve`], for one number that cannot be negative.
    pub fn resolve_count(&mut self, x: Value, typical: u64) -> Result<Size> {
        let x = self.reshape(x, &[])?;
        let followed = self.bound_whole(x, (0, typical))?;
        Ok(self.sizes(followed).map_or(Size::ZERO, |sizes| sizes[0]))
    }

    /// A value that equals `x`, and whose elements are known. A shape is often part sizes and part data, and then only
    /// that part is bound.
    fn followed_form(&mut self, x: Value, kind: (i64, u64)) -> Result<Value> {
        use ScalarOp::*;
        let is_small = |x: &Value| !self.dtype(*x).is_float() && self.is_small(*x);
        if !is_small(&x) {
            return Ok(x);
        }
        let maker = self.maker(x).filter(|node| self.sizes(x).is_none() && node.operands.iter().all(is_small));
        let is_sum = match maker.map(|node| (&node.op, node.operands.len())) {
            Some((Op::View { .. }, 1) | (Op::Concat { .. } | Op::Elementwise(Convert(DType::I64)), _)) => false,
            Some((Op::Elementwise(_), _)) if self.ty(x).elements() == 1 => return self.bound_whole(x, kind),
            Some((Op::Elementwise(Select | Compare(_) | Min | Max), _)) => false,
            Some((Op::Elementwise(Add | Sub | Mul | Div | Convert(DType::I32)), _)) => true,
            _ => return self.bound_whole(x, kind),
        };
        let Some(Node { op, mut operands, .. }) = maker.cloned() else { return Ok(x) };
        for operand in &mut operands {
            *operand = self.followed_form(*operand, kind)?;
            // Binding clamps, which arithmetic could turn into a wrong size.
            for size in self.sizes(*operand).into_iter().flatten().filter(|size| is_sum && size.is_late()) {
                self.require_at_most(size.abs(), MOST - 1, "a number that a size is computed from")?;
            }
        }
        let rebuilt = self.one(op, &operands)?;
        if self.sizes(rebuilt).is_some() { Ok(rebuilt) } else { self.bound_whole(x, kind) }
    }

    /// The same, with a symbol for each element unless all are known.
    fn bound_whole(&mut self, x: Value, (min, typical): (i64, u64)) -> Result<Value> {
        let earlier = self.bound.iter().find(|entry| entry.1 == x).map(|entry| entry.2);
        if let Some(known) = earlier.or(self.sizes(x).map(|_| x)) {
            return Ok(known);
        }
        let TensorType { dtype, shape } = self.ty(x).clone();
        let (count, is_flag) = (self.ty(x).elements().typical(), dtype == DType::Bool);
        // However many extents they are, a tensor should have some millions of elements at most.
        let typical = if count > 1 { typical.min(1 << (24 / count)) } else { typical };
        let symbols = Vec::from_iter((0..count).map(|_| self.late_symbol(if is_flag { 0 } else { min }, typical)));
        self.bind(&symbols, x, &[])?;
        let sizes = Vec::from_iter(symbols.into_iter().map(|size| if is_flag { size.min(1) } else { size }));
        let list = self.size_list(&sizes, DType::I64)?;
        let list = if is_flag || dtype == DType::I32 { self.convert(list, dtype)? } else { list };
        let followed = self.reshape(list, &shape)?;
        self.bound.push((self.open.len(), x, followed));
        Ok(followed)
    }
}

fn numbers(symbols: &[Size]) -> Vec<u32> {
    symbols.iter().flat_map(|size| size.symbols()).map(|symbol| symbol.axis).collect()
}

//! Programs that tempt the passes: values near the ends of their range, and patterns that are nearly ones they know.

use davit_ir::index::{Index, axes};
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::Value;
use davit_ir::{DType, Result, TensorType, sizes};

use super::Generator;

impl Generator {
    fn with(&mut self, op: ScalarOp, x: Value, number: f64) -> Result<Value> {
        let number = self.b.splat_like(x, number)?;
        self.b.apply(op, &[x, number])
    }

    /// `x` times a power of two, if its type has the range for that.
    pub(super) fn scaled(&mut self, x: Value, factor: f64) -> Result<Value> {
        let has_range = matches!(self.b.dtype(x), DType::BF16 | DType::F32 | DType::F64);
        if has_range { self.with(ScalarOp::Mul, x, factor) } else { Ok(x) }
    }

    /// Reduces a matrix, and repeats the result over it.
    fn over(&mut self, op: ScalarOp, x: Value, dims: &[usize]) -> Result<Value> {
        let init = self.b.splat(op.identity(DType::F32).unwrap_or(Scalar::zero(DType::F32)), &[])?;
        let folded = self.b.reduce(&[x], &[init], dims, Lambda::binary(op, DType::F32))?[0];
        let kept: Vec<usize> = (0..2).filter(|axis| !dims.contains(axis)).collect();
        self.b.broadcast(folded, &kept, &self.b.shape(x))
    }

    fn product(&mut self, x: Value, y: Value) -> Result<Value> {
        let (shape, depth) = ([self.b.shape(x)[0], self.b.shape(y)[1]], self.b.shape(y)[0]);
        let own = axes(&[shape[0], shape[1], depth]);
        let sides = [(x, vec![own[0].clone(), own[2].clone()]), (y, vec![own[2].clone(), own[1].clone()])];
        self.b.contract(sides, &[depth], TensorType::new(DType::F32, &shape))
    }

    /// Exponentials over their sum, times values. The maximum that is taken off is the row's, another, or none.
    pub(super) fn like_softmax(&mut self) -> Result<()> {
        use ScalarOp::*;
        let (rows, depth, columns) = (self.one_of(&[1, 5, 17]), self.one_of(&[4, 17, 40]), self.one_of(&[3u64, 16]));
        let (scores, shift) =
            (self.first_input(DType::F32, &[rows, depth], &[0, 1])?, self.one_of(&[0.0, 78.0, -78.0]));
        let mut scores = self.with(Add, scores, shift)?;
        let dims: &[usize] = self.one_of(&[&[][..], &[1], &[1], &[0], &[0, 1]]);
        if !dims.is_empty() {
            let peak = self.over(Max, scores, dims)?;
            scores = self.b.apply(Sub, &[scores, peak])?;
        }
        let weights = self.b.apply(Exp, &[scores])?;
        let sums = self.over(Add, weights, &[1])?;
        let shares = self.b.apply(Div, &[weights, sums])?;
        // Positive values do not cancel, so each result is as exact as its terms.
        let (values, size) = (
            self.fresh(DType::F32, &sizes![self.b.shape(scores)[1], columns], true)?,
            self.one_of(&[1.0, 3e37, 1e-25]),
        );
        let values = self.with(Add, values, 5.0).and_then(|values| self.with(Mul, values, size))?;
        let mixed = self.product(shares, values)?;
        self.pool.push(mixed);
        Ok(())
    }

    /// A product with weights that are too large to be expanded at load: codes with a scale for each block.
    pub(super) fn quantized(&mut self) -> Result<()> {
        let (rows, block, columns) =
            (self.one_of(&[1, 2, 7]), self.one_of(&[16, 32, 288]), self.one_of(&[240, 256, 263]));
        let (depth, is_transposed) = (288, self.below(2) == 0);
        let (x, own) = (self.first_input(DType::F32, &[rows, depth], &[0])?, axes(&sizes![depth, columns]));
        let mut stored = |dtype: DType, (length, along): (u64, Index)| {
            let mut sides = [(length, along), (columns, own[1].clone())];
            sides.rotate_left(usize::from(is_transposed));
            let value = self.fresh(dtype, &sizes![sides[0].0, sides[1].0], false)?;
            let whole = self.b.view(value, sides.map(|side| side.1).into(), &sizes![depth, columns])?;
            self.b.convert(whole, DType::F32)
        };
        let blocks = (depth / block, own[0].quotient(block));
        let [codes, zeros] = [stored(DType::I8, (depth, own[0].clone()))?, stored(DType::I8, blocks.clone())?];
        let scales = stored(DType::F32, blocks)?;
        let centred = self.b.apply(ScalarOp::Sub, &[codes, zeros])?;
        let weights = self.b.apply(ScalarOp::Mul, &[centred, scales])?;
        let sums = self.product(x, weights)?;
        self.pool.push(sums);
        Ok(())
    }
}

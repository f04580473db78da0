//! Batch normalization. PyTorch's exporter also writes layer normalization with it.

use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
use davit_ir::tensor::{Builder, Value};
use davit_ir::types::volume;
use davit_ir::{DType, Result, Size, ensure};

use super::Site;
use crate::decompose::arrays::widened;
use crate::decompose::formula::{Expr, float_formula};

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Vec<Value>>> {
    let Some(kind @ ("inference" | "training" | "grad")) = name.strip_prefix("batch_norm_") else { return Ok(None) };
    let (&[x], _) = site.leading()?;
    let (axis, epsilon) = (site.attributes.integer("feature_index")?, site.attributes.scalar("epsilon", DType::F32)?);
    let batch = Batch { shape: b.shape(x), axis, epsilon: epsilon.to_f64() };
    ensure!(axis < batch.shape.len(), "the operand has no axis {axis}");
    let results = match kind {
        "inference" => vec![batch.normalize(b, site.exactly()?)?],
        "training" => widened(b, &site.exactly::<3>()?, |b, x| batch.training(b, [x[0], x[1], x[2]]))?,
        _ => widened(b, &site.exactly::<5>()?, |b, x| batch.gradients(b, std::array::from_fn(|n| x[n])))?,
    };
    Ok(Some(results))
}

struct Batch {
    shape: Vec<Size>,
    /// The feature axis.
    axis: usize,
    epsilon: f64,
}

impl Batch {
    /// A formula over `whole` tensors of the batch's shape, and after them vectors with an element for each feature.
    fn formula<const N: usize>(
        &self,
        b: &mut Builder,
        whole: usize,
        mut operands: [Value; N],
        body: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Value> {
        for vector in &mut operands[whole..] {
            *vector = b.broadcast(*vector, &[self.axis], &self.shape)?;
        }
        float_formula(b, operands, body)
    }

    fn sum(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let (dtype, axes) = (b.dtype(x), (0..self.shape.len()).filter(|&axis| axis != self.axis).collect::<Vec<_>>());
        let zero = b.splat(Scalar::zero(dtype), &[])?;
        Ok(b.reduce(&[x], &[zero], &axes, Lambda::binary(ScalarOp::Add, dtype))?[0])
    }

    /// The number of elements that each feature has.
    fn count(&self) -> Size {
        volume(&self.shape[..self.axis]) * volume(&self.shape[self.axis + 1..])
    }

    fn mean(&self, b: &mut Builder, x: Value) -> Result<Value> {
        let total = self.sum(b, x)?;
        float_formula(b, [total], |[total]| total / self.count())
    }

    fn normalize(&self, b: &mut Builder, operands: [Value; 5]) -> Result<Value> {
        self.formula(b, 1, operands, |[x, scale, offset, mean, variance]| {
            (x - mean) * (scale / (variance + self.epsilon).sqrt()) + offset
        })
    }

    fn training(&self, b: &mut Builder, [x, scale, offset]: [Value; 3]) -> Result<Vec<Value>> {
        let mean = self.mean(b, x)?;
        let squares = self.formula(b, 1, [x, mean], |[x, mean]| (x - mean) * (x - mean))?;
        let variance = self.mean(b, squares)?;
        Ok(vec![self.normalize(b, [x, scale, offset, mean, variance])?, mean, variance])
    }

    /// The gradients of the operand, the scale and the offset, given that of the result.
    fn gradients(&self, b: &mut Builder, [x, scale, mean, variance, given]: [Value; 5]) -> Result<Vec<Value>> {
        let spread = float_formula(b, [variance], |[variance]| (variance + self.epsilon).sqrt())?;
        let normal = self.formula(b, 1, [x, mean, spread], |[x, mean, spread]| (x - mean) / spread)?;
        let weighted = b.apply(ScalarOp::Mul, &[given, normal])?;
        let (of_scale, of_offset) = (self.sum(b, weighted)?, self.sum(b, given)?);
        let operands = [given, normal, scale, spread, of_scale, of_offset];
        let of_operand = self.formula(b, 2, operands, |[given, normal, scale, spread, of_scale, of_offset]| {
            (given - (of_offset + normal * of_scale) / self.count()) * (scale / spread)
        })?;
        Ok(vec![of_operand, of_scale, of_offset])
    }
}

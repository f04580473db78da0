//! Random convolutional networks, whose layers the other steps would seldom hit upon.

use davit_ir::index::axes;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::tensor::{Padding, Value};
use davit_ir::{DType, Result, TensorType, sizes};

use super::Generator;

impl Generator {
    /// A few layers. Their images have channels last, but the first and the last may be stored with channels first.
    pub(super) fn network(&mut self) -> Result<()> {
        use DType::*;
        let (dtype, channels) = (self.one_of(&[F32, F32, F32, I8, F16]), self.one_of(&[3, 8, 20, 32, 32, 36]));
        let (images, width) = (self.one_of(&[1, 1, 2]), self.one_of(&[5, 12, 13, 18, 21]));
        let height = (2 * self.elements / (images * width * channels)).clamp(1, 40) + self.below(3);
        let mut x = if self.below(2) == 0 {
            self.first_input(dtype, &[images, height, width, channels], &[0, 1, 2])?
        } else {
            let planes = self.first_input(dtype, &[images, channels, height, width], &[0, 2, 3])?;
            self.b.transpose(planes, &[0, 2, 3, 1])?
        };
        for _ in 0..=self.below(3) {
            self.pool.push(x);
            x = self.layer(x)?;
            if self.below(2) == 0 {
                x = self.elementwise(x)?;
            }
        }
        let last = if self.below(2) == 0 { x } else { self.b.transpose(x, &[0, 3, 1, 2])? };
        self.pool.push(last);
        Ok(())
    }

    /// A dense, grouped or depthwise convolution.
    fn layer(&mut self, x: Value) -> Result<Value> {
        let (dtype, &[images, height, width, channels]) = (self.b.dtype(x), &self.b.shape(x)[..]) else {
            unreachable!("images have four axes")
        };
        let channels = channels.typical();
        let (window, stride) = (self.one_of(&[1u64, 3, 3, 3, 5]), self.one_of(&[1u64, 1, 1, 2]));
        let depth = self.one_of(&[channels, channels, 1, 1, 2, 4, 8]);
        let depth = if channels.is_multiple_of(depth) { depth } else { channels };
        let filters =
            if depth == channels { self.one_of(&[5, 16, 32, 36]) } else { depth * self.one_of(&[1, 1, 1, 2]) };

        let (none, zero) = (Padding::default(), self.b.splat(Scalar::zero(dtype), &[])?);
        let border = Padding { low: (window / 2).into(), high: (window / 2).into(), interior: 0 };
        let padded = self.b.pad(x, zero, vec![none, border, border, none])?;
        let shape = sizes![images, height.div_ceil(stride), width.div_ceil(stride), channels / depth, filters];
        let own = axes(&[&shape[..], &sizes![window, window, depth]].concat());
        let sum = |outer: usize, step: u64, inner: usize| own[outer].clone() * step as i64 + own[inner].clone();
        let lhs = vec![own[0].clone(), sum(1, stride, 5), sum(2, stride, 6), sum(3, depth, 7)];
        let rhs = vec![sum(3, filters, 4), own[7].clone(), own[5].clone(), own[6].clone()];
        let is_input = self.below(5) == 0;
        let weights = self.fresh(dtype, &sizes![shape[3] * filters, depth, window, window], is_input)?;

        let ty = TensorType::new(if dtype == DType::I8 { DType::I32 } else { dtype }, &shape);
        let sums = self.b.contract([(padded, lhs), (weights, rhs)], &sizes![window, window, depth], ty)?;
        let mut merged = self.b.reshape(sums, &[shape[0], shape[1], shape[2], shape[3] * filters])?;
        // Winograd's larger patch has factors that are no binary fractions, so its sums are only near whole numbers.
        if (dtype, window, stride) == (DType::F32, 3, 1) && depth.min(filters) > 16 {
            merged = self.b.apply(ScalarOp::RoundEven, &[merged])?;
        }
        let small = self.tamed(merged)?;
        self.b.convert(small, dtype)
    }
}

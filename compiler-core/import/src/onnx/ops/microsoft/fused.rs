//! Products, biases and activations that the optimizer has joined into one node.

use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, ensure};

use super::{Site, call, forward};
use crate::decompose::arrays::{add_and_round, float_map, matmul, transpose_matrices, widen};
use crate::onnx::ops::activation::gelu_of;
use crate::onnx::site::missing;

pub fn gelu(b: &mut Builder, site: &Site, exact: bool) -> Result<Value> {
    let x = site.input(0)?;
    let wide = widen(b, x)?;
    let sum = add_and_round(b, wide, site.optional(1), b.dtype(wide))?;
    gelu_of(b, sum, exact).and_then(|y| b.convert(y, b.dtype(x)))
}

pub fn product(b: &mut Builder, site: &Site) -> Result<Value> {
    let mut operands: [Value; 2] = site.first()?;
    for (x, [batch, matrix]) in operands.iter_mut().zip([["transBatchA", "transA"], ["transBatchB", "transB"]]) {
        // The rows lie before the batch axes.
        if site.flag(batch) {
            ensure!(b.ty(*x).rank() > 2, "{} has no batch axes", b.ty(*x));
            *x = b.move_last(*x, &[0, b.ty(*x).rank() - 1])?;
        }
        if site.flag(matrix) {
            *x = transpose_matrices(b, *x)?;
        }
    }
    let dtype = b.dtype(operands[0]);
    let sums = matmul(b, operands, dtype.accumulator())?;
    float_map(b, [sums], |[sum]| sum * site.float("alpha", 1.0)).and_then(|y| b.convert(y, dtype))
}

/// The fourth input is added before the activation.
pub fn conv(b: &mut Builder, site: &Site) -> Result<Value> {
    let y = forward(b, site, "Conv", &[0, 1, 2].map(|position| site.optional(position)))?;
    let y = add_and_round(b, y, site.optional(3), b.dtype(y))?;
    let parameters = site.floats("activation_params").unwrap_or_default();
    match site.choice("activation", &["", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"])? {
        "" => Ok(y),
        "Clip" => {
            let &[low, high] = parameters else { return Err(missing("activation_params")) };
            float_map(b, [y], |[y]| y.max(low).min(high))
        }
        op => {
            let attributes: Vec<_> = ["alpha", "beta"].into_iter().zip(parameters.iter().copied()).collect();
            Ok(call(b, site, op, &[Some(y)], &attributes)?[0])
        }
    }
}

pub fn gemm(b: &mut Builder, site: &Site) -> Result<Value> {
    const ACTIVATIONS: [&str; 11] = [
        "Identity",
        "Elu",
        "HardSigmoid",
        "LeakyRelu",
        "Relu",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
    ];
    let y = forward(b, site, "Gemm", &site.inputs)?;
    let given = |key: &'static str| Some((key.strip_prefix("activation_")?, *site.floats(key)?.first()?));
    let attributes: Vec<_> =
        ["activation_alpha", "activation_beta", "activation_gamma"].into_iter().filter_map(given).collect();
    Ok(call(b, site, site.choice("activation", &ACTIVATIONS)?, &[Some(y)], &attributes)?[0])
}

//! ONNX Runtime's own ops, as its optimizer, quantizer and model builder write them. Most fuse ops of the standard, and
//! are built from those.

mod attention;
mod fused;
mod grouped;
mod normalization;
mod quantized;
mod rotary;

use davit_ir::tensor::{Builder, Value};
use davit_ir::{Diagnostic, Result};

use super::Rule::{Many, One, Wide};
use super::{Site, Table, delegate};
use crate::onnx::syntax::Attribute;

pub const OPS: Table = &[
    ("com.microsoft.Attention", Many(attention::projected)),
    ("com.microsoft.BiasGelu", One(|b, site| fused::gelu(b, site, true))),
    ("com.microsoft.DequantizeLinear", Many(|b, site| delegate(b, "DequantizeLinear", site))),
    ("com.microsoft.DynamicQuantizeLSTM", Many(quantized::lstm)),
    ("com.microsoft.DynamicQuantizeMatMul", One(quantized::dynamic_matmul)),
    ("com.microsoft.EmbedLayerNormalization", Many(normalization::embed)),
    ("com.microsoft.FastGelu", One(|b, site| fused::gelu(b, site, false))),
    ("com.microsoft.FusedConv", Wide(&One(fused::conv))),
    ("com.microsoft.FusedGemm", Wide(&One(fused::gemm))),
    ("com.microsoft.FusedMatMul", One(fused::product)),
    ("com.microsoft.GatherBlockQuantized", One(quantized::gather_blocks)),
    ("com.microsoft.Gelu", One(|b, site| fused::gelu(b, site, true))),
    ("com.microsoft.GroupQueryAttention", Many(grouped::attention)),
    ("com.microsoft.MatMulIntegerToFloat", One(quantized::matmul_to_float)),
    ("com.microsoft.MultiHeadAttention", Many(attention::multi_head)),
    ("com.microsoft.QAttention", Many(attention::quantized)),
    ("com.microsoft.QEmbedLayerNormalization", Many(normalization::embed_quantized)),
    ("com.microsoft.QGemm", One(quantized::gemm)),
    ("com.microsoft.QLinearAdd", One(|b, site| quantized::binary(b, site, "Add"))),
    ("com.microsoft.QLinearAveragePool", One(|b, site| quantized::pool(b, site, "AveragePool"))),
    ("com.microsoft.QLinearConcat", One(quantized::concat)),
    ("com.microsoft.QLinearConv", One(quantized::conv)),
    ("com.microsoft.QLinearGlobalAveragePool", One(|b, site| quantized::pool(b, site, "GlobalAveragePool"))),
    ("com.microsoft.QLinearLeakyRelu", One(|b, site| quantized::unary(b, site, "LeakyRelu"))),
    ("com.microsoft.QLinearMul", One(|b, site| quantized::binary(b, site, "Mul"))),
    ("com.microsoft.QLinearReduceMean", One(|b, site| quantized::unary(b, site, "ReduceMean"))),
    ("com.microsoft.QLinearSigmoid", One(|b, site| quantized::unary(b, site, "Sigmoid"))),
    ("com.microsoft.QLinearSoftmax", One(quantized::classes)),
    ("com.microsoft.QLinearWhere", One(quantized::select)),
    ("com.microsoft.QuantizeLinear", Many(|b, site| delegate(b, "QuantizeLinear", site))),
    (
        "com.microsoft.QuickGelu",
        Many(|b, site| call(b, site, "Swish", &site.inputs, &[("alpha", site.float("alpha", 1.702))])),
    ),
    ("com.microsoft.RotaryEmbedding", One(rotary::embedding)),
    ("com.microsoft.SkipLayerNormalization", Many(|b, site| normalization::skip(b, site, true))),
    ("com.microsoft.SkipSimplifiedLayerNormalization", Many(|b, site| normalization::skip(b, site, false))),
];

/// The first result of another op, on other inputs but with this node's attributes.
fn forward(b: &mut Builder, site: &Site, op: &str, inputs: &[Option<Value>]) -> Result<Value> {
    Ok(delegate(b, op, &site.taking(inputs.to_vec()))?[0])
}

/// The results of another op, with attributes of its own. Each reads as a float or as an integer.
fn call(
    b: &mut Builder,
    site: &Site,
    op: &str,
    inputs: &[Option<Value>],
    numbers: &[(&str, f64)],
) -> Result<Vec<Value>> {
    let attribute = |&(_, n): &(&str, f64)| Attribute { ints: vec![n as i64], floats: vec![n], ..Attribute::default() };
    let attributes: Vec<Attribute> = numbers.iter().map(attribute).collect();
    let named = numbers.iter().map(|&(name, _)| name).zip(&attributes).collect();
    delegate(b, op, &Site::new(site.scope, inputs.to_vec(), named, 1))
}

/// Refuses these flags if they are set, and the inputs from `first` on, which have these names.
fn refuse(site: &Site, flags: &[&str], first: usize, inputs: &[&str]) -> Result<()> {
    let unsupported = |what: String| Err(Diagnostic::unsupported(format!("{what} is not supported")));
    if let Some(flag) = flags.iter().find(|flag| site.flag(flag)) {
        return unsupported(format!("the attribute `{flag}`"));
    }
    let Some(position) = (first..site.inputs.len()).find(|&position| site.optional(position).is_some()) else {
        return Ok(());
    };
    unsupported(inputs.get(position - first).map_or(format!("input {position}"), |name| format!("the input `{name}`")))
}

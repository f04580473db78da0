//! Matrix products. One whose operands were both just dequantized is formed from their integers.

use std::collections::BTreeMap;

use davit_ir::scalar::ScalarOp::Add;
use davit_ir::tensor::{Builder, MAX_RANK, Value, distinct};
use davit_ir::{DType, Result, ensure};

use super::Rule::One;
use super::quantization::{dequantized, scaled_matmul};
use super::{Site, Table};
use crate::decompose::arrays::{self, add_and_round, einsum, expand, extents, map, transpose_matrices, widen};
use crate::decompose::indexing::take;
use crate::decompose::linalg::elimination::determinant;
use crate::decompose::linalg::run;
use crate::decompose::quantized::Quantized;
use crate::onnx::site::missing;

pub const OPS: Table = &[
    ("Det", One(|b, site| Ok(run(b, &[(&[site.input(0)?], 2)], &|x| vec![(determinant(x[0]), 0)])?[0]))),
    ("Einsum", One(equation)),
    ("Gemm", One(gemm)),
    ("GroupedMatMul", One(grouped)),
    ("MatMul", One(|b, site| matmul(b, site, [false; 2]).and_then(|sums| b.convert(sums, b.dtype(site.input(0)?))))),
];

/// The product of the first two inputs, of which some are matrices that are stored `transposed`. That of 16-bit floats
/// is left in f32.
fn matmul(b: &mut Builder, site: &Site, transposed: [bool; 2]) -> Result<Value> {
    let [x, y] = site.first()?;
    let dtype = b.dtype(x);
    ensure!(dtype == b.dtype(y), "{} cannot be multiplied by {}", b.ty(x), b.ty(y));
    let turn = |b: &mut Builder, side: usize, x: Value| if transposed[side] { transpose_matrices(b, x) } else { Ok(x) };
    if let Some(mut pair) = dequantized(site).filter(|_| b.ty(x).rank().min(b.ty(y).rank()) > 1) {
        for (side, Quantized { codes, scale, zero }) in pair.iter_mut().enumerate() {
            (*codes, *scale, *zero) = (turn(b, side, *codes)?, turn(b, side, *scale)?, turn(b, side, *zero)?);
        }
        if pair[0].is_uniform(b, &[b.ty(x).rank() - 1]) && pair[1].can_sum(b, &[b.ty(y).rank() - 2]) {
            let product = scaled_matmul(b, pair)?;
            return b.convert(product, dtype.accumulator());
        }
    }
    let operands = [turn(b, 0, x)?, turn(b, 1, y)?];
    arrays::matmul(b, operands, dtype.accumulator())
}

fn gemm(b: &mut Builder, site: &Site) -> Result<Value> {
    let (alpha, beta) = (site.float("alpha", 1.0), site.float("beta", 1.0));
    let scale = |b: &mut Builder, x: Value, factor: f64| {
        let dtype = b.dtype(x);
        let working = if dtype.is_float() || factor == 1.0 { dtype } else { DType::F64 };
        map(b, [x], |[x]| (x.convert(working) * factor).convert(dtype))
    };
    let product = matmul(b, site, [site.flag("transA"), site.flag("transB")])?;
    extents::<2>(b, site.input(1)?)?;
    let mut sum = scale(b, product, alpha)?;
    if let Some(bias) = site.optional(2).filter(|_| beta != 0.0) {
        let bias = widen(b, bias).and_then(|bias| scale(b, bias, beta))?;
        let bias = expand(b, bias, &b.shape(sum))?;
        sum = b.apply(Add, &[sum, bias])?;
    }
    b.convert(sum, b.dtype(site.input(0)?))
}

/// Each row meets the matrices of the groups that it selects.
fn grouped(b: &mut Builder, site: &Site) -> Result<Value> {
    let [x, weights, groups] = site.first()?;
    let selected = take(b, weights, groups, 0, 0)?;
    let labels = if site.flag("transB") { [0, 1, 2, 3] } else { [0, 1, 3, 2] };
    let sums = einsum(b, &[(x, &[0, 3]), (selected, &labels)], &[0, 1, 2], b.dtype(x).accumulator())?;
    let bias = site.optional(3).map(|bias| take(b, bias, groups, 0, 0)).transpose()?;
    add_and_round(b, sums, bias, b.dtype(x))
}

/// The labels of a term such as `...ij`, for a tensor of this rank. A letter's label is its code; the axes of an
/// ellipsis take the labels just below `MAX_RANK`, which no letter has.
fn labels(term: &str, rank: usize) -> Result<Vec<usize>> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    ensure!([before, after].concat().bytes().all(|c| c.is_ascii_alphabetic()), "`{term}` is no term of an equation");
    let hidden = if term.contains("...") { rank.saturating_sub(before.len() + after.len()) } else { 0 };
    let (before, after) = (before.bytes().map(usize::from), after.bytes().map(usize::from));
    Ok(before.chain(MAX_RANK - hidden..MAX_RANK).chain(after).collect())
}

/// Multiplies the operands from left to right, and sums over each label as soon as nothing later has it.
fn equation(b: &mut Builder, site: &Site) -> Result<Value> {
    let equation = site.strings("equation").ok_or_else(|| missing("equation"))?.concat().replace(' ', "");
    let (terms, result) = equation.split_once("->").map_or((&equation[..], None), |(terms, to)| (terms, Some(to)));
    let operands = site.rest(0)?;
    ensure!(terms.split(',').count() == operands.len(), "`{equation}` is not for {} inputs", operands.len());
    let terms = terms.split(',').zip(&operands).map(|(term, &x)| labels(term, b.ty(x).rank()));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let uses = |label: usize| terms.iter().flatten().filter(|&&other| other == label).count();
    let hidden = (0..MAX_RANK).filter(|&label| uses(label) > 0);
    let result = match result {
        Some(term) => labels(term, hidden.count() + term.replace("...", "").len())?,
        None => hidden.chain((MAX_RANK..128).filter(|&label| uses(label) == 1)).collect(),
    };
    let valid = result.iter().all(|&label| uses(label) > 0) && distinct(&result, 128);
    ensure!(valid, "the result of `{equation}` repeats a label, or has one that no input has");

    let dtype = b.dtype(operands[0]).accumulator();
    let (mut product, mut own) = (operands[0], terms[0].clone());
    let last_uses: BTreeMap<usize, usize> =
        terms.iter().zip(0..).flat_map(|(term, n)| term.iter().map(move |&label| (label, n))).collect();
    for (n, term) in terms.iter().enumerate().skip(1) {
        let mut kept = result.clone();
        kept.extend(last_uses.keys().filter(|&label| !result.contains(label) && last_uses[label] > n));
        kept.retain(|label| own.contains(label) || term.contains(label));
        (product, own) = (einsum(b, &[(product, &own), (operands[n], term)], &kept, dtype)?, kept);
    }
    let sums = einsum(b, &[(product, &own)], &result, dtype)?;
    b.convert(sums, b.dtype(operands[0]))
}

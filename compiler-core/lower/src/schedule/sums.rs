//! Float sums in blocks.
//!
//! A term that is added to a far larger total loses its low bits, and a million equal terms lose the same ones. So a
//! long sum is a sum of blocks, and a longer one a sum of sums of blocks.

use davit_ir::flow::Fold;

use davit_ir::kernel::{Builder, Value, Variable};
use davit_ir::scalar::{Scalar, ScalarOp};

use super::loops::Span;

/// The most terms of a block: its error is then at most 4e-6 of its total, in f32.
pub const BLOCK: u64 = 256;

/// Blocks lie within blocks this deep at most. A further level would matter only past 2^24 terms.
const LEVELS: u32 = 2;

pub fn is_float_sum(fold: &Fold) -> bool {
    fold.combiner.associative_op() == Some(ScalarOp::Add) && fold.combiner.params[0].is_float()
}

/// Where a loop's terms are added.
pub struct Totals<'a> {
    pub parts: &'a [Variable],
    /// For each part, the sum of all terms that came before it began. It is empty if none did.
    pub before: &'a [Value],
}

impl Totals<'_> {
    /// The running sums, given the values of the parts.
    pub fn running(&self, b: &mut Builder, parts: &[Value]) -> Vec<Value> {
        let sum =
            |(n, &part): (usize, &Value)| self.before.get(n).map_or(part, |&x| b.apply(ScalarOp::Add, &[x, part]));
        parts.iter().enumerate().map(sum).collect()
    }
}

/// Adds a piece of a loop,  to the totals.
pub type Visit<'a> = dyn FnMut(&mut Builder, Span, &Totals) + 'a;

/// Strips `span` by `step`, where each piece adds `terms` terms to each of the totals.
pub fn strip(b: &mut Builder, span: Span, [step, terms]: [u64; 2], totals: &Totals, visit: &mut Visit) {
    let pieces = (span.size.range().1 as u64).div_ceil(step);
    let blocks = (1..=LEVELS).rev().map(|level| (BLOCK.pow(level) / terms).max(1));
    let block = blocks.filter(|&block| pieces > 2 * block && (block > 1 || terms > 1)).max();
    let Some(block) = block else { return span.strip(b, step, &mut |b, piece| visit(b, piece, totals)) };
    span.blocks(b, block * step, &mut |b, block| {
        let so_far: Vec<Value> = totals.parts.iter().map(|&part| b.read(part)).collect();
        let zero = b.constant(Scalar::float(b.ty(so_far[0]).dtype, -0.0));
        let zero = b.splat(zero, b.ty(so_far[0]).lanes);
        let (parts, before): (Vec<Variable>, _) =
            (so_far.iter().map(|_| b.variable(zero)).collect(), totals.running(b, &so_far));
        strip(b, block, [step, terms], &Totals { parts: &parts, before: &before }, visit);
        for (&whole, part) in totals.parts.iter().zip(parts) {
            let terms = [b.read(whole), b.read(part)];
            let sum = b.apply(ScalarOp::Add, &terms);
            b.assign(whole, sum);
        }
    });
}

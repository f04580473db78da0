//! The register tile of a product of codes: integer sums over each block of the depth, and float sums of the blocks.
//!
//! Each lane is a column, so no sum ever crosses lanes, and the rows share the work of unpacking the codes.

use davit_ir::DType::{F32, I8, I16, I32};
use davit_ir::flow::{Access, Contraction, ExprId, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Value};
use davit_ir::scalar::{Scalar, ScalarOp};

use super::Context;
use super::loops::Span;
use super::scope::{Body, load};
use super::thin::{add_product, prefetch};
use crate::graph::{axis, loads_of};

/// How many blocks ahead the weights are fetched.
const AHEAD: u64 = 2;

/// The sums over some `blocks`: for each of the `rows`, each vector of the `columns`.
pub fn sums(
    b: &mut Builder,
    cx: &Context,
    (stage, Contraction { lhs, parts, .. }): (&Stage, &Contraction),
    (codes, term, width): (ExprId, ExprId, u64),
    (rows, columns): (&[Vec<Index>], &Span),
    blocks: &Span,
) -> Vec<Value> {
    let (body, lanes) = (Body::new(b, cx, stage), cx.machine.lanes(F32));
    // Eight steps of two products, each of a byte and 4 bits, fit 16 bits.
    let narrow = *parts == 4 && cx.machine.byte_products.is_none();
    let [zero, ones] = [0, 1].map(|value| {
        let value = b.constant(Scalar::int(if narrow { I16 } else { I32 }, value));
        b.splat(value, if narrow { 2 * lanes } else { lanes })
    });
    let multiply_add = |b: &mut Builder, x: Value, y: Value, sum: Value| {
        if *parts == 4 && !narrow {
            return b.dot_quads([x, y, sum]);
        }
        let [x, y] = [x, y].map(|side| b.relane(side, if narrow { I8 } else { I16 }));
        let products = b.dot_pairs(x, y);
        b.apply(ScalarOp::Add, &[sum, products])
    };
    let reach = |load: &Access, number: usize, steps: i64| {
        load.index.eval(&|name| if name == axis(number) { steps } else { 0 }) as u64
    };
    let in_word =
        (1..16).find(|&steps| loads_of(stage, codes).any(|load| reach(load, 3, steps) > 0)).unwrap_or(1) as u64;
    let (numbers, vectors) = (b.lane_numbers(lanes), columns.most().div_ceil(lanes));
    let start = b.constant(Scalar::zero(F32));
    let start = b.splat(start, lanes);
    let totals = Vec::from_iter((0..rows.len() as u64 * vectors).map(|_| b.variable(start)));
    b.repeat(&blocks.count(), |b, block| {
        let point = |row: u64, column: Index, step: Index| {
            [rows[row as usize][0].clone(), columns.start.clone() + column, blocks.start.clone() + block.clone(), step]
        };
        let at = |row: u64, vector: u64, step: Index| body.at(&point(row, numbers.clone() + vector * lanes, step));
        for first in (0..vectors).step_by((width / lanes) as usize) {
            for weights in loads_of(stage, codes).chain(loads_of(stage, term)).filter(|load| load.index.uses(axis(1))) {
                let (start, count) = (point(0, Index::constant(first * lanes), Index::default()), reach(weights, 2, 1));
                prefetch(b, cx, weights, &start, (AHEAD * count).into(), count);
            }
            let panel = first..vectors.min(first + width / lanes);
            let places = (0..rows.len() as u64).flat_map(|row| panel.clone().map(move |vector| (row, vector)));
            let sums = Vec::from_iter(places.map(|(row, vector)| (row, vector, b.variable(zero))));
            let each = |b: &mut Builder, word: Index| {
                for &(row, vector, variable) in &sums {
                    let mut sum = b.read(variable);
                    for step in 0..in_word {
                        let mut scope = at(row, vector, word.clone() * in_word + step);
                        let (y, position) = (scope.value(b, codes), scope.position(b, lhs));
                        let x = load(b, cx, lhs.memory, &position, b.level());
                        let x = b.splat(x, lanes);
                        sum = multiply_add(b, x, y, sum);
                    }
                    b.assign(variable, sum);
                }
            };
            let words = stage.depth[1].typical() / in_word;
            // With several rows unrolled, back ends would reorder the sums, and run out of registers.
            if rows.len() > 1 {
                b.repeat(&Index::constant(words), each)
            } else {
                (0..words).for_each(|word| each(b, Index::constant(word)))
            }
            for (row, vector, variable) in sums {
                let (sum, mut scope) = (b.read(variable), at(row, vector, Index::default()));
                scope.set_results(&[if narrow { b.dot_pairs(sum, ones) } else { sum }; 2]);
                let factors = scope.values(b, &stage.expr(term).operands());
                add_product(b, factors[0], factors[1], totals[(row * vectors + vector) as usize]);
            }
        }
    });
    totals.into_iter().map(|total| b.read(total)).collect()
}

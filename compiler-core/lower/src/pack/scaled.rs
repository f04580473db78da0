//! Multiplies integers where both sides of a product are codes with a scale for each block of the depth.
//!
//! In a block, `Σ (s a) (t (w - z)) = t (s Σ a w - z s Σ a)`. The weights' codes keep their few bits, in words from which a
//! shift and a mask take those of one step. Changes only rounding.
//!
//! Runs first, while each stage stores one buffer in row-major order.

use std::collections::BTreeMap;

use davit_ir::DType::{self, F32, I8, I32};
use davit_ir::flow::{Access, BufferId, Contraction, Expr, ExprId, Fold, Kind, Panels, Place, Stage, Store};
use davit_ir::index::{Index, axes};
use davit_ir::machine::Machine;
use davit_ir::scalar::ScalarOp::{Add, And, Convert, Mul, ShrLogical, Sub};
use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::{Size, TensorType};

use super::{converted, joined, panels};
use crate::graph::{Graph, INITIALIZER, StageId, Work, access, axis, buffer_of, formula_of, in_order};
use crate::idioms::{constant, operands};
use crate::schedule::{panel_width, streams};

/// The stages that prepare left sides, without their buffers, so that products of one operand share them.
type Prepared = BTreeMap<Stage, BufferId>;

pub fn multiply_codes(graph: &mut Graph, machine: &Machine) {
    let mut prepared = Prepared::new();
    if machine.gpu.is_none() {
        graph.for_each_contraction(|graph, id, product| _ = multiply(graph, machine, id, product, &mut prepared));
        graph.sweep();
    }
}

/// What was converted to make `id`, or else that.
fn unconverted(stage: &Stage, id: ExprId) -> ExprId {
    if let Expr::Apply(Convert(_), from) = stage.expr(id) { from[0] } else { id }
}

/// Adds to a stage the expression `id` of another, at a point of that.
fn copy(to: &mut Stage, from: &Stage, id: ExprId, point: &[Index]) -> ExprId {
    let mut moved = from.clone();
    moved.reindex(point);
    to.append(moved.exprs, None)[id.index()]
}

/// The stage with its last axis cut into runs of `span`, if `value` is the same throughout each. The steps within one
/// are a further axis, which it does not list.
fn in_runs(stage: &Stage, value: ExprId, span: u64) -> Option<Stage> {
    let mut runs = stage.clone();
    *runs.depth.last_mut().or(runs.extents.last_mut()).filter(|last| last.is_multiple_of(span))? /= span;
    let mut point = axes(&runs.space());
    let rank = point.len();
    point[rank - 1] = point[rank - 1].clone() * span + Index::axis(rank, span);
    runs.reindex(&point);
    let varies = formula_of(&runs, value).filter_map(Expr::index).any(|index| index.uses(axis(rank)));
    (!varies).then_some(runs)
}

fn multiply(
    graph: &mut Graph,
    machine: &Machine,
    id: StageId,
    Contraction { lhs, rhs, dtype, .. }: Contraction,
    prepared: &mut Prepared,
) -> Option<()> {
    let (product, writer) = (graph.stage(id).clone(), graph.sole_writer(buffer_of(&lhs))?);
    let (&[rows, columns], &[depth], Panels::Loose(weight), F32) =
        (&product.extents[..], &product.depth[..], rhs, dtype)
    else {
        return None;
    };
    let [centred, weight_scale] = operands(product.expr(weight), Mul)?;
    let [code, zero] = operands(product.expr(centred), Sub)?;
    let code = unconverted(&product, code);
    let mask = constant(&product, operands(product.expr(code), And)?[1])?;
    let bits = [2, 4, 8].into_iter().find(|bits| f64::from((1 << bits) - 1) == mask)?;

    let (whole, depth) = (graph.stage(writer), depth.fixed()?);
    let [byte, scale] = operands(whole.expr(whole.stores[0].value), Mul)?;
    let byte = unconverted(whole, byte);
    let fits = whole.kind == Kind::Map
        && graph.dtypes(whole)[byte.index()] == I8
        && graph.stages[writer].block == graph.stages[id].block
        && whole.stores[0].to.index == in_order(&whole.extents)
        && whole.extents.last() == Some(&depth.into())
        && lhs.index == Index::axis(0, rows) * depth + Index::axis(2, depth)
        && !columns.is_open()
        && graph.is_early(&product, weight);
    fits.then_some(())?;

    let (left, block) = [32, 16].into_iter().find_map(|block| Some((in_runs(whole, scale, block)?, block)))?;
    let outer = &left.extents[..];
    let longest = |value| {
        let mut spans = [256, 128, 64, 32, 16].into_iter().filter(|&span| span >= block);
        spans.find_map(|span| {
            let mut runs = in_runs(&product, value, span)?;
            runs.map_indices(|index| index.with(axis(3), &Index::default()));
            Some((runs, span / block))
        })
    };

    let (scale_runs, zero_runs) = (longest(weight_scale)?, longest(zero)?);

    // Each step takes one element from each part of the block, so that all are loaded contiguously.
    let parts = if bits <= 4 && (machine.byte_pairs || machine.byte_products.is_some()) { 4 } else { 2 };
    let (steps, in_word, width) = (block / parts, 32 / parts / bits, panel_width(machine, F32, columns));
    let mut stage = Stage { depth: Size::all(&[depth / block, steps]), ..Stage::map(&product.extents) };
    let (own, order) = (axes(&stage.space()), [width, streams(columns, width)]);
    let (column, step, number) =
        (&own[1], own[2].clone() * steps + own[3].clone(), own[0].clone() * (depth / block) + own[2].clone());
    let mut load_packed = |stage: &mut Stage, source: &Stage, value: ExprId, position: Index| {
        let dtype = graph.dtypes(source)[value.index()];
        let memory = panels::pack(graph, id, source, (value, dtype), order, INITIALIZER).memory;
        let index = (panels::place_of(column, columns.div_ceil(width), order) * source.depth[0] + position) * width
            + column.remainder(width);
        (stage.push(Expr::Load(Access { memory, index })), dtype)
    };

    let mut words = Stage { depth: Size::all(&[depth * bits / 32]), ..product.clone() };
    let first = Index::axis(2, words.depth[0]) * in_word;
    let place = |field: u64| {
        first.quotient(steps) * block + first.remainder(steps) + (field % in_word + field / in_word * steps)
    };
    let fields = Vec::from_iter(
        (0..32 / bits).map(|field| copy(&mut words, &product, code, &[own[0].clone(), column.clone(), place(field)])),
    );
    let word = joined(&mut words, &fields, I32);
    let word = load_packed(&mut stage, &words, word, step.quotient(in_word)).0;
    let shift = stage.push(Expr::Index(own[3].remainder(in_word) * bits, I32));
    let masks = Scalar::int(I32, mask as i128 * if parts == 4 { 0x0101_0101 } else { 0x0001_0001 });
    let sides = [stage.apply(ShrLogical, &[word, shift]), stage.push(Expr::Constant(masks))];
    let codes = stage.apply(And, &sides);

    let mut by_block = |stage: &mut Stage, value: ExprId, (runs, blocks): &(Stage, u64)| {
        let (loaded, dtype) = load_packed(stage, runs, unconverted(runs, value), own[2].quotient(*blocks));
        converted(stage, loaded, dtype, F32)
    };
    let (weight_scale, known_zero) = (by_block(&mut stage, weight_scale, &scale_runs), constant(&product, zero));
    let zero = known_zero.is_none().then(|| by_block(&mut stage, zero, &zero_runs));

    let mut prepare = |mut stage: Stage, values: &[ExprId], dtype: DType| {
        let (shape, start) =
            ([&stage.extents[..], &[values.len().into()]].concat(), in_order(&stage.extents) * values.len());
        let store = |(n, &value): (usize, &ExprId)| Store {
            to: Access { memory: lhs.memory, index: start.clone() + n },
            value,
        };
        stage.stores = values.iter().enumerate().map(store).collect();
        stage.prune();
        *prepared.entry(stage.clone()).or_insert_with(|| {
            let (block, origins) = (graph.stages[id].block, graph.stages[id].origins.clone());
            let buffer = graph.add_buffer(TensorType::new(dtype, &shape), Place::Temporary, block);
            graph.buffer_mut(buffer).fixed_layout = true;
            stage.stores.iter_mut().for_each(|store| store.to = access(buffer, store.to.index.clone()));
            graph.add_stage(Work { stage, block, origins });
            buffer
        })
    };
    let mut joining = Stage::map(&[outer, &[steps.into()]].concat());
    let mut point = axes(&joining.extents);
    let mut next = || {
        let part = copy(&mut joining, &left, byte, &point);
        point[outer.len()] = point[outer.len()].clone() + steps;
        part
    };
    let bytes = Vec::from_iter((0..parts).map(|_| next()));
    let word = joined(&mut joining, &bytes, I32);
    let rows = access(prepare(joining, &[word], I32), number.clone() * steps + own[3].clone());

    // Beside each block's scale lies `-z s Σ a`, without `z` if that is not one number.
    let mut summing = Stage { depth: vec![block.into()], ..left.clone() };
    let (inputs, inits) =
        (vec![summing.apply(Convert(I32), &[byte])], vec![summing.push(Expr::Constant(Scalar::zero(I32)))]);
    summing.kind = Kind::Reduce(Fold { inputs, inits, combiner: Lambda::binary(Add, I32) });
    let factor = summing.push(Expr::Constant(Scalar::float(F32, -known_zero.unwrap_or(1.0))));
    let sum = scaled_result(&mut summing, 0, scale);
    let offset = summing.apply(Mul, &[sum, factor]);
    let pairs = prepare(summing, &[scale, offset], F32);

    let [scale, offset] = [0, 1].map(|n| stage.push(Expr::Load(access(pairs, number.clone() * 2 + n))));
    let sides = [scaled_result(&mut stage, 1, scale), zero.map_or(offset, |zero| stage.apply(Mul, &[offset, zero]))];
    let centred = stage.apply(Add, &sides);
    let term = stage.apply(Mul, &[centred, weight_scale]);
    stage.kind = Kind::Contract(Contraction { lhs: rows, rhs: Panels::Scaled { codes, term, width }, dtype, parts });
    stage.stores = vec![Store { to: product.stores[0].to.clone(), value: stage.push(Expr::Result(0)) }];
    graph.replace(id, stage);
    graph.remark(id, "codes: both sides are multiplied as integers, and scaled by blocks");
    if graph.buffer(buffer_of(&lhs)).users.len() == 1 {
        graph.remove(writer);
    }
    Some(())
}

fn scaled_result(stage: &mut Stage, number: u32, scale: ExprId) -> ExprId {
    let sum = stage.push(Expr::Result(number));
    let sum = stage.apply(Convert(F32), &[sum]);
    stage.apply(Mul, &[sum, scale])
}

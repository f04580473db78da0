//! Puts both sides of each contraction in the form that the tile reads.
//!
//! ```text
//! before  y[i, j] = sum over k of x[i, k] * w[k, j]
//! after   p[j / 16, k, j % 16] = w[k, j]                       at load
//!         y[i, j] = sum over k of x[i, k] * p[j / 16, k, j % 16]
//! ```
//!
//! Weights are packed once, by the initializer, into panels in reading order. Narrow weights stay narrow. The left
//! side is read in place, so it is only copied to convert or transpose it. Bytes are multiplied in
//! pairs of 16-bit integers, which is exact and takes half the instructions, or in fours where the machine can. So are
//! pairs of bf16.
//!
//! Weights that are inputs are packed by each tile, unless a loop would pack the same ones in every turn.
//!
//! Needs the depth in its final order.

mod lhs;
mod narrow;
mod panels;
mod scaled;

use davit_ir::DType;
use davit_ir::flow::{Contraction, Expr, ExprId, Kind, Panels, Stage};
use davit_ir::index::axes;
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};
pub use scaled::multiply_codes;

use crate::graph::{Graph, INITIALIZER, StageId, axis, buffer_of, loads_of};
use crate::schedule::panel_width;

pub fn pack_contractions(graph: &mut Graph, machine: &Machine) {
    graph.for_each_contraction(|graph, id, contraction| pack(graph, machine, id, contraction));
}

fn pack(graph: &mut Graph, machine: &Machine, id: StageId, mut contraction: Contraction) {
    let mut stage = graph.stage(id).clone();
    let Panels::Loose(mut rhs) = contraction.rhs else { return };
    let dtypes = graph.dtypes(&stage);
    let mut dtype = dtypes[rhs.index()];
    if let Expr::Apply(ScalarOp::Convert(_), operands) = stage.expr(rhs)
        && dtype == contraction.dtype
    {
        (rhs, dtype) = (operands[0], dtypes[operands[0].index()]);
    }
    let (block, rank) = (graph.stages[id].block, stage.extents.len());
    let is_fixed = stage.space().iter().enumerate().all(|(number, extent)| number == rank - 2 || !extent.is_open());
    let constant = is_fixed && graph.is_early(&stage, rhs);
    let compressed = constant && narrow::is_compressed(graph, &stage, rhs, dtype);
    let early = constant && !compressed;
    let invariant = !compressed && loads_of(&stage, rhs).all(|load| graph.is_invariant(buffer_of(load), block));

    if machine.gpu.is_none() {
        contraction.lhs = lhs::transpose(graph, id, &contraction.lhs).unwrap_or(contraction.lhs);
    }
    let lhs_dtype = graph.element(contraction.lhs.memory);
    let is_byte = |dtype: DType| matches!(dtype, DType::I8 | DType::U8);
    // Products of several matrices include Winograd's, whose transforms would magnify the rounding.
    let rounds = machine.rounds_factors && early && rank == 2 && lhs_dtype.is_float() && dtype.is_float();
    // A few rows stream their weights, and gain nothing from fewer multiplies.
    let is_brain = [dtype, lhs_dtype] == [DType::BF16; 2] && !stage.extents[rank - 2].is_at_most(narrow::VECTOR_ROWS);
    // How many factors a step could take. Three, as of a picture's colours, leave a part of each word spare.
    let choices: &[u64] = match contraction.dtype {
        DType::F32 if machine.bf16_pairs && !compressed && (rounds || is_brain) => &[2],
        DType::I32 if machine.byte_products && dtype == DType::I8 && is_byte(lhs_dtype) => &[4, 3, 2],
        DType::I32 if is_byte(dtype) && is_byte(lhs_dtype) => &[2],
        _ => &[],
    };
    let divided =
        choices.iter().find_map(|&taken| Some((stage.depth.iter().position(|n| n.is_multiple_of(taken))?, taken)));
    if machine.gpu.is_some() {
        // A GPU converts both sides on their way to workgroup memory, or multiplies them as they are.
        if lhs_dtype != contraction.dtype && lhs_dtype.bytes() >= contraction.dtype.bytes() {
            contraction.lhs = lhs::convert(graph, id, &contraction, None);
        }
    } else if let Some((number, taken)) = divided {
        // Each step takes one element from each part of the axis, so that all are loaded contiguously.
        stage.depth[number] /= taken;
        let (share, parts) = (stage.depth[number], taken.next_power_of_two());
        let apart = share * contraction.lhs.index.stride(axis(rank + number)).expect("the left side is linear");
        let (whole, mut point, mut factors) = (stage.clone(), axes(&stage.space()), vec![rhs]);
        stage.reindex(&point);
        contraction.lhs.index = contraction.lhs.index.at(&point);
        for _ in 1..taken {
            point[rank + number] = point[rank + number].clone() + share;
            let mut partner = whole.clone();
            partner.reindex(&point);
            factors.push(stage.append(partner.exprs, None)[rhs.index()]);
        }
        // Whatever lies in the left side's spare part is multiplied by this.
        factors.resize_with(parts as usize, || stage.push(Expr::Constant(Scalar::zero(dtype))));
        let word = if early && dtype == DType::I8 && parts == 2 { DType::I16 } else { contraction.dtype };
        (rhs, dtype, contraction.parts) = (joined(&mut stage, &factors, word), word, parts);
        contraction.lhs = lhs::convert(graph, id, &contraction, Some((taken, apart)));
    } else {
        if dtype.bytes() >= contraction.dtype.bytes() || dtype == DType::Bool || !early {
            (rhs, dtype) = (converted(&mut stage, rhs, dtype, contraction.dtype), contraction.dtype);
        }
        if lhs_dtype != contraction.dtype {
            contraction.lhs = lhs::convert(graph, id, &contraction, None);
        }
    }
    let (rows, columns) = (stage.extents[rank - 2], stage.extents[rank - 1]);
    let width =
        if machine.gpu.is_some() { columns.typical() } else { panel_width(machine, contraction.dtype, columns) };
    if compressed {
        narrow::arrange_sources(graph, id, &mut stage, rhs, width);
    }
    let in_registers = rows.is_at_most(narrow::VECTOR_ROWS) && columns.is_multiple_of(width) && machine.gpu.is_none();
    if compressed && in_registers {
        narrow::multiply_in_registers(&mut stage, &contraction, rhs, width);
        graph.remark(id, "pack: the weights stay narrow, and are expanded in registers");
    } else {
        let packer = early.then_some(INITIALIZER).or((invariant && machine.gpu.is_none()).then_some(block));
        graph.remark(
            id,
            match packer {
                Some(INITIALIZER) => "pack: the right side is packed once, at load",
                Some(_) => "pack: the right side is packed once, before the loop",
                None if compressed => "pack: the weights stay narrow, and are expanded as they are read",
                None => "pack: the right side is not packed ahead, since it is no constant",
            },
        );
        contraction.rhs = match packer {
            Some(packer) => {
                Panels::Packed { start: panels::pack(graph, id, &stage, (rhs, dtype), [width, 1], packer), width }
            }
            None => Panels::Loose(rhs),
        };
        stage.kind = Kind::Contract(contraction);
    }
    stage.prune();
    graph.replace(id, stage);
}

fn converted(stage: &mut Stage, value: ExprId, from: DType, to: DType) -> ExprId {
    if from == to { value } else { stage.apply(ScalarOp::Convert(to), &[value]) }
}

/// A `word` whose halves or quarters hold the factors, the first in its low bits. Floats become bf16.
fn joined(stage: &mut Stage, factors: &[ExprId], word: DType) -> ExprId {
    if word.is_float() && factors.len() > 1 {
        let codes = Vec::from_iter(factors.iter().map(|&factor| {
            let half = stage.apply(ScalarOp::Convert(DType::BF16), &[factor]);
            stage.apply(ScalarOp::Bitcast(DType::U16), &[half])
        }));
        let bits = joined(stage, &codes, DType::I32);
        return stage.apply(ScalarOp::Bitcast(word), &[bits]);
    }
    let (bits, mut whole) = (word.bits() / factors.len().next_power_of_two() as u32, None);
    for &integer in factors.iter().rev() {
        let part = stage.apply(ScalarOp::Convert(word), &[integer]);
        whole = Some(whole.map_or(part, |higher| {
            let [mask, shift] =
                [(1 << bits) - 1, bits.into()].map(|n| stage.push(Expr::Constant(Scalar::int(word, n))));
            let sides = [stage.apply(ScalarOp::And, &[part, mask]), stage.apply(ScalarOp::Shl, &[higher, shift])];
            stage.apply(ScalarOp::Or, &sides)
        }));
    }
    whole.expect("a word has parts")
}

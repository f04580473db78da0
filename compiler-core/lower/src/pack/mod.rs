//! Puts both sides of each contraction in the form that the tile reads.
//!
//! ```text
//! before  y[i, j] = sum over k of x[i, k] * w[k, j]
//! after   p[j / 16, k, j % 16] = w[k, j]                       at load
//!         y[i, j] = sum over k of x[i, k] * p[j / 16, k, j % 16]
//! ```
//!
//! Weights are packed once, by the initializer, into panels in reading order. Narrow weights stay narrow. The left
//! side is read in place, so it is only copied to convert or transpose it. Narrow factors are joined into [words].
//! A product too narrow for the tile becomes a reduction instead: by [rotations], or as [dots].
//!
//! Weights that are inputs are packed by each tile, unless a loop would pack the same ones in every turn.
//!
//! Needs the depth in its final order.

mod dots;
mod lhs;
mod narrow;
mod panels;
mod rotations;
mod scaled;
mod signs;
mod words;

use davit_ir::DType;
use davit_ir::flow::{Access, Contraction, Expr, ExprId, Fold, Kind, Panels, Stage};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Lambda, Scalar, ScalarOp};
pub use scaled::multiply_codes;
use words::{Words, joined};

use crate::graph::{Graph, INITIALIZER, StageId, buffer_of, loads_of};
use crate::schedule::panel_width;
use crate::tidy::split_divided_axes;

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
        let is_plain = [contraction.dtype, graph.element(contraction.lhs.memory), dtype] == [DType::F32; 3];
        if early && is_plain && replace_tile(graph, id, (&contraction.lhs, rhs), machine.lanes(dtype)) {
            return;
        }
        contraction.lhs = lhs::transpose(graph, id, &contraction.lhs).unwrap_or(contraction.lhs);
    }
    let lhs_dtype = graph.element(contraction.lhs.memory);
    let mut excess = None;
    if machine.gpu.is_some() {
        // A GPU converts both sides on their way to workgroup memory, or multiplies them as they are.
        if lhs_dtype != contraction.dtype && lhs_dtype.bytes() >= contraction.dtype.bytes() {
            contraction.lhs = lhs::convert(graph, id, &contraction, None);
        }
    } else if !compressed && let Some(words) = Words::choose(machine, &stage, [lhs_dtype, dtype], early) {
        excess = words.flipped.map(|bytes| signs::excess(graph, id, &stage, rhs, bytes));
        (rhs, dtype) = words.join(graph, id, &mut stage, &mut contraction, rhs);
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
    excess.iter().for_each(|excess| signs::correct(&mut stage, excess));
    stage.prune();
    graph.replace(id, stage);
}

/// Turns a product of `F32` by constants into a reduction, if a tile would leave many `lanes` idle. Says if it did.
fn replace_tile(graph: &mut Graph, id: StageId, sides: (&Access, ExprId), lanes: u64) -> bool {
    let (mut stage, remark) = if let Some(channels) = rotations::narrow_group(graph.stage(id), sides.0, lanes) {
        (rotations::reduction(graph, id, sides, channels), "pack: a vector spans several narrow groups")
    } else if dots::pays(graph.stage(id), sides.0, lanes) {
        (dots::reduction(graph, id, sides), "pack: the columns are few, so vectors run along the depth")
    } else {
        return false;
    };
    stage.prune();
    split_divided_axes(&mut stage);
    graph.replace(id, stage);
    graph.remark(id, remark);
    true
}

fn converted(stage: &mut Stage, value: ExprId, from: DType, to: DType) -> ExprId {
    if from == to { value } else { stage.apply(ScalarOp::Convert(to), &[value]) }
}

/// The kind of a stage that sums a `term` over its depth.
fn sum_of(stage: &mut Stage, term: ExprId, dtype: DType) -> Kind {
    let inits = vec![stage.push(Expr::Constant(Scalar::zero(dtype)))];
    Kind::Reduce(Fold { inputs: vec![term], inits, combiner: Lambda::binary(ScalarOp::Add, dtype) })
}

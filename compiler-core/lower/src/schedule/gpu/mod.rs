//! The GPU schedule: turns a dispatch into a kernel whose tiles are workgroups.
//!
//! Each grid point gets a team of threads, and a workgroup holds as many teams as fit. An elementwise kernel has
//! teams of one, so neighbouring threads touch neighbouring elements. A softmax has a team for each row, with its
//! locals in workgroup memory and a barrier between its stages. A contraction is tiled in a way of its own, and so
//! is attention.

pub mod attention;
mod contract;
mod fold;
mod multiply;
mod rows;
mod sharing;
mod slab;
mod sort;
mod team;

use std::collections::BTreeSet;

use davit_ir::flow::{Array, Dispatch, Expr, ExprId, Kind, Memory, Stage};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, Kernel, Statement};
use davit_ir::machine::{Gpu, Machine};
use davit_ir::order::tree;
use davit_ir::types::volume;
use davit_ir::{DType, Size};
pub use sort::provide_workspace;
use team::{BUSY_THREADS, Layout, Team, own_points};

use super::loops::Span;
use super::scope::Body;
use super::{Context, name, scatter};
use crate::graph::axis;
use crate::legalize::storage;
use crate::limits::GPU_COUNT;

/// The widest load or store.
const VECTOR_BYTES: u64 = 16;

pub fn schedule(dispatch: &Dispatch, machine: &Machine, gpu: &Gpu) -> Kernel {
    let (name, reshaped) = (name(dispatch), rows::reshaped(dispatch));
    let dispatch = reshaped.as_ref().unwrap_or(dispatch);
    // A GPU's registers have 32 bits, so wider indices cost double.
    let machine = &Machine { index: if is_small(dispatch) { DType::I32 } else { machine.index }, ..*machine };
    let stored = |array: &Array| Array { dtype: storage(array.dtype), len: array.len };
    let mut b = Builder::new(machine.index, dispatch.bindings.iter().map(stored).collect());
    let mut cx = Context { machine, bindings: &dispatch.bindings, locals: Default::default() };
    let (tiles, threads) = match &dispatch.stages[..] {
        [stage @ Stage { kind: Kind::Contract(contraction), .. }] => {
            contract::emit(&mut b, &mut cx, gpu, stage, contraction)
        }
        [Stage { kind: Kind::Contract(_), .. }, ..] => attention::emit(&mut b, &mut cx, gpu, dispatch),
        _ => emit_stages(&mut b, &mut cx, gpu, dispatch),
    };
    Kernel { threads: Some(threads), ..b.finish(name, tiles) }
}

/// Whether these stages can be one dispatch, if each grid point has this many bytes of locals.
pub fn can_share_workgroup<'a>(gpu: &Gpu, stages: impl Iterator<Item = &'a Stage>, local_bytes: u64) -> bool {
    let stages: Vec<&Stage> = stages.collect();
    let is_open = stages.iter().any(|stage| stage.points().is_open());
    let loner = |stage: &&Stage| matches!(stage.kind, Kind::Contract(_) | Kind::Sort { .. });
    let bindable = gpu.shader.is_none_or(|shader| least_bindings(&stages) + u64::from(is_open) <= shader.bindings);
    !stages.iter().any(loner) && bindable && local_bytes <= team::room(gpu, stages.into_iter())
}

/// The count of the buffers that the stages only load or only store. The others may become locals.
fn least_bindings(stages: &[&Stage]) -> u64 {
    let loaded: BTreeSet<Memory> = tree(stages.iter().flat_map(|stage| stage.loads()).map(|load| load.memory));
    let stored = tree(stages.iter().flat_map(|stage| &stage.stores).map(|store| store.to.memory));
    loaded.symmetric_difference(&stored).count() as u64
}

/// Gives the counts of workgroups, and of threads in each.
fn emit_stages(b: &mut Builder, cx: &mut Context, gpu: &Gpu, dispatch: &Dispatch) -> (Size, u64) {
    let layout = Layout::of(dispatch, gpu);
    let lanes = match &dispatch.stages[..] {
        [map @ Stage { kind: Kind::Map, .. }] if map.points().typical() >= BUSY_THREADS => {
            vector_lanes(cx, map, map.extents.len() - 1)
        }
        _ => 1,
    };
    let team = Team::new(b, layout, &dispatch.grid, lanes);
    dispatch.locals.iter().for_each(|&array| _ = team.local(b, cx, array));
    for (number, stage) in dispatch.stages.iter().enumerate() {
        // A team of one has nobody to wait for.
        if number > 0 && layout.size > 1 {
            b.push(Statement::Barrier);
        }
        match &stage.kind {
            Kind::Map => {
                let body = Body::new(b, cx, stage);
                let last = (0..stage.extents.len())
                    .rfind(|number| !stage.grid.contains(number) && stage.extents[*number] != 1);
                let lanes = last
                    .map_or(1, |last| vector_lanes(cx, stage, last))
                    .min(own_points(stage).typical().next_power_of_two() / layout.size);
                team.each_point(b, stage, lanes.max(1), |b, point| body.at(&point).store(b));
            }
            Kind::Reduce(fold) | Kind::Scan(fold) => fold::emit(b, cx, &team, stage, fold),
            Kind::Scatter { .. } => team.each_point(b, stage, 1, |b, point| {
                let spans: Vec<Span> = point.into_iter().map(|start| Span::new(start, 1)).collect();
                scatter::emit_steps(b, cx, stage, &scatter::with_depth(stage, &spans), None);
            }),
            Kind::Sort { inputs, less } => sort::emit(b, cx, gpu, &team, stage, inputs, less),
            Kind::Contract(_) => unreachable!("a contraction has a dispatch to itself, or is part of attention"),
        }
    }
    ((volume(&dispatch.grid) / lanes).div_ceil(layout.teams), layout.teams * layout.size)
}

/// How many neighbouring points along an axis a thread takes at once: as many as make 16 bytes of the narrowest tensor,
/// if all lie in a row there. A shader has only scalars.
fn vector_lanes(cx: &Context, stage: &Stage, number: usize) -> u64 {
    let moving = || stage.accesses().filter(|access| access.index.uses(axis(number)));
    let bytes = moving()
        .filter(|access| matches!(access.memory, Memory::Binding(_)))
        .map(|access| cx.element(access.memory).bytes())
        .min();
    match (stage.space().get(number), cx.machine.shader()) {
        (Some(&extent), None) if moving().all(|access| access.index.stride(axis(number)) == Some(Size::ONE)) => {
            lanes_within(extent, bytes.unwrap_or(4).max(2))
        }
        _ => 1,
    }
}

/// The most elements of so many bytes that one load takes, and of which `extent` is a multiple.
fn lanes_within(extent: Size, bytes: u64) -> u64 {
    (VECTOR_BYTES / bytes).min(1 << extent.known_multiple().trailing_zeros().min(4))
}

/// Whether every index fits an `I32`, with room to be rounded up to whole tiles.
fn is_small(dispatch: &Dispatch) -> bool {
    // Each call checks the open ones.
    let fits = |size: Size| size.is_open() || size.typical() < GPU_COUNT;
    let within = |index: &Index| fits(index.range().0) && fits(index.range().1);
    let small =
        |stage: &Stage| fits(volume(&stage.extents)) && fits(volume(&stage.depth)) && stage.indices().all(within);
    dispatch.bindings.iter().all(|array| fits(array.len)) && dispatch.stages.iter().all(small)
}

/// Whether one of `roots` loads neighbouring elements at neighbouring points of an axis.
fn runs_along(stage: &Stage, roots: &[ExprId], number: usize) -> bool {
    let used = stage.exprs.iter().zip(stage.needed_by(roots)).filter(|&(_, needed)| needed);
    used.filter(|(expr, _)| matches!(expr, Expr::Load(_)))
        .any(|(expr, _)| expr.index().is_some_and(|index| index.stride(axis(number)) == Some(Size::ONE)))
}

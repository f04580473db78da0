//! Slides a window over a large picture where it lies, if that would only be copied into a border.
//!
//! ```text
//! before  p[h + 1] = x[h]; p[0] = p[65] = 0; y[h] = sum over i of p[h + i]
//! after   y[h] = sum over i of x[h + i - 1], or of 0 outside x       for h = 0, and for h = 63
//!         y[h] = sum over i of x[h + i - 1]                          for the others
//! ```
//!
//! Only the rim's loads need a test, so each side of it is a stage of its own. A picture that is computed needs none of
//! this, since `embed` has it born inside its border.

use std::ops::Range;

use davit_ir::DType;
use davit_ir::Size;
use davit_ir::flow::{Access, BufferId, Expr, ExprId, Stage};
use davit_ir::index::{Index, axes, delinearize};
use davit_ir::machine::Machine;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_ir::size::fixed;
use davit_ir::types::volume;

use crate::graph::{Graph, Item, Refusal, StageId, Work, as_copy, axis, buffer_of, need};
use crate::strips::{feeders, is_plain, window_source};

/// The rim takes some times as long for each point, so it may be one part in so many at most.
const RIM_SHARE: u64 = 8;

pub fn peel_rims(graph: &mut Graph, machine: &Machine) {
    for block in graph.inside_out().into_iter().filter(|_| machine.gpu.is_none()) {
        for item in std::mem::take(&mut graph.blocks[block]) {
            if let Item::Stage(id) = item
                && let Some(plan) = graph.accept(id, plan(graph, machine, &graph.blocks[block], id))
            {
                plan.apply(graph, id);
            }
            graph.blocks[block].push(item);
        }
    }
    graph.sweep();
}

struct Plan {
    writers: Vec<StageId>,
    picture: Picture,
    /// Along each of the reader's parallel axes, the points whose windows lie inside the picture.
    inside: Vec<Range<u64>>,
}

fn plan(graph: &Graph, machine: &Machine, before: &[Item], id: StageId) -> Result<Plan, Refusal> {
    // A smaller picture is copied within the cache, in less time than more dispatches take.
    let padded = window_source(graph, before, id, machine.l2_bytes / 4).ok_or(None)?;
    let picture = Picture::of(graph, padded).ok_or(None)?;
    let writers = feeders(graph, before, padded, id).ok_or("rims: not used, since the border has other uses")?;
    let (reader, mut inside) = (graph.stage(id), Vec::new());
    inside.extend(reader.extents.iter().map(|extent| 0..extent.typical()));
    for load in reader.loads().filter(|load| buffer_of(load) == padded) {
        picture.narrow(load, &mut inside).ok_or(None)?;
    }
    let [all, inner] = [volume(&reader.extents).typical(), inside.iter().map(length).product()];
    need(all - inner <= all / RIM_SHARE, "rims: not used, since too many windows reach the border")?;
    Ok(Plan { writers, picture, inside })
}

fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

impl Plan {
    fn apply(self, graph: &mut Graph, id: StageId) {
        self.writers.iter().for_each(|&writer| drop(graph.remove(writer)));
        let (whole, block, origins) = (graph.remove(id), graph.stages[id].block, graph.stages[id].origins.clone());
        let mut rest = Vec::from_iter(whole.extents.iter().map(|extent| 0..extent.typical()));
        for (number, inside) in self.inside.into_iter().enumerate() {
            for side in [0..inside.start, inside.end..rest[number].end] {
                rest[number] = side;
                if !rest[number].is_empty() {
                    graph.add_stage(Work { stage: self.picture.read(&whole, &rest), block, origins: origins.clone() });
                }
            }
            rest[number] = inside;
        }
        graph.replace(id, self.picture.read(&whole, &rest));
        graph.remark(id, "rims: the window reads its input in place, and the rim is apart");
    }
}

/// A buffer that holds a copy, and one value around it.
struct Picture {
    padded: BufferId,
    shape: Vec<Size>,
    border: Scalar,
    /// What the copy loads, over the axes of `shape`, and the part of each that it fills.
    source: Access,
    filled: Vec<Range<u64>>,
}

impl Picture {
    fn of(graph: &Graph, padded: BufferId) -> Option<Picture> {
        let (copies, fills): (Vec<&Stage>, Vec<&Stage>) =
            graph.writers(padded).map(|id| graph.stage(id)).partition(|stage| stage.loads().next().is_some());
        let ([copy], shape) = (&copies[..], graph.buffer(padded).ty.shape.clone()) else { return None };
        let ((from, to), [Expr::Constant(border)]) = (as_copy(copy)?, &fills.first()?.exprs[..]) else { return None };
        let is_alike = fills.iter().all(|fill| fill.exprs == fills[0].exprs && fill.stores.len() == 1);
        (is_alike && is_plain(copy) && !from.index.is_open()).then_some(())?;
        let (extents, mut point, mut filled) = (fixed(&copy.extents)?, axes(&copy.extents), Vec::new());
        for (place, coordinate) in delinearize(&to.index, &shape).into_iter().enumerate() {
            let (low, moving) = (coordinate.offset().fixed()?, (0..point.len()).find(|&n| coordinate.uses(axis(n))));
            if let Some(number) = moving {
                // Vectors must run along the same axis in both.
                let is_inner = |access: &Access| access.index.stride(axis(number)) == Some(Size::ONE);
                (coordinate == Index::axis(number, extents[number]) + low && is_inner(from) == is_inner(to))
                    .then_some(())?;
                point[number] = Index::axis(place, extents[number]);
            }
            filled.push(low..low + moving.map_or(1, |number| extents[number]));
        }
        let source = Access { memory: from.memory, index: from.index.at(&point) };
        Some(Picture { padded, shape, border: *border, source, filled })
    }

    /// Leaves out of `inside` the points at which `load` reaches the border, if one axis decides each side of that.
    fn narrow(&self, load: &Access, inside: &mut [Range<u64>]) -> Option<()> {
        for (coordinate, filled) in delinearize(&load.index, &self.shape).iter().zip(&self.filled) {
            if !(coordinate.clone() + -(filled.start as i64)).is_within(length(filled)) {
                let number = (0..inside.len()).find(|&number| coordinate.uses(axis(number)))?;
                let step = coordinate.stride(axis(number))?.fixed().filter(|&step| step > 0)?;
                let (least, most) = coordinate.with(axis(number), &Index::default()).range();
                let reached = |bound: u64, from: Size| Some(bound.saturating_sub(from.fixed()?).div_ceil(step));
                let Range { start, end } = inside[number];
                inside[number] = start.max(reached(filled.start, least)?)..end.min(reached(filled.end, most)?);
            }
        }
        Some(())
    }

    /// A box of the reader, which loads from the source.
    fn read(&self, reader: &Stage, part: &[Range<u64>]) -> Stage {
        let mut stage = Stage { extents: part.iter().map(|range| length(range).into()).collect(), ..reader.clone() };
        let mut point = axes(&stage.space());
        point.iter_mut().zip(part).for_each(|(index, range)| *index = index.clone() + range.start);
        stage.reindex(&point);
        stage.rewrite(|stage, expr| match expr {
            Expr::Load(load) if buffer_of(load) == self.padded => Some(self.element(stage, &load.index)),
            _ => None,
        });
        stage
    }

    /// A place in the border is loaded from the picture's other end, and then replaced.
    fn element(&self, stage: &mut Stage, position: &Index) -> ExprId {
        let wrapped = |(coordinate, filled): (Index, &Range<u64>)| {
            let (extent, laps) = (length(filled), filled.start.div_ceil(length(filled)));
            let ahead = coordinate + (laps * extent - filled.start);
            (ahead.remainder(extent), ahead.quotient(extent) + -(laps as i64))
        };
        let (point, laps): (Vec<Index>, Vec<Index>) =
            delinearize(position, &self.shape).into_iter().zip(&self.filled).map(wrapped).unzip();
        let loaded = stage.push(Expr::Load(Access { memory: self.source.memory, index: self.source.index.at(&point) }));
        laps.into_iter().filter(|laps| *laps != Index::default()).fold(loaded, |value, laps| {
            let [is_outside, border] =
                [Expr::Index(laps, DType::Bool), Expr::Constant(self.border)].map(|expr| stage.push(expr));
            stage.apply(ScalarOp::Select, &[is_outside, border, value])
        })
    }
}

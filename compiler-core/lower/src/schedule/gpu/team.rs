//! Teams: the threads of a workgroup that share one grid point.

use davit_ir::flow::{Array, Dispatch, Kind, Memory, Stage};
use davit_ir::hal::ALIGNMENT;
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Value};
use davit_ir::machine::Gpu;
use davit_ir::scalar::{Comparison, Scalar, ScalarOp};
use davit_ir::types::volume;
use davit_ir::{DType, Size};

use super::sharing::sharing;
use super::{Context, runs_along, sort};

/// A team grows until each member has about this many elements of the largest stage.
const ELEMENTS_EACH: u64 = 4;
/// The same where it loads vectors, and there are threads enough. That leaves fewer partial results to combine.
const MOST_EACH: u64 = 16;

/// About as many threads as keep a large GPU busy.
pub const BUSY_THREADS: u64 = 1 << 16;

/// How a workgroup is divided. Both counts are powers of two.
#[derive(Clone, Copy)]
pub struct Layout {
    pub teams: u64,
    /// The members of each team.
    pub size: u64,
    /// Whether neighbouring threads are of different teams, as suits a sum down a matrix's columns.
    pub interleaved: bool,
}

impl Layout {
    pub fn of(dispatch: &Dispatch, gpu: &Gpu) -> Layout {
        let points = expected(volume(&dispatch.grid), gpu.threads).next_power_of_two();
        let largest = dispatch.stages.iter().max_by_key(|stage| parallel_work(stage)).expect("a dispatch has stages");
        let mut size = parallel_work(largest).div_ceil(ELEMENTS_EACH).next_power_of_two().min(gpu.threads);

        if gpu.shader.is_none() {
            let fewest = parallel_work(largest).div_ceil(MOST_EACH).max(BUSY_THREADS / points).max(gpu.wave);
            size = size.min(fewest.next_power_of_two());
        }
        let roots = [largest.kind.operands(), largest.stored()].concat();
        let contiguous = |number: usize| runs_along(largest, &roots, number);
        let mut own_axes = (0..largest.space().len()).filter(|number| !largest.grid.contains(number));
        let interleaved = largest.grid.last().is_some_and(|&number| contiguous(number)) && !own_axes.any(contiguous);
        if interleaved {
            size = size.min(gpu.threads / gpu.wave.min(points)).min(BUSY_THREADS / points).max(1);
        }

        let sorted = dispatch.stages.iter().map(|stage| sort::shared_bytes(gpu, stage));
        let bytes: u64 = dispatch.locals.iter().map(|local| local.bytes().typical()).chain(sorted).sum();
        let fitting = 1 << (room(gpu, dispatch.stages.iter()) / bytes.max(1)).max(1).ilog2();
        Layout { teams: (gpu.threads / size).min(points).min(fitting), size, interleaved }
    }
}

/// The workgroup memory that is left for locals, after each fold's partial results and each array's padding.
pub fn room<'a>(gpu: &Gpu, stages: impl Iterator<Item = &'a Stage>) -> u64 {
    let overhead = |stage: &Stage| {
        let each = |dtype: DType| gpu.threads * dtype.bytes() + ALIGNMENT;
        let partials: u64 = sharing(stage).map_or(0, |_| stage.kind.results().into_iter().map(each).sum());
        partials + (stage.stores.len() + stage.kind.results().len() + 1) as u64 * ALIGNMENT
    };
    gpu.shared_bytes.saturating_sub(stages.map(overhead).sum())
}

/// How many elements of one grid point can be worked on at once.
fn parallel_work(stage: &Stage) -> u64 {
    let shares_depth = sharing(stage).is_some() || matches!(stage.kind, Kind::Sort { .. });
    (own_points(stage) * if shares_depth { volume(&stage.depth) } else { Size::ONE }).typical()
}

/// An extent to plan for. An open one is at least `full`, since idle threads cost less than tiny workgroups.
pub fn expected(extent: Size, full: u64) -> u64 {
    extent.fixed().unwrap_or(extent.typical().max(full))
}

/// The stage's parallel extents, with the grid's as 1.
fn own_extents(stage: &Stage) -> Vec<Size> {
    let own = |(number, &extent): (usize, &Size)| if stage.grid.contains(&number) { Size::ONE } else { extent };
    stage.extents.iter().enumerate().map(own).collect()
}

/// How many of the stage's parallel points each grid point has.
pub fn own_points(stage: &Stage) -> Size {
    volume(&own_extents(stage))
}

/// This thread's team. Every thread must reach every barrier, so a team past the grid's end stays, and does nothing.
pub struct Team {
    pub layout: Layout,
    /// This thread's number in its team.
    pub member: Index,
    /// The team's number in its workgroup.
    slot: Index,
    /// The grid point's row-major position, and its coordinates.
    pub position: Index,
    point: Vec<Index>,
    /// Whether the team has a grid point.
    pub live: Value,
}

impl Team {
    /// It takes `lanes` neighbouring points of the grid at once.
    pub fn new(b: &mut Builder, layout: Layout, grid: &[Size], lanes: u64) -> Team {
        let Layout { teams, size, interleaved } = layout;
        let (thread, points) = (b.thread_number(teams * size), volume(grid) / lanes);
        let (slot, member) = match interleaved {
            true => (thread.remainder(teams), thread.quotient(teams)),
            false => (thread.quotient(size), thread.remainder(size)),
        };
        let wanted = b.tile_number(points.div_ceil(teams)) * teams as i64 + slot.clone();
        let (live, position) = (is_below(b, &wanted, points), clamped(b, &wanted, points));
        Team { layout, member, slot, point: delinearize(&vector(b, position.clone(), lanes), grid), position, live }
    }

    /// Workgroup memory, of which each team sees its own `array`.
    pub fn local(&self, b: &mut Builder, cx: &mut Context, array: Array) -> Memory {
        cx.local(b, Array { len: array.len * self.layout.teams, ..array }, self.slot.clone() * -array.len)
    }

    /// The thread number of a member of this team.
    pub fn thread_of(&self, member: Index) -> Index {
        match self.layout.interleaved {
            true => member * self.layout.teams as i64 + self.slot.clone(),
            false => self.slot.clone() * self.layout.size as i64 + member,
        }
    }

    /// The coordinates of one of the team's [`own_points`].
    pub fn point(&self, stage: &Stage, position: &Index) -> Vec<Index> {
        let mut point = delinearize(position, &own_extents(stage));
        stage.grid.iter().zip(&self.point).for_each(|(&number, index)| point[number] = index.clone());
        point
    }

    /// Deals out `0..count` among the members.
    pub fn each(&self, b: &mut Builder, count: Size, visit: impl FnOnce(&mut Builder, Index)) {
        let size = self.layout.size;
        b.when(self.live, |b| {
            b.repeat(&Index::constant(count.div_ceil(size)), |b, turn| {
                when_below(b, &(turn * size as i64 + self.member.clone()), count, visit);
            });
        });
    }

    /// Visits the team's [`own_points`], `lanes` at a time.
    pub fn each_point(&self, b: &mut Builder, stage: &Stage, lanes: u64, visit: impl FnOnce(&mut Builder, Vec<Index>)) {
        self.each(b, own_points(stage) / lanes, |b, number| {
            let position = vector(b, number, lanes);
            visit(b, self.point(stage, &position))
        });
    }
}

/// The positions in a row that make up the vector of this number.
pub fn vector(b: &mut Builder, number: Index, lanes: u64) -> Index {
    if lanes == 1 { number } else { number * lanes + b.lane_numbers(lanes) }
}

/// Whether an index, which is not negative, is less than `limit`.
pub fn is_below(b: &mut Builder, index: &Index, limit: impl Into<Size> + Copy) -> Value {
    if index.is_within(limit) {
        return b.constant(Scalar::bool(true));
    }
    let sides = [b.index(index), b.size(limit.into())];
    b.apply(ScalarOp::Compare(Comparison::Lt), &sides)
}

/// The index if it is less than `limit`, and otherwise the last that is.
pub fn clamped(b: &mut Builder, index: &Index, limit: impl Into<Size> + Copy) -> Index {
    if index.is_within(limit) {
        return index.clone();
    }
    let sides = [b.index(index), b.size(limit.into() - 1)];
    within(b.apply(ScalarOp::Min, &sides), limit)
}

/// Visits the index if it is less than `limit`.
pub fn when_below(
    b: &mut Builder,
    index: &Index,
    limit: impl Into<Size> + Copy,
    visit: impl FnOnce(&mut Builder, Index),
) {
    if index.is_within(limit) {
        return visit(b, index.clone());
    }
    let (value, inside) = (b.index(index), is_below(b, index, limit));
    b.when(inside, |b| visit(b, within(value, limit)));
}

/// A value that is known to lie in `0..limit`.
pub fn within(value: Value, limit: impl Into<Size> + Copy) -> Index {
    Index::value(value.0 as usize, 0, limit.into() - 1)
}

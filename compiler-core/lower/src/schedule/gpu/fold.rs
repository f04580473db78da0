//! Reductions and scans.
//!
//! One thread folds a point in order, which is right for any combiner. With one that [allows it](sharing) and a long
//! depth, several threads each fold a share, and their partial results meet in workgroup memory. Neighbours in a
//! subgroup first combine theirs directly, which saves a barrier.

use davit_ir::Size;
use davit_ir::flow::{Array, Fold, Kind, Memory, Stage};
use davit_ir::hal::LARGEST_SUBGROUP;
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Statement, Value, Variable};
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;

use super::sharing::{Sharing, sharing};
use super::team::{Team, clamped, is_below, own_points, vector, when_below};
use super::{Context, vector_lanes};
use crate::schedule::loops::Span;
use crate::schedule::scope::{Body, constant, load, store};
use crate::schedule::sums::{self, Totals};

/// How many partial results a thread combines between two barriers.
const RADIX: u64 = 8;
/// How many neighbours can exchange values on an AMD GPU, whatever its waves.
const SWIZZLED: u64 = 32;

pub fn emit(b: &mut Builder, cx: &mut Context, team: &Team, stage: &Stage, fold: &Fold) {
    let (points, depth, scans) = (own_points(stage), volume(&stage.depth), matches!(stage.kind, Kind::Scan(_)));
    let lanes =
        if scans || team.layout.interleaved { 1 } else { vector_lanes(cx, stage, stage.space().len().wrapping_sub(1)) };
    let width = points.fixed().map_or(0, |points| team.layout.size / points.next_power_of_two());
    let width = width.min(depth.typical().next_power_of_two() / lanes.max(2));
    let Some(sharing) = sharing(stage).filter(|_| width > 1) else {
        let body = Body::new(b, cx, stage);
        return team.each_point(b, stage, 1, |b, point| {
            let folder = Folder { body: &body, fold, point, adds_floats: sums::is_float_sum(fold) };
            let totals = folder.inits(b);
            let totals = variables(b, &totals);
            folder.walk(b, &Share { first: Index::default(), stride: 1, steps: depth, lanes: 1 }, &totals, scans);
            if !scans {
                let results = read(b, &totals);
                folder.finish(b, &results);
            }
        });
    };

    let (threads, dtypes) = (team.layout.teams * team.layout.size, stage.kind.results());
    let subgroup =
        cx.machine.shader().map_or(SWIZZLED, |shader| if threads >= LARGEST_SUBGROUP { shader.subgroup } else { 1 });
    let exchanges = !team.layout.interleaved && !scans && dtypes.iter().all(|dtype| dtype.bytes() == 4);
    let run = if exchanges { subgroup.min(width) } else { 1 };
    let partials = dtypes
        .iter()
        .filter(|_| run < width)
        .map(|&dtype| cx.local(b, Array::new(dtype, threads), Index::default()))
        .collect();
    let (position, rank) = (team.member.quotient(width), team.member.remainder(width));
    let flags = [team.live, is_below(b, &position, points)];
    let active = b.apply(ScalarOp::And, &flags);
    let body = Body::new(b, cx, stage);
    let adds_floats = sharing == Sharing::Ops(vec![ScalarOp::Add; dtypes.len()])
        && dtypes.iter().all(|&dtype| dtype == dtypes[0] && dtype.is_float());
    let folder = Folder { body: &body, fold, point: team.point(stage, &clamped(b, &position, points)), adds_floats };

    // Where the order is free, the shares are interleaved, so that the loads are coalesced.
    let steps = (depth / lanes).div_ceil(width);
    let share = match scans || sharing == Sharing::Picks {
        true => Share { first: rank.clone() * steps, stride: 1, steps, lanes },
        false => Share { first: rank.clone(), stride: width, steps, lanes },
    };
    let start = match &sharing {
        Sharing::Picks => folder.inits(b),
        Sharing::Ops(ops) => {
            let identity = |(op, dtype): (&ScalarOp, _)| {
                constant(b, op.identity(dtype).expect("an associative op has an identity"))
            };
            ops.iter().zip(dtypes).map(identity).collect()
        }
    };
    let partial = variables(b, &start);
    b.when(active, |b| folder.walk(b, &share, &partial, false));

    let crew = Crew { folder: &folder, team, partials, rank, active };
    let mut partial = read(b, &partial);
    for bit in 0..run.ilog2() {
        let other = Vec::from_iter(partial.iter().map(|&own| b.exchange(own, 1 << bit)));
        partial = folder.combine(b, &partial, &other);
    }
    if run == width {
        return crew.conclude(b, |_| partial);
    }
    crew.publish(b, &partial);
    b.push(Statement::Barrier);
    if scans { crew.scan(b, &share) } else { crew.reduce(b, width, run) }
}

fn variables(b: &mut Builder, values: &[Value]) -> Vec<Variable> {
    values.iter().map(|&value| b.variable(value)).collect()
}

fn read(b: &mut Builder, variables: &[Variable]) -> Vec<Value> {
    variables.iter().map(|&variable| b.read(variable)).collect()
}

/// The vectors along the depth that one thread folds. Those past its end are skipped.
struct Share {
    first: Index,
    stride: u64,
    steps: Size,
    lanes: u64,
}

/// The fold at one parallel point.
struct Folder<'a> {
    body: &'a Body<'a>,
    fold: &'a Fold,
    point: Vec<Index>,
    adds_floats: bool,
}

impl Folder<'_> {
    fn at(&self, position: &Index) -> Vec<Index> {
        [self.point.clone(), delinearize(position, &self.body.stage.depth)].concat()
    }

    fn inits(&self, b: &mut Builder) -> Vec<Value> {
        self.body.at(&self.at(&Index::default())).values(b, &self.fold.inits)
    }

    fn combine(&self, b: &mut Builder, x: &[Value], y: &[Value]) -> Vec<Value> {
        self.body.call(b, &self.fold.combiner, &[x, y].concat())
    }

    fn absorb(&self, b: &mut Builder, totals: &[Variable], parts: &[Value]) -> Vec<Value> {
        let so_far = read(b, totals);
        let next = self.combine(b, &so_far, parts);
        totals.iter().zip(&next).for_each(|(&total, &value)| b.assign(total, value));
        next
    }

    /// Folds a share into `totals`, doing the stage's stores after each step if `stores`.
    fn walk(&self, b: &mut Builder, share: &Share, totals: &[Variable], stores: bool) {
        let mut visit = |b: &mut Builder, step: Span, totals: &Totals| {
            let number = share.first.clone() + step.start * share.stride as i64;
            when_below(b, &number, volume(&self.body.stage.depth) / share.lanes, |b, number| {
                let position = vector(b, number, share.lanes);
                self.step(b, &position, share.lanes, totals, stores)
            });
        };
        let (steps, totals) = (Span::whole(share.steps), &Totals { parts: totals, before: &[] });
        match self.adds_floats {
            true => sums::strip(b, steps, [1, share.lanes], totals, &mut visit),
            false => steps.strip(b, 1, &mut |b, step| visit(b, step, totals)),
        }
    }

    fn step(&self, b: &mut Builder, position: &Index, lanes: u64, totals: &Totals, stores: bool) {
        let mut scope = self.body.at(&self.at(position));
        let terms = scope.values(b, &self.fold.inputs);
        for lane in 0..lanes {
            let terms = Vec::from_iter(terms.iter().map(|&term| b.extract(term, lane)));
            let results = self.absorb(b, totals.parts, &terms);
            if stores {
                scope.set_results(&totals.running(b, &results));
                scope.store(b);
            }
        }
    }

    fn finish(&self, b: &mut Builder, results: &[Value]) {
        let mut scope = self.body.at(&self.at(&Index::default()));
        scope.set_results(results);
        scope.store(b);
    }
}

/// The members of a team that share one point's fold.
struct Crew<'a> {
    folder: &'a Folder<'a>,
    team: &'a Team,
    /// For each accumulator, an element for each thread.
    partials: Vec<Memory>,
    /// This thread's number in the crew.
    rank: Index,
    /// Whether the crew has a point.
    active: Value,
}

impl Crew<'_> {
    fn publish(&self, b: &mut Builder, values: &[Value]) {
        let thread = self.team.thread_of(self.team.member.clone());
        self.partials.iter().zip(values).for_each(|(&memory, &value)| store(b, memory, &thread, value));
    }

    /// The partial results of the thread that is `distance` further on in the crew.
    fn partial(&self, b: &mut Builder, distance: Index) -> Vec<Value> {
        let thread = self.team.thread_of(self.team.member.clone() + distance);
        self.partials.iter().map(|&memory| load(b, self.folder.body.cx, memory, &thread, b.level())).collect()
    }

    /// Combines this thread's partial results with others that are `apart`, `count` in all.
    fn gather(&self, b: &mut Builder, count: u64, apart: u64) -> Vec<Value> {
        let own = self.partial(b, Index::default());
        (1..count).fold(own, |total, number| {
            let next = self.partial(b, Index::constant((number * apart) as i64));
            self.folder.combine(b, &total, &next)
        })
    }

    /// The first of each `run` of neighbours has published the total of that run.
    fn reduce(&self, b: &mut Builder, width: u64, mut run: u64) {
        while width > RADIX * run {
            when_below(b, &self.rank.remainder(RADIX * run), 1, |b, _| {
                let total = self.gather(b, RADIX, run);
                self.publish(b, &total);
            });
            b.push(Statement::Barrier);
            run *= RADIX;
        }
        self.conclude(b, |b| self.gather(b, width / run, run));
    }

    /// Has the first thread store the result, given the total of all shares.
    fn conclude(&self, b: &mut Builder, total: impl FnOnce(&mut Builder) -> Vec<Value>) {
        b.when(self.active, |b| {
            when_below(b, &self.rank, 1, |b, _| {
                let (inits, total) = (self.folder.inits(b), total(b));
                let results = self.folder.combine(b, &inits, &total);
                self.folder.finish(b, &results);
            });
        });
    }

    /// Goes over the share again, starting from the total of those before it.
    fn scan(&self, b: &mut Builder, share: &Share) {
        b.when(self.active, |b| {
            let inits = self.folder.inits(b);
            let totals = variables(b, &inits);
            b.repeat(&self.rank, |b, earlier| {
                let parts = self.partial(b, earlier - self.rank.clone());
                self.folder.absorb(b, &totals, &parts);
            });
            self.folder.walk(b, share, &totals, true);
        });
    }
}

//! Reductions and scans.
//!
//! One thread folds a point in order, which is right for any combiner. With an associative one and a long depth,
//! several threads each fold a share, and their partial results meet in workgroup memory. Neighbours in a
//! subgroup first combine theirs directly, which saves a barrier.

use davit_ir::Size;
use davit_ir::flow::{Array, Fold, Kind, Memory, Stage};
use davit_ir::hal::LARGEST_SUBGROUP;
use davit_ir::index::{Index, delinearize};
use davit_ir::kernel::{Builder, Statement, Value, Variable};
use davit_ir::scalar::ScalarOp;
use davit_ir::types::volume;

use super::Context;
use super::team::{Team, clamped, is_below, own_points, when_below};
use crate::schedule::loops::Span;
use crate::schedule::scope::{Body, constant, load, store};
use crate::schedule::sums::{self, Totals};

/// A shorter depth does not repay a barrier.
const SHARED_DEPTH: u64 = 32;

/// How many partial results a thread combines between two barriers.
const RADIX: u64 = 8;

/// The stage's combiner, if it is a fold that threads may share.
pub fn shared_op(stage: &Stage) -> Option<ScalarOp> {
    let (Kind::Reduce(fold) | Kind::Scan(fold)) = &stage.kind else { return None };
    fold.combiner.associative_op().filter(|_| volume(&stage.depth).typical() >= SHARED_DEPTH)
}

pub fn emit(b: &mut Builder, cx: &mut Context, team: &Team, stage: &Stage, fold: &Fold) {
    let (points, depth, scans) = (own_points(stage), volume(&stage.depth), matches!(stage.kind, Kind::Scan(_)));
    let width = points.fixed().map_or(0, |points| team.layout.size / points.next_power_of_two());
    let width = width.min(depth.typical().next_power_of_two() / 2);
    if shared_op(stage).is_none() || width < 2 {
        let body = Body::new(b, cx, stage);
        return team.each_point(b, stage, |b, point| {
            let folder = Folder { body: &body, fold, point };
            let totals: Vec<Variable> = folder.inits(b).into_iter().map(|init| b.variable(init)).collect();
            folder.walk(b, &Share { first: Index::default(), stride: 1, steps: depth }, &totals, scans);
            if !scans {
                let results: Vec<Value> = totals.iter().map(|&total| b.read(total)).collect();
                folder.finish(b, &results);
            }
        });
    }

    let threads = team.layout.teams * team.layout.size;
    let partials = cx.local(b, Array::new(fold.combiner.params[0], threads), Index::default());
    let (position, rank) = (team.member.quotient(width), team.member.remainder(width));
    let flags = [team.live, is_below(b, &position, points)];
    let active = b.apply(ScalarOp::And, &flags);
    let body = Body::new(b, cx, stage);
    let folder = Folder { body: &body, fold, point: team.point(stage, &clamped(b, &position, points)) };

    // A scan's shares must be in order. A reduction's are interleaved, so that its loads are coalesced.
    let steps = depth.div_ceil(width);
    let share = match scans {
        true => Share { first: rank.clone() * steps, stride: 1, steps },
        false => Share { first: rank.clone(), stride: width, steps },
    };
    let partial = folder.accumulator(b);
    b.when(active, |b| folder.walk(b, &share, &[partial], false));
    let crew = Crew { folder: &folder, team, partials, rank, active };
    let mut partial = b.read(partial);
    let whole_subgroups = threads >= LARGEST_SUBGROUP && !team.layout.interleaved;
    let exchanges = whole_subgroups && !scans && fold.combiner.params[0].bytes() == 4;
    let run = cx.machine.shader().filter(|_| exchanges).map_or(1, |shader| shader.subgroup.min(width));
    for bit in 0..run.ilog2() {
        let other = b.exchange(partial, 1 << bit);
        partial = folder.combine(b, partial, other);
    }
    if run == width {
        return crew.conclude(b, |_| partial);
    }
    crew.publish(b, partial);
    b.push(Statement::Barrier);
    if scans { crew.scan(b, &share) } else { crew.reduce(b, width, run) }
}

/// The positions along the depth that one thread folds. Those past its end are skipped.
struct Share {
    first: Index,
    stride: u64,
    steps: Size,
}

/// The fold at one parallel point.
struct Folder<'a> {
    body: &'a Body<'a>,
    fold: &'a Fold,
    point: Vec<Index>,
}

impl Folder<'_> {
    fn at(&self, position: &Index) -> Vec<Index> {
        [self.point.clone(), delinearize(position, &self.body.stage.depth)].concat()
    }

    fn inits(&self, b: &mut Builder) -> Vec<Value> {
        self.body.at(&self.at(&Index::default())).values(b, &self.fold.inits)
    }

    /// A variable that starts as the combiner's identity.
    fn accumulator(&self, b: &mut Builder) -> Variable {
        let identity = self.fold.combiner.associative_op().and_then(|op| op.identity(self.fold.combiner.params[0]));
        let identity = constant(b, identity.expect("only an associative op is regrouped"));
        b.variable(identity)
    }

    fn combine(&self, b: &mut Builder, x: Value, y: Value) -> Value {
        self.body.call(b, &self.fold.combiner, &[x, y])[0]
    }

    fn absorb(&self, b: &mut Builder, total: Variable, part: Value) {
        let so_far = b.read(total);
        let next = self.combine(b, so_far, part);
        b.assign(total, next);
    }

    /// Folds a share into `totals`, doing the stage's stores after each step if `stores`.
    fn walk(&self, b: &mut Builder, share: &Share, totals: &[Variable], stores: bool) {
        let mut visit = |b: &mut Builder, step: Span, totals: &Totals| {
            let position = share.first.clone() + step.start * share.stride as i64;
            when_below(b, &position, volume(&self.body.stage.depth), |b, at| self.step(b, &at, totals, stores));
        };
        let (steps, totals) = (Span::whole(share.steps), &Totals { parts: totals, before: &[] });
        match sums::is_float_sum(self.fold) {
            true => sums::strip(b, steps, [1, 1], totals, &mut visit),
            false => steps.strip(b, 1, &mut |b, step| visit(b, step, totals)),
        }
    }

    fn step(&self, b: &mut Builder, position: &Index, totals: &Totals, stores: bool) {
        let mut scope = self.body.at(&self.at(position));
        let mut arguments: Vec<Value> = totals.parts.iter().map(|&total| b.read(total)).collect();
        arguments.extend(scope.values(b, &self.fold.inputs));
        let results = self.body.call(b, &self.fold.combiner, &arguments);
        totals.parts.iter().zip(&results).for_each(|(&total, &result)| b.assign(total, result));
        if stores {
            scope.set_results(&totals.running(b, &results));
            scope.store(b);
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
    /// One for each thread.
    partials: Memory,
    /// This thread's number in the crew.
    rank: Index,
    /// Whether the crew has a point.
    active: Value,
}

impl Crew<'_> {
    fn publish(&self, b: &mut Builder, value: Value) {
        store(b, self.partials, &self.team.thread_of(self.team.member.clone()), value);
    }

    /// The partial result of the thread that is `distance` further on in the crew.
    fn partial(&self, b: &mut Builder, distance: Index) -> Value {
        let thread = self.team.thread_of(self.team.member.clone() + distance);
        load(b, self.folder.body.cx, self.partials, &thread, b.level())
    }

    /// Combines this thread's partial result with others that are `apart`, `count` in all.
    fn gather(&self, b: &mut Builder, count: u64, apart: u64) -> Value {
        let own = self.partial(b, Index::default());
        (1..count).fold(own, |total, number| {
            let next = self.partial(b, Index::constant((number * apart) as i64));
            self.folder.combine(b, total, next)
        })
    }

    /// Each `run` of neighbours has published one and the same partial result.
    fn reduce(&self, b: &mut Builder, mut width: u64, run: u64) {
        while width > RADIX * run {
            width /= RADIX;
            when_below(b, &self.rank, width, |b, _| {
                let total = self.gather(b, RADIX, width);
                self.publish(b, total);
            });
            b.push(Statement::Barrier);
        }
        self.conclude(b, |b| self.gather(b, width / run, run));
    }

    /// Has the first thread store the result, given the total of all shares.
    fn conclude(&self, b: &mut Builder, total: impl FnOnce(&mut Builder) -> Value) {
        b.when(self.active, |b| {
            when_below(b, &self.rank, 1, |b, _| {
                let (init, total) = (self.folder.inits(b)[0], total(b));
                let result = self.folder.combine(b, init, total);
                self.folder.finish(b, &[result]);
            });
        });
    }

    /// Goes over the share again, starting from the total of those before it.
    fn scan(&self, b: &mut Builder, share: &Share) {
        b.when(self.active, |b| {
            let init = self.folder.inits(b)[0];
            let total = b.variable(init);
            b.repeat(&self.rank, |b, earlier| {
                let part = self.partial(b, earlier - self.rank.clone());
                self.folder.absorb(b, total, part);
            });
            self.folder.walk(b, share, &[total], true);
        });
    }
}

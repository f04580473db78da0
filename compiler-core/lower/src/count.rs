//! Finds the loops whose number of turns no input can change, as that of a `scan` or of most `fori_loop`s.
//!
//! ```text
//! before  n = 0; while n < 3 { ...; n = n + 1 }
//! after   the same loop, marked as having 3 turns
//! ```
//!
//! The host of a shader can then queue every turn at once, and need not stop to read each test. This runs the stages
//! that compute single numbers from constants, and takes all else as unknown.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::flow::{BufferId, Dispatch, Expr, Kind, Memory, Part, Program, Step};

use davit_ir::scalar::Scalar;

/// The most steps that are followed in one function, which bounds the time that this takes.
const BUDGET: u64 = 1 << 16;

/// The turns of each such loop in a function, by its flag.
pub fn count_turns(flow: &Program, steps: &[Step]) -> BTreeMap<BufferId, u64> {
    let mut counter = Counter { flow, budget: BUDGET, found: BTreeMap::new() };
    counter.survey(steps, &mut Known::new());
    counter.found
}

/// The buffers that hold one known number.
type Known = BTreeMap<BufferId, Scalar>;

struct Counter<'a> {
    flow: &'a Program,
    budget: u64,
    found: BTreeMap<BufferId, u64>,
}

impl<'a> Counter<'a> {
    /// Within a loop, only what no turn writes is known from before it.
    fn survey(&mut self, steps: &'a [Step], known: &mut Known) {
        for step in steps {
            match step {
                Step::While { test, flag, body } => {
                    let before = known.clone();
                    self.effect(step).apply(known);
                    let mut inside = known.clone();
                    self.survey(test, &mut inside);

                    // Inner loops turn most often, so they have the first call on the budget.
                    self.survey(body, &mut inside);
                    let turns = self.turns(test, *flag, body, before);
                    self.found.extend(turns.map(|turns| (*flag, turns)));
                }
                Step::Case { branches, .. } => {
                    branches.iter().for_each(|branch| self.survey(branch, &mut known.clone()));
                    self.effect(step).apply(known);
                }
                _ => self.effect(step).apply(known),
            }
        }
    }

    fn turns(&mut self, test: &'a [Step], flag: BufferId, body: &'a [Step], mut known: Known) -> Option<u64> {
        let [test, body] = [test, body].map(|steps| steps.iter().map(|step| self.effect(step)).collect::<Vec<_>>());
        for turns in 0.. {
            self.budget = self.budget.checked_sub((test.len() + body.len() + 1) as u64)?;
            test.iter().for_each(|effect| effect.apply(&mut known));
            if known.get(&flag)?.bits() == 0 {
                return Some(turns);
            }
            body.iter().for_each(|effect| effect.apply(&mut known));
        }
        None
    }

    fn effect(&self, step: &'a Step) -> Effect<'a> {
        match step {
            Step::Call { dispatch, bindings, .. } => {
                Effect::Call(self.flow, &self.flow.dispatches[*dispatch as usize], bindings)
            }
            &Step::Copy { from, to } => Effect::Copy { from, to },
            Step::While { .. } | Step::Case { .. } | Step::Require(_) | Step::Bind(_) => {
                Effect::Forget(self.written(step))
            }
        }
    }

    /// The buffers that a step may write.
    fn written(&self, step: &Step) -> BTreeSet<BufferId> {
        let (mut steps, mut written) = (vec![step], BTreeSet::new());
        while let Some(step) = steps.pop() {
            match step {
                Step::Call { dispatch, bindings, .. } => {
                    for store in self.flow.dispatches[*dispatch as usize].stages.iter().flat_map(|stage| &stage.stores)
                    {
                        if let Memory::Binding(number) = store.to.memory {
                            written.insert(bindings[number as usize].buffer);
                        }
                    }
                }
                Step::Require(_) => {}
                Step::Bind(bind) => written.extend(bind.moves.iter().map(|[_, to]| to)),
                Step::Copy { to, .. } => _ = written.insert(*to),
                Step::While { test, body, .. } => steps.extend(test.iter().chain(body)),
                Step::Case { branches, .. } => steps.extend(branches.iter().flatten()),
            }
        }
        written
    }
}

/// What a step does to the known numbers.
enum Effect<'a> {
    Call(&'a Program, &'a Dispatch, &'a [Part]),
    Copy {
        from: BufferId,
        to: BufferId,
    },
    /// A loop or a case may write these any number of times.
    Forget(BTreeSet<BufferId>),
}

impl Effect<'_> {
    fn apply(&self, known: &mut Known) {
        match self {
            Effect::Call(flow, dispatch, bindings) => call(flow, dispatch, bindings, known),
            Effect::Copy { from, to } => set(known, *to, known.get(from).copied()),
            Effect::Forget(written) => known.retain(|id, _| !written.contains(id)),
        }
    }
}

fn set<Key: Ord>(known: &mut BTreeMap<Key, Scalar>, key: Key, value: Option<Scalar>) {
    match value {
        Some(value) => known.insert(key, value),
        None => known.remove(&key),
    };
}

fn call(flow: &Program, dispatch: &Dispatch, bindings: &[Part], known: &mut Known) {
    let is_single = |part: &Part| flow.buffers[part.buffer.index()].array.len == 1;
    let bound = (0..).map(Memory::Binding).zip(bindings);
    let mut held: BTreeMap<Memory, Scalar> =
        bound.clone().filter_map(|(memory, part)| Some((memory, *known.get(&part.buffer)?))).collect();
    for stage in &dispatch.stages {
        let mut values: Vec<Option<Scalar>> = Vec::new();
        for expr in stage.exprs.iter().filter(|_| stage.kind == Kind::Map && stage.points() == 1) {
            let value = match expr {
                Expr::Constant(scalar) => Some(*scalar),
                Expr::Load(access) => held.get(&access.memory).copied(),
                Expr::Apply(op, operands) => {
                    operands.iter().map(|x| values[x.index()]).collect::<Option<Vec<_>>>().map(|known| op.eval(&known))
                }
                Expr::Index(..) | Expr::Result(_) => None,
            };
            // A device may round floats another way.
            values.push(value.filter(|value| !value.dtype().is_float()));
        }
        for store in &stage.stores {
            let value = values.get(store.value.index()).copied().flatten();
            set(&mut held, store.to.memory, value.filter(|_| dispatch.array(store.to.memory).len == 1));
        }
    }
    bound.for_each(|(memory, part)| set(known, part.buffer, held.get(&memory).copied().filter(|_| is_single(part))));
}

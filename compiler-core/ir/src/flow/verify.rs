//! The flow level's invariants:
//!
//! - a stage's expressions are typed and in order, its indices use only its own axes, and its grid axes have the
//!   grid's extents;
//! - a contraction's left side is linear along the depth and the same for every column;
//! - a call's buffers are distinct, and hold the dispatch's bindings;
//! - inputs and constants are never written, and the state only by the initializer.

use super::{Array, BufferId, Dispatch, Expr, Kind, Memory, Part, Place, Program, Repeat, Stage, Step};
use crate::index::Name;
use crate::order;
use crate::{DType, Result, Size, ensure};

pub fn verify(program: &Program) -> Result<()> {
    for dispatch in &program.dispatches {
        dispatch.stages.iter().try_for_each(|stage| verify_in(dispatch, stage))?;
        if let Some(Repeat { test, flag }) = dispatch.repeat {
            let mut stores = dispatch.stages.iter().take(test).flat_map(|stage| &stage.stores);
            let tested = stores.any(|store| store.to.memory == flag) && dispatch.array(flag).dtype == DType::Bool;
            ensure!(tested && dispatch.grid.is_empty(), "a loop has a grid, or its test does not store {flag}");
        }
    }
    verify_steps(program, &program.initializer, true)?;
    program.entries.iter().try_for_each(|steps| verify_steps(program, steps, false))
}

fn verify_in(dispatch: &Dispatch, stage: &Stage) -> Result<()> {
    let shared = stage.grid.iter().map(|&axis| stage.extents.get(axis));
    ensure!(shared.eq(dispatch.grid.iter().map(Some)), "a stage does not span the grid");

    for access in stage.accesses() {
        let known = match access.memory {
            Memory::Binding(number) => (number as usize) < dispatch.bindings.len(),
            Memory::Local(number) => (number as usize) < dispatch.locals.len(),
        };
        ensure!(known, "there is no {}", access.memory);
    }
    verify_stage(stage, |memory| dispatch.array(memory).dtype)
}

/// Checks what a stage must be wherever it stands, given the type of each memory's elements.
pub fn verify_stage(stage: &Stage, element: impl Fn(Memory) -> DType) -> Result<()> {
    let space = stage.space();
    ensure!(!space.contains(&Size::ZERO), "a stage is empty");
    for index in stage.indices() {
        ensure!(
            !index.uses_any(|name| matches!(name, Name::Axis(n) if n as usize >= space.len())),
            "`{index}` has no such axis"
        );
    }
    for (position, expr) in stage.exprs.iter().enumerate() {
        ensure!(expr.operands().iter().all(|operand| operand.index() < position), "`{expr}` reads a later value");
        ensure!(!matches!(expr, Expr::Result(n) if *n as usize >= stage.kind.results().len()), "there is no `{expr}`");
    }
    let roots = [stage.kind.operands(), stage.stored()].concat();
    ensure!(roots.iter().all(|root| root.index() < stage.exprs.len()), "a stage reads a value that it lacks");
    let dtypes = stage.dtypes(&element)?;
    for store in &stage.stores {
        ensure!(dtypes[store.value.index()] == element(store.to.memory), "{} has another type", store.to);
    }
    let operands: Vec<DType> = stage.kind.operands().iter().map(|operand| dtypes[operand.index()]).collect();
    match &stage.kind {
        Kind::Map => {
            ensure!(stage.depth.is_empty(), "a map has depth");
        }
        Kind::Reduce(fold) | Kind::Scan(fold) => fold.combiner.verify(&operands, &operands[..fold.inputs.len()])?,
        Kind::Contract(contraction) => {
            let (lhs, rank) = (&contraction.lhs, stage.extents.len() as u32);
            ensure!(rank >= 2 && !lhs.index.uses(Name::Axis(rank - 1)), "{lhs} is not a matrix's left side");
            ensure!(
                (rank..space.len() as u32).all(|axis| lhs.index.stride(Name::Axis(axis)).is_some()),
                "{lhs} is not linear"
            );
            let (element, sum) = (element(lhs.memory), contraction.dtype);
            ensure!(
                element == sum || contraction.parts > 1 || element.bytes() < sum.bytes(),
                "{lhs} is neither {sum} nor narrower"
            );
        }
        Kind::Scatter { .. } => {
            ensure!(operands.iter().all(|&guard| guard == DType::Bool), "a guard is not a bool");
        }
        Kind::Sort { less, .. } => {
            ensure!(stage.depth.len() == 1, "a sort has {} depth axes", stage.depth.len());
            less.verify(&operands.repeat(2), &[DType::Bool])?;
        }
    }
    Ok(())
}

fn verify_steps(program: &Program, steps: &[Step], initializer: bool) -> Result<()> {
    let array = |id: &BufferId| program.buffers.get(id.index()).map(|buffer| buffer.array);
    let writable = |id: BufferId| -> Result<()> {
        let place = program.buffers[id.index()].place;
        let allowed = place == Place::Temporary
            || if initializer { place == Place::State } else { matches!(place, Place::Output(_) | Place::Late(_)) };
        ensure!(allowed, "{id} is {place}, and cannot be written here");
        Ok(())
    };
    for step in steps {
        match step {
            Step::Call { dispatch: number, bindings, renaming, .. } => {
                ensure!((*number as usize) < program.dispatches.len(), "there is no dispatch @{number}");
                let dispatch = &program.dispatches[*number as usize];
                let holds = |(part, binding): (&Part, &Array)| {
                    array(&part.buffer).is_some_and(|all| {
                        all.dtype == binding.dtype && (renaming.apply(binding.len) + part.start).is_at_most(all.len)
                    })
                };
                let fit =
                    bindings.len() == dispatch.bindings.len() && bindings.iter().zip(&dispatch.bindings).all(holds);
                let distinct = order::distinct(bindings.iter().map(|part| part.buffer)).len() == bindings.len();
                ensure!(fit && distinct, "a call of @{number} has the wrong buffers");
                for store in dispatch.stages.iter().flat_map(|stage| &stage.stores) {
                    if let Memory::Binding(binding) = store.to.memory {
                        writable(bindings[binding as usize].buffer)?;
                    }
                }
            }
            Step::Copy { from, to } => {
                let fit = array(from).zip(array(to)).is_some_and(|(x, y)| x.dtype == y.dtype && !x.len.is_never(y.len));
                ensure!(from != to && fit, "{from} cannot be copied to {to}");
                writable(*to)?;
            }
            Step::Require(_) => {}
            Step::Bind(bind) => {
                let values = Array { dtype: DType::I32, len: bind.symbols.len().into() };
                ensure!(
                    !initializer && bind.from.is_none_or(|from| array(&from) == Some(values)),
                    "`{bind}` cannot be run"
                );
            }
            Step::While { test, flag, body } => {
                ensure!(array(flag) == Some(Array { dtype: DType::Bool, len: Size::ONE }), "{flag} is not one bool");
                [test, body].into_iter().try_for_each(|steps| verify_steps(program, steps, initializer))?;
            }
            Step::Case { selector, branches } => {
                ensure!(
                    array(selector) == Some(Array { dtype: DType::I32, len: Size::ONE }),
                    "{selector} is not one i32"
                );
                branches.iter().try_for_each(|steps| verify_steps(program, steps, initializer))?;
            }
        }
    }
    Ok(())
}

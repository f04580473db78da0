//! Branches and scans.

use std::cell::OnceCell;

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Block, Builder, Op, Value};
use davit_ir::text::list;
use davit_ir::types::MAX_ELEMENTS;
use davit_ir::{DType, Diagnostic, Fault, Result, Size, TensorType, ensure};

use super::Rule::{Items, Many};
use super::{Site, Table, loops};

use crate::decompose::ordering::SliceLoop;
use crate::decompose::sizes::are_local;
use crate::onnx::inline::Context;
use crate::onnx::item::Item;
use crate::onnx::site::axis_in;

pub const OPS: Table = &[("If", Items(branch)), ("Loop", Items(loops::repeat)), ("Scan", Many(scan))];

/// If the condition is known, the other branch need not even fit the shapes.
fn branch(b: &mut Builder, site: &Site) -> Result<Vec<Item>> {
    let graphs = [site.graph("else_branch")?, site.graph("then_branch")?];
    let condition = b.reshape(site.input(0)?, &[])?;
    ensure!(b.dtype(condition) == DType::Bool, "the condition cannot be {}", b.dtype(condition));
    // The results with their tensors taken out, in which the branches must agree.
    let forms = OnceCell::new();
    let arm = |b: &mut Builder, taken: bool| {
        let mut results = site.scope.nested_items(b, graphs[usize::from(taken)], &[])?;
        let values = results.iter_mut().flat_map(Item::values).map(|x| std::mem::replace(x, condition)).collect();
        if *forms.get_or_init(|| results.clone()) != results {
            return Err(Diagnostic::unsupported("its branches give sequences or optionals that are not alike"));
        }
        Ok(values)
    };
    let selector = b.convert(condition, DType::I32)?;
    let values = match b.sizes(condition).map(|known| known[0]) {
        Some(Size::Fixed(known)) => arm(b, known != 0),
        Some(open) => branch_on_size(b, selector, open, &arm, &|| site.scope.context.guesses.choose(graphs[0], open)),
        None => branch_on_data(b, site.scope.context, selector, &arm),
    }?;
    let mut results = forms.into_inner().unwrap_or_default();
    results.iter_mut().flat_map(Item::values).zip(values).for_each(|(place, x)| *place = x);
    Ok(results)
}

const BRANCHES: &str = "the extents of the branches' results";

/// Inlines the branch for one value of the condition.
type Arm<'a> = &'a dyn Fn(&mut Builder, bool) -> Result<Vec<Value>>;

/// A branch, and the elements of those of its results that the shapes decide.
type Trial = (Block, Vec<Option<Vec<Size>>>);

/// Builds a branch. A result takes the `other` branch's type if the two are the same, given this one's requirements.
fn try_arm(b: &mut Builder, arm: Arm, taken: bool, other: &[TensorType]) -> Result<Trial> {
    let mut known = Vec::new();
    let block = b.block(&[], |b, _| {
        let mut results = arm(b, taken)?;
        for (x, ty) in results.iter_mut().zip(other) {
            if b.known_shape(&b.shape(*x)) == b.known_shape(&ty.shape) {
                *x = b.conform(*x, &ty.shape, BRANCHES)?;
            }
        }
        known.extend(results.iter().map(|&x| b.sizes(x)));
        Ok(results)
    })?;
    Ok((block, known))
}

fn kinds(b: &Builder, (block, _): &Trial) -> Vec<(DType, usize)> {
    block.results.iter().map(|&x| (b.dtype(x), b.ty(x).rank())).collect()
}

/// An `If` whose condition depends on data. If the branches' extents differ, the condition becomes a size. A branch that
/// does not fit its inputs fails the calls that take it.
fn branch_on_data(b: &mut Builder, context: &Context, selector: Value, arm: Arm) -> Result<Vec<Value>> {
    let (firm_errors, mut types) = (context.firm_errors.get(), None::<Vec<TensorType>>);
    let mut trials = Vec::new();
    for taken in [false, true] {
        let trial = try_arm(b, arm, taken, types.as_deref().unwrap_or_default());
        match &trial {
            Ok((block, _)) => types = Some(b.types(&block.results)),
            Err(error) => {
                let is_misfit = error.fault == Fault::Invalid && context.firm_errors.get() == firm_errors;
                if !is_misfit || !context.guesses.allows_misfit() {
                    return Err(error.clone());
                }
            }
        }
        trials.push(trial);
    }
    if let [Ok(no), Ok(yes)] = &trials[..]
        && b.types(&no.0.results) != b.types(&yes.0.results)
    {
        if kinds(b, no) != kinds(b, yes) {
            let [no, yes] = [no, yes].map(|trial| list(b.types(&trial.0.results)));
            let message = format!("its branches give ({yes}) and ({no}), and a type or a rank cannot depend on data");
            return Err(context.firm(Diagnostic::unsupported(message)));
        }
        let condition = b.resolve_count(selector, 1)?.min(1);
        return blend(b, selector, condition, [no.clone(), yes.clone()]);
    }
    let mut branches = Vec::new();
    for (trial, name) in trials.into_iter().zip(["else", "then"]) {
        branches.push(match (trial, &types) {
            (Err(error), Some(types)) => b.block(&[], |b, _| {
                b.forbid(&format!("{} takes its `{name}` branch, which does not fit: {error}", b.subject));
                types.iter().map(|ty| b.splat(Scalar::zero(ty.dtype), &ty.shape)).collect()
            })?,
            (trial, _) => trial?.0,
        });
    }
    b.op(Op::Case { branches }, &[selector]).map_err(|error| context.firm(error))
}

/// An `If` whose condition the shapes decide. Its results' extents may then depend on the branch, but if their ranks
/// would, or one branch fits no shapes, every call must take the same.
fn branch_on_size(
    b: &mut Builder,
    selector: Value,
    condition: Size,
    arm: Arm,
    guess: &dyn Fn() -> bool,
) -> Result<Vec<Value>> {
    let taken = match [false, true].map(|taken| try_arm(b, arm, taken, &[])) {
        [Ok(no), Ok(yes)] if kinds(b, &no) == kinds(b, &yes) => return blend(b, selector, condition, [no, yes]),
        [Ok(_), Ok(_)] => guess(),
        [Ok(_), Err(error)] if error.fault == Fault::Invalid => false,
        [Err(error), Ok(_)] if error.fault == Fault::Invalid => true,
        [_, Err(error)] | [Err(error), _] => return Err(error),
    };
    let what = format!(
        "only its `{}` branch fits the model, and these shapes take the other",
        if taken { "then" } else { "else" }
    );
    b.require_equal(condition, u32::from(taken), &what)?;
    arm(b, taken)
}

/// Joins two branches whose results have the same ranks. Each extent, and each known element, is that of the branch
/// that the call takes.
fn blend(b: &mut Builder, selector: Value, condition: Size, [no, yes]: [Trial; 2]) -> Result<Vec<Value>> {
    let either =
        |no: &[Size], yes: &[Size]| Vec::from_iter(no.iter().zip(yes).map(|(&no, &yes)| no + condition * (yes - no)));
    let (own, other) = (b.types(&no.0.results), b.types(&yes.0.results));
    let mut branches = vec![no.0, yes.0];
    if own != other {
        let shapes = Vec::from_iter(own.iter().zip(&other).map(|(no, yes)| either(&no.shape, &yes.shape)));
        let fitted = |b: &mut Builder, (x, shape): (Value, &Vec<Size>)| {
            b.conform(x, &Vec::from_iter(shape.iter().map(|extent| Size::max(*extent, 0))), BRANCHES)
        };
        for block in &mut branches {
            *block = b.amend(std::mem::take(block), |b, results| {
                results.iter().copied().zip(&shapes).map(|pair| fitted(b, pair)).collect()
            })?;
        }
    }
    let mut results = b.op(Op::Case { branches }, &[selector])?;
    for (n, result) in results.iter_mut().enumerate().filter(|&(n, _)| own[n] == other[n]) {
        let known = no.1[n].as_ref().zip(yes.1[n].as_ref());
        let is_small = |sizes: &[Size]| sizes.iter().all(|size| size.typical() <= MAX_ELEMENTS);
        if let Some((no, yes)) = known.filter(|(no, yes)| is_small(no) && is_small(yes)) {
            let list = b.size_list(&either(no, yes), DType::I64).and_then(|list| b.convert(list, own[n].dtype))?;
            *result = b.reshape(list, &own[n].shape)?;
        }
    }
    Ok(results)
}

/// Inlines a loop's body, or what stands for it, on slices and state. It gives the next state, then slices to stack.
type Step<'a> = &'a dyn Fn(&mut Builder, &[Value], &[Value]) -> Result<Vec<Value>>;

/// Runs `step` over the first axis of `inputs`, and gives the last state and then the stacks.
pub fn over_slices(b: &mut Builder, inputs: &[Value], state: &[Value], step: Step) -> Result<Vec<Value>> {
    let mut params = b.types(&[inputs, state].concat());
    let mut length = Size::ZERO;
    for ty in &mut params[..inputs.len()] {
        ensure!(ty.rank() > 0, "{ty} has no axis to loop over");
        length = ty.shape.remove(0);
    }
    let run = |b: &mut Builder, arguments: &[Value]| {
        let mut results = step(b, &arguments[..inputs.len()], &arguments[inputs.len()..])?;
        ensure!(
            results.len() >= state.len(),
            "the body gives {} results for a state of {}",
            results.len(),
            state.len()
        );

        results.rotate_left(state.len());
        Ok(results)
    };
    // The stacks must exist before the loop, so a trial finds their types.
    let before = b.late_symbols();
    let trial = b.block(&params, run)?.results;
    let mut outputs = b.types(&trial[..trial.len() - state.len()]);
    if are_local(&outputs, before) {
        return Err(Diagnostic::unsupported("the shape of what it stacks depends on the data of each turn"));
    }
    outputs.iter_mut().for_each(|ty| ty.shape.insert(0, length));
    let mut results = SliceLoop { inputs, inits: state, outputs: &outputs, axis: 0, reversed: false }.build(b, run)?;
    results.rotate_left(outputs.len());
    Ok(results)
}

fn scan(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    if site.opset() < 9 {
        return Err(Diagnostic::unsupported("its batched form, from before opset 9, is not supported"));
    }
    let (body, mut state, count) =
        (site.graph("body")?, site.rest(0)?, site.required_size("num_scan_inputs")? as usize);
    ensure!(count <= state.len(), "it cannot scan {count} of {} inputs", state.len());
    let mut inputs = state.split_off(state.len() - count);
    // The axis of the `n`th of some tensors, and the first axis if it runs backwards.
    let way = |b: &Builder, x: Value, n: usize, keys: [&str; 2]| -> Result<(usize, Option<usize>)> {
        let [axis, backwards] = keys.map(|key| site.ints(key).and_then(|list| list.get(n)).copied().unwrap_or(0));
        Ok((axis_in(axis, b.ty(x).rank())?, (backwards != 0).then_some(0)))
    };
    for (n, x) in inputs.iter_mut().enumerate() {
        let (axis, turned) = way(b, *x, n, ["scan_input_axes", "scan_input_directions"])?;
        let moved = b.move_last(*x, &(0..b.ty(*x).rank()).filter(|&other| other != axis).collect::<Vec<_>>())?;
        *x = b.reverse(moved, turned.as_slice())?;
    }
    let step: Step = &|b, slices, state| site.scope.nested(b, body, &[state, slices].concat());
    let mut results = over_slices(b, &inputs, &state, step)?;
    let keys = ["scan_output_axes", "scan_output_directions"];
    site.ignore(&keys);
    for (n, x) in results[state.len()..].iter_mut().enumerate() {
        let (axis, turned) = way(b, *x, n, keys)?;
        let order: Vec<usize> = (1..=axis).chain([0]).chain(axis + 1..b.ty(*x).rank()).collect();
        let stack = b.reverse(*x, turned.as_slice())?;
        *x = b.transpose(stack, &order)?;
    }
    Ok(results)
}

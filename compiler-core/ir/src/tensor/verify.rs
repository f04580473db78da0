//! The tensor level's type rules, which the builder also infers from.
//!
//! A program is valid when every value is made once, before its uses and in a block that encloses them; every
//! node's results have the types that [`infer`] gives; and each function's body matches its signature.

use std::collections::BTreeSet;

use super::{Block, Function, MAX_DEPTH, MAX_RANK, Op, Program, Value};
use crate::index::{Index, Name};
use crate::order::distinct;
use crate::scalar::Lambda;
use crate::size::Symbol;
use crate::text::list;
use crate::types::{MAX_ELEMENTS, volume};
use crate::{Constant, ConstantData, DType, Diagnostic, Extent, Port, Result, Size, TensorType, ensure};

pub fn verify(program: &Program) -> Result<()> {
    for Constant { ty, data } in &program.constants {
        check_size(&ty.sized().shape)?;
        if let ConstantData::Bytes(bytes) = data {
            ensure!(bytes.len() as u64 == ty.bytes(), "a constant of type {ty} has {} bytes", bytes.len());
        }
    }
    program.functions.iter().try_for_each(|function| verify_function(function, &program.constants))
}

fn verify_function(function: &Function, constants: &[Constant]) -> Result<()> {
    let Function { signature, symbols, types, body } = function;
    types.iter().try_for_each(|ty| check_size(&ty.shape))?;
    Scopes { function, constants, state: vec![State::Unmade; types.len()] }.block(body, 0)?;
    let (late, symbols): (Vec<Symbol>, Vec<Symbol>) = symbols.iter().cloned().partition(Symbol::is_late);
    let mut numbers = (0..).zip(&late);
    ensure!(numbers.all(|(number, symbol)| symbol.axis == number), "the sizes from data must be numbered in order");
    ensure!(
        !body.nodes.iter().any(|node| node.op.binds_any(&|number| number as usize >= late.len())),
        "a size is bound but not declared"
    );
    for symbol in &symbols {
        let ty = body.params.get(symbol.input as usize).map(|&value| function.ty(value));
        ensure!(ty.is_some_and(|ty| (symbol.axis as usize) < ty.rank()), "`{}` is no axis of an input", symbol.name);
    }
    let ty = |&value: &Value| function.ty(value).clone();
    let inputs: Vec<Port> =
        body.params.iter().enumerate().map(|(n, value)| Port::input(String::new(), ty(value), n, &symbols)).collect();
    let outputs: Vec<Port> = body.results.iter().map(|value| Port::new(String::new(), ty(value))).collect();
    let outline = |port: &Port| (port.ty.dtype, Vec::from_iter(port.ty.shape.iter().map(Extent::fixed)));
    for (ports, own) in [(&signature.inputs, &inputs), (&signature.outputs, &outputs)] {
        ensure!(
            ports.iter().map(outline).eq(own.iter().map(outline)),
            "the body of `{}` does not match its signature",
            signature.name
        );
        for port in ports {
            ensure!(port.model_type().storage() == port.ty, "a {} cannot hold {}", port.ty, port.element);
        }
    }
    let open_axes = inputs.iter().flat_map(|port| &port.ty.shape).filter(|extent| extent.fixed().is_none()).count();
    let axes = distinct(symbols.iter().map(|symbol| (symbol.input, symbol.axis)));
    ensure!(
        open_axes == symbols.len() && axes.len() == symbols.len(),
        "each open axis of an input needs one size of its own"
    );
    let (mut donors, mut takers) = (BTreeSet::new(), BTreeSet::new());
    for &(input, output) in &signature.aliases {
        let values = body.params.get(input as usize).zip(body.results.get(output as usize));
        let fresh = donors.insert(input) && takers.insert(output);
        ensure!(
            fresh && values.is_some_and(|(a, b)| ty(a).may_equal(&ty(b))),
            "output {output} cannot alias input {input}"
        );
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unmade,
    Visible,
    Gone,
}

struct Scopes<'a> {
    function: &'a Function,
    constants: &'a [Constant],
    state: Vec<State>,
}

impl Scopes<'_> {
    fn advance(&mut self, values: &[Value], from: State, to: State) -> Result<()> {
        for value in values {
            ensure!(self.state.get(value.index()) == Some(&from), "%{} is made twice, or is out of scope", value.0);
            self.state[value.index()] = to;
        }
        Ok(())
    }

    fn block(&mut self, block: &Block, depth: usize) -> Result<()> {
        check_depth(depth)?;
        self.advance(&block.params, State::Unmade, State::Visible)?;
        for node in &block.nodes {
            node.op.blocks().into_iter().try_for_each(|inner| self.block(inner, depth + 1))?;
            self.advance(&node.operands, State::Visible, State::Visible)?;
            self.advance(&node.results, State::Unmade, State::Visible)?;
            let inferred = infer(&node.op, &node.operands, &self.function.types, self.constants);
            let inferred = inferred.map_err(|error| error.at(node.location))?;
            if !inferred.iter().eq(node.results.iter().map(|&value| self.function.ty(value))) {
                return Err(Diagnostic::invalid(format!("the results must be {}", list(inferred))).at(node.location));
            }
        }
        self.advance(&block.results, State::Visible, State::Visible)?;
        self.advance(&block.params, State::Visible, State::Gone)?;
        block.nodes.iter().try_for_each(|node| self.advance(&node.results, State::Visible, State::Gone))
    }
}

/// Refuses a block that lies within too many others.
pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        return Err(Diagnostic::limit(format!("calls and regions nest deeper than the limit of {MAX_DEPTH}")));
    }
    Ok(())
}

/// Refuses a shape with too many axes or elements.
pub fn check_size(shape: &[Size]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Diagnostic::limit(format!("a rank of {} exceeds the limit of {MAX_RANK}", shape.len())));
    }
    if shape.iter().any(|&extent| is_too_long(extent)) {
        return Err(too_long("an extent's"));
    }
    ensure!(!shape.iter().any(|extent| extent.is_below(0)), "the shape [{}] has a negative extent", list(shape));
    // An empty tensor's other extents count too, since its strides are still computed.
    if shape.iter().fold(1u64, |product, &extent| product.saturating_mul(extent.typical().max(1))) > MAX_ELEMENTS {
        return Err(Diagnostic::limit(format!("the shape [{}] is too large: the limit is 2^48 elements", list(shape))));
    }
    Ok(())
}

/// Whether the parser would refuse a size's text.
fn is_too_long(size: Size) -> bool {
    size.weight() > Size::MAX_WEIGHT
}

fn too_long(whose: &str) -> Diagnostic {
    Diagnostic::limit(format!("{whose} formula has more parts than the limit of {}", Size::MAX_WEIGHT))
}

/// The types of an op's results, or why its operands do not fit.
pub(super) fn infer(
    op: &Op,
    operands: &[Value],
    types: &[TensorType],
    constants: &[Constant],
) -> Result<Vec<TensorType>> {
    let types_of = |values: &[Value]| values.iter().map(|value| &types[value.index()]).collect::<Vec<_>>();
    let owned = |types: &[&TensorType]| types.iter().map(|&ty| ty.clone()).collect::<Vec<_>>();
    let operands = types_of(operands);
    let results = match (op, &operands[..]) {
        (Op::Splat { value, shape }, []) => vec![TensorType::new(value.dtype(), shape)],
        (Op::Constant(id), []) if (id.0 as usize) < constants.len() => vec![constants[id.0 as usize].ty.sized()],
        (Op::Iota { index, ty }, []) => {
            check_variables(index, &ty.shape, 0)?;
            vec![ty.clone()]
        }
        (Op::Elementwise(op), [_, ..]) => {
            vec![TensorType::new(op.result(&dtypes(&operands))?, common_shape(&operands)?)]
        }
        (Op::View { map, shape }, [source, starts @ ..]) => {
            check_starts(starts, shape)?;
            check_map(map, shape, starts.len(), source)?;
            vec![TensorType::new(source.dtype, shape)]
        }
        (Op::Pad(padding), [source, fill]) => {
            ensure!(padding.len() == source.rank(), "{source} cannot be padded along {} axes", padding.len());
            ensure!(**fill == TensorType::new(source.dtype, &[]), "{source} cannot be padded with {fill}");
            let extents = padding.iter().zip(&source.shape).map(|(padding, &extent)| padding.apply(extent));
            ensure!(extents.clone().all(|extent| !extent.is_below(0)), "the padding crops more than {source} has");
            let shape = extents.collect();
            vec![TensorType { dtype: source.dtype, shape }]
        }
        (&Op::Concat { axis }, [first, rest @ ..]) => vec![concatenated(first, rest, axis)?],
        (Op::Reduce { axes, combiner }, _) => folded(&operands, combiner, *axes, *axes)?,
        (Op::Scan { combiner }, _) => folded(&operands, combiner, 1, 0)?,
        (Op::Contract { lhs, rhs, depth, ty }, [left, right]) => {
            ensure!(ty.dtype != DType::Bool && !ty.dtype.is_half(), "a contraction cannot sum in {}", ty.dtype);
            let space = [&ty.shape[..], depth].concat();
            check_map(lhs, &space, 0, left)?;
            check_map(rhs, &space, 0, right)?;
            vec![ty.clone()]
        }
        (Op::Scatter { map, combiner }, _) if (2..=operands.len()).contains(&(2 * combiner.results.len())) => {
            let (targets, rest) = operands.split_at(combiner.results.len());
            let (updates, starts) = rest.split_at(targets.len());
            let (rank, space) = (common_shape(targets)?.len(), common_shape(updates)?);
            ensure!(map.len() == rank, "{} indices cannot point into {}", map.len(), targets[0]);
            ensure!(dtypes(targets) == dtypes(updates), "({}) cannot update ({})", list(updates), list(targets));
            check_starts(starts, space)?;
            map.iter().try_for_each(|index| check_variables(index, space, starts.len()))?;
            combiner.verify(&dtypes(targets).repeat(2), &dtypes(targets))?;
            owned(targets)
        }
        (Op::Sort { less }, [first, ..]) => {
            ensure!(!common_shape(&operands)?.is_empty(), "{first} has no axis to sort along");
            less.verify(&dtypes(&operands).repeat(2), &[DType::Bool])?;
            owned(&operands)
        }
        (Op::While { condition, body }, _) => {
            for state in [&condition.params, &body.params, &body.results] {
                let state = types_of(state);
                ensure!(state == operands, "the loop's state is both ({}) and ({})", list(&operands), list(&state));
            }
            let flag = types_of(&condition.results);
            ensure!(flag == [&TensorType::new(DType::Bool, &[])], "the condition is ({}), not one bool", list(&flag));
            owned(&operands)
        }
        (Op::Case { branches }, [selector]) if !branches.is_empty() => {
            ensure!(**selector == TensorType::new(DType::I32, &[]), "the selector is {selector}, not one i32");
            let results = types_of(&branches[0].results);
            for branch in branches {
                let own = types_of(&branch.results);
                ensure!(branch.params.is_empty(), "a branch cannot have parameters");
                ensure!(own == results, "one branch gives ({}) and another ({})", list(&results), list(&own));
            }
            owned(&results)
        }
        (Op::Bind { symbols, types }, []) if symbols.len() == 3 && types.is_empty() => Vec::new(),
        (Op::Bind { symbols, types }, [values, tensors @ ..]) => {
            ensure!(
                **values == TensorType::new(DType::I32, &[symbols.len().into()]),
                "{values} is not an i32 for each size"
            );
            ensure!(
                dtypes(tensors) == dtypes(&Vec::from_iter(types)),
                "({}) cannot become ({})",
                list(tensors),
                list(types)
            );
            types.clone()
        }
        _ => return Err(Diagnostic::invalid(format!("the op cannot take the operands ({})", list(&operands)))),
    };
    results.iter().try_for_each(|ty| check_size(&ty.shape))?;
    Ok(results)
}

fn dtypes(types: &[&TensorType]) -> Vec<DType> {
    types.iter().map(|ty| ty.dtype).collect()
}

fn common_shape<'a>(types: &[&'a TensorType]) -> Result<&'a [Size]> {
    let first = types[0];
    match types.iter().find(|ty| ty.shape != first.shape) {
        Some(other) => Err(Diagnostic::invalid(format!("the shapes of {first} and {other} differ"))),
        None => Ok(&first.shape),
    }
}

fn concatenated(first: &TensorType, rest: &[&TensorType], axis: usize) -> Result<TensorType> {
    ensure!(axis < first.rank(), "{first} has no axis {axis}");
    let mut ty = first.clone();
    for other in rest {
        let fits = other.rank() == ty.rank() && (0..ty.rank()).all(|n| n == axis || other.shape[n] == ty.shape[n]);
        ensure!(fits && other.dtype == ty.dtype, "{first} and {other} cannot be joined along axis {axis}");
        ty.shape[axis] += other.shape[axis];
    }
    Ok(ty)
}

/// The results of folding over the last `axes` axes, of which `dropped` are not in the result.
fn folded(operands: &[&TensorType], combiner: &Lambda, axes: usize, dropped: usize) -> Result<Vec<TensorType>> {
    ensure!(!operands.is_empty() && operands.len().is_multiple_of(2), "each input needs one initial value");
    let (inputs, inits) = operands.split_at(operands.len() / 2);
    let shape = common_shape(inputs)?;
    ensure!(axes <= shape.len(), "{} has fewer than {axes} axes", inputs[0]);
    for (input, init) in inputs.iter().zip(inits) {
        ensure!(**init == TensorType::new(input.dtype, &[]), "{init} cannot be the initial value for {input}");
    }
    combiner.verify(&dtypes(inputs).repeat(2), &dtypes(inputs))?;
    Ok(inputs.iter().map(|input| TensorType::new(input.dtype, &shape[..shape.len() - dropped])).collect())
}

fn check_starts(starts: &[&TensorType], space: &[Size]) -> Result<()> {
    for start in starts {
        ensure!(start.dtype.is_integer() && start.shape == space, "{start} cannot be an index over [{}]", list(space));
    }
    Ok(())
}

fn check_variables(index: &Index, space: &[Size], starts: usize) -> Result<()> {
    check_size(space)?;
    if index.has_size(is_too_long) {
        return Err(too_long("a position's"));
    }
    for var in index.vars() {
        let known = match var.name {
            Name::Axis(axis) => space.get(axis as usize).is_some_and(|&n| var.min == 0 && var.max + 1 == n),
            Name::Value(start) => (start as usize) < starts,
        };
        ensure!(known, "`{index}` is not an index over [{}]", list(space));
    }
    let (min, max) = index.range();
    ensure!(min.typical().max(max.typical()) <= 4 * MAX_ELEMENTS, "`{index}` is too large");
    Ok(())
}

fn check_map(map: &[Index], space: &[Size], starts: usize, source: &TensorType) -> Result<()> {
    map.iter().try_for_each(|index| check_variables(index, space, starts))?;
    // What depends on open sizes is among the function's requirements.
    let may_fit =
        |(index, &extent): (&Index, &Size)| !index.range().0.is_below(0) && !extent.is_at_most(index.range().1);
    let inside = volume(space) == 0
        || (volume(space).is_open() && source.is_open())
        || map.iter().zip(&source.shape).all(may_fit);
    ensure!(map.len() == source.rank() && inside, "the index [{}] is out of range for {source}", list(map));
    Ok(())
}

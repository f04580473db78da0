//! Walks functions and regions, adding their ops to the builder. Calls and control flow are handled here.

use davit_ir::scalar::{Lambda, Scalar};
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Element, Fault, Result, Size, TensorType, ensure};

use super::calls::check_progress;
use super::ops::{self, Context, Site};
use super::syntax::{Function, Operation, Region};
use crate::declared::Declared;
use crate::decompose::formula::formula;
use crate::decompose::ordering::SliceLoop;
use crate::decompose::sizes::conform_all;

impl<'a> Context<'a> {
    /// Inlines a function whose calls have been [checked](super::calls::check).
    pub fn call(
        self,
        b: &mut Builder,
        function: &'a Function<'a>,
        arguments: &[Value],
        depth: usize,
    ) -> Result<Vec<Value>> {
        let mut frame = Frame { context: self, function, values: vec![Value(0); function.types.len()], depth };
        let results = frame.region(b, &function.body, arguments)?;
        let declared = function.outputs.iter().map(|port| &port.ty);
        as_declared(b, &results, declared, "the function returns").map_err(|error| error.at(function.body.end))
    }
}

/// One inlining of a function.
struct Frame<'a> {
    context: Context<'a>,
    function: &'a Function<'a>,
    /// By slot. The parser has seen to it that each is set before it is read.
    values: Vec<Value>,
    depth: usize,
}

/// The types of values as the model would spell them, where they are stored as the `declared` ones are.
fn shown<'t>(b: &Builder, values: &[Value], mut declared: impl Iterator<Item = &'t Declared>) -> Vec<Declared> {
    let show = |&value: &Value| {
        let own = declared.next().filter(|ty| ty.dtype() == b.dtype(value));
        let extents = b.ty(value).shape.iter().map(|extent| extent.fixed()).collect();
        let ty = Declared::new(own.map_or(Element::Plain(b.dtype(value)), |ty| ty.element), Some(extents));
        own.is_none_or(|ty| !ty.imaginary).then_some(ty)
    };
    values.iter().filter_map(show).collect()
}

/// Checks values against their declared types. An open extent is required to be what is declared for it.
fn as_declared<'t>(
    b: &mut Builder,
    values: &[Value],
    declared: impl ExactSizeIterator<Item = &'t Declared> + Clone,
    subject: &str,
) -> Result<Vec<Value>> {
    let fits =
        values.len() == declared.len() && declared.clone().zip(values).all(|(ty, &value)| ty.admits(b.ty(value)));
    let whole = declared.clone().filter(|ty| !ty.imaginary);
    ensure!(fits, "{subject} ({}), where ({}) is declared", list(shown(b, values, declared.clone())), list(whole));
    let conform = |(ty, &value): (&Declared, &Value)| {
        let mut shape = b.shape(value);
        for (extent, known) in shape.iter_mut().zip(ty.extents.iter().flatten()) {
            *extent = known.map_or(*extent, Size::from);
        }
        b.conform(value, &shape, "an extent and the one that is declared")
    };
    declared.zip(values).map(conform).collect()
}

/// Says in which op an error arose, unless it comes from one of the op's regions and is already placed there.
fn in_op(op: &Operation, operands: &[Declared], mut error: Diagnostic) -> Diagnostic {
    const SHOWN: usize = 8;
    let own = !error.location.is_known() || error.location == op.location;
    if own && !(error.fault == Fault::Unsupported && error.message.contains(op.name)) {
        let more = if operands.len() > SHOWN { ", ..." } else { "" };
        let shown = list(operands.iter().take(SHOWN));
        let of = if operands.is_empty() { String::new() } else { format!(" of ({shown}{more})") };
        let cause = error.message.strip_prefix(&format!("`{}`: ", op.name)).unwrap_or(&error.message);
        error.message = format!("`{}`{of}: {cause}", op.name);
    }
    error.at(op.location)
}

impl<'a> Frame<'a> {
    fn region(&mut self, b: &mut Builder, region: &Region<'a>, arguments: &[Value]) -> Result<Vec<Value>> {
        let (function, outer) = (self.function, (b.location, b.subject.clone()));
        let arguments =
            as_declared(b, arguments, region.params.iter().map(|&slot| &function.types[slot]), "the arguments are")?;
        region.params.iter().zip(arguments).for_each(|(&slot, value)| self.values[slot] = value);
        self.depth += 1;
        for op in &region.ops {
            let operands: Vec<Value> = op.operands.iter().map(|&slot| self.values[slot]).collect();
            let declared = &function.types[op.results.clone()];
            (b.location, b.subject) = (op.location, format!("`{}`", op.name));
            check_progress(b, self.depth - 1).map_err(|error| error.at(op.location))?;
            let results = self.operation(b, op, &operands, declared);
            let checked = results.and_then(|values| as_declared(b, &values, declared.iter(), "it gives"));
            let types = op.operands.iter().map(|&slot| &function.types[slot]);
            let results = checked.map_err(|error| in_op(op, &shown(b, &operands, types), error))?;
            self.values[op.results.clone()].copy_from_slice(&results);
        }
        self.depth -= 1;
        (b.location, b.subject) = outer;
        Ok(region.results.iter().map(|&slot| self.values[slot]).collect())
    }

    fn operation(
        &mut self,
        b: &mut Builder,
        op: &Operation<'a>,
        operands: &[Value],
        declared: &[Declared],
    ) -> Result<Vec<Value>> {
        let callee = op.callee().map(|name| &self.context.module.functions[name]);
        let name = ops::effective_name(op);
        match (name, &op.regions[..], callee) {
            ("call" | "func.call" | "stablehlo.composite", _, Some(callee)) => {
                let given = op.operands.iter().map(|&slot| &self.function.types[slot]).chain(declared);
                let mut pairs = given.zip(callee.inputs.iter().chain(&callee.outputs));
                let results = self.context.call(b, callee, operands, self.depth)?;
                ensure!(pairs.all(|(ty, port)| ty.element == port.ty.element), "the function has other element types");
                Ok(results)
            }
            ("stablehlo.while", [condition, body], _) => self.while_loop(b, condition, body, operands),
            ("stablehlo.if", [_, _], _) | ("stablehlo.case", [_, ..], _) => self.branch(b, op, operands),
            ("chlo.scan", [body], _) => self.scan(b, op, body, operands, declared),
            _ => {
                let lambdas = self.lambdas(b, op, callee.filter(|_| op.name == "stablehlo.custom_call"))?;
                let types: Vec<&Declared> = op.operands.iter().map(|&slot| &self.function.types[slot]).collect();
                let (context, attributes) = (self.context, &op.attributes);
                let site = Site { context, name, attributes, operands, types: &types, declared, lambdas: &lambdas };
                ops::build(b, &site)
            }
        }
    }

    /// The scalar functions that an op takes: its regions, or the function that it names.
    fn lambdas(
        &mut self,
        b: &mut Builder,
        op: &Operation<'a>,
        callee: Option<&'a Function<'a>>,
    ) -> Result<Vec<Lambda>> {
        let mut lambdas = Vec::new();
        if !ops::takes_lambdas(ops::effective_name(op)) {
            return Ok(lambdas);
        }
        for region in &op.regions {
            let dtypes: Vec<DType> = region.params.iter().map(|&slot| self.function.types[slot].dtype()).collect();
            lambdas.push(b.lambda(&dtypes, |b, params| self.region(b, region, params))?);
        }
        if let Some(callee) = callee {
            let dtypes: Vec<DType> = callee.inputs.iter().map(|port| port.ty.dtype()).collect();
            lambdas.push(b.lambda(&dtypes, |b, params| self.context.call(b, callee, params, self.depth))?);
        }
        Ok(lambdas)
    }

    /// JAX passes weights and dimensions through a loop as state that never changes. That state stays outside the
    /// loop, where it is still known to be constant.
    fn while_loop(
        &mut self,
        b: &mut Builder,
        condition: &Region<'a>,
        body: &Region<'a>,
        first: &[Value],
    ) -> Result<Vec<Value>> {
        let (given, returned) = (first.len(), body.results.len());
        ensure!(given == returned, "the state has {given} values, but the body returns {returned}");
        let changing: Vec<usize> = (0..given).filter(|&n| body.params.get(n) != Some(&body.results[n])).collect();
        let part_of = |state: &[Value]| changing.iter().map(|&n| state[n]).collect::<Vec<_>>();
        let whole = |part: &[Value]| {
            let mut state = first.to_vec();
            changing.iter().zip(part).for_each(|(&n, &value)| state[n] = value);
            state
        };
        let types = b.types(&part_of(first));
        let condition = b.block(&types, |b, part| self.region(b, condition, &whole(part)))?;
        let body = b.block(&types, |b, part| {
            let next = part_of(&self.region(b, body, &whole(part))?);
            conform_all(b, &next, &types, "the extents of its state")
        })?;
        Ok(whole(&b.op(Op::While { condition, body }, &part_of(first))?))
    }

    fn branch(&mut self, b: &mut Builder, op: &Operation<'a>, operands: &[Value]) -> Result<Vec<Value>> {
        let wanted = TensorType::new(if op.name == "stablehlo.if" { DType::Bool } else { DType::I32 }, &[]);
        ensure!(operands.len() == 1 && *b.ty(operands[0]) == wanted, "the operand must be one {wanted}");
        let selector = match wanted.dtype {
            DType::Bool => formula(b, [operands[0]], |[holds]| (holds ^ 1).convert(DType::I32))?,
            _ => operands[0],
        };
        // Shapes may be such that only the branch that is taken makes sense.
        if let Some(known) = b.as_splat(selector).map(Scalar::bits) {
            return self.region(b, &op.regions[known.min(op.regions.len() as u64 - 1) as usize], &[]);
        }
        let (mut branches, mut types) = (Vec::new(), None);
        for region in &op.regions {
            branches.push(b.block(&[], |b, _| {
                let results = self.region(b, region, &[])?;
                let types = types.get_or_insert_with(|| b.types(&results));
                conform_all(b, &results, types, "the extents of two branches' results")
            })?);
        }
        b.op(Op::Case { branches }, &[selector])
    }

    fn scan(
        &mut self,
        b: &mut Builder,
        op: &Operation<'a>,
        body: &Region<'a>,
        operands: &[Value],
        declared: &[Declared],
    ) -> Result<Vec<Value>> {
        // The body sees the state whole, and each input without one axis.
        let is_state = |&(&value, &slot): &(&Value, &usize)| self.function.types[slot].admits(b.ty(value));
        let carried = operands.iter().zip(&body.params).rev().take_while(is_state).count().min(declared.len());
        let (inputs, inits) = operands.split_at(operands.len() - carried);
        let (axis, reversed) = (op.attributes.integer("dimension")?, op.attributes.flag("is_reverse"));
        let stacked = &declared[..declared.len() - carried];
        let outputs = match stacked.iter().map(ops::static_type).collect() {
            Ok(types) => types,
            Err(_) => self.stacked_types(b, body, [inputs, inits], axis, stacked.len())?,
        };
        SliceLoop { inputs, inits, outputs: &outputs, axis, reversed }.build(b, |b, step| self.region(b, body, step))
    }

    /// The types of a scan's first `count` results, from a trial of its body.
    fn stacked_types(
        &mut self,
        b: &mut Builder,
        body: &Region<'a>,
        [inputs, inits]: [&[Value]; 2],
        axis: usize,
        count: usize,
    ) -> Result<Vec<TensorType>> {
        let mut params = b.types(inputs);
        ensure!(!params.is_empty() && params.iter().all(|ty| axis < ty.rank()), "its inputs must have an axis {axis}");
        let lengths: Vec<Size> = params.iter_mut().map(|ty| ty.shape.remove(axis)).collect();
        params.extend(b.types(inits));
        let trial = b.block(&params, |b, step| self.region(b, body, step))?;
        let stack = |mut ty: TensorType| {
            ensure!(axis <= ty.rank(), "{ty} cannot be stacked along axis {axis}");
            ty.shape.insert(axis, lengths[0]);
            Ok(ty)
        };
        b.types(&trial.results).into_iter().take(count).map(stack).collect()
    }
}

//! An entry point for any shapes, and the function that it is in one call.
//!
//! A call works through a list of formulas, from the extents of its inputs to every offset, length and count of tiles.
//! That takes microseconds, and a runtime needs no algebra.

use serde::{Deserialize, Serialize};

use super::{Command, Function, Slot};
use crate::size::MAX_OPEN;
use crate::tensor::Relation;
use crate::text::join;
use crate::{Diagnostic, Fault, FixedType, Location, ModelType, Port, Result, Signature, ensure};

/// No formula may reach this, so that JavaScript's numbers hold them all.
const LIMIT: i64 = 1 << 53;

/// A number from 0 on stands for itself, and -1, -2, ... for the values of the formulas in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Quantity(pub i64);

impl Quantity {
    pub fn fixed(self) -> Option<u64> {
        self.0.try_into().ok()
    }
}

impl From<u64> for Quantity {
    fn from(number: u64) -> Quantity {
        Quantity(number.min(i64::MAX as u64) as i64)
    }
}

/// Each refers only to earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Formula {
    /// Of an input, along an axis.
    Extent(u32, u32),
    /// What a [`Command::Bind`] last gave this number, or 0.
    Bound(u32),
    Add(Quantity, Quantity),
    Sub(Quantity, Quantity),
    Mul(Quantity, Quantity),
    /// Rounded down. A divisor under 1 counts as 1.
    Div(Quantity, Quantity),
    Min(Quantity, Quantity),
    Max(Quantity, Quantity),
    /// The second if the first is 1, and otherwise the first.
    Joint(Quantity, Quantity),
}

impl Formula {
    /// Its value, given those of its operands. None on overflow.
    pub fn apply(self, value: impl Fn(Quantity) -> Option<i64>) -> Option<i64> {
        match self {
            Formula::Extent(..) | Formula::Bound(_) => None,
            Formula::Add(x, y) => value(x)?.checked_add(value(y)?),
            Formula::Sub(x, y) => value(x)?.checked_sub(value(y)?),
            Formula::Mul(x, y) => value(x)?.checked_mul(value(y)?),
            Formula::Div(x, y) => Some(value(x)?.div_euclid(value(y)?.max(1))),
            Formula::Min(x, y) => Some(value(x)?.min(value(y)?)),
            Formula::Max(x, y) => Some(value(x)?.max(value(y)?)),
            Formula::Joint(x, y) => value(if value(x)? == 1 { y } else { x }),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub left: Quantity,
    pub relation: Relation,
    pub right: Quantity,
    /// For its error: what needs it, where that is in the model, and the inputs whose shapes decide it.
    pub what: String,
    pub location: Location,
    pub inputs: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Template {
    #[serde(default)]
    pub formulas: Vec<Formula>,
    /// All must hold before any command runs.
    #[serde(default)]
    pub checks: Vec<Check>,
    /// The open extents of the outputs, in order.
    #[serde(default)]
    pub results: Vec<Quantity>,
    /// Where each output whose shape depends on data lies in the arena when the function ends. No command has its pool.
    #[serde(default)]
    pub late: Vec<Slot<Quantity>>,
    /// For shaders, about the most turns that one thread's loops take, of the kernels in which that is open.
    #[serde(default)]
    pub loop_turns: Quantity,
    /// These are a [`Function`]'s.
    pub arena_bytes: Quantity,
    #[serde(default)]
    pub scratch_bytes: Quantity,
    pub commands: Vec<Command<Quantity>>,
}

/// An entry point at one set of shapes.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub inputs: Vec<FixedType>,
    /// An extent that depends on data is 0 here.
    pub outputs: Vec<FixedType>,
    pub late: Vec<Late<Slot>>,
    pub loop_turns: u64,
    pub function: Function,
}

/// An output whose shape depends on data.
#[derive(Clone, Debug, PartialEq)]
pub struct Late<Data> {
    pub output: usize,
    pub ty: FixedType,
    pub data: Data,
}

/// Notes the values that a [`Command::Bind`] gives its symbols.
pub fn assign(bound: &mut Vec<i32>, symbols: &[u32], values: &[i32]) {
    for (&symbol, &value) in symbols.iter().zip(values) {
        bound.resize(bound.len().max(symbol as usize + 1), 0);
        bound[symbol as usize] = value;
    }
}

/// Refuses shapes, as they lie in memory, that the inputs' ranks, fixed extents and bounds rule out.
pub fn check_shapes(signature: &Signature, shapes: &[&[u64]]) -> Result<()> {
    let wanted = signature.inputs.len();
    ensure!(shapes.len() == wanted, "the entry point has {wanted} inputs, not {}", shapes.len());
    if let Some((port, shape)) = signature.inputs.iter().zip(shapes).find(|(port, shape)| !port.admits(shape)) {
        let exceeded = port.ty.shape.iter().zip(*shape).find_map(|(extent, &given)| match extent {
            crate::Extent::Open(open) if !extent.admits(given) && shape.len() == port.ty.rank() => {
                Some(format!(": `{}` must be from {} to {}", open.name, open.min, open.max))
            }
            _ => None,
        });
        let (name, ty, reason) = (&port.name, port.model_type(), exceeded.unwrap_or_default());
        return Err(Diagnostic::invalid(format!(
            "input `{name}` is a {ty}, and cannot be a {}{reason}",
            given(port, shape)
        )));
    }
    Ok(())
}

fn given(port: &Port, shape: &[u64]) -> ModelType {
    ModelType::stored_as(port.element, &FixedType::new(port.ty.dtype, shape))
}

/// Says that these `inputs` are at fault, or all that are open if none is named.
pub fn misfit(reason: &str, inputs: &[u32], signature: &Signature, shapes: &[&[u64]]) -> String {
    let all = signature.inputs.iter().zip(shapes).zip(0..);
    let named =
        all.filter(|((port, _), number)| inputs.contains(number) || (inputs.is_empty() && port.fixed().is_none()));
    let named = named.map(|((port, shape), _)| format!("`{}` is a {}", port.name, given(port, shape)));
    match join(named, " and ") {
        named if named.is_empty() => format!("the model cannot run on this data: {reason}"),
        named => format!("the model cannot run when {named}: {reason}"),
    }
}

/// Has an error about a limit, such as that of memory, name the inputs whose shapes led to it.
pub fn blame_shapes(error: Diagnostic, signature: &Signature, shapes: &[&[u64]]) -> Diagnostic {
    if error.fault != Fault::Limit || !signature.is_open() {
        return error;
    }
    Diagnostic { message: misfit(&error.message, &[], signature, shapes), ..error }
}

impl Template {
    /// The call whose inputs lie in memory with these shapes, and that has `bound` these values so far. Its function
    /// is not yet verified.
    pub fn instantiate(&self, signature: &Signature, shapes: &[&[u64]], bound: &[i32]) -> Result<Call> {
        check_shapes(signature, shapes)?;
        let too_large = || Diagnostic::limit(misfit("its tensors would be too large", &[], signature, shapes));
        let mut values = Values(Vec::with_capacity(self.formulas.len()));
        for &formula in &self.formulas {
            let value = match formula {
                Formula::Extent(input, axis) => {
                    shapes.get(input as usize).and_then(|shape| Some(*shape.get(axis as usize)? as i64))
                }
                Formula::Bound(number) => Some(bound.get(number as usize).copied().unwrap_or(0).into()),
                _ => formula.apply(|operand| values.get(operand)),
            };
            values.0.push(value.filter(|value| value.unsigned_abs() < LIMIT as u64));
        }
        let broken = |check: &Check| match values.get(check.left).zip(values.get(check.right)) {
            Some((left, right)) if check.relation.holds(left, right) => None,
            // A branch that fits no shapes has only its reason to give.
            Some(_) if check.left.fixed().and(check.right.fixed()).is_some() => {
                Some(Diagnostic::invalid(&check.what).at(check.location))
            }
            Some((left, right)) => {
                let reason = format!("{}: {}", check.what, check.relation.demand(left, right));
                Some(Diagnostic::invalid(misfit(&reason, &check.inputs, signature, shapes)).at(check.location))
            }
            None => Some(too_large()),
        };
        if let Some(error) = self.checks.iter().find_map(broken) {
            return Err(error);
        }
        let command = |(command, number): (&Command<Quantity>, u32)| match command {
            Command::Require(check) => {
                Some(broken(check).map_or(Command::Jump(number + 1), |error| Command::Fail(error.message)))
            }
            _ => values.command(command),
        };
        let call = || {
            let mut results = self.results.iter();
            let mut extent = |extent: &crate::Extent| extent.fixed().or_else(|| values.count(*results.next()?));
            let output = |port: &Port| {
                Some(FixedType {
                    dtype: port.ty.dtype,
                    shape: port.ty.shape.iter().map(&mut extent).collect::<Option<_>>()?,
                })
            };
            let mut outputs: Vec<FixedType> = signature.outputs.iter().map(output).collect::<Option<_>>()?;
            let (mut slots, mut late) = (self.late.iter(), Vec::new());
            for (output, (port, ty)) in
                signature.outputs.iter().zip(&mut outputs).enumerate().filter(|(_, (port, _))| port.is_late())
            {
                late.push(Late { output, ty: ty.clone(), data: values.slot(slots.next()?)? });
                ty.shape
                    .iter_mut()
                    .zip(&port.ty.shape)
                    .filter(|(_, own)| own.is_late())
                    .for_each(|(extent, _)| *extent = 0);
            }
            Some(Call {
                inputs: signature
                    .inputs
                    .iter()
                    .zip(shapes)
                    .map(|(port, shape)| FixedType::new(port.ty.dtype, shape))
                    .collect(),
                outputs,
                late,
                loop_turns: values.count(self.loop_turns)?,
                function: Function {
                    arena_bytes: values.count(self.arena_bytes)?,
                    scratch_bytes: values.count(self.scratch_bytes)?,
                    commands: self.commands.iter().zip(0..).map(command).collect::<Option<_>>()?,
                },
            })
        };
        call().ok_or_else(too_large)
    }
}

/// That of each formula, unless it overflowed.
struct Values(Vec<Option<i64>>);

impl Values {
    fn get(&self, quantity: Quantity) -> Option<i64> {
        if quantity.0 >= 0 { Some(quantity.0) } else { *self.0.get(!quantity.0 as usize)? }
    }

    /// Only what lies in a branch that fails can be negative.
    fn count(&self, quantity: Quantity) -> Option<u64> {
        self.get(quantity).map(|value| value.max(0) as u64)
    }

    fn slot(&self, &Slot { pool, offset, bytes }: &Slot<Quantity>) -> Option<Slot> {
        Some(Slot { pool, offset: self.count(offset)?, bytes: self.count(bytes)? })
    }

    fn command(&self, command: &Command<Quantity>) -> Option<Command> {
        Some(match command {
            Command::Dispatch { kernel, bindings, origins, tiles } => Command::Dispatch {
                kernel: *kernel,
                bindings: bindings.iter().map(|slot| self.slot(slot)).collect::<Option<_>>()?,
                origins: origins.clone(),
                tiles: tiles
                    .map_or(Some(None), |tiles| self.count(tiles).filter(|&tiles| tiles <= MAX_OPEN).map(Some))?,
            },
            Command::Copy { from, to } => Command::Copy { from: self.slot(from)?, to: self.slot(to)? },
            Command::Branch { on, targets, turns } => {
                Command::Branch { on: self.slot(on)?, targets: targets.clone(), turns: *turns }
            }
            Command::Write { to, values } => {
                let word = |&value: &Quantity| Some(u64::from(i32::try_from(self.get(value)?).ok()? as u32));
                Command::Write { to: self.slot(to)?, values: values.iter().map(word).collect::<Option<_>>()? }
            }
            Command::Bind { symbols, from, moves } => Command::Bind {
                symbols: symbols.clone(),
                from: from.map_or(Some(None), |from| self.slot(&from).map(Some))?,
                moves: moves
                    .iter()
                    .map(|[from, to]| Some([self.slot(from)?, self.slot(to)?]))
                    .collect::<Option<_>>()?,
            },
            Command::Jump(target) => Command::Jump(*target),
            Command::Release(constant) => Command::Release(*constant),
            Command::Require(check) => Command::Require(check.clone()),
            Command::Fail(message) => Command::Fail(message.clone()),
        })
    }
}

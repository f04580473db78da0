//! RNN, GRU and LSTM. The products with the inputs are formed for all steps at once, before the loop.

use davit_ir::scalar::Scalar;
use davit_ir::scalar::ScalarOp::{Add, Logistic, Mul, Select, Tanh};
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure, sizes};

use super::Rule::{Many, Wide};
use super::activation::{hard_sigmoid, softplus};
use super::control::over_slices;
use super::indexing::reverse_prefixes;
use super::quantization::dynamic_codes;
use super::{Site, Table};
use crate::decompose::arrays::{along, apply, extents, float_map, map, matmul, positions, squeeze};
use crate::decompose::formula::Expr;

pub const OPS: Table = &[
    ("GRU", Wide(&Many(|b, site| recur(b, site, &["Sigmoid", "Tanh"], gru)))),
    ("LSTM", Wide(&Many(|b, site| recur(b, site, &["Sigmoid", "Tanh", "Tanh"], lstm)))),
    ("RNN", Wide(&Many(|b, site| recur(b, site, &["Tanh"], rnn)))),
];

type Activation = fn([Expr; 1]) -> Expr;

/// One direction of a layer.
struct Cell<'a> {
    site: &'a Site<'a>,
    size: Size,
    /// The weights of the hidden state, with a column for each unit of each gate, and their bias.
    weights: Value,
    bias: Value,
    peepholes: Option<Value>,
    activations: Vec<Activation>,
}

/// From a step's product with the input, and the state, to the next state. The hidden state comes first.
type Step = fn(&mut Builder, &Cell, Value, &[Value]) -> Result<Vec<Value>>;

impl Cell<'_> {
    /// The units of one gate, along the last axis.
    fn gate(&self, b: &mut Builder, x: Value, gate: u64) -> Result<Value> {
        b.slice_axis(x, b.ty(x).rank().saturating_sub(1), self.size * gate, self.size * (gate + 1))
    }

    /// What `hidden` gives to the first `count` gates from `first` on.
    fn recurrence(&self, b: &mut Builder, hidden: Value, first: u64, count: u64) -> Result<Value> {
        let (start, end) = (self.size * first, self.size * (first + count));
        let (weights, bias) = (b.slice_axis(self.weights, 1, start, end)?, b.slice_axis(self.bias, 0, start, end)?);
        let product = matmul(b, [hidden, weights], b.dtype(hidden))?;
        apply(b, Add, &[product, bias])
    }

    /// Activation number `n` of the clipped sum of two terms.
    fn activate(&self, b: &mut Builder, n: usize, terms: [Value; 2]) -> Result<Value> {
        let limit = self.site.float("clip", f32::INFINITY);
        float_map(b, terms, |[x, y]| self.activations[n]([(x + y).min(limit).max(-limit)]))
    }
}

fn rnn(b: &mut Builder, cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    let own = cell.recurrence(b, state[0], 0, 1)?;
    Ok(vec![cell.activate(b, 0, [input, own])?])
}

fn gru(b: &mut Builder, cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    let terms = [b.slice_axis(input, 1, 0, cell.size * 2)?, cell.recurrence(b, state[0], 0, 2)?];
    let gates = cell.activate(b, 0, terms)?;
    let (update, reset) = (cell.gate(b, gates, 0)?, cell.gate(b, gates, 1)?);
    let own = if cell.site.flag("linear_before_reset") {
        let whole = cell.recurrence(b, state[0], 2, 1)?;
        apply(b, Mul, &[reset, whole])?
    } else {
        let kept = apply(b, Mul, &[reset, state[0]])?;
        cell.recurrence(b, kept, 2, 1)?
    };
    let input = cell.gate(b, input, 2)?;
    let candidate = cell.activate(b, 1, [input, own])?;
    Ok(vec![float_map(b, [update, candidate, state[0]], |[update, new, old]| (1.0 - update) * new + update * old)?])
}

/// The gates lie in the order input, output, forget, cell.
fn lstm(b: &mut Builder, cell: &Cell, input: Value, state: &[Value]) -> Result<Vec<Value>> {
    let own = cell.recurrence(b, state[0], 0, 4)?;
    let gate = |b: &mut Builder, n: u64, memory: Value| {
        let mut terms = [cell.gate(b, input, n)?, cell.gate(b, own, n)?];
        if let Some(peepholes) = cell.peepholes.filter(|_| n < 3) {
            let weight = cell.gate(b, peepholes, n)?;
            terms[1] = map(b, [terms[1], weight, memory], |[own, weight, memory]| own + weight * memory)?;
        }
        cell.activate(b, usize::from(n == 3), terms)
    };
    let operands = [gate(b, 0, state[1])?, gate(b, 2, state[1])?, gate(b, 3, state[1])?, state[1]];
    let coupled = cell.site.flag("input_forget");
    let memory = float_map(b, operands, |[admit, keep, new, old]| {
        (if coupled { 1.0 - admit } else { keep }) * old + admit * new
    })?;
    let output = gate(b, 1, memory)?;
    Ok(vec![float_map(b, [output, memory], |[output, memory]| output * cell.activations[2]([memory]))?, memory])
}

/// An LSTM whose weights see the hidden state of each step rounded to 8 bits.
pub fn coarse_lstm(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    recur(b, site, &["Sigmoid", "Tanh", "Tanh"], |b, cell, input, state| {
        let hidden = dynamic_codes(b, state[0])?.dequantize(b, DType::F32)?;
        lstm(b, cell, input, &[hidden, state[1]])
    })
}

fn activation(name: &str) -> Result<Activation> {
    Ok(match &name.to_ascii_lowercase()[..] {
        "sigmoid" => |[x]| x.unary(Logistic),
        "tanh" => |[x]| x.unary(Tanh),
        "relu" => |[x]| x.max(0.0),
        "hardsigmoid" => |[x]| hard_sigmoid(x, [0.2, 0.5]),
        "softplus" => softplus,
        _ => return Err(Diagnostic::unsupported(format!("the activation `{name}` is not supported"))),
    })
}

/// Runs each direction. A cell with three activations has a second state, its memory.
fn recur(b: &mut Builder, site: &Site, defaults: &[&str], step: Step) -> Result<Vec<Value>> {
    let (x, batch_first) = (site.input(0)?, site.flag("layout"));
    let swap = |b: &mut Builder, x: Value| b.transpose(x, if batch_first { &[1, 0, 2] } else { &[0, 1, 2] });
    let x = swap(b, x)?;
    let ([_, batch, _], [directions, _, size]) = (extents(b, x)?, extents(b, site.input(2)?)?);
    let backwards: &[bool] = match site.choice("direction", &["forward", "reverse", "bidirectional"])? {
        "forward" => &[false],
        "reverse" => &[true],
        _ => &[false, true],
    };
    let fits = !directions.is_never(backwards.len())
        && site.optional_int("hidden_size").is_none_or(|stated| !size.is_never(stated));
    ensure!(fits, "the weights {} do not fit the direction and the hidden size", b.ty(site.input(2)?));
    b.require_equal(directions, backwards.len(), "the directions of the weights")?;
    let (directions, mut first) = (Size::from(backwards.len()), Vec::new());
    for position in 5..if defaults.len() == 3 { 7 } else { 6 } {
        first.push(match site.optional(position) {
            Some(given) => {
                swap(b, given).and_then(|state| b.conform(state, &[directions, batch, size], "the first state"))?
            }
            None => b.splat(Scalar::zero(b.dtype(x)), &[directions, batch, size])?,
        });
    }
    // For the stacked outputs and then each state, a part for each direction.
    let mut parts = vec![Vec::new(); 1 + first.len()];
    for (n, &backwards) in backwards.iter().enumerate() {
        let name = |k: usize| site.strings("activations").and_then(|names| names.get(n * defaults.len() + k));
        let activations = (0..defaults.len()).map(|k| activation(name(k).map_or(defaults[k], String::as_str)));
        let results =
            direction(b, site, (x, &first), (n as u64, backwards), activations.collect::<Result<_>>()?, step)?;
        for (part, result) in parts.iter_mut().zip(results) {
            let mut shape = b.shape(result);
            shape.insert(shape.len() - 2, Size::ONE);
            part.push(b.reshape(result, &shape)?);
        }
    }
    let outputs = b.concat(&parts[0], 1)?;
    let mut results = vec![if batch_first { b.transpose(outputs, &[2, 0, 1, 3])? } else { outputs }];
    for part in &parts[1..] {
        let state = b.concat(part, 0)?;
        results.push(swap(b, state)?);
    }
    Ok(results)
}

/// The stacked outputs and the last state of direction number `n`.
fn direction(
    b: &mut Builder,
    site: &Site,
    (x, first): (Value, &[Value]),
    (n, backwards): (u64, bool),
    activations: Vec<Activation>,
    step: Step,
) -> Result<Vec<Value>> {
    let own = |b: &mut Builder, all: Value| b.slice_axis(all, 0, n, n + 1).and_then(|slice| squeeze(b, slice, &[0]));
    let [input_weights, weights] = [1, 2].map(|at| own(b, site.input(at)?).and_then(|w| b.transpose(w, &[1, 0])));
    let (input_weights, weights, dtype, lengths) = (input_weights?, weights?, b.dtype(x), site.optional(4));
    let ([size, units], [steps, batch, _]) = (extents(b, weights)?, extents(b, x)?);
    let biases = match site.optional(3) {
        Some(all) => own(b, all)?,
        None => b.splat(Scalar::zero(dtype), &[units * 2])?,
    };
    let peepholes = site.optional(7).map(|all| own(b, all)).transpose()?;
    let cell = Cell { site, size, weights, bias: b.slice_axis(biases, 0, units, units * 2)?, peepholes, activations };
    let lengths = lengths.map(|x| b.conform(x, &[batch], "the batch and its lengths")).transpose()?;
    let turn = |b: &mut Builder, x: Value| match lengths {
        Some(lengths) if backwards => reverse_prefixes(b, x, lengths, [1, 0]),
        _ => b.reverse(x, backwards.then_some(0).as_slice()),
    };
    let x = turn(b, x)?;
    let terms = [matmul(b, [x, input_weights], dtype)?, b.slice_axis(biases, 0, 0, units)?];
    let mut inputs = vec![apply(b, Add, &terms)?];
    if let Some(lengths) = lengths {
        let operands = [positions(b, &sizes![steps, batch, 1], 0)?, along(b, lengths, 1, 3)?];
        inputs.push(map(b, operands, |[step, length]| step.lt(length.convert(DType::I64)))?);
    }
    let first = first.iter().map(|&all| own(b, all)).collect::<Result<Vec<_>>>()?;
    let mut results = over_slices(b, &inputs, &first, &|b, slices, state| {
        let mut next = step(b, &cell, slices[0], state)?;
        next.push(next[0]);
        // Past its length a sequence keeps its state, and gives zeros.
        if let Some(&running) = slices.get(1) {
            let zeros = b.splat_like(next[0], 0.0)?;
            for (new, &old) in next.iter_mut().zip(state.iter().chain([&zeros])) {
                *new = apply(b, Select, &[running, *new, old])?;
            }
        }
        Ok(next)
    })?;
    results.rotate_right(1);
    results[0] = turn(b, results[0])?;
    Ok(results)
}

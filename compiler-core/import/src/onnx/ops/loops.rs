//! `Loop`. One that stacks results or carries a sequence must take a known number of turns.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Op, Value};
use davit_ir::{DType, Diagnostic, Fault, Result, Size, TensorType, ensure};

use super::Site;
use super::control::over_slices;
use super::turns;
use crate::decompose::arrays::{map, positions};
use crate::decompose::sizes::conform_all;
use crate::onnx::item::{Item, items, tensors};
use crate::onnx::syntax::Graph;

/// The most copies of a body whose turns are not alike.
const MAX_UNROLLED: i64 = 256;

struct Loop<'a> {
    site: &'a Site<'a>,
    body: &'a Graph,
    /// The first condition. If the node has none, the body's is ignored.
    going: Value,
    carried: Vec<Item>,
}

pub fn repeat(b: &mut Builder, site: &Site) -> Result<Vec<Item>> {
    let (body, carried) = (site.graph("body")?, site.items_from(2));
    ensure!(body.outputs.len() > carried.len(), "the body must give a condition and {} values", carried.len());
    ensure!(!site.item(0).is_sequence() && !site.item(1).is_sequence(), "a count or condition cannot be a sequence");
    let going = site.optional(1).map_or_else(|| b.splat(Scalar::bool(true), &[]), Ok)?;
    let whole = Loop { site, body, going, carried };
    match tensors(&whole.carried) {
        Ok(state) if body.outputs.len() == state.len() + 1 => Ok(items(&whole.until_done(b, state)?)),
        _ => match whole.counted(b) {
            Err(error) if error.fault != Fault::Limit => whole.unrolled(b)?.ok_or(error),
            done => done,
        },
    }
}

impl Loop<'_> {
    fn until_done(&self, b: &mut Builder, state: Vec<Value>) -> Result<Vec<Value>> {
        let &Loop { site, body, going, .. } = self;
        let limit = site.optional(0).map_or_else(|| b.splat(Scalar::int(DType::I64, i64::MAX.into()), &[]), Ok)?;
        let (limit, zero) = (b.reshape(limit, &[])?, b.splat(Scalar::zero(DType::I64), &[])?);
        let first = [vec![zero, going], state].concat();
        let params = b.types(&first);
        let condition = b.block(&params, |b, state| {
            let going = b.reshape(state[1], &[])?;
            Ok(vec![map(b, [state[0], limit, going], |[count, limit, going]| count.lt(limit) & going)?])
        })?;
        let body = b.block(&params, |b, state| {
            let mut next = site.scope.nested(b, body, state)?;
            next[0] = if site.optional(1).is_some() { b.reshape(next[0], &params[1].shape)? } else { state[1] };
            next.insert(0, map(b, [state[0]], |[count]| count + 1)?);
            conform_all(b, &next, &params, "the extents of a loop's state")
        })?;
        Ok(b.op(Op::While { condition, body }, &first).map_err(|error| site.scope.context.firm(error))?.split_off(2))
    }

    /// One copy of the body serves all turns. The tensors must keep their shapes, and each sequence must grow by one.
    fn counted(&self, b: &mut Builder) -> Result<Vec<Item>> {
        let first = Vec::from_iter(self.carried.iter().filter_map(Item::tensor));
        let count = self.count(b, &first)?;
        let numbers = positions(b, &[count], 0)?;
        let mut last =
            over_slices(b, &[numbers], &first, &|b, number, state| Ok(self.turn(b, number[0], state)?.split_off(1)))?;
        let mut stacks = last.split_off(first.len()).into_iter();
        let mut results = items(&last);
        for ((place, start), stack) in self.carried.iter().enumerate().filter(|x| x.1.is_sequence()).zip(&mut stacks) {
            results.insert(place, start.chain(b, Item::Stack(stack))?);
        }
        Ok(results.into_iter().chain(stacks.map(Item::Tensor)).collect())
    }

    /// Gives the condition, the next tensors of the state, what is appended to each sequence, and the slices to stack.
    fn turn(&self, b: &mut Builder, number: Value, state: &[Value]) -> Result<Vec<Value>> {
        let (mut state, owner) = (state.iter().copied(), std::ptr::from_ref(self.body));
        let mut arguments = items(&[number, b.splat_like(self.going, 1.0)?]);
        arguments.extend(self.carried.iter().enumerate().map(|(place, item)| match item {
            Item::Absent | Item::Tensor(_) => {
                item.tensor().and_then(|_| state.next()).map_or(Item::Absent, Item::Tensor)
            }
            _ => Item::Tail((owner, place), Vec::new()),
        }));
        let results = self.site.scope.nested_items(b, self.body, &arguments)?;
        let (mut next, mut appended) = (tensors(&results[..1])?, Vec::new());
        for pair in arguments[2..].iter().zip(&results[1..]) {
            match pair {
                (&Item::Tensor(old), &Item::Tensor(new)) if b.may_equal(&b.shape(old), &b.shape(new)) => next.push(new),
                (Item::Tail(old, _), Item::Tail(new, xs)) if old == new && xs.len() == 1 => appended.push(xs[0]),
                _ => {
                    let message = "its state must keep its shapes, and each sequence must grow by one tensor in a turn";
                    return Err(Diagnostic::unsupported(message));
                }
            }
        }
        Ok([next, appended, tensors(&results[1 + self.carried.len()..])?].concat())
    }

    fn count(&self, b: &mut Builder, first: &[Value]) -> Result<Size> {
        let site = self.site;
        if site.optional(1).is_none() {
            return Ok(site.open_number(b, 0, "M")?.max(0));
        }
        let (params, mut limits) = ([vec![TensorType::new(DType::I64, &[])], b.types(first)].concat(), None);
        b.block(&params, |b, params| {
            self.turn(b, params[0], &params[1..]).inspect(|next| limits = turns::limits(b, first, params, next))
        })?;
        let going = b.reshape(self.going, &[])?;
        let Some((mut limits, starts)) = limits.zip(b.sizes(going).filter(|_| b.dtype(going) == DType::Bool)) else {
            return Err(Diagnostic::unsupported("it may stop early, so the length of what it stacks depends on data"));
        };
        if site.optional(0).is_some() || limits.is_empty() {
            let most = site.open_number(b, 0, "M")?.max(0);
            limits.extend(Some(most).filter(|&most| limits.is_empty() || !turns::is_endless(most)));
        }
        let count = limits.into_iter().reduce(|x, y| x.min(y)).unwrap_or_default();
        Ok(if count.min(1).is_at_most(starts[0]) { count } else { count * starts[0] })
    }

    /// A copy of the body for each turn, if they are few and it is known whether each is taken.
    fn unrolled(&self, b: &mut Builder) -> Result<Option<Vec<Item>>> {
        let Loop { site, body, carried, .. } = self;
        let Ok(limit) = site.optional(0).map_or(Ok(i64::MAX), |_| site.number(b, 0, "M")) else { return Ok(None) };
        let mut state = [items(&[self.going]), carried.clone()].concat();
        let mut slices = vec![Vec::new(); body.outputs.len() - state.len()];
        for number in 0..limit {
            match state[0].tensor().and_then(|going| b.as_splat(going)) {
                Some(going) if going == Scalar::bool(false) => break,
                Some(_) if number < MAX_UNROLLED => {}
                _ => return Ok(None),
            }
            state.insert(0, Item::Tensor(b.size(number.into(), DType::I64)?));
            state = site.scope.nested_items(b, body, &state)?;
            slices.iter_mut().zip(tensors(&state.split_off(1 + carried.len()))?).for_each(|(list, x)| list.push(x));
            if site.optional(1).is_none() {
                state[0] = Item::Tensor(self.going);
            }
        }
        for list in slices {
            if list.is_empty() {
                return Ok(None);
            }
            state.push(Item::Tensor(Item::List(list).stack(b)?));
        }
        Ok(Some(state.split_off(1)))
    }
}

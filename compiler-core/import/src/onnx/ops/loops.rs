//! `Loop`. If it stacks results or carries a sequence, it is best to know how many turns it takes. Failing that, its
//! stacks double in size whenever they are full.

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{DType, Diagnostic, Fault, Result, Size, TensorType, ensure};

use super::Site;
use super::control::over_slices;
use super::turns;
use crate::decompose::arrays::{each, map, positions, refit};
use crate::decompose::indexing::dynamic_update_slice;
use crate::decompose::loops::{changes, repeat_while};
use crate::decompose::sizes::are_local;
use crate::onnx::item::{Item, items, tensors};
use crate::onnx::syntax::Graph;

/// The most copies of a body whose turns are not alike.
const MAX_UNROLLED: i64 = 256;

/// How many slices a growing stack has room for at first.
const FIRST_ROOM: u64 = 16;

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
    if whole.stacks() == 0 {
        return whole.until_done(b);
    }
    match whole.counted(b) {
        Err(error) if error.fault != Fault::Limit => {}
        done => return done,
    }
    // Copies of the body that came to nothing must leave nothing behind.
    let mut is_short = false;
    b.block(&[], |b, _| whole.unrolled(b).map(|results| is_short = results.is_some()).map(|()| Vec::new()))?;
    match is_short.then(|| whole.unrolled(b)).transpose()?.flatten() {
        Some(results) => Ok(results),
        None => whole.until_done(b),
    }
}

impl Loop<'_> {
    fn tensors(&self) -> Vec<Value> {
        self.carried.iter().filter_map(Item::tensor).collect()
    }

    /// How many sequences it carries and outputs it stacks.
    fn stacks(&self) -> usize {
        self.body.outputs.len() - 1 - self.tensors().len()
    }

    /// The results, from the last tensors of the state and what the turns have stacked.
    fn results(&self, b: &mut Builder, last: &[Value], stacks: Vec<Item>) -> Result<Vec<Item>> {
        let (mut results, mut stacks) = (items(last), stacks.into_iter());
        for ((place, start), stack) in self.carried.iter().enumerate().filter(|x| x.1.is_sequence()).zip(&mut stacks) {
            results.insert(place, start.chain(b, stack)?);
        }
        stacks.try_for_each(|stack| stack.stack(b).map(|x| results.push(Item::Tensor(x)))).map(|()| results)
    }

    /// Its state is the number of the turn, the condition, the node's own tensors, and the stacks.
    fn until_done(&self, b: &mut Builder) -> Result<Vec<Item>> {
        let limit = self.site.optional(0).map_or_else(|| b.splat(Scalar::int(DType::I64, i64::MAX.into()), &[]), Ok)?;
        let (limit, zero) = (b.reshape(limit, &[])?, b.splat(Scalar::zero(DType::I64), &[])?);
        let mut first = [vec![zero, b.reshape(self.going, &[])?], self.tensors()].concat();
        let (own, mut is_ragged) = (first.len(), false);
        if self.stacks() > 0 {
            let (before, params) = (b.late_symbols(), b.types(&first));
            let trial = b.block(&params, |b, state| self.turn(b, state[0], &state[2..]))?.results;
            let types = b.types(&trial[1..]);
            is_ragged = are_local(&types, before) || changes_shape(b, &params[2..], &types);
            for TensorType { dtype, mut shape } in types.into_iter().skip(own - 2) {
                let rank = Size::from(shape.len());
                shape.iter_mut().filter(|_| is_ragged).for_each(|extent| *extent = Size::ZERO);
                shape.insert(0, Size::ZERO);
                first.push(b.splat(Scalar::zero(dtype), &shape)?);
                first.extend(is_ragged.then(|| b.splat(Scalar::zero(DType::I64), &[Size::ZERO, rank])).transpose()?);
            }
        }
        let goes_on = |b: &mut Builder, state: &[Value]| {
            map(b, [state[0], limit, state[1]], |[count, limit, going]| count.lt(limit) & going)
        };
        let turn = |b: &mut Builder, state: &[Value]| {
            let mut next = self.turn(b, state[0], &state[2..own])?;
            next[0] = if self.site.optional(1).is_some() { b.reshape(next[0], &[])? } else { state[1] };
            next.insert(0, map(b, [state[0]], |[count]| count + 1)?);
            for slice in next.split_off(own) {
                let extents = is_ragged.then(|| b.size_list(&b.shape(slice), DType::I64)).transpose()?;
                for slice in [slice].into_iter().chain(extents) {
                    next.push(put(b, [state[next.len()], slice, state[0]], is_ragged)?);
                }
            }
            Ok(next)
        };
        let until_full = |b: &mut Builder, state: &[Value]| {
            let room = (b.ty(state[own]).shape[0] * 2).max(FIRST_ROOM);
            let stacks = each(b, &state[own..], |b, x| refit(b, x, &[&[room], &b.shape(x)[1..]].concat()))?;
            let has_room = |b: &mut Builder, state: &[Value]| {
                goes_on(b, state).and_then(|going| map(b, [going, state[0]], |[going, count]| going & count.lt(room)))
            };
            repeat_while(b, &[&state[..own], &stacks].concat(), &has_room, &turn)
        };
        if self.stacks() == 0 {
            return Ok(items(&repeat_while(b, &first, &goes_on, &turn)?[2..]));
        }
        let last = repeat_while(b, &first, &goes_on, &until_full)?;
        let count = b.resolve_count(last[0], FIRST_ROOM)?;
        let stacks = each(b, &last[own..], |b, x| b.slice_axis(x, 0, 0, count))?;
        let item = |parts: &[Value]| if is_ragged { Item::Ragged([parts[0], parts[1]]) } else { Item::Stack(parts[0]) };
        self.results(b, &last[2..own], stacks.chunks(1 + usize::from(is_ragged)).map(item).collect())
    }

    /// One copy of the body serves all turns. The tensors must keep their shapes, and each sequence must grow by one.
    fn counted(&self, b: &mut Builder) -> Result<Vec<Item>> {
        let first = self.tensors();
        let count = self.count(b, &first)?;
        let numbers = positions(b, &[count], 0)?;
        let mut last = over_slices(b, &[numbers], &first, &|b, number, state| {
            let next = self.turn(b, number[0], state)?.split_off(1);
            ensure!(!changes_shape(b, &b.types(state), &b.types(&next)), "its state changes shape");
            Ok(next)
        })?;
        let stacks = last.split_off(first.len());
        self.results(b, &last, stacks.into_iter().map(Item::Stack).collect())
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
                (Item::Tensor(_), &Item::Tensor(new)) => next.push(new),
                (Item::Tail(old, _), Item::Tail(new, xs)) if old == new && xs.len() == 1 => appended.push(xs[0]),
                _ => {
                    let message = "it may carry only tensors, and sequences that grow by one tensor in each turn";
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

fn changes_shape(b: &Builder, old: &[TensorType], new: &[TensorType]) -> bool {
    old.iter().zip(new).any(|(old, new)| {
        old.rank() != new.rank() || old.shape.iter().zip(&new.shape).any(|(&old, &new)| changes(b, old, new))
    })
}

/// Puts a slice into a stack at a number. The slices of a ragged stack are padded to the largest so far.
fn put(b: &mut Builder, [mut stack, slice, number]: [Value; 3], is_ragged: bool) -> Result<Value> {
    let (mut shape, own) = (b.shape(stack), [&[Size::ONE], &b.shape(slice)[..]].concat());
    ensure!(own.len() == shape.len(), "what it stacks must keep its rank");
    let mut slice = b.reshape(slice, &own)?;
    if is_ragged {
        shape.iter_mut().zip(own).skip(1).for_each(|(extent, own)| *extent = own.max(*extent));
        stack = refit(b, stack, &shape)?;
    } else {
        slice = b.conform(slice, &[&[Size::ONE], &shape[1..]].concat(), "the extents of what a loop stacks")?;
    }
    let mut starts = vec![b.splat_like(number, 0.0)?; shape.len()];
    starts[0] = number;
    dynamic_update_slice(b, stack, slice, &starts)
}

//! One node as its op sees it: inputs as values, and attributes by name.
//!
//! A node remembers which attributes were read. One that was not is refused, since ignoring it could change the answer.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use davit_ir::scalar::Scalar;
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::{Builder, Op, Value, distinct};
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Element, Result, Size, ensure};

use super::inline::Scope;
use super::item::Item;
use super::syntax::{Attribute, Graph, Tensor};
use super::tensors;
use crate::{data, extents};

/// The largest stride, window, group count and the like. Products of two, and sums of those, fit in 64 bits.
const MAX_SIZE: i64 = 1 << 24;

/// The most elements of an input that is read when compiling.
const MAX_KNOWN: u64 = 1 << 20;

/// What is expected of a size from data, for the cost model.
pub const TYPICAL_SIZE: u64 = 64;

pub struct Site<'a> {
    pub scope: &'a Scope<'a>,
    pub inputs: Vec<Option<Value>>,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    /// How many results the node takes.
    pub outputs: usize,
    /// The element type of each input that has minifloats or short integers.
    pub narrows: &'a [Option<Element>],
    /// What each input holds. A sequence is not among the `inputs`.
    pub items: &'a [Item],
    read: Rc<[Cell<bool>]>,
}

/// Counts a negative axis from the end.
pub fn axis_in(axis: i64, rank: usize) -> Result<usize> {
    ensure!((-(rank as i64)..rank as i64).contains(&axis), "a tensor of rank {rank} has no axis {axis}");
    Ok(axis.rem_euclid(rank as i64) as usize)
}

pub fn axes_in(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|&axis| axis_in(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!(distinct(&found, rank), "[{}] are not distinct axes", list(axes));
    Ok(found)
}

pub fn as_extents(values: &[i64]) -> Result<Vec<u64>> {
    ensure!(values.iter().all(|&value| value >= 0), "[{}] has a negative extent", list(values));
    Ok(values.iter().map(|&value| value as u64).collect())
}

/// An extent that the model computed, which is required not to be negative.
pub fn as_extent(b: &mut Builder, size: Size) -> Result<Size> {
    if size.is_late() && !size.is_nonnegative() {
        // A number that is bound stops there.
        b.require_at_most(size, MAX_OPEN - 1, "an extent is too large")?;
    }
    b.require_at_most(0, size, "an extent is negative").map(|()| size.max(0))
}

/// Why input `position` has no elements that are known when compiling.
fn unknown(b: &Builder, value: Value, position: usize) -> Diagnostic {
    let message = |cause: &str| format!("input {position} must be known when compiling, but depends on {cause}");
    let (mut sizes, mut seen, mut stack) = (Vec::new(), BTreeSet::new(), vec![value]);
    while let Some(value) = stack.pop() {
        let Some(node) = b.maker(value) else {
            sizes.clear();
            break;
        };
        sizes.extend(b.shape(value));
        if let Op::Iota { index, .. } = &node.op {
            sizes.push(index.offset());
        }
        stack.extend(node.operands.iter().filter(|&&operand| seen.insert(operand)));
    }
    if sizes.iter().any(|size| size.is_open()) {
        return extents::refusal(message("open dimensions"), &sizes);
    }
    let help = "if the value is an input of the model, make it an initializer";
    Diagnostic::unsupported(message("data")).help(help)
}

impl<'a> Site<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        inputs: Vec<Option<Value>>,
        attributes: Vec<(&'a str, &'a Attribute)>,
        outputs: usize,
    ) -> Site<'a> {
        Site {
            scope,
            inputs,
            read: vec![Cell::new(false); attributes.len()].into(),
            attributes,
            outputs,
            narrows: &[],
            items: &[],
        }
    }

    /// The same node, with other values for the inputs that it is given.
    pub fn with_inputs(&self, values: &[Value]) -> Site<'a> {
        let mut values = values.iter().copied();
        let inputs = self.inputs.iter().map(|input| input.and_then(|_| values.next())).collect();
        self.taking(inputs)
    }

    /// The same node with other inputs. An attribute that is read there counts as read here.
    pub fn taking(&self, inputs: Vec<Option<Value>>) -> Site<'a> {
        Site { inputs, attributes: self.attributes.clone(), read: self.read.clone(), ..*self }
    }

    pub fn opset(&self) -> i64 {
        self.scope.opset
    }

    pub fn optional(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    pub fn item(&self, position: usize) -> Item {
        let sequence = || self.items.get(position).filter(|item| item.is_sequence()).cloned();
        self.optional(position).map(Item::Tensor).or_else(sequence).unwrap_or(Item::Absent)
    }

    pub fn items_from(&self, start: usize) -> Vec<Item> {
        (start..self.inputs.len()).map(|position| self.item(position)).collect()
    }

    pub fn narrow(&self, position: usize) -> Option<Element> {
        self.narrows.get(position).copied().flatten()
    }

    pub fn input(&self, position: usize) -> Result<Value> {
        let missing = || Diagnostic::invalid(format!("input {position} is missing"));
        self.optional(position).ok_or_else(|| self.scope.context.firm(missing()))
    }

    /// The first `N` inputs.
    pub fn first<const N: usize>(&self) -> Result<[Value; N]> {
        let values = self.range(0, N)?;
        Ok(std::array::from_fn(|position| values[position]))
    }

    /// The inputs from `start` on.
    pub fn rest(&self, start: usize) -> Result<Vec<Value>> {
        self.range(start, self.inputs.len())
    }

    fn range(&self, start: usize, end: usize) -> Result<Vec<Value>> {
        (start..end).map(|position| self.input(position)).collect()
    }

    /// The elements of an input that must be the same in every call, if it is given.
    pub fn known(&self, b: &Builder, position: usize) -> Result<Option<Vec<Scalar>>> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        let (dtype, count) = (b.dtype(value), b.ty(value).elements().fixed().filter(|&count| count <= MAX_KNOWN));
        let elements = match b.maker(value).map(|node| &node.op).zip(count) {
            Some((&Op::Splat { value, .. }, count)) => Some(vec![value; count as usize]),
            Some((Op::Constant(id), count)) => {
                let constant = &b.constants()[id.0 as usize];
                let bytes = data::load(self.scope.context.sources, &constant.data, constant.ty.bytes())?;
                Some((0..count as usize).map(|at| Scalar::read(dtype, &bytes, at)).collect())
            }
            _ => b.elements(value),
        };
        elements.map(Some).ok_or_else(|| unknown(b, value, position))
    }

    /// A list of integers that older opsets give as the attribute `key`, and newer ones as an input.
    pub fn list(&self, b: &Builder, position: usize, key: &str) -> Result<Option<Vec<i64>>> {
        let Some(elements) = self.known(b, position)? else { return Ok(self.ints(key).map(<[i64]>::to_vec)) };
        ensure!(elements.iter().all(|element| !element.dtype().is_float()), "`{key}` must be integers");
        Ok(Some(elements.iter().map(|element| element.to_int() as i64).collect()))
    }

    pub fn required_list(&self, b: &Builder, position: usize, key: &str) -> Result<Vec<i64>> {
        self.list(b, position, key)?.ok_or_else(|| missing(key))
    }

    /// As [`Site::list`], for one integer.
    pub fn number(&self, b: &Builder, position: usize, key: &str) -> Result<i64> {
        let numbers = self.required_list(b, position, key)?;
        ensure!(numbers.len() == 1, "`{key}` must be one number, not [{}]", list(&numbers));
        Ok(numbers[0])
    }

    /// As [`Site::list`], for integers that may differ from call to call.
    pub fn open_list(&self, b: &mut Builder, position: usize, key: &str) -> Result<Option<Vec<Size>>> {
        let Some(value) = self.optional(position) else {
            return Ok(self.ints(key).map(|list| list.iter().map(|&n| n.into()).collect()));
        };
        extents::fixed(b.ty(value).elements(), &format!("the length of `{key}`"))?;
        match (b.sizes(value), self.list(b, position, key)) {
            (None, Ok(numbers)) => Ok(numbers.map(|numbers| numbers.into_iter().map(Size::from).collect())),
            // Edges are mostly small.
            _ => b
                .resolve(value, if key == "pads" { 1 } else { TYPICAL_SIZE })
                .map(Some)
                .map_err(|error| error.within(format!("`{key}`"))),
        }
    }

    pub fn required_open_list(&self, b: &mut Builder, position: usize, key: &str) -> Result<Vec<Size>> {
        self.open_list(b, position, key)?.ok_or_else(|| missing(key))
    }

    pub fn open_number(&self, b: &mut Builder, position: usize, key: &str) -> Result<Size> {
        let sizes = self.required_open_list(b, position, key)?;
        ensure!(sizes.len() == 1, "`{key}` must be one number, not [{}]", list(&sizes));
        Ok(sizes[0])
    }

    /// As [`Site::required_open_list`], for extents.
    pub fn shape(&self, b: &mut Builder, position: usize, key: &str) -> Result<Vec<Size>> {
        let sizes = self.required_open_list(b, position, key)?;
        ensure!(!sizes.iter().any(|size| size.is_below(0)), "[{}] has a negative extent", list(&sizes));
        sizes.into_iter().map(|size| as_extent(b, size)).collect()
    }

    /// The attribute `key`, if it holds the kind of value that is wanted.
    fn attribute(&self, key: &str, holds: fn(&Attribute) -> bool) -> Option<&'a Attribute> {
        let position = self.attributes.iter().position(|&(name, attribute)| name == key && holds(attribute))?;
        self.read[position].set(true);
        Some(self.attributes[position].1)
    }

    /// Accepts attributes that cannot change the result.
    pub fn ignore(&self, keys: &[&str]) {
        for key in keys {
            self.attribute(key, |_| true);
        }
    }

    pub fn check_all_read(&self) -> Result<()> {
        match self.attributes.iter().zip(&*self.read).find(|((name, _), read)| !read.get() && !name.starts_with('_')) {
            Some(((name, _), _)) => {
                Err(Diagnostic::unsupported(format!("the attribute `{name}` is not supported, or has the wrong type")))
            }
            None => Ok(()),
        }
    }

    pub fn ints(&self, key: &str) -> Option<&'a [i64]> {
        Some(&self.attribute(key, |a| a.is_empty_list || !a.ints.is_empty())?.ints)
    }

    pub fn floats(&self, key: &str) -> Option<&'a [f64]> {
        Some(&self.attribute(key, |a| a.is_empty_list || !a.floats.is_empty())?.floats)
    }

    pub fn strings(&self, key: &str) -> Option<&'a [String]> {
        Some(&self.attribute(key, |a| a.is_empty_list || !a.strings.is_empty())?.strings)
    }

    pub fn tensor(&self, key: &str) -> Option<&'a Tensor> {
        self.attribute(key, |a| a.tensor.is_some())?.tensor.as_ref()
    }

    pub fn graph(&self, key: &str) -> Result<&'a Graph> {
        self.attribute(key, |a| a.graph.is_some()).and_then(|a| a.graph.as_ref()).ok_or_else(|| missing(key))
    }

    pub fn optional_int(&self, key: &str) -> Option<i64> {
        Some(self.attribute(key, |a| a.ints.len() == 1)?.ints[0])
    }

    pub fn int(&self, key: &str, default: i64) -> i64 {
        self.optional_int(key).unwrap_or(default)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.int(key, 0) != 0
    }

    /// The default is rounded as an attribute would be.
    pub fn float(&self, key: &str, default: f32) -> f64 {
        self.attribute(key, |a| a.floats.len() == 1).map_or(default.into(), |a| a.floats[0])
    }

    /// One of `choices`, of which the first is the default.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<&'static str> {
        let Some([given]) = self.strings(key) else { return Ok(choices[0]) };
        let refusal = || Diagnostic::unsupported(format!("`{key}` is `{given}`, not one of {}", list(choices)));
        choices.iter().copied().find(|choice| choice == given).ok_or_else(refusal)
    }

    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        axis_in(self.int("axis", default), rank)
    }

    /// The element type that an attribute names. Zero names none.
    pub fn dtype(&self, key: &str) -> Result<Option<DType>> {
        self.optional_int(key).filter(|&code| code != 0).map(tensors::dtype).transpose()
    }

    /// As [`Site::dtype`], where the type may be narrow.
    pub fn element(&self, key: &str) -> Result<Option<Element>> {
        self.optional_int(key).filter(|&code| code != 0).map(tensors::element).transpose()
    }

    /// `count` small numbers, each `least` or more, and `least` if none are given.
    pub fn sizes(&self, key: &str, count: usize, least: i64) -> Result<Vec<u64>> {
        let Some(given @ [_, ..]) = self.ints(key) else { return Ok(vec![least as u64; count]) };
        let fits = given.len() == count && given.iter().all(|size| (least..=MAX_SIZE).contains(size));
        ensure!(fits, "`{key}` is [{}], not {count} numbers from {least} to {MAX_SIZE}", list(given));
        as_extents(given)
    }

    /// A small positive number, which is 1 if it is not given.
    pub fn size(&self, key: &str) -> Result<u64> {
        Ok(self.sizes(key, 1, 1)?[0])
    }

    pub fn required_size(&self, key: &str) -> Result<u64> {
        self.ints(key).ok_or_else(|| missing(key))?;
        self.size(key)
    }
}

pub fn missing(key: &str) -> Diagnostic {
    Diagnostic::invalid(format!("`{key}` is missing"))
}

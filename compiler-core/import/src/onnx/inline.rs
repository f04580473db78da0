//! Walks a graph in order, gives each name its value, and inlines the functions that nodes call.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, MAX_DEPTH, Value};
use davit_ir::types::volume;
use davit_ir::{Constant, Diagnostic, Element, Fault, Location, Result, Size, Sources, ensure};

use super::guesses::Guesses;
use super::item::{self, Item, items};
use super::site::Site;
use super::syntax::{Attribute, Function, Graph, Model, Node, Port, Tensor};
use super::{ops, order, tensors};

use crate::decompose::packing;
use crate::decompose::quantized::Quantized;

use crate::{Request, data};

/// Functions that each call the next twice would otherwise never finish.
const MAX_NODES: u32 = 1 << 20;

/// How many of the nodes that lead to a limit are named. Recursion would name hundreds.
const NAMED_LEVELS: usize = 3;

/// What the nodes of one entry point share.
pub struct Context<'a> {
    pub model: &'a Model,
    pub sources: &'a dyn Sources,
    pub request: &'a Request,
    pub guesses: &'a Guesses,
    nodes: Cell<u32>,
    /// How many errors were [`firm`](Context::firm).
    pub firm_errors: Cell<u32>,
    /// The integers behind each result of a `DequantizeLinear`, for the products that can work on those.
    pub dequantized: RefCell<BTreeMap<Value, Quantized>>,
    /// Each cache, and what an op makes of it, which may take its memory.
    pub caches: RefCell<Vec<[Value; 2]>>,
    /// The element type of each output of the main graph, once that is inlined.
    pub outputs: RefCell<Vec<Element>>,
}

/// A value, and its element type if that is [`narrow`](ops::narrow).
type Named = (Item, Option<Element>);

/// The names that a graph sees.
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub opset: i64,

    values: BTreeMap<&'a str, Named>,
    parent: Option<&'a Scope<'a>>,
    /// Those of the function that is being called, the caller's first.
    attributes: &'a [(&'a str, &'a Attribute)],
    depth: usize,
}

impl<'a> Context<'a> {
    pub fn new(model: &'a Model, sources: &'a dyn Sources, request: &'a Request, guesses: &'a Guesses) -> Context<'a> {
        Context {
            model,
            sources,
            request,
            guesses,
            nodes: Cell::new(0),
            firm_errors: Cell::new(0),
            dequantized: RefCell::default(),
            caches: RefCell::default(),
            outputs: RefCell::default(),
        }
    }

    pub fn main(&self, b: &mut Builder, arguments: &[Value]) -> Result<Vec<Value>> {
        let opset = self.model.opset;
        let scope = Scope { context: self, opset, values: BTreeMap::new(), parent: None, attributes: &[], depth: 0 };
        scope.nested(b, &self.model.graph, arguments)
    }

    /// Marks an error that other inputs would not cure. It refuses the model even from a branch that may not be taken.
    pub fn firm(&self, error: Diagnostic) -> Diagnostic {
        self.firm_errors.set(self.firm_errors.get() + 1);
        error
    }

    /// The elements of a tensor that an op needs when compiling.
    pub fn elements(&self, tensor: &Tensor) -> Result<Vec<Scalar>> {
        let dtype = tensors::dtype(tensor.element)?;
        let Constant { ty, data } = tensors::constant(self.sources, self.request, tensor)?;
        let bytes = data::load(self.sources, &data, ty.bytes())?;
        ensure!(bytes.len() as u64 == ty.bytes(), "{ty} takes {} bytes, not {}", ty.bytes(), bytes.len());
        Ok((0..ty.elements() as usize).map(|at| Scalar::read(dtype, &bytes, at)).collect())
    }

    pub fn constant(&self, b: &mut Builder, tensor: &Tensor) -> Result<Value> {
        let stored = b.constant(tensors::constant(self.sources, self.request, tensor)?)?;
        let Some(element) = tensors::narrow(tensor.element) else { return Ok(stored) };
        let shape = Vec::from_iter(tensor.dims.iter().copied().map(Size::from));
        let (bytes, width) =
            (b.reshape(stored, &[b.ty(stored).elements()])?, tensors::packed_bits(tensor).unwrap_or(8));
        packing::elements(b, bytes, width, element, volume(&shape)).and_then(|codes| b.reshape(codes, &shape))
    }
}

impl<'a> Scope<'a> {
    /// Inlines a graph that sees this scope's names.
    pub fn nested(&self, b: &mut Builder, graph: &Graph, arguments: &[Value]) -> Result<Vec<Value>> {
        let results = self.nested_items(b, graph, &items(arguments))?;
        let tensor = |(port, result): (&Port, Item)| {
            item::tensors(&[result]).map(|x| x[0]).map_err(|error| error.within(format!("the output `{}`", port.name)))
        };
        graph.outputs.iter().zip(results).map(tensor).collect()
    }

    /// As [`Scope::nested`], where it may take and give sequences.
    pub fn nested_items(&self, b: &mut Builder, graph: &Graph, arguments: &[Item]) -> Result<Vec<Item>> {
        let wanted = graph.inputs.len();
        ensure!(arguments.len() == wanted, "the graph takes {wanted} inputs, not {}", arguments.len());
        let scope = Scope { values: BTreeMap::new(), parent: Some(self), ..*self };
        scope.inline(b, graph, arguments)
    }

    fn call(&self, b: &mut Builder, function: &Function, site: &Site) -> Result<Vec<Item>> {
        let wanted = function.body.inputs.len();
        ensure!(site.inputs.len() <= wanted, "the function takes {wanted} inputs, not {}", site.inputs.len());
        let mut attributes = site.attributes.clone();
        attributes.extend(function.defaults.iter().map(|attribute| (&attribute.name[..], attribute)));
        let opset = function.opset.unwrap_or(self.opset);
        let scope = Scope { opset, values: BTreeMap::new(), parent: None, attributes: &attributes, ..*self };
        scope.inline(b, &function.body, site.items)
    }

    fn inline(mut self, b: &mut Builder, graph: &'a Graph, arguments: &[Item]) -> Result<Vec<Item>> {
        if self.depth > MAX_DEPTH {
            return Err(Diagnostic::limit(format!("calls recurse, or nest deeper than the limit of {MAX_DEPTH}")));
        }
        self.depth += 1;
        for tensor in &graph.initializers {
            let within =
                |error: Diagnostic| self.context.firm(error.within(format!("the initializer `{}`", tensor.name)));
            let value = self.context.constant(b, tensor).map_err(within)?;
            self.values.insert(&tensor.name, (Item::Tensor(value), tensors::narrow(tensor.element)));
        }
        for (position, input) in graph.inputs.iter().enumerate() {
            self.values.insert(
                &input.name,
                (arguments.get(position).cloned().unwrap_or(Item::Absent), tensors::narrow(input.element)),
            );
        }
        for (position, node) in order::sorted(graph).into_iter().map(|position| (position, &graph.nodes[position])) {
            if self.depth == 1 {
                b.location = Location { line: position as u32 + 1, column: 0 };
            }
            let outer = std::mem::replace(&mut b.subject, node.label());
            let results = self.node(b, node);
            let label = std::mem::replace(&mut b.subject, outer);
            let (results, narrow) = results.map_err(|error| match error.fault {
                Fault::Limit if self.depth > NAMED_LEVELS => error,
                // A requirement that can never hold names its node already.
                _ if error.fault == Fault::Invalid && error.message.starts_with(&label) => error,
                _ => error.within(label),
            })?;
            self.values.extend(node.outputs.iter().map(String::as_str).zip(results.into_iter().map(|x| (x, narrow))));
        }
        let output = |port: &Port| {
            let (item, narrow) = self.value(&port.name)?;
            if self.depth == 1 {
                let plain = item.tensor().map(|value| Element::Plain(b.dtype(value)));
                self.context.outputs.borrow_mut().extend(narrow.or(plain));
            } else if let Some(element) = narrow {
                return Err(Diagnostic::unsupported(format!("results of {element} are not supported")));
            }
            Ok(item)
        };
        graph.outputs.iter().map(output).collect()
    }

    fn node(&self, b: &mut Builder, node: &Node) -> Result<(Vec<Item>, Option<Element>)> {
        if self.context.nodes.replace(self.context.nodes.get() + 1) >= MAX_NODES {
            return Err(Diagnostic::limit(format!("inlined, the model exceeds the limit of {MAX_NODES} nodes")));
        }
        let (inputs, narrows): (Vec<_>, Vec<_>) =
            node.inputs.iter().map(|name| self.value(name)).collect::<Result<_>>()?;
        let attributes = node.attributes.iter().filter_map(|attribute| {
            let Some(reference) = &attribute.reference else { return Some((&attribute.name[..], attribute)) };
            self.attributes.iter().find(|(name, _)| name == reference).map(|&(_, given)| (&attribute.name[..], given))
        });
        let outputs = node.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut site = Site::new(self, inputs.iter().map(Item::tensor).collect(), attributes.collect(), outputs);
        (site.narrows, site.items) = (&narrows, &inputs);
        let narrow = ops::narrow::of_results(&node.op, &site)?;
        let results = match self.context.model.functions.get(&node.op) {
            Some(function) => self.call(b, function, &site)?,
            None => ops::build(b, &node.op, &site)?,
        };
        ensure!(outputs <= results.len(), "it has {outputs} outputs, but gives {}", results.len());
        Ok((results, narrow))
    }

    fn value(&self, name: &str) -> Result<Named> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.parent);
        let found =
            if name.is_empty() { Some(&(Item::Absent, None)) } else { scopes.find_map(|scope| scope.values.get(name)) };
        let undefined = || format!("`{name}` has no value: no node makes it, or it is part of a cycle");
        found.cloned().ok_or_else(|| self.context.firm(Diagnostic::invalid(undefined())))
    }
}

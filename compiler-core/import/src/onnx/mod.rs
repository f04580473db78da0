//! Imports ONNX.
//!
//! The file is decoded once ([`wire`], [`parse`]) into a light tree ([`syntax`]) without its weights. For each choice
//! of the named dimensions, the graph is then inlined into the builder with concrete shapes ([`inline`], [`ops`]).
//! `Shape` gives a constant and the builder folds small constants, so shape arithmetic needs no pass of its own.

mod inline;
mod ops;
mod parse;
mod site;
mod survey;
mod syntax;
mod tensors;
mod wire;

use std::collections::BTreeMap;
use std::slice;

use davit_ir::tensor::Builder;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Element, Location, Result, SourceId, Sources, ensure};
use inline::Context;
pub use ops::supported_ops;
pub use survey::Survey;
use syntax::{Dim, Model, OPSETS, Port};

use crate::bind::{Binder, Binding, Input, few, positions};
use crate::declared::Declared;
use crate::request::Boundary;
use crate::{Imported, OpenPort, Outline, Request};

/// The ops that have meant the same since opset 1. A model of only these may have any earlier opset.
const UNCHANGED: [&str; 11] =
    ["Abs", "Ceil", "Constant", "Exp", "Floor", "Identity", "Log", "MatMul", "Neg", "Not", "Transpose"];

const MAX_ENTRY_POINTS: usize = 256;

/// The extents of named dimensions.
type Extents<'a> = BTreeMap<&'a str, u64>;

/// Describes an ONNX model without importing it.
pub fn survey(sources: &dyn Sources, source: SourceId, length: u64) -> Result<Survey> {
    parse::model(sources, source, length).map(|model| survey::survey(&model))
}

pub fn import(sources: &dyn Sources, request: &Request) -> Result<Imported> {
    let model = open(sources, request)?;
    let (mut builder, mut binder) = (Builder::default(), Binder::new(request));
    let mut boundaries = Vec::new();
    for extents in specializations(&model.graph.inputs, request)? {
        boundaries.push(import_entry(&mut builder, &Context::new(&model, sources, request), &mut binder, &extents)?);
    }
    Ok(Imported::new(builder, boundaries, binder.finish()?))
}

pub fn outline(sources: &dyn Sources, request: &Request) -> Result<(Vec<Outline>, Vec<String>)> {
    let model = open(sources, request)?;
    let choices = specializations(&model.graph.inputs, request)?;
    let mut extents = choices[0].clone();
    extents.retain(|name, extent| choices.iter().all(|choice| choice[name] == *extent));
    let output = |port: &Port| Ok(OpenPort::new(port.name.clone(), &declared("output", port, &extents)?));
    let outputs = model.graph.outputs.iter().map(output).collect::<Result<_>>()?;
    let mut binder = Binder::new(request);
    let outline = binder.outline("main".into(), &inputs(&model.graph.inputs, &extents)?, outputs)?;
    Ok((vec![outline], binder.finish()?))
}

fn open(sources: &dyn Sources, request: &Request) -> Result<Model> {
    let model = parse::model(sources, request.source, request.length)?;
    check_support(&model)?;
    if let Some(name) = request.entries.iter().find(|name| *name != "main") {
        return Err(Diagnostic::invalid(format!("the model has no function `{name}`: an ONNX graph is called `main`")));
    }
    Ok(model)
}

fn check_support(model: &Model) -> Result<()> {
    let mut opsets = model.functions.values().filter_map(|function| function.opset).chain([model.opset]);
    let mut nodes = model.graphs().into_iter().flat_map(|graph| &graph.nodes);
    let first = if nodes.all(|node| UNCHANGED.contains(&&node.op[..])) { 1 } else { *OPSETS.start() };
    if let Some(opset) = opsets.find(|opset| !(first..=*OPSETS.end()).contains(opset)) {
        let message = format!("opset {opset} is not supported, only {} to {}", OPSETS.start(), OPSETS.end());
        return Err(Diagnostic::unsupported(message).help("convert the model with `onnx.version_converter`"));
    }
    match &survey::unsupported(model)[..] {
        [] => Ok(()),
        ops => Err(Diagnostic::unsupported(format!("the model has ops that are not supported: {}", list(ops)))),
    }
}

/// Every combination of the extents that are asked for. An input's whole shape also fixes the names in it.
fn specializations<'a>(inputs: &'a [Port], request: &'a Request) -> Result<Vec<Extents<'a>>> {
    let mut fixed = Extents::new();
    for (position, input) in inputs.iter().enumerate() {
        let shapes = request.shapes.iter().filter(|(name, _)| *name == input.name || *name == format!("arg{position}"));
        for (dim, &extent) in shapes.flat_map(|(_, shape)| input.dims.iter().flatten().zip(shape)) {
            if let Dim::Named(name) = dim {
                fixed.entry(name).or_insert(extent);
            }
        }
    }
    let (known, mut choices) = (survey::dimensions(inputs), vec![fixed]);
    for (name, extents) in &request.dims {
        if !known.contains(&name[..]) {
            let help = format!("its named dimensions are {}", few(known.iter()));
            return Err(Diagnostic::invalid(format!("the model has no dimension `{name}`")).help(help));
        }
        ensure!(!extents.is_empty(), "no extent is given for the dimension `{name}`");
        let mut next = Vec::new();
        for (mut choice, &extent) in choices.iter().flat_map(|choice| extents.iter().map(|n| (choice.clone(), n))) {
            choice.insert(name, extent);
            if !next.contains(&choice) {
                next.push(choice);
            }
            if next.len() > MAX_ENTRY_POINTS {
                return Err(Diagnostic::limit(format!(
                    "the dimensions make more than {MAX_ENTRY_POINTS} entry points"
                )));
            }
        }
        choices = next;
    }
    Ok(choices)
}

fn declared(role: &str, port: &Port, extents: &Extents) -> Result<Declared> {
    let dtype = tensors::dtype(port.element).map_err(|error| error.within(format!("the {role} `{}`", port.name)))?;
    let extent = |dim: &Dim| match dim {
        Dim::Fixed(extent) => Some(*extent),
        Dim::Named(name) => extents.get(&name[..]).copied(),
        Dim::Unknown => None,
    };
    Ok(Declared::new(Element::Plain(dtype), port.dims.as_ref().map(|dims| dims.iter().map(extent).collect())))
}

fn inputs<'a>(ports: &'a [Port], extents: &Extents) -> Result<Vec<Input<'a>>> {
    let input = |port: &'a Port| {
        let free = survey::dimensions(slice::from_ref(port)).into_iter().filter(|name| !extents.contains_key(name));
        let ty = declared("input", port, extents)?;
        Ok(Input { name: port.name.clone(), ty, free: free.collect(), location: Location::default() })
    };
    ports.iter().map(input).collect()
}

fn import_entry(b: &mut Builder, context: &Context, binder: &mut Binder, extents: &Extents) -> Result<Boundary> {
    let graph = &context.model.graph;
    let inputs = inputs(&graph.inputs, extents)?;
    let bindings = binder.bind(&inputs)?;
    let positions = positions(&bindings);

    let (mut arguments, mut names) = (Vec::new(), Vec::new());
    for (binding, port) in bindings.into_iter().zip(&inputs) {
        arguments.push(match binding {
            Binding::Weight(weight) => weight.value(b, context.sources, port.ty.element)?,
            Binding::Parameter(ty) => {
                names.push(port.name.clone());
                b.param(ty).map_err(|error| error.within(format!("the input `{}`", port.name)))?
            }
        });
    }
    // A message names its node, and there is no text to point into.
    let results = context.main(b, &arguments).map_err(|error| Diagnostic { location: Location::default(), ..error })?;
    let outputs = graph.outputs.iter().map(|port| port.name.clone()).zip(results).collect();
    b.finish_function("main", names, outputs, Vec::new());
    Ok(Boundary { positions, elements: Vec::new() })
}

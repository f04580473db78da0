//! Imports ONNX.
//!
//! The file is decoded once ([`wire`], [`parse`]) into a light tree ([`syntax`]) without its weights. For each entry point,
//! the graph is then inlined into the builder ([`inline`], [`ops`]). `Shape` gives a tensor of sizes, and the builder
//! follows small tensors of those, so shape arithmetic needs no pass of its own.

mod guesses;
mod inline;
mod interface;
mod item;
mod labels;
mod ops;
mod order;
mod parse;
mod site;
mod survey;
mod syntax;
mod tensors;
mod wire;

use davit_ir::tensor::{Builder, Value};
use davit_ir::text::list;
use davit_ir::{Diagnostic, Extent, Location, Result, SourceId, Sources, ensure};
use guesses::Guesses;
use inline::Context;
pub use interface::{Interface, interface};
pub use ops::supported_ops;
pub use survey::Survey;
use syntax::{Dim, Model, OPSETS, Port};

use crate::bind::{Binder, Binding, Input, positions};
use crate::declared::Declared;
use crate::decompose::storage::unpack;
use crate::request::Boundary;
use crate::{Imported, OpenPort, Outline, Request, extents};

/// The ops that have meant the same since opset 1. A model of only these may have any earlier opset.
const UNCHANGED: [&str; 11] =
    ["Abs", "Ceil", "Constant", "Exp", "Floor", "Identity", "Log", "MatMul", "Neg", "Not", "Transpose"];

/// Describes an ONNX model without importing it.
pub fn survey(sources: &dyn Sources, source: SourceId, length: u64) -> Result<Survey> {
    parse::model(sources, source, length).map(|model| survey::survey(&model))
}

pub fn import(sources: &dyn Sources, request: &Request) -> Result<Imported> {
    let model = open(sources, request)?;
    let (mut builder, mut binder) = (Builder::default(), Binder::new(request));
    let (inputs, mut boundaries) = (inputs(&model, request)?, Vec::new());
    for bindings in binder.bind(&inputs)? {
        let import = |b: &mut Builder, guesses: &Guesses| {
            import_entry(b, &Context::new(&model, sources, request, guesses), &inputs, &bindings)
        };
        boundaries.push(with_guesses(&mut builder, &import)?);
    }
    let mut imported = Imported::new(builder, boundaries, binder.finish()?);
    for function in &mut imported.program.functions {
        function.signature.outputs.iter_mut().zip(&model.graph.outputs).for_each(name_extents);
    }
    Ok(imported)
}

/// Gives an output's open extents the model's names for them, in place of their formulas.
fn name_extents((port, declared): (&mut davit_ir::Port, &Port)) {
    let dims = declared.dims.as_ref().filter(|dims| dims.len() == port.ty.rank());
    for pair in port.ty.shape.iter_mut().zip(dims.into_iter().flatten()) {
        if let (Extent::Open(open), Dim::Named(name)) = pair
            && name != "?"
        {
            open.name.clone_from(name);
        }
    }
}

/// Imports an entry point with the first [`guesses`] that fit.
fn with_guesses(b: &mut Builder, import: &dyn Fn(&mut Builder, &Guesses) -> Result<Boundary>) -> Result<Boundary> {
    let (mut guesses, mut first) = (Guesses::default(), None);
    loop {
        let error = match import(b, &guesses) {
            Ok(boundary) => return Ok(boundary),
            Err(error) => error,
        };
        let (error, conditions) = first.take().unwrap_or((error, guesses.conditions()));
        if guesses.revise() {
            first = Some((error, conditions));
        } else if !guesses.relent() {
            let is_final = conditions.is_empty() || error.help.is_some();
            return Err(if is_final { error } else { extents::refusal(error.message, &conditions) });
        }
        b.abandon_function();
    }
}

pub fn outline(sources: &dyn Sources, request: &Request) -> Result<(Vec<Outline>, Vec<String>)> {
    let model = open(sources, request)?;
    let (inputs, mut binder) = (inputs(&model, request)?, Binder::new(request));
    let mut outline = binder.outline("main".into(), &inputs, Vec::new())?;
    let extent = |name: &str| {
        let shapes =
            outline.positions.iter().zip(&outline.inputs).map(|(&n, port)| (&inputs[n as usize].dims, &port.ty.shape));
        let mut extents = shapes.flat_map(|(dims, shape)| dims.iter().zip(shape.iter().flatten()));
        extents.find(|(dim, _)| **dim == Some(name)).and_then(|(_, &extent)| extent.try_into().ok())
    };
    let output = |port: &Port| Ok(OpenPort::new(port.name.clone(), &declared(&model, "output", port, &extent)?));
    outline.outputs = model.graph.outputs.iter().map(output).collect::<Result<_>>()?;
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

fn declared(model: &Model, role: &str, port: &Port, named: &dyn Fn(&str) -> Option<u64>) -> Result<Declared> {
    let element = tensors::element(port.element).map_err(|error| {
        let user =
            model.graph.nodes.iter().find(|node| node.inputs.contains(&port.name) || node.outputs.contains(&port.name));
        let error = error.within(format!("the {role} `{}`", port.name));
        if let Some(node) = user { error.within(node.label()) } else { error }
    })?;
    let extent = |dim: &Dim| match dim {
        Dim::Fixed(extent) => Some(*extent),
        Dim::Named(name) => named(name),
        Dim::Unknown => None,
    };
    Ok(Declared::new(element, port.dims.as_ref().map(|dims| dims.iter().map(extent).collect())))
}

fn inputs<'a>(model: &'a Model, request: &Request) -> Result<Vec<Input<'a>>> {
    let input = |port: &'a Port| {
        let dims =
            port.dims.iter().flatten().map(|dim| if let Dim::Named(name) = dim { Some(&name[..]) } else { None });
        let ty = declared(model, "input", port, &|_| None)?;
        Ok(Input { name: port.name.clone(), ty, dims: dims.collect(), location: Location::default() })
    };
    let inputs = model.graph.inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
    extents::check_names(request, &inputs).map(|()| inputs)
}

fn import_entry(b: &mut Builder, context: &Context, inputs: &[Input], bindings: &[Binding]) -> Result<Boundary> {
    let graph = &context.model.graph;
    let positions = positions(bindings);
    b.follows_constants = true;

    let (mut arguments, mut params, mut names, mut elements) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (binding, port) in bindings.iter().zip(inputs) {
        let stored = match binding {
            Binding::Weight(weight) => weight.value(b, context.sources, port.ty.element)?,
            Binding::Parameter(ty) => {
                names.push(port.name.clone());
                elements.push(port.ty.element);
                b.input(ty.dtype, &ty.shape).map_err(|error| error.within(format!("the input `{}`", port.name)))?
            }
        };
        params.extend(matches!(binding, Binding::Parameter(_)).then_some(stored));
        arguments.extend(unpack(b, stored, port.ty.element)?);
    }
    // A message names its node, and there is no text to point into.
    let results = context.main(b, &arguments).map_err(|error| Diagnostic { location: Location::default(), ..error })?;
    // Declared ranks are often wrong, so they only tell guesses apart.
    for (port, &result) in graph.outputs.iter().zip(&results).filter(|_| !context.guesses.conditions().is_empty()) {
        let fits = port.dims.as_ref().is_none_or(|dims| dims.is_empty() || dims.len() == b.ty(result).rank());
        ensure!(fits, "the output `{}` is {}, which is not of its declared rank", port.name, b.ty(result));
    }
    let caches = context.caches.take();
    let alias = |(input, param): (u32, &Value)| {
        let [_, next] = caches.iter().find(|[past, _]| past == param)?;
        Some((input, results.iter().position(|result| result == next)? as u32))
    };
    let aliases = (0..).zip(&params).filter_map(alias).collect();
    let outputs = graph.outputs.iter().map(|port| port.name.clone()).zip(results).collect();
    b.finish_function("main", names, outputs, aliases);
    elements.extend(context.outputs.take());
    Ok(Boundary { positions, elements })
}

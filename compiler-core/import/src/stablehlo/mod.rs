//! Imports StableHLO text.
//!
//! The text is loaded ([`source`]) and parsed once ([`parse`]) into a light tree ([`syntax`]). Each entry point is
//! then inlined into the builder ([`inline`], [`ops`]). Every result's type is inferred, with a size for each extent,
//! and checked against the declared one, where `?` matches anything. So dynamic shapes need no pass of their own.

mod calls;
mod catalog;
mod inline;
mod ops;
mod parse;
mod source;
mod syntax;

use std::collections::{BTreeMap, BTreeSet};

pub use catalog::supported_ops;
use davit_ir::order::tree;
use davit_ir::tensor::{Builder, Value};
use davit_ir::text::{join, list, unescape};
use davit_ir::{Diagnostic, Fault, Result, Sources};
use ops::Context;
use source::Source;
use syntax::{Function, Module, Place, Port, Slot};

use crate::bind::{Binder, Binding, Input, few, positions};
use crate::decompose::storage::{pack, unpack};
use crate::request::Boundary;
use crate::{Imported, OpenPort, Outline, Request, extents};

pub fn import(sources: &dyn Sources, request: &Request) -> Result<Imported> {
    let source = Source::load(sources, request.source, request.length)?;
    let module = parse::parse(&source)?;
    let context = Context { module: &module, sources };
    let (mut builder, mut binder) = (Builder::default(), Binder::new(request));
    let (mut boundaries, mut all_inputs, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
    for name in entries(&module, &request.entries)? {
        calls::check(&module, name)?;
        let inputs = inputs(&module, &module.functions[name]);
        for bindings in binder.bind(&inputs)? {
            let boundary = import_entry(&mut builder, context, name, bindings);
            boundaries.push(boundary.map_err(|error| with_all_unsupported(error, &module, name))?);
        }
        all_inputs.extend(inputs);
        left_out.extend(catalog::left_out(&module, name));
    }
    Ok(Imported::new(builder, boundaries, [notes(binder, request, &all_inputs)?, left_out].concat()))
}

/// Spares the user finding the ops that a model lacks one by one.
fn with_all_unsupported(mut error: Diagnostic, module: &Module, entry: &str) -> Diagnostic {
    let ops = catalog::unsupported(module, entry);
    if error.fault == Fault::Unsupported && ops.len() > 1 {
        let all = format!("the ops that are not supported are {}", list(ops));
        error.help = Some(join(error.help.into_iter().chain([all]), "; "));
    }
    error
}

pub fn outline(sources: &dyn Sources, request: &Request) -> Result<(Vec<Outline>, Vec<String>)> {
    let source = Source::load(sources, request.source, request.length)?;
    let (module, mut binder) = (parse::parse(&source)?, Binder::new(request));
    let (mut outlines, mut all_inputs) = (Vec::new(), Vec::new());
    for name in entries(&module, &request.entries)? {
        calls::check(&module, name)?;
        let function = &module.functions[name];
        let outputs = output_names(&module, function).into_iter().zip(whole(&function.outputs));
        let outputs = outputs.map(|(name, port)| OpenPort::new(name, &port.ty)).collect();
        let outline = binder.outline(unescape(name), &inputs(&module, function), outputs)?;
        outlines.push(Outline { unsupported: catalog::unsupported(&module, name), ..outline });
        all_inputs.extend(inputs(&module, function));
    }
    Ok((outlines, notes(binder, request, &all_inputs)?))
}

fn notes(binder: Binder, request: &Request, inputs: &[Input]) -> Result<Vec<String>> {
    let (mut notes, known) = (binder.finish()?, extents::names(inputs));
    let asked = request.dims.iter().map(|(name, _)| name).chain(request.bounds.iter().map(|(name, ..)| name));
    let unknown: Vec<&String> = asked.filter(|&name| !known.contains(name)).collect();
    if !unknown.is_empty() {
        let (names, example) = (few(unknown.iter()), known.first().map_or("INPUT.AXIS", String::as_str));
        let advice = format!("call one by its input and axis, as in `{example}`");
        notes.push(format!("StableHLO does not name its dimensions, so {names} had no effect; {advice}"));
    }
    Ok(notes)
}

fn entries<'a>(module: &Module<'a>, wanted: &'a [String]) -> Result<Vec<&'a str>> {
    let public: Vec<&str> =
        module.functions.iter().filter(|(_, function)| function.public).map(|(name, _)| *name).collect();
    let choices = format!("the public functions are {}", few(public.iter()));
    if let Some(name) = wanted.iter().find(|name| !module.functions.contains_key(&name[..])) {
        return Err(Diagnostic::invalid(format!("the model has no function `{name}`")).help(choices));
    }
    let mut seen = BTreeSet::new();
    match (wanted, &public[..]) {
        ([_, ..], _) => Ok(wanted.iter().map(String::as_str).filter(|name| seen.insert(*name)).collect()),
        _ if module.functions.contains_key("main") => Ok(vec!["main"]),
        (_, [_]) => Ok(public),
        (_, []) => Err(Diagnostic::invalid("the model has no public function")),
        _ => Err(Diagnostic::invalid("the model has no `main`, so choose a function with `--entry`").help(choices)),
    }
}

fn import_entry(b: &mut Builder, context: Context, name: &str, bindings: Vec<Binding>) -> Result<Boundary> {
    let function = &context.module.functions[name];
    let inputs = inputs(context.module, function);

    let (mut arguments, mut names, mut params) = (Vec::new(), Vec::new(), Vec::new());
    let positions = positions(&bindings);
    for ((binding, input), port) in bindings.into_iter().zip(inputs).zip(whole(&function.inputs)) {
        b.location = input.location;
        let stored = match binding {
            Binding::Weight(weight) => weight.value(b, context.sources, port.ty.element)?,
            Binding::Parameter(ty) => {
                let param = b.input(ty.dtype, &ty.shape).map_err(|error| error.at(input.location))?;
                names.push(input.name);
                params.push((param, port));
                param
            }
        };
        arguments.extend(unpack(b, stored, port.ty.element)?);
    }
    let mut parts = context.call(b, function, &arguments, 0)?.into_iter();
    b.location = function.body.end;
    b.subject.clear();
    let packed = |port: &Port| pack(b, &parts.by_ref().take(port.ty.element.parts()).collect::<Vec<_>>());
    let results = whole(&function.outputs).map(packed).collect::<Result<Vec<_>>>()?;
    let aliases = aliases(b, &params, &results);
    let outputs = output_names(context.module, function).into_iter().zip(results).collect();
    b.finish_function(&unescape(name), names, outputs, aliases);
    let ports = params.iter().map(|&(_, port)| port).chain(whole(&function.outputs));
    Ok(Boundary { positions, elements: ports.map(|port| port.ty.element).collect() })
}

/// One port for each tensor, though a complex one has two.
fn whole<'p, 'a>(ports: &'p [Port<'a>]) -> impl Iterator<Item = &'p Port<'a>> {
    ports.iter().filter(|port| !port.ty.imaginary)
}

fn inputs(module: &Module, function: &Function) -> Vec<Input<'static>> {
    let named = whole(&function.inputs).zip(unique_names(input_names(module, function), "arg"));
    named.map(|(port, name)| Input { name, ty: port.ty.clone(), dims: Vec::new(), location: port.location }).collect()
}

fn output_names(module: &Module, function: &Function) -> Vec<String> {
    unique_names(whole(&function.outputs).map(|port| port_name(module, port, "jax.result_info")).collect(), "result")
}

/// The name in the attribute `key`, or in the port's location.
fn port_name(module: &Module, port: &Port, key: &str) -> Option<String> {
    let place = match port.place {
        Place::Alias(alias) => module.places.get(alias).copied().unwrap_or_default(),
        place => place,
    };
    let located = if let Place::Name(name) = place { Some(name) } else { None };
    port.attributes.word(key).or(located).filter(|name| !name.is_empty()).map(unescape)
}

/// `jax.export` wraps a polymorphic function in a `main` without names, so those of the wrapped function count too.
fn input_names(module: &Module, function: &Function) -> Vec<Option<String>> {
    const WRAPPED: &str = "_wrapped_jax_export_main";
    let call = function.body.ops.iter().filter(|op| op.callee() == Some(WRAPPED)).take(1);
    let passed = call.flat_map(|op| op.operands.iter().zip(&module.functions[WRAPPED].inputs));
    let wrapped: BTreeMap<&Slot, &Port> = tree(passed);
    let name = |port| port_name(module, port, "jax.arg_info");
    let inputs = function.inputs.iter().zip(&function.body.params).filter(|(port, _)| !port.ty.imaginary);
    inputs.map(|(port, slot)| name(port).or_else(|| name(wrapped.get(slot)?))).collect()
}

/// Puts `prefix` and the position in place of each name that is missing or shared.
fn unique_names(own: Vec<Option<String>>, prefix: &str) -> Vec<String> {
    let positional: Vec<String> = (0..own.len()).map(|position| format!("{prefix}{position}")).collect();
    let mut uses: BTreeMap<&str, usize> = BTreeMap::new();
    own.iter().flatten().chain(&positional).for_each(|name| *uses.entry(name).or_default() += 1);
    let unique = own.iter().map(|name| name.as_ref().filter(|name| uses[&name[..]] == 1));
    unique.zip(&positional).map(|(own, positional)| own.unwrap_or(positional).clone()).collect()
}

/// Pairs each donated parameter with the output that it asks for, or else with the first free one of its type.
fn aliases(b: &Builder, params: &[(Value, &Port)], results: &[Value]) -> Vec<(u32, u32)> {
    let mut donors: BTreeMap<u32, u32> = BTreeMap::new();
    for (&(param, port), input) in params.iter().zip(0..) {
        if let Ok(output) = port.attributes.integer::<u32>("tf.aliasing_output")
            && results.get(output as usize).is_some_and(|&result| b.ty(result) == b.ty(param))
        {
            donors.entry(output).or_insert(input);
        }
    }
    let mut free: BTreeMap<_, Vec<u32>> = BTreeMap::new();
    for output in (0..results.len() as u32).rev().filter(|output| !donors.contains_key(output)) {
        free.entry(b.ty(results[output as usize])).or_default().push(output);
    }
    for (&(param, port), input) in params.iter().zip(0..) {
        if port.attributes.flag("jax.buffer_donor") && port.attributes.get("tf.aliasing_output").is_none() {
            donors.extend(free.get_mut(b.ty(param)).and_then(Vec::pop).map(|output| (output, input)));
        }
    }
    donors.into_iter().map(|(output, input)| (input, output)).collect()
}

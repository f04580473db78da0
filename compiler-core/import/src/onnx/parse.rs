//! Decodes an ONNX file into its [`syntax`](super::syntax). The field numbers are those of `onnx.proto`.

use std::collections::BTreeSet;

use davit_ir::order::tree;
use davit_ir::tensor::MAX_DEPTH;
use davit_ir::{Diagnostic, Result, SourceId, Sources, ensure};

use super::labels;
use super::syntax::{Attribute, Dim, External, Function, Graph, Model, Node, OPSETS, Port, Tensor};
use super::wire::{Reader, Span};

pub fn model(sources: &dyn Sources, source: SourceId, length: u64) -> Result<Model> {
    let (mut main, mut version, mut has_opsets, mut model) = (None, None, false, Model::default());
    Reader::new(sources, source, length).fields(Span { start: 0, end: length }, &mut |r, number, payload| {
        match number {
            7 => main = Some(graph(r, payload, 0)?),
            8 => (version, has_opsets) = (opset(r, payload)?.or(version), true),
            25 => model.functions.extend([function(r, payload)?]),
            _ => {}
        }
        Ok(())
    })?;
    model.graph = main.ok_or_else(|| Diagnostic::invalid("the ONNX file is truncated or damaged: it has no graph"))?;
    ensure!(has_opsets, "the ONNX file is truncated or damaged: it names no opset");
    // Without a version of the default domain, only functions can use that, and they name their own.
    model.opset = version.unwrap_or(*OPSETS.end());
    // Older exporters list the initializers among the inputs.
    let constant: BTreeSet<&str> = tree(model.graph.initializers.iter().map(|tensor| &tensor.name[..]));
    model.graph.inputs.retain(|input| !constant.contains(&input.name[..]));
    model.labels = labels::take(&mut model.graph);
    Ok(model)
}

fn is_default(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

fn qualified([domain, name, overload]: [String; 3]) -> String {
    let name = if is_default(&domain) { name } else { format!("{domain}.{name}") };
    if overload.is_empty() { name } else { format!("{name}:{overload}") }
}

/// The last field of this number in a message.
pub fn find(r: &mut Reader, message: Span, wanted: u64) -> Result<Option<Span>> {
    let mut found = None;
    r.fields(message, &mut |_, number, payload| {
        found = (number == wanted).then_some(payload).or(found);
        Ok(())
    })?;
    Ok(found)
}

pub fn find_text(r: &mut Reader, message: Span, number: u64) -> Result<String> {
    let payload = find(r, message, number)?;
    r.text(payload.unwrap_or_default())
}

pub fn find_integer(r: &mut Reader, message: Span, number: u64) -> Result<Option<i64>> {
    find(r, message, number)?.map(|payload| r.integer(payload)).transpose()
}

/// The version, if it is the default domain's.
fn opset(r: &mut Reader, message: Span) -> Result<Option<i64>> {
    let domain = find_text(r, message, 1)?;
    Ok(find_integer(r, message, 2)?.filter(|_| is_default(&domain)))
}

fn function(r: &mut Reader, message: Span) -> Result<(String, Function)> {
    let (mut function, mut name) = (Function::default(), <[String; 3]>::default());
    r.fields(message, &mut |r, number, payload| {
        match number {
            1 => name[1] = r.text(payload)?,
            4 => function.body.inputs.push(Port { name: r.text(payload)?, ..Port::default() }),
            5 => function.body.outputs.push(Port { name: r.text(payload)?, ..Port::default() }),
            7 => function.body.nodes.push(node(r, payload, 0)?),
            9 => function.opset = opset(r, payload)?.or(function.opset),
            10 => name[0] = r.text(payload)?,
            11 => function.defaults.push(attribute(r, payload, 0)?),
            13 => name[2] = r.text(payload)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok((qualified(name), function))
}

fn graph(r: &mut Reader, message: Span, depth: usize) -> Result<Graph> {
    if depth > MAX_DEPTH {
        return Err(Diagnostic::limit(format!("graphs nest deeper than the limit of {MAX_DEPTH}")));
    }
    let mut graph = Graph::default();
    r.fields(message, &mut |r, number, payload| {
        match number {
            1 => graph.nodes.push(node(r, payload, depth)?),
            5 => graph.initializers.push(tensor(r, payload)?),
            11 => graph.inputs.push(port(r, payload)?),
            12 => graph.outputs.push(port(r, payload)?),
            15 => return Err(Diagnostic::unsupported("sparse initializers are not supported")),
            _ => {}
        }
        Ok(())
    })?;
    Ok(graph)
}

fn port(r: &mut Reader, message: Span) -> Result<Port> {
    let ty = find(r, message, 2)?.unwrap_or_default();
    let tensor_type = find(r, ty, 1)?.unwrap_or_default();
    let dims = find(r, tensor_type, 2)?.map(|shape| dims(r, shape)).transpose()?;
    Ok(Port { name: find_text(r, message, 1)?, element: find_integer(r, tensor_type, 1)?.unwrap_or(0), dims })
}

fn dims(r: &mut Reader, shape: Span) -> Result<Vec<Dim>> {
    let mut dims = Vec::new();
    r.fields(shape, &mut |r, _, dim| {
        dims.push(match (find_integer(r, dim, 1)?, find_text(r, dim, 2)?) {
            (Some(extent @ 0..), _) => Dim::Fixed(extent as u64),
            (_, name) if name.is_empty() => Dim::Unknown,
            (_, name) => Dim::Named(name),
        });
        Ok(())
    })?;
    Ok(dims)
}

fn node(r: &mut Reader, message: Span, depth: usize) -> Result<Node> {
    let (mut node, mut op) = (Node::default(), <[String; 3]>::default());
    r.fields(message, &mut |r, number, payload| {
        match number {
            1 => node.inputs.push(r.text(payload)?),
            2 => node.outputs.push(r.text(payload)?),
            3 => node.name = r.text(payload)?,
            4 => op[1] = r.text(payload)?,
            5 => node.attributes.push(attribute(r, payload, depth)?),
            7 => op[0] = r.text(payload)?,
            8 => op[2] = r.text(payload)?,
            _ => {}
        }
        Ok(())
    })?;
    Ok(Node { op: qualified(op), ..node })
}

fn attribute(r: &mut Reader, message: Span, depth: usize) -> Result<Attribute> {
    let (mut attribute, mut kind) = (Attribute::default(), 0);
    r.fields(message, &mut |r, number, payload| {
        match number {
            1 => attribute.name = r.text(payload)?,
            2 | 7 => {
                let bytes = r.bytes(payload)?;
                attribute.floats.extend(bytes.as_chunks().0.iter().map(|&word| f64::from(f32::from_le_bytes(word))));
            }
            3 | 8 => r.integers(payload, &mut attribute.ints)?,
            4 | 9 => attribute.strings.push(r.text(payload)?),
            5 => attribute.tensor = Some(tensor(r, payload)?),
            6 => attribute.graph = Some(graph(r, payload, depth + 1)?),
            20 => kind = r.integer(payload)?,
            21 => attribute.reference = Some(r.text(payload)?).filter(|name| !name.is_empty()),
            _ => {}
        }
        Ok(())
    })?;
    // A writer may leave out a value that is zero or empty, and then only the kind tells what it is.
    match kind {
        1 => attribute.floats.resize(1, 0.0),
        2 => attribute.ints.resize(1, 0),
        3 => attribute.strings.resize(1, String::new()),
        6..=8 => attribute.is_empty_list = attribute.ints.len() + attribute.floats.len() + attribute.strings.len() == 0,
        _ => {}
    }
    Ok(attribute)
}

fn tensor(r: &mut Reader, message: Span) -> Result<Tensor> {
    let (mut tensor, mut external) = (Tensor::default(), External::default());
    let mut is_external = false;
    r.fields(message, &mut |r, number, payload| {
        match number {
            1 => r.integers(payload, &mut tensor.dims)?,
            2 => tensor.element = r.integer(payload)?,
            4 | 9 | 10 => tensor.raw.push(payload),
            5 | 7 | 11 => r.integers(payload, &mut tensor.numbers)?,
            8 => tensor.name = r.text(payload)?,
            13 => external_entry(r, payload, &mut external)?,
            14 => is_external = r.integer(payload)? == 1,
            _ => {}
        }
        Ok(())
    })?;
    Ok(Tensor { external: is_external.then_some(external), ..tensor })
}

fn external_entry(r: &mut Reader, entry: Span, external: &mut External) -> Result<()> {
    let (key, value) = (find_text(r, entry, 1)?, find_text(r, entry, 2)?);
    let number = || value.parse().map_err(|_| Diagnostic::invalid(format!("external data has the {key} `{value}`")));
    match &key[..] {
        "offset" => external.offset = number()?,
        "length" => external.length = Some(number()?),
        "location" => external.location = value,
        _ => {}
    }
    Ok(())
}

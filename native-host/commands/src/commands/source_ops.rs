//! Names the ops of a model's file that a kernel computes.

use std::collections::BTreeSet;

use davit_compiler::File;
use davit_compiler::origins::Origins;
use davit_driver::Format;
use davit_ir::text::join;
use davit_ir::{Location, Result};
use serde::Serialize;

use crate::compiler::{StartCore, survey};
use crate::output;

#[derive(Serialize)]
pub struct SourceOp {
    /// In ONNX, the node's number from 1, and a column of 0.
    line: u32,
    column: u32,
    /// Known if the model's text is at hand.
    name: Option<String>,
    /// The name of an ONNX node.
    node: Option<String>,
    /// Such as `model.py:12`, if the text says where the op came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
}

/// Gives a function from places in the model to the ops that stand there.
pub fn finder(model: &File, core: StartCore) -> Result<impl Fn(&[Location]) -> Vec<SourceOp>> {
    let origins = Origins::new(if model.format() == Format::Text { &model.bytes } else { &[] });
    let nodes = survey(core, model)?.map(|onnx| onnx.nodes).unwrap_or_default();
    let source_op = move |&Location { line, column }: &Location| {
        let rest = origins.lines.get(line as usize - 1).and_then(|text| text.get((column as usize).wrapping_sub(1)..));
        let (op, node) = nodes.get(line as usize - 1).cloned().unzip();
        SourceOp { line, column, name: op.or(rest.and_then(op_name)), node, origin: origins.of(line) }
    };
    Ok(move |places: &[Location]| places.iter().filter(|place| place.is_known()).map(&source_op).collect())
}

/// The `add` of `%0 = stablehlo.add %a, %b`.
fn op_name(text: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
    let mut words = start.split(|c: char| !c.is_ascii_alphanumeric() && !"%._".contains(c));
    let word = words.find(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()))?;
    word.rsplit('.').next().map(String::from)
}

/// Such as `  (lines 4-9, from net.py:7: add dot_general)`, or `  (nodes /fc/MatMul to /fc/Add: Add MatMul)`.
pub fn sources(ops: &[SourceOp]) -> String {
    let Some((first, last)) = ops.iter().min_by_key(|op| op.line).zip(ops.iter().max_by_key(|op| op.line)) else {
        return String::new();
    };
    let (noun, between) = if first.column == 0 { ("node", " to ") } else { ("line", "-") };
    let [from, to] = [first, last].map(|op| output::plain(op.node.as_ref().unwrap_or(&op.line.to_string())));
    let place = if first.line == last.line { format!("{noun} {from}") } else { format!("{noun}s {from}{between}{to}") };
    let origins = ops.iter().filter_map(|op| op.origin.as_ref()?.rsplit(['/', '\\']).next());
    let origins: BTreeSet<&str> = origins.collect();
    let place =
        if origins.is_empty() { place } else { format!("{place}, from {}", output::plain(&join(origins, " "))) };
    let names: BTreeSet<&String> = ops.iter().filter_map(|op| op.name.as_ref()).collect();
    if names.is_empty() { format!("  ({place})") } else { format!("  ({place}: {})", output::plain(&join(names, " "))) }
}

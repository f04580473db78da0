//! The report of `davit bench --profile`: each dispatch's time, and the source ops that it computes.

use std::collections::{BTreeMap, BTreeSet};

use davit_compiler::File;
use davit_compiler::origins::Origins;
use davit_driver::Format;
use davit_ir::hal::{Command, Function, Kernel};
use davit_ir::text::join;
use davit_ir::{Location, Result};
use davit_runtime::vm::Profile;
use serde::Serialize;

use super::milliseconds;
use crate::compiler::{StartCore, survey};
use crate::output;

/// A dispatch, a copy or a bind.
#[derive(Serialize)]
pub struct Dispatch {
    /// Its number in `--emit hal`.
    command: usize,
    kernel: Option<u32>,
    name: String,
    tiles: u64,
    /// In one call of the entry point: how often it runs, and for how long in all.
    runs: f64,
    ms: f64,
    ops: Vec<SourceOp>,
}

#[derive(Serialize)]
struct SourceOp {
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

/// `profile` covers `calls` calls.
pub fn dispatches(
    (kernels, function): (&[Kernel], &Function),
    profile: &Profile,
    calls: usize,
    model: &File,
    core: StartCore,
) -> Result<Vec<Dispatch>> {
    let text = if model.format() == Format::Text { &*model.bytes } else { &[] };
    let origins = Origins::new(text);
    let nodes = survey(core, model)?.map(|onnx| onnx.nodes).unwrap_or_default();
    let source_op = |&Location { line, column }: &Location| {
        let rest = origins.lines.get(line as usize - 1).and_then(|text| text.get((column as usize).wrapping_sub(1)..));
        let (op, node) = nodes.get(line as usize - 1).cloned().unzip();
        SourceOp { line, column, name: op.or(rest.and_then(op_name)), node, origin: origins.of(line) }
    };
    let dispatch = |(command, (what, &(runs, time))): (usize, (&Command, &(u64, _)))| {
        let (kernel, name, tiles, origins) = match what {
            Command::Dispatch { kernel, origins, tiles, .. } => {
                let found = &kernels[*kernel as usize];
                (Some(*kernel), found.name.clone(), tiles.or(found.tiles).unwrap_or(0), &origins[..])
            }
            Command::Copy { .. } => (None, "copy".into(), 1, &[][..]),
            Command::Bind { .. } => (None, "bind".into(), 1, &[][..]),
            _ => return None,
        };
        let ops = origins.iter().filter(|origin| origin.is_known()).map(source_op).collect();
        let (runs, ms) = (runs as f64 / calls as f64, milliseconds(time) / calls as f64);
        Some(Dispatch { command, kernel, name, tiles, runs, ms, ops })
    };
    Ok(function.commands.iter().zip(&profile.commands).enumerate().filter_map(dispatch).collect())
}

/// The `add` of `%0 = stablehlo.add %a, %b`.
fn op_name(text: &[u8]) -> Option<String> {
    let start = String::from_utf8_lossy(&text[..text.len().min(200)]);
    let mut words = start.split(|c: char| !c.is_ascii_alphanumeric() && !"%._".contains(c));
    let word = words.find(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()))?;
    word.rsplit('.').next().map(String::from)
}

/// The dispatches in order, and then, if any share a kernel, the kernels from the slowest down.
pub fn table(dispatches: &[Dispatch]) -> String {
    let total: f64 = dispatches.iter().map(|dispatch| dispatch.ms).sum();
    let row = |ms: f64, runs: f64, of: &Dispatch| {
        let kernel = of.kernel.map_or("-".into(), |kernel| kernel.to_string());
        let (share, name) = (100.0 * ms / total.max(f64::MIN_POSITIVE), output::plain(&of.name));
        format!("{ms:10.4} {share:6.1} {runs:6.0} {:7} {kernel:>6}  {name}{}\n", of.tiles, sources(&of.ops))
    };
    let heading = |title| format!("{:>10} {:>6} {:>6} {:>7} {:>6}  {title}\n", "ms", "%", "runs", "tiles", "kernel");
    let mut text = heading("by dispatch");
    let mut kernels: BTreeMap<(Option<u32>, &str), (f64, f64, &Dispatch)> = BTreeMap::new();
    for dispatch in dispatches {
        text += &row(dispatch.ms, dispatch.runs, dispatch);
        let sums = kernels.entry((dispatch.kernel, &dispatch.name)).or_insert((0.0, 0.0, dispatch));
        (sums.0, sums.1) = (sums.0 + dispatch.ms, sums.1 + dispatch.runs);
    }
    if kernels.len() < dispatches.len() {
        let mut kernels: Vec<_> = kernels.into_values().collect();
        kernels.sort_by(|a, b| b.0.total_cmp(&a.0));
        text += &format!("\n{}", heading("by kernel"));
        text.extend(kernels.into_iter().map(|(ms, runs, first)| row(ms, runs, first)));
    }
    text + "\n"
}

/// Such as `  (lines 4-9, from net.py:7: add dot_general)`, or `  (nodes /fc/MatMul to /fc/Add: Add MatMul)`.
fn sources(ops: &[SourceOp]) -> String {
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

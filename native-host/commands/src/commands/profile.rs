//! The report of `davit bench --profile`: each dispatch's time, and the source ops that it computes.

use std::collections::BTreeMap;

use davit_compiler::File;
use davit_ir::Result;
use davit_ir::hal::{Command, Function, Kernel};

use davit_runtime::vm::Profile;
use serde::Serialize;

use super::milliseconds;
use super::source_ops::{SourceOp, finder, sources};
use crate::compiler::StartCore;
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

/// `profile` covers `calls` calls.
pub fn dispatches(
    (kernels, function): (&[Kernel], &Function),
    profile: &Profile,
    calls: usize,
    model: &File,
    core: StartCore,
) -> Result<Vec<Dispatch>> {
    let source_ops = finder(model, core)?;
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
        let ops = source_ops(origins);
        let (runs, ms) = (runs as f64 / calls as f64, milliseconds(time) / calls as f64);
        Some(Dispatch { command, kernel, name, tiles, runs, ms, ops })
    };
    Ok(function.commands.iter().zip(&profile.commands).enumerate().filter_map(dispatch).collect())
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

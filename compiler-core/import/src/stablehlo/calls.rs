//! Checks the calls under an entry point before any is inlined: that each has a callee, that none recurses, and that
//! the result will be of bounded size. A few lines of text can otherwise spell more ops than memory holds.

use std::collections::BTreeMap;

use davit_ir::tensor::{Builder, check_depth};
use davit_ir::{Diagnostic, Result};

use super::syntax::{Attribute, Elements, Module, Operation, Region};

/// The most ops of an entry point once its calls are inlined. An op counts for more if it is very long.
const MAX_OPS: u64 = 1_000_000;

/// How many operands, results and attributes count as one more op.
const VALUES_PER_OP: usize = 16;

/// How many bytes of a constant that is written out in decimal count as one more op.
const BYTES_PER_OP: usize = 1024;

/// The most values that an entry point's ops may be decomposed into.
const MAX_VALUES: usize = 4 * MAX_OPS as usize;

pub fn check(module: &Module, entry: &str) -> Result<()> {
    if (Sizes { module, known: BTreeMap::new() }).function(entry, 0)? > MAX_OPS {
        let message = format!("with its calls inlined, `{entry}` has more ops than the limit of {MAX_OPS}");
        return Err(Diagnostic::limit(message).at(module.functions[entry].location));
    }
    Ok(())
}

/// The limits that can only be checked while inlining.
pub fn check_progress(b: &Builder, depth: usize) -> Result<()> {
    if b.value_count() > MAX_VALUES {
        return Err(Diagnostic::limit(format!("the program decomposes into more ops than the limit of {MAX_VALUES}")));
    }
    check_depth(depth)
}

fn weight(op: &Operation) -> usize {
    let bytes = match op.attributes.get("value") {
        Some(Attribute::Elements(_, Elements::Listed(bytes))) => bytes.len(),
        _ => 0,
    };
    1 + (op.operands.len() + op.results.len() + op.attributes.0.len()) / VALUES_PER_OP + bytes / BYTES_PER_OP
}

struct Sizes<'a> {
    module: &'a Module<'a>,
    /// None for a function that is still being measured.
    known: BTreeMap<&'a str, Option<u64>>,
}

impl<'a> Sizes<'a> {
    fn function(&mut self, name: &'a str, depth: usize) -> Result<u64> {
        if let Some(size) = self.known.get(name) {
            return size
                .ok_or_else(|| Diagnostic::unsupported(format!("`{name}` is recursive, so it cannot be inlined")));
        }
        let function = self.module.functions.get(name);
        let function = function.ok_or_else(|| Diagnostic::invalid(format!("the function `{name}` is not defined")))?;
        self.known.insert(name, None);
        let size = self.region(&function.body, depth)?;
        self.known.insert(name, Some(size));
        Ok(size)
    }

    fn region(&mut self, region: &'a Region, depth: usize) -> Result<u64> {
        check_depth(depth)?;
        let mut size = ((region.params.len() + region.results.len()) / VALUES_PER_OP) as u64;
        for op in &region.ops {
            size += weight(op) as u64;
            for inner in &op.regions {
                size += self.region(inner, depth + 1).map_err(|error| error.at(op.location))?;
            }
            if let Some(callee) = op.callee() {
                size += self.function(callee, depth + 1).map_err(|error| error.at(op.location))?;
            }
        }
        Ok(size.min(MAX_OPS + 1))
    }
}

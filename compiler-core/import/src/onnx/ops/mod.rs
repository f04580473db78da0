//! ONNX's ops, as tables from an op's name to the function that builds it.

mod activation;
mod attention;
mod bounds;
mod control;
mod deformable;
mod elementwise;
mod grams;
mod indexing;
mod layout;
mod loops;
mod loss;
mod microsoft;
mod ml;
pub mod narrow;
mod normalization;
mod packing;
mod preview;
mod product;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod regions;
mod resize;
mod sampling;
mod selection;
mod sequences;
mod shape;
mod signal;
mod slice;
mod turns;
mod window;

use davit_ir::scalar::ScalarOp;
use davit_ir::tensor::{Builder, Value};
use davit_ir::{Diagnostic, Result};

use super::item::{Item, items, tensors};
use super::site::Site;
use crate::decompose::arrays::{apply, float_map, widened};
use crate::decompose::formula::Expr;

#[derive(Clone, Copy)]
pub enum Rule {
    /// One op of the tensor level, over inputs that broadcast.
    Primitive(ScalarOp),
    /// A function of one float.
    Function(fn([Expr; 1]) -> Expr),
    One(fn(&mut Builder, &Site) -> Result<Value>),
    Many(fn(&mut Builder, &Site) -> Result<Vec<Value>>),
    /// An op that may take or give sequences.
    Items(fn(&mut Builder, &Site) -> Result<Vec<Item>>),
    /// An op of several steps, which takes 16-bit floats as f32 so that only its results are rounded.
    Wide(&'static Rule),
}

type Table = &'static [(&'static str, Rule)];

const FAMILIES: [(&str, Table); 26] = [
    ("Arithmetic and logic", elementwise::OPS),
    ("Activations", activation::OPS),
    ("Shapes and constants", shape::OPS),
    ("Rearranging", layout::OPS),
    ("Indexing", indexing::OPS),
    ("Selection", selection::OPS),
    ("Reductions", reduction::OPS),
    ("Products", product::OPS),
    ("Convolution and pooling", window::OPS),
    ("Normalization", normalization::OPS),
    ("Attention", attention::OPS),
    ("Recurrent layers", recurrent::OPS),
    ("Quantization", quantization::OPS),
    ("Packing", packing::OPS),
    ("Resizing", resize::OPS),
    ("Sampling", sampling::OPS),
    ("Regions", regions::OPS),
    ("Signals", signal::OPS),
    ("Losses", loss::OPS),
    ("Random numbers", random::OPS),
    ("Control flow", control::OPS),
    ("Sequences and optionals", sequences::OPS),
    ("Text", grams::OPS),
    ("Previews", preview::OPS),
    ("Classical models", ml::OPS),
    ("ONNX Runtime's own", microsoft::OPS),
];

/// Each family of ONNX ops, with the ops of it that can be imported.
pub fn supported_ops() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.into_iter().map(|(family, table)| (family, table.iter().map(|&(name, _)| name).collect()))
}

pub fn find(op: &str) -> Option<Rule> {
    FAMILIES.iter().flat_map(|(_, table)| *table).find(|(name, _)| *name == op).map(|&(_, rule)| rule)
}

pub fn build(b: &mut Builder, op: &str, site: &Site) -> Result<Vec<Item>> {
    let results = match find(op) {
        Some(Rule::Items(build)) => build(b, site)?,
        _ if site.items.iter().any(Item::is_sequence) => {
            return Err(Diagnostic::unsupported("it cannot take a sequence"));
        }
        _ => items(&delegate(b, op, site)?),
    };
    site.check_all_read().map(|()| results)
}

/// Builds an op as a part of another, which may read more of the attributes.
fn delegate(b: &mut Builder, op: &str, site: &Site) -> Result<Vec<Value>> {
    follow(b, find(op).ok_or_else(|| Diagnostic::unsupported("the op is not supported"))?, site)
}

fn follow(b: &mut Builder, rule: Rule, site: &Site) -> Result<Vec<Value>> {
    Ok(match rule {
        Rule::Primitive(op) => vec![apply(b, op, &site.rest(0)?)?],
        Rule::Function(function) => vec![float_map(b, site.first()?, function)?],
        Rule::One(build) => vec![build(b, site)?],
        Rule::Many(build) => build(b, site)?,
        Rule::Items(build) => tensors(&build(b, site)?)?,
        Rule::Wide(&rule) => {
            let given: Vec<Value> = site.inputs.iter().flatten().copied().collect();
            widened(b, &given, |b, wide| follow(b, rule, &site.with_inputs(wide)))?
        }
    })
}

//! Ops that combine or order elements with a scalar function. They may have several results.

use davit_ir::scalar::{Lambda, Term};
use davit_ir::tensor::{Builder, Op, Padding, Value};
use davit_ir::{DType, Diagnostic, Result, Size, ensure};

use super::elementwise::primitive;
use super::indexing::indexing;
use super::{Site, short};
use crate::declared::Declared;
use crate::decompose::bits::total_order_key;
use crate::decompose::formula::formula;
use crate::decompose::indexing::{scatter, take_along};
use crate::decompose::ordering::{along_last, apply_lambda, top_k, top_k_by};
use crate::decompose::window::{Slide, reduce_window, select_and_scatter};
use crate::stablehlo::syntax::{Attributes, malformed};

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Vec<Value>>> {
    let is_kept = |ty: &&Declared| ty.element.is_plain() || site.declared.iter().any(|own| own.element == ty.element);
    if name != "map" && !site.types.iter().all(is_kept) {
        return Ok(None);
    }
    let results = match name {
        "reduce" => {
            let combiner = combiner(b, site)?;
            let (inputs, inits) = halves(b, site.operands, &combiner)?;
            b.reduce(&inputs, &inits, &site.attributes.integers("dimensions")?, combiner)
        }
        "reduce_window" | "dynamic_reduce_window" => {
            let combiner = combiner(b, site)?;
            let data = site.operands.len().saturating_sub(if name == "reduce_window" { 0 } else { 5 });
            let (inputs, inits) = halves(b, &site.operands[..data], &combiner)?;
            let slides = window(b, site, data)?;
            reduce_window(b, &inputs, &inits, &slides, combiner)
        }
        "select_and_scatter" => {
            let ([x, source, init], [keeps, combiner]) = (site.exactly()?, lambdas(site)?);
            let (source, init) = halves(b, &[source, init], combiner)?;
            let slides = window(b, site, 3)?;
            select_and_scatter(b, [x, source[0], init[0]], &slides, keeps, combiner.clone()).map(|x| vec![x])
        }
        "scatter" => {
            let (combiner, mut operands) = (combiner(b, site)?, site.operands.to_vec());
            ensure!(
                operands.len() % 2 == 1,
                "the operands must be the inputs, the indices, and an update for each input"
            );
            let indices = operands.remove(operands.len() / 2);
            let (targets, updates) = halves(b, &operands, &combiner)?;
            scatter(b, &targets, indices, &updates, &indexing(site.attributes)?, combiner)
        }
        "sort" => {
            let ((&[first], _), [comparator]) = (site.leading()?, lambdas(site)?);
            let axis = site.signed_axis("dimension", -1, b.ty(first).rank())?;
            let less = deinterleaved(comparator.clone(), site)?;
            along_last(b, site.operands, axis, |b, operands| b.op(Op::Sort { less }, operands))
        }
        "map" => {
            let ((&[first], _), [lambda]) = (site.leading()?, lambdas(site)?);
            let results: Vec<DType> = site.declared.iter().map(Declared::dtype).collect();
            lambda.verify(&site.operands.iter().map(|&x| b.dtype(x)).collect::<Vec<_>>(), &results)?;
            apply_lambda(b, lambda, site.operands, &b.shape(first))
        }
        "top_k" | "topk" | "dynamic_top_k" => {
            let (&[x], _) = site.leading()?;
            let k = site.counts(b, 1, "k")?;
            ensure!(k.len() == 1 && site.attributes.word("largest") != Some("false"), "it must take the `k` largest");
            top_k(b, x, k[0])
        }
        _ => return Ok(None),
    };
    results.map(Some)
}

/// Finds the `k` largest or least exactly, as XLA does on a CPU. The second operand is taken from the same places.
pub fn approximate_top_k(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    const KEY: &str = "called_computations";
    let (&[x, other, _, _], _) = site.leading()?;
    let name = site.attributes.get(KEY).and_then(|names| names.as_list().first()?.as_word());
    let body = name.and_then(|name| site.context.module.functions.get(name)).map(|function| &function.body);
    let direction = body.and_then(|body| match &body.ops[..] {
        [only] if body.params.get(..2) == Some(&only.operands) => only.attributes.word("comparison_direction"),
        _ => None,
    });
    let Some(direction @ ("GT" | "LT")) = direction else { return Err(malformed(KEY)) };
    let axis: usize = site.attributes.integer("reduction_dim")?;
    // Without `aggregate_to_topk` the result is declared longer, and any candidates will do that include the best.
    let k = match site.result()?.extents.as_ref().and_then(|extents| *extents.get(axis)?) {
        Some(k) => vec![k.into()],
        None => site.counts(b, 4, "top_k")?,
    };
    ensure!(k.len() == 1 && site.types[0].element.is_plain(), "it must take the `k` best of real numbers");
    let operands = [x, b.conform(other, &b.shape(x), "the operands' extents")?];
    along_last(b, &operands, axis, |b, x| {
        let keys = formula(b, [x[0]], |[x]| if direction == "GT" { total_order_key(x) } else { !total_order_key(x) })?;
        let best = top_k_by(b, x[0], keys, k[0])?;
        Ok(vec![best[0], take_along(b, x[1], best[1], b.ty(x[1]).rank() - 1)?])
    })
}

fn lambdas<'a, const N: usize>(site: &Site<'a>) -> Result<&'a [Lambda; N]> {
    site.lambdas.try_into().map_err(|_| Diagnostic::invalid(format!("the number of regions must be {N}")))
}

/// The op's only region, or the one that `applies stablehlo.add` stands for.
fn combiner(b: &mut Builder, site: &Site) -> Result<Lambda> {
    let Some(name) = site.attributes.word("applies") else { return lambdas(site).map(|[only]| only.clone()) };
    let (dtype, element) = (site.result_dtype()?, site.result()?.element);
    if !element.is_plain() {
        let declared = Declared::fixed(element, &[]).parts();
        let types: Vec<&Declared> = declared.iter().chain(&declared).collect();
        let step = Site { name, types: &types, declared: &declared, attributes: &Attributes::default(), ..*site };
        return b.lambda(&vec![dtype; types.len()], |b, operands| super::build(b, &Site { operands, ..step }));
    }
    let op = short(name).and_then(|name| primitive(name, dtype));
    Ok(Lambda::binary(op.ok_or_else(|| Diagnostic::unsupported(format!("it cannot apply `{name}`")))?, dtype))
}

/// Splits operands in two lists, and promotes both to the combiner's types, which may be wider than theirs.
fn halves(b: &mut Builder, operands: &[Value], combiner: &Lambda) -> Result<(Vec<Value>, Vec<Value>)> {
    let count = combiner.params.len();
    ensure!(count > 0 && count.is_multiple_of(2), "the region must take pairs of arguments");
    ensure!(operands.len() == count, "the region takes {count} arguments, for {} operands", operands.len());
    let promote = |(&x, &to): (&Value, &DType)| {
        let from = b.dtype(x);
        ensure!(from.is_float() == to.is_float() && from.bits() <= to.bits(), "the region takes {to}, not {from}");
        b.convert(x, to)
    };
    let mut first = operands.iter().zip(&combiner.params).map(promote).collect::<Result<Vec<_>>>()?;
    let second = first.split_off(count / 2);
    Ok((first, second))
}

/// A comparator takes two elements of each operand in turn. The tensor level takes one of each, then the other.
fn deinterleaved(mut lambda: Lambda, site: &Site) -> Result<Lambda> {
    let (count, mut places) = (site.operands.len(), Vec::new());
    ensure!(lambda.params.len() == 2 * count, "the region must take two arguments for each operand");
    for parts in site.grouped() {
        let own = places.len() / 2..places.len() / 2 + parts.len();
        places.extend(own.clone().chain(own.map(|place| place + count)));
    }
    let renumber = |number: &mut u32| *number = places.get(*number as usize).map_or(*number, |&place| place as u32);
    for term in &mut lambda.terms {
        if let Term::Apply(_, operands) = term {
            operands.iter_mut().for_each(renumber);
        }
    }
    lambda.results.iter_mut().for_each(renumber);
    lambda.params.clone().into_iter().zip(&places).for_each(|(dtype, &place)| lambda.params[place] = dtype);
    Ok(lambda)
}

/// The window over the first operand. A dynamic op gives it as operands, from position `first` on.
fn window(b: &mut Builder, site: &Site, first: usize) -> Result<Vec<Slide>> {
    let sizes = site.counts(b, first, "window_dimensions")?;
    let mut list = |offset: usize, key| site.numbers(b, first + offset, key);
    let lists = [list(1, "window_strides")?, list(2, "base_dilations")?, list(3, "window_dilations")?];
    slides(b.ty(site.operands[0]).rank(), &sizes, lists, site.list(b, first + 4, "padding")?)
}

/// Joins lists of sizes, strides, the operand's dilations and the window's, and pairs of edges. An empty list is
/// the default.
pub fn slides(rank: usize, sizes: &[Size], lists: [Vec<u64>; 3], edges: Vec<Size>) -> Result<Vec<Slide>> {
    let fits = lists.iter().map(Vec::len).chain([sizes.len()]).all(|length| [0, rank].contains(&length))
        && [0, 2 * rank].contains(&edges.len());
    ensure!(fits, "the window's attributes must each cover {rank} axes");
    let slide = |axis: usize| {
        let size = sizes.get(axis).copied().unwrap_or(Size::ONE);
        let [stride, spread, dilation] = lists.each_ref().map(|list| list.get(axis).copied().unwrap_or(1));
        let [low, high] = [0, 1].map(|side| edges.get(2 * axis + side).copied().unwrap_or_default());
        ensure!(spread > 0, "dilations must be positive");
        Ok(Slide { size, stride, dilation, reversed: false, padding: Padding { low, high, interior: spread - 1 } })
    };
    (0..rank).map(slide).collect()
}

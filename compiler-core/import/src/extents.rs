//! Decides the extents of an entry point's inputs, from what the model declares and what the request asks for.
//!
//! A request may ask for several entry points: a list of extents for a dimension makes one for each, and so does giving
//! an input's shape several times. A dimension's name is only a hint, since files reuse names for extents that differ.
//! What nothing fixes stays open, within the request's bounds.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::order::{distinct, tree};
use davit_ir::size::MAX_OPEN;
use davit_ir::text::{join, list, option};
use davit_ir::{Diagnostic, Extent, OpenExtent, Result, Size, ensure};

use crate::Request;
use crate::bind::{Input, few};
use crate::declared::Declared;

const MAX_ENTRY_POINTS: usize = 256;

/// Whole shapes, by the position of their input.
pub type Shapes<'r> = BTreeMap<usize, &'r [u64]>;

/// Those of an entry point's inputs.
pub type Types = Vec<Declared>;

type Named<'r> = BTreeMap<&'r str, u64>;

/// For each entry point, the type of each input. `given` decides only what nothing else does.
pub fn choose(request: &Request, inputs: &[Input], asked: &[(usize, &[u64])], given: &Shapes) -> Result<Vec<Types>> {
    let (mut entries, dims) = (Vec::new(), combinations(request, inputs)?);
    for shapes in rounds(inputs, asked)? {
        let hints = hints(inputs, &shapes);
        for dims in &dims {
            let ty = |(n, input): (usize, &Input)| {
                let ty = named(input, &input.ty, dims);
                // An input that is fully known is checked when it is passed.
                match shapes.get(&n).or(given.get(&n).filter(|_| ty.shape().is_none())) {
                    Some(shape) => whole(input, &ty, shape),
                    None => Ok(named(input, &ty, &hints)),
                }
            };
            add(&mut entries, inputs.iter().enumerate().map(ty).collect::<Result<_>>()?)?;
        }
    }
    Ok(entries)
}

fn add<T: PartialEq>(entries: &mut Vec<T>, entry: T) -> Result<()> {
    if !entries.contains(&entry) {
        entries.push(entry);
    }
    if entries.len() > MAX_ENTRY_POINTS {
        return Err(Diagnostic::limit(format!("the dimensions make more than {MAX_ENTRY_POINTS} entry points")));
    }
    Ok(())
}

/// `ty`, with the extents of the input's dimensions that have these names.
fn named(input: &Input, ty: &Declared, extents: &Named) -> Declared {
    let mut ty = ty.clone();
    for (axis, extent) in ty.extents.iter_mut().flatten().enumerate() {
        *extent = extent.or_else(|| input.names(axis).iter().find_map(|name| extents.get(&name[..]).copied()));
    }
    ty
}

fn whole(Input { name, location, .. }: &Input, ty: &Declared, shape: &[u64]) -> Result<Declared> {
    let misfit =
        || Diagnostic::invalid(format!("the input `{name}` is {ty}, so its shape cannot be [{}]", list(shape)));
    if ty.admits_shape(shape) { Ok(Declared::fixed(ty.element, shape)) } else { Err(misfit().at(*location)) }
}

/// Pairs the first shape of each input with the others' first, and so on. An input's only shape goes with all.
fn rounds<'r>(inputs: &[Input], asked: &[(usize, &'r [u64])]) -> Result<Vec<Shapes<'r>>> {
    let mut lists: BTreeMap<usize, Vec<&[u64]>> = BTreeMap::new();
    asked.iter().for_each(|&(position, shape)| lists.entry(position).or_default().push(shape));
    let count = lists.values().map(Vec::len).max().unwrap_or(1);
    for (&position, shapes) in &lists {
        let (name, own) = (&inputs[position].name, shapes.len());
        ensure!(own == 1 || own == count, "{own} shapes for `{name}` cannot be paired with {count} for another input");
    }
    let round = |n: usize| lists.iter().map(|(&position, shapes)| (position, shapes[n % shapes.len()])).collect();
    Ok((0..count).map(round).collect())
}

/// The extents that whole shapes give to names, where they agree.
fn hints<'a>(inputs: &[Input<'a>], shapes: &Shapes) -> Named<'a> {
    let mut found: BTreeMap<&str, BTreeSet<u64>> = BTreeMap::new();
    for (name, &extent) in shapes.iter().flat_map(|(&position, shape)| inputs[position].dims.iter().zip(*shape)) {
        name.iter().filter(|name| **name != "?").for_each(|name| _ = found.entry(name).or_default().insert(extent));
    }
    found
        .into_iter()
        .filter(|(_, extents)| extents.len() == 1)
        .filter_map(|(name, all)| Some((name, *all.first()?)))
        .collect()
}

/// Every combination of the extents that are asked for. Two lists for one name are one list.
fn combinations<'r>(request: &'r Request, inputs: &[Input]) -> Result<Vec<Named<'r>>> {
    let (mut choices, mut done) = (vec![Named::new()], BTreeSet::new());
    let known = names(inputs);
    for (name, _) in request.dims.iter().filter(|(name, _)| known.contains(name) && done.insert(name.clone())) {
        let extents = request.dims.iter().filter(|(other, _)| other == name).flat_map(|(_, extents)| extents);
        let mut next = Vec::new();
        for (mut choice, &extent) in choices.iter().flat_map(|choice| extents.clone().map(|n| (choice.clone(), n))) {
            choice.insert(name, extent);
            add(&mut next, choice)?;
        }
        ensure!(!next.is_empty(), "no extent is given for the dimension `{name}`");
        choices = next;
    }
    Ok(choices)
}

/// Every name of an open axis of these inputs.
pub fn names(inputs: &[Input]) -> BTreeSet<String> {
    tree(inputs.iter().flat_map(|input| input.open_axes().flat_map(|axis| input.names(axis))))
}

/// Refuses an extent or bounds for a dimension that no input has.
pub fn check_names(request: &Request, inputs: &[Input]) -> Result<()> {
    let (known, bounded) = (names(inputs), request.bounds.iter().map(|(name, ..)| name));
    let Some(name) = request.dims.iter().map(|(name, _)| name).chain(bounded).find(|name| !known.contains(*name))
    else {
        return Ok(());
    };
    let labels = distinct(inputs.iter().flat_map(|input| input.open_axes().map(|axis| input.label(axis))));
    let help = format!("its named dimensions are {}", few(labels.iter()));
    Err(Diagnostic::invalid(format!("the model has no dimension `{name}`")).help(help))
}

/// An axis of an input, within all the bounds that the request has for it. It stays open unless it is `chosen`.
pub fn bounded(request: &Request, input: &Input, axis: usize, chosen: Option<u64>) -> Result<Extent> {
    let (names, name) =
        (if input.open_axes().any(|open| open == axis) { input.names(axis) } else { Vec::new() }, input.label(axis));
    let bounds = request.bounds.iter().filter(|(name, ..)| names.contains(name));
    let (min, max) = bounds.fold((0, u64::MAX), |(min, max), &(_, low, high)| (min.max(low), max.min(high)));
    ensure!(min <= max, "the bounds of the dimension `{name}` leave it no extent");
    if let Some(extent) = chosen.or((min == max).then_some(min)) {
        let input = &input.name;
        ensure!(
            (min..=max).contains(&extent),
            "the dimension `{name}` of the input `{input}` is {extent}, outside its bounds {min}..{max}"
        );
        return Ok(Extent::Fixed(extent));
    }
    if min > MAX_OPEN {
        return Err(Diagnostic::limit(format!("the open dimension `{name}` exceeds the limit of {MAX_OPEN}")));
    }
    Ok(Extent::Open(OpenExtent { name, min, max: max.min(MAX_OPEN), from_data: false }))
}

/// Says that an op cannot be built while these sizes are open, and how to fix them.
pub fn refusal(message: String, sizes: &[Size]) -> Diagnostic {
    if sizes.iter().any(|size| size.is_late()) {
        return Diagnostic::unsupported(message).help("that size depends on data");
    }
    let labels = distinct(sizes.iter().flat_map(|size| size.symbols()).map(|symbol| &symbol.label));
    let example = join(labels.iter().map(|label| option("--dim", label, "N")), " ");
    Diagnostic::unsupported(message).help(format!("give the extents that it depends on, as in `{example}`"))
}

/// A size that an op needs as a number. `what` names it for the error.
pub fn fixed(size: Size, what: &str) -> Result<u64> {
    ensure!(!size.is_below(0), "{what} cannot be {size}");
    size.fixed().ok_or_else(|| refusal(format!("{what} must be known when compiling, but is {size}"), &[size]))
}

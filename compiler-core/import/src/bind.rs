//! Decides what each input of an entry point is: a weight, or a parameter whose extents may be open.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::order::{distinct, tree};
use davit_ir::size::MAX_OPEN;
use davit_ir::tensor::{Builder, Value};
use davit_ir::text::{list, option};
use davit_ir::{
    Constant, Diagnostic, Element, Extent, Location, ModelType, OpenExtent, Result, Sources, TensorType, ensure,
};

use crate::data::load_if_scalar;
use crate::declared::Declared;
use crate::extents::Types;
use crate::{OpenPort, Outline, Request, Weight, extents};

pub struct Input<'a> {
    pub name: String,
    pub ty: Declared,
    /// The name of each dimension that has one. It may be empty if none has.
    pub dims: Vec<Option<&'a str>>,
    pub location: Location,
}

impl Input<'_> {
    /// The axes whose extents the model does not give.
    pub fn open_axes(&self) -> impl Iterator<Item = usize> {
        self.ty.extents.iter().flatten().enumerate().filter(|(_, extent)| extent.is_none()).map(|(axis, _)| axis)
    }

    /// What a request may call an axis: by its place, and by the model's name for it.
    pub fn names(&self, axis: usize) -> Vec<String> {
        let own = self.dims.get(axis).copied().flatten().map(String::from);
        [format!("{}.{axis}", self.name)].into_iter().chain(own).collect()
    }

    /// What messages call an axis.
    pub fn label(&self, axis: usize) -> String {
        self.names(axis).into_iter().rfind(|name| name != "?").unwrap_or_default()
    }
}

pub enum Binding<'r> {
    Weight(&'r Weight),
    /// As it is stored.
    Parameter(TensorType<Extent>),
}

impl Weight {
    /// As an input with such elements is stored.
    pub(crate) fn value(&self, b: &mut Builder, sources: &dyn Sources, wanted: Element) -> Result<Value> {
        let Constant { data, .. } = load_if_scalar(sources, &self.constant)?;
        let stored = b.constant(Constant { ty: self.type_for(wanted).storage(), data })?;
        b.convert(stored, wanted.storage())
    }

    /// Bytes without a meaning take the `wanted` one, if NumPy lacks it.
    fn type_for(&self, wanted: Element) -> ModelType {
        let is_opaque = matches!(wanted, Element::Minifloat(_) | Element::Short { .. });
        let element = self.element.unwrap_or(if is_opaque { wanted } else { Element::Plain(self.constant.ty.dtype) });
        ModelType::stored_as(element, &self.constant.ty)
    }
}

/// A weight's file, and its position there.
type Place = (usize, usize);

/// Binds the inputs of each entry point in turn, and keeps track of what in the request has found a use.
pub struct Binder<'r> {
    request: &'r Request,
    used_weights: BTreeSet<Place>,
    used_shapes: BTreeSet<&'r str>,
    input_names: Vec<String>,
    /// The notes on weights of another precision.
    conversions: BTreeSet<String>,
}

impl<'r> Binder<'r> {
    pub fn new(request: &'r Request) -> Binder<'r> {
        let (used_weights, used_shapes, input_names, conversions) = Default::default();
        Binder { request, used_weights, used_shapes, input_names, conversions }
    }

    /// The bindings of each of the entry points that the request makes of one function.
    pub fn bind(&mut self, inputs: &[Input]) -> Result<Vec<Vec<Binding<'r>>>> {
        let (weights, entries) = self.choose(inputs)?;
        let binding = |((input, weight), ty): ((&Input, &Option<Place>), &Declared)| match *weight {
            Some((file, tensor)) => Ok(Binding::Weight(&self.request.weights[file].tensors[tensor])),
            None => parameter(self.request, input, ty).map_err(|error| error.at(input.location)),
        };
        entries.iter().map(|types| inputs.iter().zip(&weights).zip(types).map(binding).collect()).collect()
    }

    /// As [`Binder::bind`], but an extent stays open unless all entry points have it.
    pub fn outline(&mut self, name: String, inputs: &[Input], outputs: Vec<OpenPort>) -> Result<Outline> {
        let (weights, entries) = self.choose(inputs)?;
        let positions: Vec<u32> = (0..).zip(&weights).filter(|(_, weight)| weight.is_none()).map(|(n, _)| n).collect();
        let port = |&n: &u32| {
            let types = entries.iter().map(|types| types[n as usize].clone());
            let (input, ty) = (&inputs[n as usize], types.reduce(Declared::common).expect("there is an entry"));
            let axes = ty.extents.iter().flatten().enumerate().filter(|(_, extent)| extent.is_none());
            let named = |(axis, _)| OpenExtent { name: input.label(axis), min: 0, max: MAX_OPEN, from_data: false };
            OpenPort { open: axes.map(named).collect(), ..OpenPort::new(input.name.clone(), &ty) }
        };
        let weight_files = distinct(weights.iter().flatten().map(|&(file, _)| file));
        let inputs = positions.iter().map(port).collect();
        Ok(Outline { name, inputs, outputs, positions, weight_files, unsupported: Vec::new() })
    }

    /// Each input's weight if it has one, and its type in each entry point.
    fn choose(&mut self, inputs: &[Input]) -> Result<(Vec<Option<Place>>, Vec<Types>)> {
        let mut positions: BTreeMap<String, usize> = tree((0..inputs.len()).map(|n| (format!("arg{n}"), n)));
        positions.extend(inputs.iter().map(|input| input.name.clone()).zip(0..));
        self.input_names.extend(inputs.iter().map(|input| input.name.clone()));
        let weights = self.weights(inputs, &positions)?;
        let mut asked = Vec::new();
        for (name, shape) in self.request.shapes.iter().filter(|(name, _)| positions.contains_key(name)) {
            self.used_shapes.insert(name);
            asked.push((positions[name], &shape[..]));
        }
        let entries = extents::choose(self.request, inputs, &asked, &given_shapes(self.request, &positions, &weights))?;
        Ok((weights, entries))
    }

    /// The weight of each input: the tensor of its own name, or else the one whose path its name spells.
    fn weights(&mut self, inputs: &[Input], positions: &BTreeMap<String, usize>) -> Result<Vec<Option<Place>>> {
        let files = &self.request.weights;
        let places = files.iter().enumerate().flat_map(|(f, file)| (0..file.tensors.len()).map(move |t| (f, t)));
        let mut spare: Vec<Place> = places.collect();
        let mut bound: Vec<Option<Place>> = vec![None; inputs.len()];
        let paths = [Spelling::Path, Spelling::Boxed].map(|spelling| [0, 1, 2].map(spelling));
        for &spelling in [Spelling::Exact].iter().chain(paths.as_flattened()) {
            let mut paths: BTreeMap<Vec<&str>, Vec<usize>> = BTreeMap::new();
            for (position, input) in inputs.iter().enumerate().filter(|&(position, _)| bound[position].is_none()) {
                paths.entry(spelling.path(&input.name)).or_default().push(position);
            }
            paths.remove(&Vec::new());
            for (f, t) in std::mem::take(&mut spare) {
                let (file, weight @ Weight { name, .. }) = (&files[f].name, &files[f].tensors[t]);
                let matches = match spelling {
                    Spelling::Exact => positions.get(name).map(std::slice::from_ref),
                    _ => paths.get(&Spelling::Path(0).path(name)).map(Vec::as_slice),
                };
                let Some(matches @ &[position, ..]) = matches else {
                    spare.push((f, t));
                    continue;
                };
                let Input { name: input, ty, .. } = &inputs[position];
                let rivals = || few(matches.iter().map(|&position| &inputs[position].name));
                ensure!(matches.len() == 1, "`{name}` in {file} could bind any of the inputs {}", rivals());
                let own = weight.type_for(ty.element);
                let fits =
                    (own.element == ty.element || converts(own.element, ty.element)) && ty.admits_shape(&own.shape);
                ensure!(fits, "`{name}` in {file} is {own}, but the input `{input}` is {ty}");
                if own.element != ty.element {
                    self.conversions
                        .insert(format!("{file} has weights of {} that were converted to {}", own.element, ty.element));
                }
                let earlier = bound[position].replace((f, t));
                ensure!(earlier.is_none(), "`{name}` in {file} is a second weight for the input `{input}`");
            }
        }
        self.used_weights.extend(bound.iter().flatten());
        Ok(bound)
    }

    /// Refuses a request with parts that no entry point used, or gives notes on those that may be left over.
    pub fn finish(self) -> Result<Vec<String>> {
        let inputs = format!("the model's inputs are {}", few(self.input_names.iter()));
        if let Some((name, _)) = self.request.shapes.iter().find(|(name, _)| !self.used_shapes.contains(&name[..])) {
            return Err(Diagnostic::invalid(format!("a shape is given for `{name}`, which is no input")).help(inputs));
        }
        let mut notes = Vec::from_iter(self.conversions);
        for (f, file) in self.request.weights.iter().enumerate() {
            let spare = file.tensors.iter().zip(0..).filter(|&(_, t)| !self.used_weights.contains(&(f, t)));
            let spare: Vec<&String> = spare.map(|(weight, _)| &weight.name).collect();
            let names = few(spare.iter().copied());
            if spare.len() == file.tensors.len() {
                let message = format!("{} binds no input: its tensors are {names}", file.name);
                return Err(Diagnostic::invalid(message).help(inputs));
            }
            if !spare.is_empty() {
                notes.push(format!("{} has tensors that bind no input: {names}", file.name));
            }
        }
        Ok(notes)
    }
}

/// Checkpoints come in every precision, so floats convert to floats.
fn converts(from: Element, to: Element) -> bool {
    from.storage().is_float() && to.storage().is_float() && from.parts() == to.parts()
}

#[derive(Clone, Copy)]
enum Spelling {
    Exact,
    /// By parts, less this many at the front: the name of JAX's argument, then a key such as Flax's `'params'`.
    Path(usize),
    /// The same, less the `.value` by which a variable of Flax holds its array.
    Boxed(usize),
}

impl Spelling {
    fn path(self, name: &str) -> Vec<&str> {
        let (name, dropped) = match self {
            Spelling::Exact => return Vec::new(),
            Spelling::Path(dropped) => (name, dropped),
            Spelling::Boxed(dropped) => (name.strip_suffix(".value").unwrap_or_default(), dropped),
        };
        let parts = name.split(['.', '/', '[', ']', '\'', '"']).filter(|part| !part.is_empty());
        let path: Vec<&str> = parts.skip(dropped).collect();
        // A lone `bias` is not `params['fc']['bias']`.
        if path.len() < dropped { Vec::new() } else { path }
    }
}

/// The shape of each input that the request is about to pass, by position.
fn given_shapes<'r>(
    request: &'r Request,
    positions: &BTreeMap<String, usize>,
    weights: &[Option<Place>],
) -> BTreeMap<usize, &'r [u64]> {
    let named =
        request.given.iter().filter_map(|given| Some((*positions.get(given.name.as_ref()?)?, &given.shape[..])));
    let named: BTreeMap<usize, &[u64]> = tree(named);
    let free = (0..weights.len()).filter(|position| weights[*position].is_none() && !named.contains_key(position));
    let unnamed = request.given.iter().filter(|given| given.name.is_none()).map(|given| &given.shape[..]);
    tree(free.zip(unnamed).chain(named.clone()))
}

fn parameter<'r>(request: &Request, input: &Input, ty: &Declared) -> Result<Binding<'r>> {
    let Some(chosen) = &ty.extents else {
        return Err(Diagnostic::unsupported(format!("the input `{}` is {ty}, whose rank is unknown", input.name))
            .help(format!("give its shape, as in `{}`", option("--shape", &input.name, "2x3"))));
    };
    let shape = chosen.iter().enumerate().map(|(axis, &extent)| extents::bounded(request, input, axis, extent));
    Ok(Binding::Parameter(ModelType { element: ty.element, shape: shape.collect::<Result<_>>()? }.storage()))
}

/// The [`positions`](davit_ir::Signature::positions) of the inputs that are parameters.
pub fn positions(bindings: &[Binding]) -> Vec<u32> {
    let parameters = (0..).zip(bindings).filter(|(_, binding)| matches!(binding, Binding::Parameter(_)));
    let positions: Vec<u32> = parameters.map(|(position, _)| position).collect();
    if positions.iter().copied().eq(0..positions.len() as u32) { Vec::new() } else { positions }
}

/// The first names of a list that may be long.
pub fn few(names: impl ExactSizeIterator<Item = impl std::fmt::Display>) -> String {
    const SHOWN: usize = 5;
    let (count, shown) = (names.len(), list(names.take(SHOWN).map(|name| format!("`{name}`"))));
    match count {
        0 => "none".to_owned(),
        1..=SHOWN => shown,
        _ => format!("{shown} and {} more", count - SHOWN),
    }
}

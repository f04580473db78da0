//! Reads `--input` specifications, and matches them with an entry point's inputs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use davit_compiler::File;
use davit_compiler::options::{Extents, Options};
use davit_driver::{Format, GivenInput};
use davit_ir::hal::check_shapes;
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Element, Extent, FixedType, ModelType, Port, Result, Signature, ensure};
use davit_runtime::Buffer;

use super::{Array, Tensor, exact, is_float, literal, load, npy, npz, rounded};

use crate::output;

/// One tensor that the user gave.
pub struct Given {
    /// Without a name, it is for the next input that nothing names.
    name: Option<String>,
    /// Where it came from, for messages.
    origin: String,
    array: Array,
}

pub fn read(specifications: &[PathBuf]) -> Result<Vec<Given>> {
    let mut given = Vec::new();
    for specification in specifications {
        given.extend(read_one(specification)?);
    }
    Ok(given)
}

fn read_one(specification: &Path) -> Result<Vec<Given>> {
    let named = split(specification).filter(|(before, _)| literal::parse_type(before).is_none());
    let Some((name, rest)) = named else { return read_unnamed(specification) };
    let mut given = read_unnamed(rest).map_err(|error| error.within(format!("--input `{name}`")))?;
    ensure!(given.len() == 1, "{} holds {} arrays, and the name `{name}` needs one", rest.display(), given.len());
    given[0].name = Some(name.to_owned());
    Ok(given)
}

/// What is on each side of the first `=`, unless that is part of the path of a file.
fn split(specification: &Path) -> Option<(&str, &Path)> {
    let bytes = specification.as_os_str().as_bytes();
    let at = bytes.iter().position(|&byte| byte == b'=').filter(|_| !specification.exists())?;
    Some((str::from_utf8(&bytes[..at]).ok()?, OsStr::from_bytes(&bytes[at + 1..]).as_ref()))
}

fn read_unnamed(specification: &Path) -> Result<Vec<Given>> {
    let typed = split(specification).and_then(|(ty, values)| Some((literal::parse_type(ty)?, values)));
    let Some((ty, values)) = typed else { return read_file(specification) };
    let origin = format!("the literal {ty}");
    let array = literal::parse(ty, &values.to_string_lossy())?;
    Ok(vec![Given { name: None, origin, array }])
}

fn read_file(path: &Path) -> Result<Vec<Given>> {
    const FORMS: &str = "an input is FILE, NAME=FILE, or a type and values such as 2x2xf32=1,2,3,4 or i64=7";
    let file = File::open(path).map_err(|error| if path.exists() { error } else { error.help(FORMS) })?;
    let in_file = |error: Diagnostic| error.within(&file.name);
    let members = match file.format() {
        Format::Npy => {
            let array = npy::parse(&file.bytes).map_err(in_file)?;
            return Ok(vec![Given { name: None, origin: file.name, array }]);
        }
        Format::Zip => npz::parse(&file.bytes).map_err(in_file)?,
        other => return Err(other.mistaken_for(&file.name, "a .npy or .npz file")),
    };
    let position = |name: &str| name.strip_prefix("arr_").and_then(|number| number.parse::<usize>().ok());
    let (mut numbered, named): (Vec<_>, Vec<_>) = members.into_iter().partition(|(name, _)| position(name).is_some());
    numbered.sort_by_key(|(name, _)| position(name));
    for (expected, (name, _)) in numbered.iter().enumerate() {
        ensure!(position(name) == Some(expected), "{} has `{name}`, but no `arr_{expected}`", file.name);
    }
    let given = |(name, array): (String, Array)| {
        let origin = format!("`{name}` of {}", file.name);
        Given { name: position(&name).is_none().then_some(name), origin, array }
    };
    Ok(numbered.into_iter().chain(named).map(given).collect())
}

pub fn shapes(given: &[Given]) -> Vec<GivenInput> {
    given.iter().map(|tensor| GivenInput { name: tensor.name.clone(), shape: tensor.array.ty.shape.clone() }).collect()
}

/// Gives each input its tensor, in memory that suits kernels.
pub fn bind(given: &[Given], signature: &Signature) -> Result<Vec<Tensor>> {
    in_order(given, signature)?.into_iter().zip(&signature.inputs).map(|(tensor, port)| fit(tensor, port)).collect()
}

/// Whether there is a tensor of the right shape for each input.
pub fn have_shapes(given: &[Given], signature: &Signature) -> bool {
    let admitted = |(tensor, port): (&Given, &Port)| port.admits(&stored(port, &tensor.array.ty.shape).shape);
    in_order(given, signature).is_ok_and(|tensors| tensors.into_iter().zip(&signature.inputs).all(admitted))
}

/// How an input lies in memory, if the model sees it with this shape.
fn stored(port: &Port, shape: &[u64]) -> FixedType {
    ModelType { element: port.element, shape: shape.to_vec() }.storage()
}

/// The tensor for each input.
fn in_order<'a>(given: &'a [Given], signature: &Signature) -> Result<Vec<&'a Given>> {
    let ports = &signature.inputs;
    let described = || match ports.len() {
        0 => "it has no inputs".to_owned(),
        _ => format!(
            "its inputs are {}",
            abridged(ports.iter().map(|port| format!("`{}` ({})", port.name, port.model_type())))
        ),
    };
    let numbers = (0..ports.len()).map(|n| (format!("arg{}", signature.positions.get(n).unwrap_or(&(n as u32))), n));
    let by_name: BTreeMap<String, usize> = numbers.chain(ports.iter().map(|port| port.name.clone()).zip(0..)).collect();

    let mut chosen: Vec<Option<&Given>> = vec![None; ports.len()];
    for (name, tensor) in given.iter().filter_map(|tensor| Some((tensor.name.as_ref()?, tensor))) {
        let unknown = || Diagnostic::invalid(format!("`{}` has no input `{name}`", signature.name)).help(described());
        let earlier = chosen[*by_name.get(name).ok_or_else(unknown)?].replace(tensor);
        ensure!(earlier.is_none(), "input `{name}` is given twice");
    }
    if given.len() != ports.len() {
        let (wanted, found) = (output::count(ports.len(), "input"), given.len());
        let message = format!("`{}` takes {wanted}, and --input gives {found}", signature.name);
        return Err(Diagnostic::invalid(message).help(described()));
    }
    let mut unnamed = given.iter().filter(|tensor| tensor.name.is_none());
    Ok(chosen.into_iter().filter_map(|named| named.or_else(|| unnamed.next())).collect())
}

fn abridged(items: impl ExactSizeIterator<Item = String>) -> String {
    const SHOWN: usize = 8;
    let more = items.len().saturating_sub(SHOWN);
    list(items.take(SHOWN).chain((more > 0).then(|| format!("and {more} more"))))
}

/// NumPy's default types have 64 bits. So such floats are rounded, with a note, and an integer is converted if it fits.
fn fit(Given { origin, array, .. }: &Given, port: &Port) -> Result<Tensor> {
    let (ty, from, to) = (port.model_type(), array.ty.element, port.element);
    let own = if array.is_opaque { format!("{} of opaque bytes", array.ty) } else { array.ty.to_string() };
    let mismatch = format!("input `{}` is {ty}, but {origin} is {own}", port.name);
    // A call checks the bounds of the open extents.
    let differs = |(extent, &given): (&Extent, &u64)| extent.fixed().is_some_and(|only| only != given);
    ensure!(array.ty.shape.len() == ty.shape.len() && !ty.shape.iter().zip(&array.ty.shape).any(differs), "{mismatch}");
    let tensor = |data: &[u8]| Ok(Tensor { ty: stored(port, &array.ty.shape), data: Buffer::copy_of(data)? });
    if array.is_opaque && matches!(to, Element::Minifloat(_) | Element::Short { .. }) || !array.is_opaque && from == to
    {
        return tensor(&array.data);
    }
    let rounds = from.storage() == DType::F64 && is_float(to) && from.parts() == to.parts();
    let is_integer = |element: Element| element.storage().is_integer() && !is_float(element);
    ensure!(rounds || is_integer(from) && is_integer(to) && !array.is_opaque, "{mismatch}");
    let converted = Array::from_fn(ModelType { element: to, shape: array.ty.shape.clone() }, |index| {
        let value = load(from, &array.data, index);
        let fitted = if rounds { Some(rounded(to, value.to_f64())) } else { exact(to, value.to_int()) };
        fitted.ok_or_else(|| Diagnostic::invalid(format!("{mismatch}, and {value} does not fit {to}")))
    })?;
    if rounds {
        output::note(&format!("{origin} was rounded from {from} to {to}"));
    }
    tensor(&converted.data)
}

/// Inputs for timing: floats spread over 0 to 1, and integers at 0, which is a sound index into anything.
/// `options` choose their open extents.
pub fn made_up(signature: &Signature, options: &Options) -> Result<Vec<Tensor>> {
    let value = |element: Element, index: usize| {
        rounded(element, if is_float(element) { (index as f64 * std::f64::consts::SQRT_2).fract() } else { 0.0 })
    };
    let types = signature.inputs.iter().map(|port| chosen_type(port, options)).collect::<Result<Vec<_>>>()?;
    let storage: Vec<FixedType> = types.iter().map(ModelType::storage).collect();
    check_shapes(signature, &Vec::from_iter(storage.iter().map(|ty| &ty.shape[..])))?;
    let tensor = |(ty, stored): (ModelType, FixedType)| {
        let array = Array::from_fn(ty.clone(), |index| Ok(value(ty.element, index)))?;
        Ok(Tensor { ty: stored, data: Buffer::copy_of(&array.data)? })
    };
    types.into_iter().zip(storage).map(tensor).collect()
}

fn chosen_type(port: &Port, options: &Options) -> Result<ModelType> {
    let ModelType { element, shape } = port.model_type();
    if let Some((_, shape)) = options.shapes.iter().find(|(name, _)| *name == port.name && port.fixed().is_none()) {
        return Ok(ModelType { element, shape: shape.clone() });
    }
    let choose = |extent| match extent {
        Extent::Fixed(extent) => Ok(extent),
        Extent::Open(open) => match options.dims.iter().rfind(|(name, _)| *name == open.name) {
            Some((_, Extents::Each(each))) if each.len() == 1 => Ok(each[0]),
            _ => Err(Diagnostic::invalid(format!(
                "input `{}` needs an extent for its dimension `{}`",
                port.name, open.name
            ))
            .help(format!("give the inputs with --input, or choose with `--dim {}=N`", open.name))),
        },
    };
    Ok(ModelType { element, shape: shape.into_iter().map(choose).collect::<Result<_>>()? })
}

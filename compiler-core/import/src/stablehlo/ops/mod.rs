//! Builds each op that has no control flow. A family's `build` gives `None` for an op that is not its own.

mod assertion;
mod callback;
mod complex;
mod constant;
mod contraction;
mod division;
mod elementwise;
mod indexing;
mod narrow;
mod normalization;
mod numerical;
mod reduction;
mod shape;
mod solvers;

pub use callback::is_callback;
use davit_ir::scalar::Lambda;
use davit_ir::tensor::{Builder, Value};

use davit_ir::{DType, Diagnostic, Element, Result, Size, Sources, TensorType, ensure};

use super::syntax::{Attributes, Module, Operation, long_name};
use crate::declared::Declared;
use crate::extents::fixed;

/// Where an op finds the functions and the data that it names.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub module: &'a Module<'a>,
    pub sources: &'a dyn Sources,
}

/// One op, with its operands and regions already built.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub context: Context<'a>,
    /// The op's [`effective_name`].
    pub name: &'a str,
    pub attributes: &'a Attributes<'a>,
    pub operands: &'a [Value],
    /// The operands' types.
    pub types: &'a [&'a Declared],
    /// The results' types.
    pub declared: &'a [Declared],
    pub lambdas: &'a [Lambda],
}

/// The op that `op` stands for. JAX wraps some in a custom call or a composite, to keep them whole.
pub fn effective_name<'a>(op: &Operation<'a>) -> &'a str {
    let wrapped = match op.name {
        "stablehlo.custom_call" => op.attributes.word("call_target_name"),
        "stablehlo.composite" => op.attributes.word("name").filter(|name| {
            name.strip_prefix("chlo.").is_some_and(|name| name == "top_k" || elementwise::is_function(name))
        }),
        _ => None,
    };
    wrapped.unwrap_or(op.name)
}

/// The name without its dialect, if that is one of StableHLO's own.
pub fn short(name: &str) -> Option<&str> {
    name.split_once('.').filter(|(dialect, _)| ["stablehlo", "chlo", "mhlo"].contains(dialect)).map(|(_, name)| name)
}

pub fn takes_lambdas(name: &str) -> bool {
    let with_regions =
        ["reduce", "reduce_window", "dynamic_reduce_window", "select_and_scatter", "scatter", "sort", "map"];
    short(name).is_some_and(|name| with_regions.contains(&name))
}

/// Whether an op only picks and places elements, whatever they mean.
fn is_movement(name: &str) -> bool {
    const MOVEMENTS: &str = "broadcast broadcast_in_dim concatenate gather get_dimension_size pad real_dynamic_slice \
        reshape reverse select slice torch_index_select transpose update_slice";
    MOVEMENTS.split(' ').any(|known| known == name.strip_prefix("dynamic_").unwrap_or(name))
}

/// Ops and custom calls that only say where data lives or how it is grouped.
const IDENTITIES: [&str; 12] = [
    "stablehlo.optimization_barrier",
    "stablehlo.tuple",
    "stablehlo.get_tuple_element",
    "sdy.sharding_constraint",
    "sdy.reshard",
    "tensor.cast",
    "Sharding",
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
];

const APPROXIMATIONS: [&str; 2] = ["ApproxTopK", "stablehlo.dynamic_approx_top_k"];

/// Whether a custom call that stands for no op of StableHLO can be imported.
pub fn is_known_call(target: &str) -> bool {
    [&IDENTITIES[..], &APPROXIMATIONS].concat().contains(&target)
        || is_callback(target)
        || solvers::routine(target).is_some()
}

pub fn build(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    match site.name {
        name if IDENTITIES.contains(&name) => return Ok(site.operands.to_vec()),
        "shape_assertion" => return assertion::require(b, site).map(|()| Vec::new()),
        "stablehlo.constant" | "chlo.constant" | "arith.constant" => return constant::build(b, site),
        name if APPROXIMATIONS.contains(&name) => return reduction::approximate_top_k(b, site),
        name if is_callback(name) => return callback::build(b, site),
        _ => {}
    }
    if let Some(routine) = solvers::routine(site.name) {
        return solvers::build(b, routine, site);
    }
    if let Some(name) = site.name.strip_prefix("chlo.broadcast_") {
        let operands = elementwise::broadcast_operands(b, site)?;
        return build(b, &Site { name: &format!("stablehlo.{name}"), operands: &operands, ..*site });
    }
    let name = short(site.name).ok_or_else(|| refusal(site))?;
    let elements = || site.types.iter().copied().chain(site.declared).map(|ty| ty.element);
    let built = match elements().filter(|element| !element.is_plain()).max_by_key(|element| element.parts()) {
        None => in_families(b, name, site)?,
        // A region's own ops deal with its element types.
        Some(_) if takes_lambdas(site.name) => reduction::build(b, name, site)?,
        Some(Element::Complex(_)) => match numerical::build(b, name, site)? {
            None => complex::build(b, name, site)?,
            built => built,
        },
        Some(_) => narrow::build(b, name, site)?,
    };
    built.ok_or_else(|| match elements().find(|element| !element.is_plain()) {
        Some(element) => Diagnostic::unsupported(format!("the op `{}` is not supported on {element}", site.name)),
        None => refusal(site),
    })
}

fn in_families(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Vec<Value>>> {
    for family in [elementwise::build, shape::build, contraction::build, indexing::build] {
        if let Some(result) = family(b, name, site)? {
            return Ok(Some(vec![result]));
        }
    }
    for family in [reduction::build, normalization::build, numerical::build] {
        if let Some(results) = family(b, name, site)? {
            return Ok(Some(results));
        }
    }
    Ok(None)
}

fn refusal(site: &Site) -> Diagnostic {
    let Some(target) = site.attributes.word("call_target_name") else {
        return Diagnostic::unsupported(format!("the op `{}` is not supported", site.name));
    };
    let error = Diagnostic::unsupported(format!("`stablehlo.custom_call` to `{target}` is not supported"));
    if ["cusolver_", "cublas_", "cusparse_", "cu_", "hip"].iter().any(|library| target.starts_with(library)) {
        return error.help(
            "export for a CPU, with `jax.export.export(f, platforms=['cpu'])`; the result compiles for every target",
        );
    }
    error
}

pub fn static_type(declared: &Declared) -> Result<TensorType> {
    let unknown = || Diagnostic::unsupported(format!("the shape of its result, {declared}, cannot be inferred"));
    Ok(TensorType { dtype: declared.dtype(), shape: Size::all(&declared.shape().ok_or_else(unknown)?) })
}

/// Requires that no size is negative, and gives them in a form in which that can be proved.
fn nonnegative(b: &mut Builder, sizes: Vec<Size>, role: &str) -> Result<Vec<Size>> {
    let check = |size: Size| {
        ensure!(!size.is_below(0), "{size} is out of range in `{role}`");
        b.require_at_most(0, size, &format!("there is a negative number in `{role}`")).map(|()| b.known(size.max(0)))
    };
    sizes.into_iter().map(check).collect()
}

impl Site<'_> {
    /// The operands, of which there must be `N`.
    fn exactly<const N: usize>(&self) -> Result<[Value; N]> {
        self.operands.try_into().map_err(|_| Diagnostic::invalid(format!("the number of operands must be {N}")))
    }

    /// The parts of each operand.
    fn grouped(&self) -> Vec<&[Value]> {
        let whole = self.types.iter().enumerate().filter(|(_, ty)| !ty.imaginary);
        whole.filter_map(|(first, ty)| self.operands.get(first..first + ty.element.parts())).collect()
    }

    /// The parts of each operand, of which there must be `N`.
    fn tensors<const N: usize>(&self) -> Result<[&[Value]; N]> {
        self.grouped().try_into().map_err(|_| Diagnostic::invalid(format!("the number of operands must be {N}")))
    }

    /// Builds the same op on operands of plain types.
    fn build_plain(&self, b: &mut Builder, operands: &[Value], declared: &[Declared]) -> Result<Vec<Value>> {
        let types: Vec<_> = operands.iter().map(|&x| Declared::new(Element::Plain(b.dtype(x)), None)).collect();
        build(b, &Site { operands, types: &types.iter().collect::<Vec<_>>(), declared, ..*self })
    }

    /// The first `N` operands, and the rest.
    fn leading<const N: usize>(&self) -> Result<(&[Value; N], &[Value])> {
        let missing = || Diagnostic::invalid(format!("the number of operands must be at least {N}"));
        self.operands.split_first_chunk().ok_or_else(missing)
    }

    fn result(&self) -> Result<&Declared> {
        self.declared.first().ok_or_else(|| Diagnostic::invalid("the op must have a result"))
    }

    fn result_dtype(&self) -> Result<DType> {
        Ok(self.result()?.dtype())
    }

    fn result_type(&self) -> Result<TensorType> {
        static_type(self.result()?)
    }

    /// The integers in an operand that decides a shape, and so must follow from the shapes of the inputs.
    fn sizes(&self, b: &Builder, operand: Value, role: &str) -> Result<Vec<Size>> {
        ensure!(!b.dtype(operand).is_float(), "{role} cannot be {}", b.ty(operand));
        b.sizes(operand)
            .ok_or_else(|| Diagnostic::unsupported(format!("{role} depends on data, and must be known when compiling")))
    }

    /// Those in an operand that is a shape.
    fn extents(&self, b: &mut Builder, operand: Value, role: &str) -> Result<Vec<Size>> {
        self.sizes(b, operand, role).and_then(|sizes| nonnegative(b, sizes, role))
    }

    /// The list that a `dynamic_` op takes as operand `position`, and its static twin as the attribute `key`.
    fn list(&self, b: &Builder, position: usize, key: &str) -> Result<Vec<Size>> {
        match self.operands.get(position) {
            Some(&operand) => self.sizes(b, operand, long_name(key)),
            None => self.attributes.integers(key),
        }
    }

    /// A [list](Site::list) of extents or positions.
    fn counts(&self, b: &mut Builder, position: usize, key: &str) -> Result<Vec<Size>> {
        self.list(b, position, key).and_then(|sizes| nonnegative(b, sizes, long_name(key)))
    }

    /// A [list](Site::list) of strides or the like, which must be the same in every call.
    fn numbers(&self, b: &mut Builder, position: usize, key: &str) -> Result<Vec<u64>> {
        self.counts(b, position, key)?.into_iter().map(|size| fixed(size, &format!("`{}`", long_name(key)))).collect()
    }

    /// An axis that counts from the end if it is negative.
    fn signed_axis(&self, key: &str, default: i64, rank: usize) -> Result<usize> {
        let axis = self.attributes.integer_or(key, default)?;
        let counted = if axis < 0 { axis + rank as i64 } else { axis };
        ensure!((0..=rank as i64).contains(&counted), "`{key}` cannot be {axis} at rank {rank}");
        Ok(counted as usize)
    }
}

//! Calls back to Python. One without results, such as a debug print, is left out. Any other fails the call that reaches
//! it, so a path that only reports an error costs nothing.

use davit_ir::Result;
use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Builder, Value};

use super::{Site, static_type};

pub fn is_callback(target: &str) -> bool {
    target.starts_with("xla_") && target.contains("_python_") && target.ends_with("_callback")
}

pub fn build(b: &mut Builder, site: &Site) -> Result<Vec<Value>> {
    if !site.declared.is_empty() {
        b.forbid(&format!("it reaches a callback to Python, at line {} of the model", b.location.line));
    }
    let shapes: Vec<usize> = site.attributes.integers("indices_of_shape_operands")?;
    let (tensors, mut results, mut shapes) = (site.grouped(), Vec::new(), shapes.into_iter());
    for ty in site.declared.iter().filter(|ty| !ty.imaginary) {
        let shape = match shapes.next().and_then(|position| tensors.get(position)) {
            Some(shape) => site.extents(b, shape[0], "a result's shape")?,
            None => static_type(ty)?.shape,
        };
        results.extend([b.splat(Scalar::zero(ty.dtype()), &shape)?].repeat(ty.element.parts()));
    }
    Ok(results)
}

//! Open shapes: those that a call gives, and those of its results.

use std::ffi::c_int;

use crate::boundary::{Few, Outcome, array, array_mut, present, status};
use crate::model::Entry;

#[repr(C)]
pub struct Shape {
    rank: usize,
    extents: *const usize,
}

impl From<&[usize]> for Shape {
    fn from(extents: &[usize]) -> Shape {
        Shape { rank: extents.len(), extents: extents.as_ptr() }
    }
}

/// # Safety
/// Each pointer that is not null leads to as many elements as it is said to.
pub unsafe fn read<'a>(shapes: *const Shape, count: usize) -> Outcome<Few<&'a [usize]>> {
    // SAFETY: see above.
    unsafe {
        array("`shapes`", shapes, count)?
            .iter()
            .map(|shape| array("a shape's extents", shape.extents, shape.rank))
            .collect()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn davit_output_shape(
    entry: Option<&Entry>,
    shapes: *const Shape,
    input_count: usize,
    output: usize,
    extents: *mut usize,
) -> c_int {
    status(|| {
        // SAFETY: see the header.
        let all = present("the entry point", entry)?.entry.output_shapes(&unsafe { read(shapes, input_count) }?)?;
        let shape = all.get(output).ok_or_else(|| format!("there is no output {output}"))?;
        // SAFETY: see the header.
        unsafe { array_mut("`extents`", extents, shape.len()) }?.copy_from_slice(shape);
        Ok(())
    })
}

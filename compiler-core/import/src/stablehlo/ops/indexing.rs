//! Gathers and dynamic slices, and the dimension numbers that scatters share with them.

use davit_ir::tensor::{Builder, Value};
use davit_ir::{Result, Size};

use super::Site;
use crate::decompose::indexing::{Indexing, dynamic_slice, dynamic_update_slice, gather, take};
use crate::stablehlo::syntax::Attributes;

pub fn build(b: &mut Builder, name: &str, site: &Site) -> Result<Option<Value>> {
    let result = match name {
        "gather" | "dynamic_gather" => {
            let (&[x, indices], _) = site.leading()?;
            let (indexing, sizes) = (indexing(site.attributes)?, site.counts(b, 2, "slice_sizes")?);
            gather(b, x, indices, &indexing, &sizes)
        }
        "dynamic_slice" => {
            let (&[x], starts) = site.leading()?;
            dynamic_slice(b, x, starts, &Size::all(&site.attributes.integers("sizes|slice_sizes")?))
        }
        "dynamic_update_slice" => {
            let (&[x, update], starts) = site.leading()?;
            dynamic_update_slice(b, x, update, starts)
        }
        "torch_index_select" => {
            let [x, indices] = site.exactly()?;
            let axis = site.signed_axis("dim", 0, b.ty(x).rank())?;
            take(b, x, indices, axis, site.signed_axis("batch_dims", 0, b.ty(indices).rank())?)
        }
        _ => return Ok(None),
    };
    result.map(Some)
}

/// Reads the dimension numbers of a gather or a scatter, which differ only in name.
pub fn indexing(attributes: &Attributes) -> Result<Indexing> {
    Ok(Indexing {
        window_axes: attributes.integers("offset_dims|update_window_dims")?,
        collapsed_axes: attributes.integers("collapsed_slice_dims|inserted_window_dims")?,
        batching_axes: [
            attributes.integers("operand_batching_dims|input_batching_dims")?,
            attributes.integers("start_indices_batching_dims|scatter_indices_batching_dims")?,
        ],
        indexed_axes: attributes.integers("start_index_map|scatter_dims_to_operand_dims")?,
        vector_axis: attributes.integer_or("index_vector_dim", 0)?,
    })
}

//! The inputs and outputs of an entry point.

use davit_runtime::Extent;

use crate::{DType, Error, Result};

/// An input or output of an [`Entry`](crate::Entry).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    name: String,
    model_type: String,
    dtype: DType,
    shape: Vec<usize>,
    elements: usize,
    dimensions: Vec<Option<Dimension>>,
    pub(crate) alias: Option<usize>,
}

/// An axis whose extent may differ from call to call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dimension {
    /// For an input, what the model calls it. For an output, how it follows from those, such as `2*seq`.
    pub name: String,
    /// Its least extent.
    pub min: usize,
    /// Its greatest.
    pub max: usize,
    /// Whether only a call can tell, as it can how many boxes a detector finds. Such an output must be a
    /// [`Tensor`](crate::Tensor), to which the call gives its shape.
    pub from_data: bool,
}

impl Port {
    pub(crate) fn new(port: &davit_runtime::Port) -> Result<Port> {
        let davit_runtime::Port { name, ty, .. } = port;
        let too_large = |_| Error::new(format!("`{name}`, a {ty}, is too large for this machine"));
        let fixed = port.fixed();
        usize::try_from(fixed.as_ref().map_or(0, |ty| ty.bytes())).map_err(too_large)?;
        let shape = ty.shape.iter().map(|extent| usize::try_from(extent.fixed().unwrap_or(0)).map_err(too_large));
        let dimension = |extent: &Extent| match extent {
            Extent::Fixed(_) => None,
            Extent::Open(open) => Some(Dimension {
                name: open.name.clone(),
                min: open.min as usize,
                max: open.max as usize,
                from_data: open.from_data,
            }),
        };
        Ok(Port {
            name: name.clone(),
            model_type: port.model_type().to_string(),
            dtype: DType::of(ty.dtype)?,
            shape: shape.collect::<Result<_>>()?,
            elements: fixed.map_or(0, |ty| ty.elements() as usize),
            dimensions: ty.shape.iter().map(dimension).collect(),
            alias: None,
        })
    }

    /// Its name in the model's source, or one made of its position.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type as the model declares it, such as `2x3xf32`, `1x{seq}xi64` or `4xcomplex<f32>`.
    ///
    /// The other methods say how that lies in memory. A complex number is two floats along a further axis. A float or
    /// an integer of under 16 bits takes a byte, and such a float is its code as a `U8`.
    pub fn model_type(&self) -> &str {
        &self.model_type
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Its extents, outermost first. A scalar has none. An open one is 0.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// What is known of this axis, if it is open.
    pub fn dimension(&self, axis: usize) -> Option<&Dimension> {
        self.dimensions.get(axis)?.as_ref()
    }

    /// Whether any axis is open.
    pub fn is_open(&self) -> bool {
        self.dimensions.iter().any(Option::is_some)
    }

    pub(crate) fn is_late(&self) -> bool {
        self.dimensions.iter().flatten().any(|dimension| dimension.from_data)
    }

    /// The product of its extents.
    pub fn elements(&self) -> usize {
        self.elements
    }

    /// For an input that may be [donated](crate::Input::donated), the number of the output that it becomes. For that output,
    /// the number of the input.
    pub fn alias(&self) -> Option<usize> {
        self.alias
    }
}

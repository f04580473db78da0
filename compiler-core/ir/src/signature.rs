//! What a caller sees of an entry point.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::size::{Factor, MAX_OPEN, Symbol};
use crate::{Element, FixedType, ModelType, Size, TensorType};

/// An axis of an input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    Fixed(u64),
    Open(OpenExtent),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenExtent {
    /// For people. Axes with one name need not have one extent.
    pub name: String,
    pub min: u64,
    pub max: u64,
    /// Whether it is known only once the call has run, as the count of an output's boxes is.
    #[serde(default)]
    pub from_data: bool,
}

impl Extent {
    pub fn fixed(&self) -> Option<u64> {
        if let Extent::Fixed(extent) = *self { Some(extent) } else { None }
    }

    pub fn is_late(&self) -> bool {
        matches!(self, Extent::Open(open) if open.from_data)
    }

    pub fn admits(&self, extent: u64) -> bool {
        match self {
            Extent::Fixed(only) => extent == *only,
            Extent::Open(open) => (open.min..=open.max).contains(&extent),
        }
    }
}

impl From<u64> for Extent {
    fn from(extent: u64) -> Extent {
        Extent::Fixed(extent)
    }
}

impl From<&Symbol> for Extent {
    fn from(symbol: &Symbol) -> Extent {
        Extent::Open(OpenExtent {
            name: symbol.label.clone(),
            min: symbol.min.max(0) as u64,
            max: symbol.max,
            from_data: symbol.is_late(),
        })
    }
}

impl From<Size> for Extent {
    fn from(size: Size) -> Extent {
        if let Some(Factor::Symbol(symbol)) = size.sole_factor() {
            return symbol.into();
        }
        let bounded = |bound: i64| bound.clamp(0, MAX_OPEN as i64) as u64;
        let name = || if size.is_late() { "data".into() } else { size.formula() };
        let open = || OpenExtent {
            name: name(),
            min: bounded(size.range().0),
            max: bounded(size.range().1),
            from_data: size.is_late(),
        };
        size.fixed().map_or_else(|| Extent::Open(open()), Extent::Fixed)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Extent::Fixed(extent) => extent.fmt(f),
            Extent::Open(open) => write!(f, "{{{}}}", open.name),
        }
    }
}

/// An input or output of an entry point.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredPort", try_from = "StoredPort")]
pub struct Port {
    pub name: String,
    /// How it lies in memory.
    pub ty: TensorType<Extent>,
    /// What that memory means.
    pub element: Element,
}

impl Port {
    pub fn new<E: Into<Extent>>(name: String, TensorType { dtype, shape }: TensorType<E>) -> Port {
        let shape = shape.into_iter().map(Into::into).collect();
        Port { name, element: Element::Plain(dtype), ty: TensorType { dtype, shape } }
    }

    pub fn model_type(&self) -> ModelType<Extent> {
        ModelType::stored_as(self.element, &self.ty)
    }

    /// How it lies in memory, if that is the same in every call.
    pub fn fixed(&self) -> Option<FixedType> {
        Some(TensorType {
            dtype: self.ty.dtype,
            shape: self.ty.shape.iter().map(Extent::fixed).collect::<Option<_>>()?,
        })
    }

    /// Whether its shape depends on data.
    pub fn is_late(&self) -> bool {
        self.ty.shape.iter().any(Extent::is_late)
    }

    /// Whether a tensor that lies in memory with this shape has the port's rank, and extents within its bounds.
    pub fn admits(&self, shape: &[u64]) -> bool {
        shape.len() == self.ty.rank() && self.ty.shape.iter().zip(shape).all(|(extent, &given)| extent.admits(given))
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPort {
    name: String,
    /// An open extent is -1.
    #[serde(rename = "type")]
    ty: ModelType<i64>,
    /// One for each of those.
    #[serde(default)]
    open: Vec<OpenExtent>,
}

impl From<Port> for StoredPort {
    fn from(port: Port) -> StoredPort {
        let (ModelType { element, shape }, mut open) = (port.model_type(), Vec::new());
        let stored = |extent| match extent {
            Extent::Fixed(extent) => extent as i64,
            Extent::Open(extent) => {
                open.push(extent);
                -1
            }
        };
        let shape = shape.into_iter().map(stored).collect();
        StoredPort { name: port.name, ty: ModelType { element, shape }, open }
    }
}

impl TryFrom<StoredPort> for Port {
    type Error = &'static str;

    fn try_from(StoredPort { name, ty: ModelType { element, shape }, open }: StoredPort) -> Result<Port, &'static str> {
        let mut open = open.into_iter().map(Extent::Open);
        let shape =
            shape.into_iter().map(|extent| u64::try_from(extent).map(Extent::Fixed).ok().or_else(|| open.next()));
        let shape = shape.collect::<Option<_>>().ok_or("an open extent has no name")?;
        Ok(Port { name, ty: ModelType { element, shape }.storage(), element })
    }
}

impl Port {
    /// The port of input `number`, whose open axes have the names and bounds of their own symbols.
    pub fn input(name: String, ty: TensorType, number: usize, symbols: &[Symbol]) -> Port {
        let mut port = Port::new(name, ty);
        for symbol in symbols.iter().filter(|symbol| symbol.input as usize == number) {
            port.ty.shape.get_mut(symbol.axis as usize).into_iter().for_each(|extent| *extent = symbol.into());
        }
        port
    }
}

/// Entry points may share a name if their input shapes differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Pairs of an input and an output for which a caller may pass the same memory, in a call in which they have one type.
    pub aliases: Vec<(u32, u32)>,
    /// Each input's position among the model's arguments, if weights took some before it. Otherwise empty.
    #[serde(default)]
    pub positions: Vec<u32>,
}

impl Signature {
    /// Whether its calls may differ in their shapes.
    pub fn is_open(&self) -> bool {
        self.inputs.iter().any(|port| port.fixed().is_none())
    }
}

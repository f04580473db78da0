//! What a model tells the programs that call it: its metadata, and its inputs and outputs as it declares them.

use davit_ir::{Element, Result, SourceId, Sources};
use serde::{Deserialize, Serialize};

use super::labels::Labels;
use super::parse::{self, find, find_integer, find_text};
use super::syntax::{Dim, Port};
use super::wire::{Reader, Span};
use super::{survey, tensors};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub metadata: Metadata,
    pub inputs: Vec<DeclaredPort>,
    pub outputs: Vec<DeclaredPort>,
    /// As in [`Survey::files`](super::Survey::files).
    pub files: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub producer_name: String,
    pub domain: String,
    pub version: Option<i64>,
    pub description: String,
    pub graph_name: String,
    pub graph_description: String,
    pub properties: Vec<(String, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredPort {
    pub name: String,
    pub element: Option<Element>,
    pub dims: Option<Vec<Dim>>,
    pub labels: Option<Labels>,
}

pub fn interface(sources: &dyn Sources, source: SourceId, length: u64) -> Result<Interface> {
    let mut model = parse::model(sources, source, length)?;
    let files = survey::survey(&model).files;
    let declared = |Port { name, element, dims }, labels| DeclaredPort {
        name,
        element: tensors::element(element).ok(),
        dims,
        labels,
    };
    let outputs = model.graph.outputs.into_iter().enumerate();
    Ok(Interface {
        metadata: metadata(&mut Reader::new(sources, source, length), Span { start: 0, end: length })?,
        inputs: model.graph.inputs.into_iter().map(|port| declared(port, None)).collect(),
        outputs: outputs.map(|(position, port)| declared(port, model.labels.remove(&position))).collect(),
        files,
    })
}

fn metadata(r: &mut Reader, model: Span) -> Result<Metadata> {
    let (graph, mut properties) = (find(r, model, 7)?.unwrap_or_default(), Vec::new());
    r.fields(model, &mut |r, number, entry| {
        if number == 14 {
            properties.push((find_text(r, entry, 1)?, find_text(r, entry, 2)?));
        }
        Ok(())
    })?;
    Ok(Metadata {
        producer_name: find_text(r, model, 2)?,
        domain: find_text(r, model, 4)?,
        version: find_integer(r, model, 5)?,
        description: find_text(r, model, 6)?,
        graph_name: find_text(r, graph, 2)?,
        graph_description: find_text(r, graph, 10)?,
        properties,
    })
}

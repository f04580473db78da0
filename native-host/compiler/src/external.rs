//! Finds the files of an ONNX model's external data.
//!
//! The model names them, and a model may come from anywhere, so it must not be able to copy any other file into a
//! module. A file is read only if it lies in the model's folder once links are followed. A hub's cache keeps a model
//! and its data as links into one folder of blobs, so a file beside the target of the model's own link is read too.

use std::path::{Component, Path};

use davit_ir::{Diagnostic, Result, ensure};

use crate::files::File;

pub fn open(model: &File, location: &str) -> Result<File> {
    let subject = format!("the external data `{location}` of {}", model.name);
    let Some(model) = &model.path else {
        return Err(Diagnostic::invalid(format!("{subject} has no folder to be in: give the model as a file")));
    };
    let descends =
        Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(descends, "{subject} lies outside the model's folder");

    let resolve = |path: &Path| {
        path.canonicalize().map_err(|error| Diagnostic::invalid(format!("cannot read {subject}: {error}")))
    };
    let model = Path::new(".").join(model);
    let folder = resolve(model.parent().unwrap_or(&model))?;
    let file = resolve(&folder.join(location))?;
    let allowed = file.starts_with(&folder) || file.parent() == resolve(&model)?.parent();
    ensure!(allowed, "{subject} is a link that leads outside the model's folder");
    ensure!(file.is_file(), "{subject} is not a regular file");
    File::open(&file)
}

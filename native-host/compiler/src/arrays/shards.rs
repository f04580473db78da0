//! Weights in several files, which an index such as `model.safetensors.index.json` lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use davit_driver::Format;
use davit_ir::{Diagnostic, Result, ensure};
use serde::Deserialize;

use crate::files::File;

#[derive(Deserialize)]
struct Index {
    /// The file of each tensor.
    weight_map: BTreeMap<String, String>,
}

/// The shards that lie beside the index at `path`.
pub fn open(path: &Path) -> Result<Vec<File>> {
    let file = File::open(path)?.into_utf8()?;
    if file.format() != Format::Text {
        return Err(file.format().mistaken_for(&file.name, "an index of shards"));
    }
    let File { name, bytes, .. } = file;
    let index = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let Index { weight_map } =
        index.map_err(|error| Diagnostic::invalid(format!("{name} is no index of shards: {error}")))?;
    let shard = |shard: String| {
        ensure!(
            Path::new(&shard).file_name() == Some(shard.as_ref()),
            "{name} names `{shard}`, which is not beside it"
        );
        File::open(&path.with_file_name(shard))
    };
    weight_map.into_values().collect::<BTreeSet<_>>().into_iter().map(shard).collect()
}

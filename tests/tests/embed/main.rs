//! The libraries that other programs embed, and the promise that later versions run what earlier ones did.

mod c;
mod compatibility;
mod open;
mod rust;

use davit_tests::tools::source;
use davit_tests::{Build, Folder};

/// A folder with the fixture's model, compiled just now as `model.dvm`.
fn compiled(options: &str) -> Folder {
    let model = std::fs::read(source("tests/fixtures/v1/model.mlir")).unwrap();
    let folder = Folder::with_build(Build::Native, &[("model.mlir", &model)]);
    folder.succeed(&format!("compile model.mlir -o model.dvm {options}"));
    folder
}

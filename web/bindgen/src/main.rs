//! `davit-bindgen WASM FOLDER NAME` runs wasm-bindgen, and readies its module for gzip. As a part of the workspace, it
//! always has the version of the library.

mod order;

use std::error::Error;
use std::fs;
use std::path::Path;

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, wasm, folder, name] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: davit-bindgen WASM FOLDER NAME".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(wasm).out_name(name).no_modules(true)?.omit_default_module_path(true);
    bindgen.remove_name_section(true).remove_producers_section(true).generate(folder)?;
    let bound = Path::new(folder).join(format!("{name}_bg.wasm"));
    Ok(fs::write(&bound, order::by_likeness(&fs::read(&bound)?)?)?)
}

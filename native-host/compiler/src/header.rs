//! The C header of a standalone object, and the names in it.
//!
//! Names come from the user's files, so each is reduced to letters, digits and underscores, and made unlike the others.

use std::collections::BTreeSet;

use davit_ir::hal::ALIGNMENT;
use davit_ir::{DType, Extent, OpenExtent, Port, Result, Signature};
use davit_llvm::{Refusal, Standalone};

pub struct Header {
    pub text: String,
    /// The initializer's, and then each entry point's.
    pub symbols: Vec<String>,
}

impl Header {
    /// Every name begins with the `stem` of the object's file.
    pub fn new(stem: &str, target: &str, model: &Standalone) -> Result<Header> {
        let letter_first = stem.starts_with(|c: char| c.is_ascii_alphabetic());
        let prefix = identifier(&if letter_first { stem.into() } else { format!("model_{stem}") });
        let mut names = Names::default();
        let [guard, state, workspace, init] =
            ["H", "state", "workspace", "init"].map(|word| names.fresh(&format!("{prefix}_{word}")));
        let symbols: Vec<String> =
            model.signatures.iter().map(|entry| names.fresh(&format!("{prefix}_{}", entry.name))).collect();
        let memory = |name: &str, bytes: u64| {
            let bytes = bytes.max(1);
            format!("typedef struct {{ unsigned char bytes[{bytes}]; }} __attribute__((aligned({ALIGNMENT}))) {name};")
        };
        let (state_type, workspace_type) =
            (memory(&state, model.program.state_bytes), memory(&workspace, model.workspace()?.bytes));
        let first = format!("const {state} *state, {workspace} *workspace");
        let entries: String =
            symbols.iter().zip(model.signatures).map(|(name, entry)| declare(name, &first, entry)).collect();
        let (include, open) = match model.signatures.iter().any(Signature::is_open) {
            true => ("#include <stddef.h>\n", about_open_shapes(&mut names, &prefix)),
            false => Default::default(),
        };
        let text = format!(
            "/* Written by Davit, for {target}. The object needs no library, allocates nothing and starts no thread. */

#ifndef {guard}
#define {guard}

{include}#include <stdint.h>

#ifdef __cplusplus
extern \"C\" {{
#endif

/* The packed weights. Calls only read them, so threads may share them. */
{state_type}
/* What one call works in. It keeps nothing between calls. */
{workspace_type}

/* Fills the state. Call it once, before the others. */
void {init}({state} *state, {workspace} *workspace);

{open}/* Tensors are row-major. An output may overlap no other argument, unless its comment says so. */
{entries}
#ifdef __cplusplus
}}
#endif

#endif
"
        );
        Ok(Header { text, symbols: [init].into_iter().chain(symbols).collect() })
    }
}

fn about_open_shapes(names: &mut Names, prefix: &str) -> String {
    let codes = [("OUT_OF_BOUNDS", Refusal::OutOfBounds), ("MISFIT", Refusal::Misfit)];
    let [bounds, misfit] =
        codes.map(|(name, code)| format!("{} = {}", names.fresh(&format!("{prefix}_{name}")), code as u8));
    format!(
        "/* Each open extent follows its tensor, and the workspace is enough for any within their bounds. A function that has
 * some returns 0 or one of these. Given NULL for its workspace, it only checks the extents and gives the outputs'. */
enum {{
  {bounds},
  {misfit} /* the extents do not suit each other, or the model */
}};

"
    )
}

fn declare(symbol: &str, first: &str, signature: &Signature) -> String {
    let (Signature { inputs, outputs, aliases, .. }, mut names) = (signature, Names::default());
    let input_names: Vec<String> = inputs.iter().map(|port| names.fresh(&format!("in_{}", port.name))).collect();
    let output_names: Vec<String> = outputs.iter().map(|port| names.fresh(&format!("out_{}", port.name))).collect();
    let mut parameters = |qualifier: &str, star: &str, port: &Port, name: &str, remark: &str| {
        let ty = within_comment(&port.model_type().to_string());
        let mut text = format!(",\n    {qualifier}{} *{name} /* {ty}{remark} */", c_type(port.ty.dtype));
        for (axis, extent) in port.ty.shape.iter().enumerate() {
            if let Extent::Open(OpenExtent { min, max, .. }) = extent {
                let name = names.fresh(&format!("{name}_axis{axis}"));
                text += &format!(
                    ",\n    size_t {star}{name} /* {}: {min} to {max} */",
                    within_comment(&extent.to_string())
                );
            }
        }
        text
    };
    let mut text = format!("{} {symbol}(\n    {first}", if signature.is_open() { "int" } else { "void" });
    text.extend(inputs.iter().zip(&input_names).map(|(port, name)| parameters("const ", "", port, name, "")));
    for ((port, name), number) in outputs.iter().zip(&output_names).zip(0..) {
        let alias = aliases.iter().find(|&&(_, output)| output == number);
        let remark = alias.map(|&(input, _)| format!("; may be {}", input_names[input as usize]));
        text += &parameters("", "*", port, name, &remark.unwrap_or_default());
    }
    text + ");\n"
}

/// A dimension's name may be any text, and must not end the comment that it stands in.
fn within_comment(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !" {}<>()+-*,._".contains(c), "_")
}

/// A 16-bit float is passed as its bits.
fn c_type(dtype: DType) -> String {
    match dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!("{}int{}_t", if dtype.is_signed() { "" } else { "u" }, 8 * dtype.bytes()),
    }
}

/// The runs of letters and digits, joined by single underscores.
fn identifier(text: &str) -> String {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty()).collect::<Vec<_>>().join("_")
}

#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    /// With an underscore and no leading one, a name is none of C's keywords.
    fn fresh(&mut self, wanted: &str) -> String {
        let plain = identifier(wanted);
        let numbered = (self.0.len()..).map(|number| format!("{plain}_{number}"));
        let mut choices = [plain.clone()].into_iter().chain(numbered);
        choices.find(|name| name.contains('_') && self.0.insert(name.clone())).expect("the numbers never end")
    }
}

//! Takes up the tensor program in a `.dvm`, which need not be trusted. Its constants stay in the file.

use davit_import::Source;
use davit_ir::dvm::{self, StoredConstant};
use davit_ir::tensor::{self, Function, Node, Op, Padding, Program, Value};
use davit_ir::{Constant, ConstantData, Diagnostic, Encoding, Result, Size, Sources, ensure};

pub fn resume(sources: &dyn Sources, model: &Source, entries: &[String]) -> Result<Program> {
    let read = |offset, into: &mut [u8]| sources.read(model.id, offset, into);
    let manifest = dvm::read_manifest(model.bytes, &read)?;
    manifest.sections().try_for_each(|section| dvm::verify_section(section, &read))?;
    let Some(section) = manifest.tensor_program else {
        let targets = davit_ir::text::list(manifest.variants.iter().map(|variant| &variant.target));
        return Err(Diagnostic::invalid(format!(
            "the module holds only code for {targets}, and no program to compile"
        ))
        .help("start from the model, or from a module written with `--emit ir`"));
    };
    ensure!(section.bytes < 1 << 31, "the module's tensor program exceeds the limit of 2 GiB");
    let mut text = vec![0; section.bytes as usize];
    read(section.offset, &mut text)?;

    let handle = |StoredConstant { ty, section }| Constant {
        ty,
        data: ConstantData::External { source: model.id, offset: section.offset, encoding: Encoding::Raw },
    };
    let constants = manifest.constants.into_iter().map(handle).collect();
    let mut program = tensor::parse(&String::from_utf8_lossy(&text), constants)?;
    check_form(&program)?;
    for entry in entries {
        let found = program.functions.iter().any(|function| function.signature.name == *entry);
        ensure!(found, "the module has no entry point `{entry}`");
    }
    program.functions.retain(|function| entries.is_empty() || entries.contains(&function.signature.name));
    Ok(program)
}

/// Refuses ops that have a meaning, but that the builder always folds away. The passes count on never meeting them.
fn check_form(program: &Program) -> Result<()> {
    let mut fault = None;
    for function in &program.functions {
        function.body.walk(&mut |node| fault = fault.or_else(|| unfolded(function, node)));
    }
    fault.map_or(Ok(()), |what| Err(Diagnostic::invalid(format!("the tensor program is malformed: {what}"))))
}

fn unfolded(function: &Function, node: &Node) -> Option<&'static str> {
    let is_empty = |&value: &Value| function.ty(value).elements() == 0;
    let spaces_one = |(pad, &extent): (&Padding, &Size)| pad.interior > 0 && extent == 1;
    match &node.op {
        Op::Splat { .. } | Op::While { .. } | Op::Case { .. } | Op::Bind { .. } => None,
        _ if node.operands.iter().chain(&node.results).any(is_empty) => Some("an op works on an empty tensor"),
        Op::Contract { depth, .. } if depth.contains(&Size::ZERO) => Some("a contraction has no terms"),
        Op::Pad(padding) if padding.iter().any(|pad| pad.low.is_below(0) || pad.high.is_below(0)) => {
            Some("a pad crops")
        }
        Op::Pad(padding) if padding.iter().zip(&function.ty(node.operands[0]).shape).any(spaces_one) => {
            Some("a pad spaces out a single element")
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_builder_would_fold_is_refused() {
        for (op, fault) in [
            ("pad %x, %fill [1:2:0] : 4xf32", None),
            ("pad %x, %fill [-100000:100003:0] : 4xf32", Some("a pad crops")),
            ("pad %x, %fill [1:2:18446744073709551615] : 4xf32", Some("a pad spaces out a single element")),
            ("contract %x, %x [i0 + 99999] [i1] depth [0] : 4xf32", Some("a contraction has no terms")),
            ("concat %x, %x, %none, %x, %x axis 0 : 4xf32", Some("an op works on an empty tensor")),
        ] {
            let head = r#"func "f"(%x "": 1xf32, %fill "": f32, %none "": 0xf32) -> ("": 4xf32)"#;
            let program = tensor::parse(&format!("{head} {{ %y = {op} return %y }}"), Vec::new()).unwrap();
            let message = check_form(&program).err().map(|error| error.message);
            assert_eq!(message, fault.map(|what| format!("the tensor program is malformed: {what}")), "{op}");
        }
    }
}

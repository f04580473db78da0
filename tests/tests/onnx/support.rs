//! Imports and interprets models, on inputs such as `2x2xf32=1,2,3,4`.

use davit_driver::{Model, Request, Source};
use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Program, verify};
use davit_ir::text::join;
use davit_ir::{Constant, ConstantData, FixedType, Result, SourceId, Sources};

use crate::write::{Message, graph, literal, model};

struct File<'a>(&'a [u8]);

impl Sources for File<'_> {
    fn read(&self, _: SourceId, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0[offset as usize..][..into.len()]);
        Ok(())
    }
}

/// Whatever imports must also be valid.
pub fn import(file: impl AsRef<[u8]>) -> Result<Program> {
    import_with(file, |_| {})
}

pub fn import_with(file: impl AsRef<[u8]>, change: impl FnOnce(&mut Request)) -> Result<Program> {
    let source = Source { id: SourceId(0), name: "model.onnx".into(), bytes: file.as_ref().len() as u64 };
    let mut request = Request::new(source);
    change(&mut request);
    let program = Model::import(&File(file.as_ref()), request)?.program;
    verify(&program).unwrap();
    Ok(program)
}

/// The results, as in `2xi32=1,2; f32=0.5`. The model is also imported in many damaged forms.
#[track_caller]
pub fn run(model: &Message, inputs: &[&str]) -> String {
    survives_damage(&model.0);
    call(model, &import(model).unwrap(), inputs).unwrap()
}

/// Runs the program that was imported from `model`.
pub fn call(model: &Message, program: &Program, inputs: &[&str]) -> Result<String> {
    let constants = program.constants.iter().map(|Constant { ty, data }| match data {
        ConstantData::Bytes(bytes) => &bytes[..],
        ConstantData::External { offset, .. } => &model.0[*offset as usize..][..ty.bytes() as usize],
    });
    let inputs: Vec<_> = inputs.iter().map(|input| literal(input)).collect();
    let (shapes, inputs): (Vec<&[u64]>, Vec<&[u8]>) =
        inputs.iter().map(|(ty, bytes)| (&ty.shape[..], &bytes[..])).unzip();
    let outputs = davit_interp::run(program, 0, &constants.collect::<Vec<_>>(), &shapes, &inputs)?;
    let show = |(ty, bytes): (FixedType, Vec<u8>)| {
        format!("{ty}={}", join((0..ty.elements() as usize).map(|at| Scalar::read(ty.dtype, &bytes, at)), ","))
    };
    Ok(join(outputs.into_iter().map(show), "; "))
}

/// A model whose inputs `a`, `b`, ... fit `inputs`, and which returns the last node's results.
pub fn taking(opset: i64, inputs: &[&str], lines: &[&str]) -> Message {
    let port = |(input, name): (&&str, char)| format!("{name}: {}", literal(input).0.to_string().replace('x', " "));
    let ports: Vec<String> = inputs.iter().zip('a'..).map(port).collect();
    let outputs = lines[lines.len() - 1].split_once(" = ").unwrap().0;
    model(opset, graph(&ports.iter().map(String::as_str).collect::<Vec<_>>(), lines, outputs))
}

#[track_caller]
pub fn check(inputs: &[&str], lines: &[&str], expected: &str) {
    assert_eq!(run(&taking(23, inputs, lines), inputs), expected);
}

/// Changes each byte in turn. Any error will do, but a panic or an invalid program will not.
pub fn survives_damage(file: &[u8]) {
    for position in 0..file.len() {
        for byte in [0, 1, 3, 0x7f, 0x80, 0xff, file[position].wrapping_add(1)] {
            let damaged = [&file[..position], &[byte], &file[position + 1..]].concat();
            let outcome = std::panic::catch_unwind(|| import(&damaged));
            assert!(outcome.is_ok(), "setting byte {position} to {byte} caused a panic");
        }
    }
}

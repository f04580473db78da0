//! Imports and runs programs that are given as text, on inputs such as `2x2xf32=1,2,3,4`.

use davit_import::{Imported, Request, import};
use davit_ir::scalar::Scalar;
use davit_ir::tensor::{Program, parse, verify};
use davit_ir::text::{Cursor, Parser, join, list};
use davit_ir::{Constant, ConstantData, Diagnostic, Encoding, FixedType, Port, Result, SourceId, Sources};
use expect_test::Expect;

/// Source `n` is the `n`th buffer. The model is the first.
pub struct Buffers<'a>(pub &'a [&'a [u8]]);

impl Sources for Buffers<'_> {
    fn read(&self, source: SourceId, offset: u64, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(&self.0[source.0 as usize][offset as usize..][..into.len()]);
        Ok(())
    }
}

pub fn request(text: impl AsRef<[u8]>) -> Request {
    Request::new(SourceId(0), text.as_ref().len() as u64)
}

/// Whatever imports must also be valid, and survive printing and parsing.
pub fn import_with(buffers: &[&[u8]], request: &Request) -> Result<Imported> {
    let imported = import(&Buffers(buffers), request)?;
    let program = &imported.program;
    verify(program).unwrap();
    assert_eq!(&parse(&format!("{program:#}"), program.constants.clone()).unwrap(), program);
    Ok(imported)
}

pub fn import_text(text: impl AsRef<[u8]>) -> Result<Program> {
    import_with(&[text.as_ref()], &request(&text)).map(|imported| imported.program)
}

pub fn describe(Diagnostic { fault, message, location, help }: Diagnostic) -> String {
    let help = help.map(|help| format!(" (help: {help})")).unwrap_or_default();
    format!("{fault:?} at {}:{}: {message}{help}", location.line, location.column)
}

pub fn literal(text: &str) -> (FixedType, Vec<u8>) {
    let mut text = Cursor::new(text);
    let ty = text.tensor_type().unwrap().fixed().unwrap();
    text.expect("=").unwrap();
    let mut bytes = vec![0; ty.bytes() as usize];
    let values = if bytes.is_empty() { Vec::new() } else { text.items(|text| text.scalar(ty.dtype)).unwrap() };
    assert_eq!(values.len() as u64, ty.elements());
    values.iter().enumerate().for_each(|(position, value)| value.write(&mut bytes, position));
    (ty, bytes)
}

fn constant_bytes(Constant { ty, data }: &Constant, text: &[u8]) -> Vec<u8> {
    match *data {
        ConstantData::Bytes(ref bytes) => bytes.clone(),
        ConstantData::External { offset, encoding, .. } => {
            assert_eq!(encoding, Encoding::Hex);
            let pairs = text[offset as usize..].chunks(2).take(ty.bytes() as usize);
            pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap()).collect()
        }
    }
}

/// The elements of each result.
pub fn results(text: impl AsRef<[u8]>, inputs: &[&str]) -> Vec<Vec<Scalar>> {
    let program = import_text(&text).unwrap_or_else(|error| panic!("{}", describe(error)));
    // For an input of fixed shape, only the literal's elements count.
    let input = |((ty, bytes), port): ((FixedType, Vec<u8>), &Port)| (port.fixed().unwrap_or(ty), bytes);
    let inputs: Vec<_> =
        inputs.iter().map(|text| literal(text)).zip(&program.functions[0].signature.inputs).map(input).collect();
    call(&program, text.as_ref(), &inputs).unwrap().iter().map(elements).collect()
}

/// Runs the program that was imported from `text`.
pub fn call(program: &Program, text: &[u8], inputs: &[(FixedType, Vec<u8>)]) -> Result<Vec<(FixedType, Vec<u8>)>> {
    let constants: Vec<Vec<u8>> = program.constants.iter().map(|constant| constant_bytes(constant, text)).collect();
    let constants: Vec<&[u8]> = constants.iter().map(Vec::as_slice).collect();
    let (shapes, inputs): (Vec<_>, Vec<_>) = inputs.iter().map(|(ty, bytes)| (&ty.shape[..], &bytes[..])).unzip();
    davit_interp::run(program, 0, &constants, &shapes, &inputs)
}

pub fn elements((ty, bytes): &(FixedType, Vec<u8>)) -> Vec<Scalar> {
    (0..ty.elements() as usize).map(|at| Scalar::read(ty.dtype, bytes, at)).collect()
}

/// The results, as in `1,2; 0.5`.
pub fn run(text: impl AsRef<[u8]>, inputs: &[&str]) -> String {
    join(results(text, inputs).iter().map(|elements| join(elements, ",")), "; ")
}

/// A `main` whose arguments `%a`, `%b`, ... fit `inputs`, and which returns the last op's results.
pub fn function(inputs: &[&str], body: &str) -> String {
    let argument =
        |(input, name): (&&str, char)| format!("%{name}: tensor<{}>", literal(input).0).replace("bool", "i1");
    let types = body.rsplit_once("->").unwrap().1.trim().trim_matches(['(', ')']);
    let values = list((0..types.split(',').count()).map(|n| format!("%r#{n}")));
    let arguments = list(inputs.iter().zip('a'..).map(argument));
    format!("func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {values} : {types}\n}}\n")
}

/// Checks the results of `body`, whose last op is called `%r` and has an arrow before its result types.
#[track_caller]
pub fn check(inputs: &[&str], body: &str, expected: &str) {
    let text = function(inputs, body);
    assert_eq!(run(&text, inputs), expected);
    survives_damage(&text);
}

/// Checks the ops that `body` becomes, as well as its results.
#[track_caller]
pub fn check_form(inputs: &[&str], body: &str, expected: &str, form: Expect) {
    check(inputs, body, expected);
    let printed = import_text(function(inputs, body)).unwrap().to_string();
    let lines: Vec<&str> = printed.lines().collect();
    form.assert_eq(&lines[1..lines.len() - 1].iter().map(|line| line[2..].to_owned() + "\n").collect::<String>());
}

/// Drops each token in turn, and changes each number. Any error will do, but a panic or an invalid program will not.
pub fn survives_damage(text: &str) {
    const NUMBERS: [&str; 7] = ["0", "1", "3", "-1", "70", "4294967297", "9223372036854775807"];
    let alike = |a: &u8, b: &u8| {
        (a.is_ascii_digit() && b.is_ascii_digit()) || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
    };
    let tokens: Vec<&[u8]> = text.as_bytes().chunk_by(alike).collect();
    for (position, token) in tokens.iter().enumerate().filter(|(_, token)| !token[0].is_ascii_whitespace()) {
        for replacement in NUMBERS.iter().filter(|_| token[0].is_ascii_digit()).chain(&[""]) {
            let damaged = [&tokens[..position], &[replacement.as_bytes()], &tokens[position + 1..]].concat().concat();
            let outcome = std::panic::catch_unwind(|| import_text(&damaged));
            assert!(outcome.is_ok(), "this text caused a panic:\n{}", String::from_utf8_lossy(&damaged));
        }
    }
}

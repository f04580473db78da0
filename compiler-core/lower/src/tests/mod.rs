//! A snapshot shows that a pass fired, and the interpreter that it was right.

mod alone;
mod idioms;
mod open;
mod operands;
mod passes;
mod schedule;

use davit_ir::machine::Machine;
use davit_ir::scalar::Scalar;
use davit_ir::{Constant, ConstantData, FixedType, Port, flow, tensor, text};
use expect_test::Expect;

use crate::outline::outline;
use crate::pipeline::{PIPELINE, Pass, finish, form};
use crate::{Lowered, PASSES};

/// Small whole numbers, whose sums are exact in any order.
fn numbers(ty: &FixedType, seed: usize) -> Vec<u8> {
    let mut bytes = vec![0; ty.bytes() as usize];
    (0..ty.elements() as usize)
        .for_each(|n| Scalar::int(ty.dtype, ((n + seed) * n * 5 % 7) as i128 - 3).write(&mut bytes, n));
    bytes
}

/// Lowers the program, whose `@n` has type `constants[n]`, and has every entry point agree with the interpreter.
fn lowered(constants: &[&str], source: &str) -> Lowered {
    lowered_within(0.0, constants, source)
}

fn lowered_within(tolerance: f64, constants: &[&str], source: &str) -> Lowered {
    lowered_by((PASSES, &Machine::AVX2), tolerance, constants, source)
}

/// A program whose `@n` has type `constants[n]`, and the bytes of those.
fn parse(constants: &[&str], source: &str) -> (tensor::Program, Vec<Vec<u8>>) {
    let types = constants.iter().map(|ty| text::Cursor::new(ty).tensor_type().unwrap().fixed().unwrap());
    let data: Vec<(FixedType, Vec<u8>)> = types.zip(1..).map(|(ty, seed)| (ty.clone(), numbers(&ty, seed))).collect();
    let pool = data.iter().map(|(ty, bytes)| Constant { ty: ty.clone(), data: ConstantData::Bytes(bytes.clone()) });
    (tensor::parse(source, pool.collect()).unwrap(), data.into_iter().map(|(_, bytes)| bytes).collect())
}

fn passes(names: &[&str]) -> Vec<(&'static str, Pass)> {
    PIPELINE.into_iter().filter(|(name, _)| names.contains(name)).collect()
}

/// As [`lowered_within`], by only these passes.
fn lowered_by((names, machine): (&[&str], &Machine), tolerance: f64, constants: &[&str], source: &str) -> Lowered {
    let (program, data) = parse(constants, source);

    let lowered =
        finish(&program, outline(&form(&program, machine, &passes(names)).unwrap(), machine), machine).unwrap();
    if program.functions.iter().all(|function| function.symbols.is_empty()) {
        assert_eq!(flow::parse(&format!("{:#}", lowered.flow)).unwrap(), lowered.flow);
    }
    let constants: Vec<&[u8]> = data.iter().map(Vec::as_slice).collect();
    for (entry, tensor::Function { signature, .. }) in program.functions.iter().enumerate() {
        // Every open extent takes each of these in turn, and is one more in each later input.
        for open in [0, 1, 7, 18].into_iter().take(if signature.is_open() { 4 } else { 1 }) {
            let ty = |(port, later): (&Port, u64)| FixedType {
                dtype: port.ty.dtype,
                shape: port.ty.shape.iter().map(|n| n.fixed().unwrap_or(open + later)).collect(),
            };
            let types: Vec<FixedType> = signature.inputs.iter().zip(0..).map(ty).collect();
            let inputs: Vec<Vec<u8>> = types.iter().zip(3..).map(|(ty, seed)| numbers(ty, seed)).collect();
            let (shapes, inputs) = (
                Vec::from_iter(types.iter().map(|ty| &ty.shape[..])),
                Vec::from_iter(inputs.iter().map(Vec::as_slice)),
            );
            let got = davit_interp::hal::run(
                (&lowered.hal, &lowered.kernels),
                (entry, signature),
                &constants,
                &shapes,
                &inputs,
            )
            .unwrap();
            let expected = davit_interp::run(&program, entry, &constants, &shapes, &inputs).unwrap();
            for ((port, (ty, got)), (_, expected)) in signature.outputs.iter().zip(got).zip(expected) {
                for position in 0..ty.elements() as usize {
                    let [got, expected] =
                        [&got, &expected].map(|bytes| Scalar::read(ty.dtype, bytes, position).to_f64());
                    assert!((got - expected).abs() <= tolerance, "{} has {got} for {expected}", port.name);
                }
            }
        }
    }
    lowered
}

/// The flow level's lines that hold one of the words, or all but the buffers if there are none.
fn check(constants: &[&str], source: &str, words: &[&str], expected: Expect) {
    check_flow(&lowered(constants, source), words, expected);
}

fn check_flow(lowered: &Lowered, words: &[&str], expected: Expect) {
    let text = lowered.flow.to_string();
    let shown = |line: &&str| {
        if words.is_empty() { !line.starts_with("buffer") } else { words.iter().any(|word| line.contains(word)) }
    };
    expected.assert_eq(
        &text
            .lines()
            .filter(shown)
            .flat_map(|line| [if words.is_empty() { line } else { line.trim_start() }, "\n"])
            .collect::<String>(),
    );
}

const STEPS: &[&str] = &["call", "copy", "loop", "while", "entry", "initializer"];

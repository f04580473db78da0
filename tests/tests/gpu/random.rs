//! Generated programs and every scalar op, compared with the interpreter. Each SPIR-V module goes through spirv-val.

use davit_driver::{Backend, Code, Model, Target};
use davit_ir::DType;
use davit_ir::scalar::{Scalar, ScalarOp};
use davit_runtime::{Buffer, Instance, Module};
use davit_tests::generate::Sample;
use davit_tests::tools::target;

use crate::{TARGETS, assert_valid_spirv, under_validation};

/// Nothing, if the target refuses the program's f64.
fn load(target: &Target, sample: &Sample) -> Option<Instance> {
    let model = Model { program: sample.program.clone(), notes: Vec::new() };
    let variant = match model.compile(target) {
        Err(error) if target.name == "webgpu" && error.message.contains("no f64") => return None,
        compiled => davit_driver::finish_shaders(compiled.unwrap(), target).unwrap(),
    };
    let Code::Executable(code) = &variant.executable else { unreachable!() };
    if variant.format == "spv" {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, code).unwrap();
        assert_valid_spirv(file.path());
    }
    let signatures = model.summary().signatures;
    let constants = sample.constants().into_iter().map(|bytes| held(bytes).into()).collect();
    let module = Module { signatures, constants, variants: vec![variant.with_executable(held(code).into())] };
    Some(module.load(1).unwrap())
}

fn held(bytes: &[u8]) -> Buffer {
    Buffer::copy_of(bytes).unwrap()
}

fn call(instance: &Instance, sample: &Sample) -> Vec<Buffer> {
    let call = instance.prepare(0, &sample.shapes()).unwrap();
    let mut outputs: Vec<Buffer> = call.outputs.iter().map(|ty| Buffer::zeroed(ty.bytes()).unwrap()).collect();
    let inputs: Vec<Buffer> = sample.inputs.iter().map(|bytes| held(bytes)).collect();
    let inputs: Vec<&[u8]> = inputs.iter().map(|buffer| &buffer[..]).collect();
    let mut views: Vec<&mut [u8]> = outputs.iter_mut().map(|buffer| &mut buffer[..]).collect();
    call.call(&inputs, &mut views).unwrap();
    outputs
}

fn run(target: &Target, sample: &Sample) -> Option<Vec<Buffer>> {
    load(target, sample).map(|instance| call(&instance, sample))
}

/// Has `judge` compare each element with the interpreter's, given its result's name and its position.
fn compare(sample: &Sample, got: &[Buffer], mut judge: impl FnMut(&str, usize, Scalar, Scalar)) {
    let inputs: Vec<&[u8]> = sample.inputs.iter().map(Vec::as_slice).collect();
    let expected = davit_interp::run(&sample.program, 0, &sample.constants(), &sample.shapes(), &inputs).unwrap();
    for ((port, got), (ty, expected)) in sample.program.functions[0].signature.outputs.iter().zip(got).zip(expected) {
        for position in 0..ty.elements() as usize {
            let [got, expected] = [&got[..], &expected].map(|bytes| Scalar::read(port.ty.dtype, bytes, position));
            judge(&port.name, position, got, expected);
        }
    }
}

#[test]
fn generated_programs_agree() {
    under_validation(|| {
        let mut ran = 0;
        for seed in 5000..5120 {
            let mut target = target(TARGETS[seed as usize % 3]);
            // With so few bindings, small programs need bundles.
            if let (Backend::Shader { machine, .. }, 0) = (&mut target.backend, seed % 2) {
                machine.gpu.iter_mut().flat_map(|gpu| &mut gpu.shader).for_each(|shader| shader.bindings = 4);
            }
            let sample = Sample::generate(seed, if seed % 5 == 0 { 30_000 } else { 3000 });
            let Some(results) = run(&target, &sample) else { continue };
            ran += 1;
            compare(&sample, &results, |name, position, got, expected| {
                let (same, program) = (sample.agrees(got.to_f64(), expected.to_f64()), &sample.program);
                assert!(same, "seed {seed} on {}: {name}[{position}] is {got}, not {expected}\n{program}", target.name);
            });
        }
        assert!(ran > 90, "only {ran} programs were free of f64");
    });
}

#[test]
fn one_loaded_program_agrees_at_every_size() {
    under_validation(|| {
        let mut ran = 0;
        for seed in 6000..6045 {
            let (target, samples) = (target(TARGETS[seed as usize % 3]), Sample::open(seed, 3000));
            let Some(instance) = load(&target, &samples[0]) else { continue };
            ran += 1;
            for sample in samples.iter().chain(&samples[..1]) {
                if let Err(refusal) = instance.prepare(0, &sample.shapes()) {
                    let inputs: Vec<&[u8]> = sample.inputs.iter().map(Vec::as_slice).collect();
                    let expected =
                        davit_interp::run(&sample.program, 0, &sample.constants(), &sample.shapes(), &inputs);
                    assert_eq!(expected.err(), Some(refusal), "seed {seed}");
                    continue;
                }
                compare(sample, &call(&instance, sample), |name, position, got, expected| {
                    let (same, shapes, program) =
                        (sample.agrees(got.to_f64(), expected.to_f64()), &sample.shapes, &sample.program);
                    assert!(same, "seed {seed} at {shapes:?}: {name}[{position}] is {got}, not {expected}\n{program}");
                });
            }
        }
        assert!(ran > 30, "only {ran} programs were free of f64");
    });
}

/// Integers and plain arithmetic are exact. A function is within the bounds that it has on a CPU, at any argument.
#[test]
fn every_op_on_every_type_agrees() {
    under_validation(|| {
        // The other types reach a GPU with all integers as they reach WebGPU.
        let native = [DType::I8, DType::I64, DType::U64, DType::F16, DType::F64].map(|dtype| ("vulkan-full", dtype));
        for (name, dtype) in DType::ALL.map(|dtype| ("webgpu", dtype)).into_iter().chain(native) {
            let mut sample = davit_tests::every_op(dtype, 151);
            let function = &mut sample.program.functions[0];
            let wanted = |port: &davit_ir::Port| name != "webgpu" || port.ty.dtype != DType::F64;
            let outputs = function.signature.outputs.drain(..).zip(function.body.results.drain(..));
            (function.signature.outputs, function.body.results) = outputs.filter(|(port, _)| wanted(port)).unzip();
            let Some(results) = run(&target(name), &sample) else {
                assert_eq!(dtype, DType::F64);
                continue;
            };
            compare(&sample, &results, |op, position, got, expected| {
                let operands = [0, 1].map(|side| Scalar::read(dtype, &sample.inputs[side], position));
                let tiny = |x: &Scalar| {
                    let least = if x.dtype() == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
                    x.to_f64() != 0.0 && x.to_f64().abs() < 1.5 * least
                };
                let known = op.split(' ').next().and_then(ScalarOp::from_name);
                let rounds = known.is_some_and(|op| op.is_function(dtype) || op == ScalarOp::MulAdd);
                let close = rounds && dtype.is_float() && got.bits().abs_diff(expected.bits()) <= 24;
                let nan = got.to_f64().is_nan() && expected.to_f64().is_nan();
                let [x, y] = operands;
                assert!(
                    got == expected || close || nan || [x, y, expected].iter().any(tiny),
                    "{op} of the {dtype} {x}, {y} on {name}: {got}, not {expected}"
                );
            });
        }
    });
}

#[test]
fn doubles_round_rightly_at_ties_and_beyond_the_precision_of_f32() {
    let text = r#"func "main"(%x "x": 8xf64) -> ("floor": 8xf64, "ceil": 8xf64, "nearest": 8xf64) {
      %floor = floor %x : 8xf64
      %ceil = ceil %x : 8xf64
      %nearest = round_even %x : 8xf64
      return %floor, %ceil, %nearest
    }"#;
    under_validation(|| {
        let values = [1.5f64, 2.5, -0.75, -3.5, 1073741825.5, -1073741824.25, 4503599627370495.5, 1e300];
        let inputs = vec![values.map(f64::to_le_bytes).concat()];
        let sample = Sample::new(davit_ir::tensor::parse(text, Vec::new()).unwrap(), inputs);
        for name in ["vulkan-full", "vulkan-base"] {
            compare(&sample, &run(&target(name), &sample).unwrap(), |op, position, got, expected| {
                assert_eq!(got, expected, "{op} of {} on {name}", values[position]);
            });
        }
    });
}

//! Seeded random programs, compiled and compared with the interpreter. `DAVIT_SEEDS=FIRST..END` chooses others.

use std::ops::Range;

use davit_driver::{Backend, Registry, Target};
use davit_ir::machine::{Gpu, Machine, MatrixUnit, Shader};
use davit_ir::scalar::Scalar;
use davit_ir::{DType, FixedType, Result};
use davit_llvm::amdgpu::search::{Search, Surroundings};
use davit_llvm::{Output, amdgpu};
use davit_runtime::{Buffer, Module, Variant};
use davit_tests::generate::Sample;

fn seeds(usual: Range<u64>) -> Range<u64> {
    let Ok(chosen) = std::env::var("DAVIT_SEEDS") else { return usual };
    let (first, end) = chosen.split_once("..").expect("DAVIT_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

type Results = Result<Vec<(FixedType, Vec<u8>)>>;
type Run<'a> = Box<dyn Fn(&Sample, &[&[u8]]) -> Results + 'a>;

/// Compiles the seed's program of fixed shape and, for every third, its open one, which then runs at several sizes.
fn check<'a>(seed: u64, elements: u64, compile: impl Fn(&Sample) -> Run<'a>) {
    compare(&format!("seed {seed}"), &[Sample::generate(seed, elements)], &compile);
    if seed.is_multiple_of(3) || seed % 30 == 4 || seed % 30 == 19 || std::env::var("DAVIT_SEEDS").is_ok() {
        compare(&format!("open seed {seed}"), &Sample::open(seed, elements), &compile);
    }
}

fn guarded<T>(name: &str, sample: &Sample, work: impl FnOnce() -> T) -> T {
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    outcome.unwrap_or_else(|_| panic!("{name} failed at {:?}:\n{}", sample.shapes, sample.program))
}

fn compare<'a>(name: &str, calls: &[Sample], compile: impl Fn(&Sample) -> Run<'a>) {
    let run = guarded(name, &calls[0], || compile(&calls[0]));
    for (number, sample) in calls.iter().enumerate() {
        let (inputs, shapes, program) =
            (Vec::from_iter(sample.inputs.iter().map(Vec::as_slice)), &sample.shapes, &sample.program);
        let expected =
            guarded(name, sample, || davit_interp::run(program, 0, &sample.constants(), &sample.shapes(), &inputs));
        let (got, expected) = match (guarded(name, sample, || run(sample, &inputs)), expected) {
            (Ok(got), Ok(expected)) => (got, expected),
            // A slice or a window may not fit the later sizes.
            (Err(got), Err(expected)) if number > 0 && got.message == expected.message => continue,
            (got, expected) => panic!("{name} at {shapes:?}: {:?}, not {:?}\n{program}", got.err(), expected.err()),
        };
        for (output, ((ty, got), (wanted, expected))) in got.into_iter().zip(expected).enumerate() {
            assert_eq!(ty, wanted, "{name} at {shapes:?}:\n{program}");
            for position in 0..ty.elements() as usize {
                let [got, expected] = [&got, &expected].map(|bytes| Scalar::read(ty.dtype, bytes, position).to_f64());
                assert!(
                    sample.agrees(got, expected),
                    "{name} at {shapes:?}: y{output}[{position}] is {got}, not {expected}\n{program}"
                );
            }
        }
    }
}

/// Tiny caches make small programs take the paths of large ones.
fn cramped(machine: Machine) -> Machine {
    Machine { l1_bytes: 1 << 10, l2_bytes: 8 << 10, ..machine }
}

#[test]
fn lowered_kernels_stay_in_bounds_and_agree() {
    let wide = Machine { vector_bytes: 64, vector_registers: 32, byte_products: Some(DType::U8), ..Machine::AVX2 };
    let wide = Machine { bf16_pairs: true, matrix_rows: 16, ..wide };
    let narrow = Machine {
        vector_bytes: 16,
        fma: false,
        f16_convert: false,
        index: DType::I32,
        tile_routine: false,
        ..Machine::AVX2
    };
    let signed = Machine { byte_products: Some(DType::I8), ..narrow };
    check_on_vm(&[Machine::AVX2, wide, narrow, cramped(wide), cramped(signed)], seeds(0..1000));
    // Here a strided load covers the gaps that a ragged tile leaves in a local.
    check_on_vm(&[wide], 70_013_561..70_013_562);
}

#[test]
fn gpu_kernels_have_no_races_and_agree() {
    let gpu = |wave, threads, shared_bytes, matrix| Gpu {
        wave,
        threads,
        shared_bytes,
        matrix,
        math_library: wave == 32,
        shader: None,
    };
    let gpus = [
        gpu(32, 256, 32 << 10, Some(MatrixUnit::Rdna3)),
        gpu(64, 256, 32 << 10, Some(MatrixUnit::Cdna3)),
        gpu(32, 64, 16 << 10, Some(MatrixUnit::Rdna4)),
        // With so little, small programs take the paths of large ones.
        gpu(4, 8, 512, None),
    ];
    check_on_vm(&gpus.map(Machine::for_gpu), seeds(3000..3600));
}

#[test]
fn kernels_that_are_fitted_to_shaders_agree() {
    let machine = |bindings, page_bytes, all_integers, subgroup| {
        let shader = Shader { bindings, page_bytes, all_integers, doubles: true, special_values: true, subgroup };
        let (wave, threads, shared_bytes, shader) = (32, 128, 16 << 10, Some(shader));
        Machine::for_gpu(Gpu { wave, threads, shared_bytes, matrix: None, math_library: false, shader })
    };
    // Small programs need bundles on the first, and several pages on the second.
    let machines = [machine(4, 1 << 20, false, 1), machine(10_000, 1 << 10, false, 8), machine(4, 1 << 20, true, 8)];
    check_on_vm(&machines, seeds(6000..6450));
    // Here a loop's state comes to be copied onto itself.
    check_on_vm(&machines, 70_008_396..70_008_397);
}

fn check_on_vm(machines: &[Machine], seeds: Range<u64>) {
    for seed in seeds {
        check(seed, 2000, |sample| {
            let mut machine = machines[seed as usize % machines.len()];
            // An open tensor must fit one page.
            if let Some(Gpu { shader: Some(shader), .. }) = &mut machine.gpu
                && sample.program.functions[0].signature.is_open()
            {
                shader.page_bytes = shader.page_bytes.max(1 << 29);
            }
            let lowered = davit_lower::lower(&sample.program, &machine).unwrap();
            Box::new(move |sample, inputs| {
                let entry = (0, &sample.program.functions[0].signature);
                davit_interp::hal::run(
                    (&lowered.hal, &lowered.kernels),
                    entry,
                    &sample.constants(),
                    &sample.shapes(),
                    inputs,
                )
            })
        });
    }
}

fn natively(target: &Target, sample: &Sample) -> Run<'static> {
    let Backend::Llvm { machine, cpu } = target.backend.clone() else { unreachable!() };
    let lowered = davit_lower::lower(&sample.program, &machine).unwrap();
    let code = davit_llvm::compile(&lowered.kernels, &cpu, Output::Library).unwrap();
    loaded(target, ("so", &code), lowered.hal, sample)
}

fn loaded(
    target: &Target,
    (format, code): (&str, &[u8]),
    program: davit_ir::hal::Program,
    sample: &Sample,
) -> Run<'static> {
    let aligned = |bytes: &[u8]| Buffer::copy_of(bytes).unwrap();
    let signature = sample.program.functions[0].signature.clone();

    let variant = Variant {
        target: target.name.clone(),
        format: format.into(),
        requires: target.requires.clone(),
        executable: aligned(code).into(),
        program,
    };
    let constants = sample.constants().into_iter().map(|bytes| aligned(bytes).into()).collect();
    let module = Module { signatures: vec![signature], constants, variants: vec![variant] };
    let instance = davit_commands::wasm::load_any(&module, 2).unwrap();
    Box::new(move |sample, inputs| {
        let call = instance.prepare(0, &sample.shapes())?;
        let mut outputs: Vec<Buffer> = call.outputs.iter().map(|ty| Buffer::zeroed(ty.bytes()).unwrap()).collect();
        let inputs: Vec<Buffer> = inputs.iter().map(|bytes| aligned(bytes)).collect();
        let mut views: Vec<&mut [u8]> = outputs.iter_mut().map(|buffer| &mut buffer[..]).collect();
        call.call(&Vec::from_iter(inputs.iter().map(|buffer| &buffer[..])), &mut views)?;
        Ok(call.outputs.iter().cloned().zip(outputs.iter().map(|buffer| buffer.to_vec())).collect())
    })
}

fn cpu_targets() -> Vec<Target> {
    let host = davit_compiler::host_cpu::target();
    let mut targets = Registry::new(Some(host.clone())).select(&["cpu*".into()]).unwrap();
    targets.retain(|target| target.requires.iter().all(|feature| host.requires.contains(feature)));
    targets.push(host.without_microkernels());
    targets
}

/// If LLVM holds the padded vector in a register, it may come to use the fill before it is loaded.
#[test]
fn a_local_that_is_written_in_pieces_is_read_whole() {
    let text = r#"func "main"(%x "x": 5xf32, %y "y": 5xf32, %fill "fill": f32, %z "z": 7xf32) -> ("r": 7xf32) {
      %less = lt %x, %y : 5xbool
      %least = select %less, %x, %y : 5xf32
      %padded = pad %least, %fill [2:0:0] : 7xf32
      %r = max %padded, %z : 7xf32
      return %r
    }"#;
    let floats = |(count, value): (usize, f32)| value.to_le_bytes().repeat(count);
    let inputs = [(5, 1.0), (5, 2.0), (1, 3.0), (7, -1.0)].map(floats).into();
    let calls = [Sample::new(davit_ir::tensor::parse(text, Vec::new()).unwrap(), inputs)];
    for target in cpu_targets() {
        compare(&target.name, &calls, |sample| natively(&target, sample));
    }
}

#[test]
fn every_cpu_target_that_runs_here_agrees() {
    let targets = cpu_targets();
    for seed in seeds(1000..1400) {
        let target = &targets[seed as usize % targets.len()];
        check(seed, if seed % 5 == 0 { 60_000 } else { 4000 }, |sample| natively(target, sample));
    }
}

fn in_webassembly(target: &Target, sample: &Sample) -> Run<'static> {
    let model = davit_driver::Model { program: sample.program.clone(), notes: Vec::new() };
    let Variant { executable, program, .. } = model.compile(target).unwrap();
    let davit_driver::Code::Executable(code) = executable else { unreachable!() };
    loaded(target, ("wasm", &code), program, sample)
}

#[test]
fn both_webassembly_targets_agree() {
    let targets = Registry::new(None).select(&["wasm".into()]).unwrap();
    for seed in seeds(2000..2400) {
        let (target, elements) = (&targets[seed as usize % targets.len()], if seed % 5 == 0 { 60_000 } else { 4000 });
        check(seed, elements, |sample| in_webassembly(target, sample));
    }
}

/// WebAssembly's arithmetic is exact, so the emitter must give the very bits that the kernel level's evaluator does.
#[test]
fn every_op_on_every_type_is_exact_in_webassembly() {
    let target = Registry::new(None).select_one(&["wasm-simd".into()]).unwrap();
    for (dtype, length) in DType::ALL.into_iter().flat_map(|dtype| [(dtype, 1), (dtype, 151)]) {
        let sample = davit_tests::every_op(dtype, length);
        let inputs: Vec<&[u8]> = sample.inputs.iter().map(Vec::as_slice).collect();
        let model = davit_driver::Model { program: sample.program.clone(), notes: Vec::new() };
        let (lowered, signature) = (model.lower(&target).unwrap().unwrap(), &sample.program.functions[0].signature);
        let expected =
            davit_interp::hal::run((&lowered.hal, &lowered.kernels), (0, signature), &[], &sample.shapes(), &inputs)
                .unwrap();
        let got = in_webassembly(&target, &sample)(&sample, &inputs).unwrap();
        for ((port, (_, got)), (_, expected)) in signature.outputs.iter().zip(got).zip(expected) {
            for position in 0..length as usize {
                let [got, expected] = [&got, &expected].map(|bytes| Scalar::read(port.ty.dtype, bytes, position));
                let same = got == expected || (got.to_f64().is_nan() && expected.to_f64().is_nan());
                assert!(same, "{} on {length}x{dtype}: element {position} is {got}, not {expected}", port.name);
            }
        }
    }
}

#[test]
#[ignore = "needs a gfx1100"]
fn an_amd_gpu_agrees() {
    let target = Registry::new(None).select_one(&["rocm-gfx1100".into()]).unwrap();
    let options =
        amdgpu::Options { chip: "gfx1100".into(), wave: 32, code_object_version: 5, math: Default::default() };
    let search = Search::new(&Surroundings::here());
    for seed in seeds(4000..4060) {
        check(seed, if seed % 5 == 0 { 60_000 } else { 4000 }, |sample| {
            let lowered = davit_lower::lower(&sample.program, &target.machine().unwrap()).unwrap();
            let code = amdgpu::compile(&lowered.kernels, &options, Some(&search), Output::Library).unwrap();
            loaded(&target, ("hsaco", &code), lowered.hal, sample)
        });
    }
}

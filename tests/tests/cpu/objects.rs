//! Programs that are linked from `--emit object`, and from nothing else, give the interpreter's results.

use std::process::Command;

use davit_driver::Model;
use davit_ir::scalar::Scalar;
use davit_ir::{DType, FixedType};
use davit_tests::generate::Sample;
use davit_tests::samples::DENSE;
use davit_tests::tools::{output, processor};
use davit_tests::{Build, Folder};

use crate::programs::{self, Text};
use crate::{Board, on_every_board, target};

/// Writes the sample as `NAME.dvm`, as `--emit ir` would.
pub fn save(folder: &Folder, name: &str, sample: &Sample) {
    let (model, mut file) = (Model { program: sample.program.clone(), notes: Vec::new() }, Vec::new());
    let mut sink = |bytes: &[u8]| {
        file.extend(bytes);
        Ok(())
    };
    davit_driver::write_module(&mut sink, &Text(""), &model.summary(), Some(&model.tensor_program()), &[]).unwrap();
    folder.write(&format!("{name}.dvm"), &file);
}

/// C that reads the model's inputs, calls it, and writes its outputs. No memory starts as zeros.
fn call(name: &str, sample: &Sample) -> String {
    let signature = &sample.program.functions[0].signature;
    let (mut before, mut arguments, mut after) = (String::new(), String::new(), String::new());
    for (number, port) in signature.inputs.iter().chain(&signature.outputs).enumerate() {
        let bytes = port.fixed().unwrap().bytes();
        before += &format!("static alignas(8) char p{number}[{bytes} + 1];\n");
        arguments += &format!(", (void *)p{number}");
        match number < signature.inputs.len() {
            true => before += &format!("read_input(p{number}, {bytes});\n"),
            false => after += &format!("write_output(p{number}, {bytes});\n"),
        }
    }
    format!(
        "{{ static {name}_state state; static {name}_workspace work;
         soil(&state, sizeof state); soil(&work, sizeof work);
         {before} {name}_init(&state, &work); {name}_{}(&state, &work{arguments}); {after} }}\n",
        signature.name
    )
}

/// The outputs of each sample, from one program that holds them all.
fn run_all(board: Board, options: &str, samples: &[(String, Sample)]) -> Vec<u8> {
    let folder = Folder::with_build(Build::Native, &[]);
    let (mut includes, mut calls, mut files) = (String::new(), String::new(), vec!["main.c".to_owned()]);
    for (name, sample) in samples {
        save(&folder, name, sample);
        folder.succeed(&format!("compile {name}.dvm --target {} --emit object -o {name}.o {options}", board.0));
        includes += &format!("#include \"{name}.h\"\n");
        calls += &call(name, sample);
        files.push(format!("{name}.o"));
    }
    let soil = "static void soil(void *to, long bytes) { while (bytes--) ((volatile char *)to)[bytes] = -1; }";
    folder
        .write("main.c", format!("#include \"start.h\"\n{includes}{soil}\nvoid run(void) {{\n{calls}}}\n").as_bytes());
    board.run(&folder, &files, &samples.iter().flat_map(|(_, sample)| sample.inputs.concat()).collect::<Vec<_>>())
}

/// `agree` is given an element, and the one that `reference` computes.
fn compare(
    board: Board,
    options: &str,
    samples: &[(String, Sample)],
    reference: impl Fn(&Sample, &[&[u8]]) -> Vec<(FixedType, Vec<u8>)>,
    agree: impl Fn(Scalar, Scalar) -> bool,
) {
    let written = run_all(board, options, samples);
    let (mut rest, mut faults) = (&written[..], Vec::new());
    for (name, sample) in samples.iter().filter(|_| board.can_run()) {
        let inputs: Vec<&[u8]> = sample.inputs.iter().map(Vec::as_slice).collect();
        for (port, (ty, expected)) in
            sample.program.functions[0].signature.outputs.iter().zip(reference(sample, &inputs))
        {
            let got = rest.split_off(..expected.len()).expect("the program writes every output");
            let pair = |n| [got, &expected].map(|bytes| Scalar::read(port.ty.dtype, bytes, n));
            let wrong = (0..ty.elements() as usize).find(|&n| !agree(pair(n)[0], pair(n)[1]));
            faults.extend(wrong.map(|n| format!("{name}: {}[{n}] is {}, not {}", port.name, pair(n)[0], pair(n)[1])));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn check_models(board: Board, options: &str) {
    let random = (5000..5006).map(|seed| (format!("seed_{seed}"), Sample::generate(seed, 2000)));
    let samples = programs::assorted().into_iter().map(|(name, sample)| (name.to_owned(), sample)).chain(random);
    let interpret = |sample: &Sample, inputs: &[&[u8]]| {
        davit_interp::run(&sample.program, 0, &sample.constants(), &sample.shapes(), inputs).unwrap()
    };
    let close = |got: Scalar, expected: Scalar| {
        let tolerance = if got.dtype().is_float() { 1e-6 * expected.to_f64().abs() } else { 0.0 };
        got == expected || (got.to_f64() - expected.to_f64()).abs() <= tolerance
    };
    compare(board, options, &samples.collect::<Vec<_>>(), interpret, close);
}

mod models {
    use super::*;

    fn check(board: Board) {
        check_models(board, "");
    }

    on_every_board!(check);

    #[test]
    fn without_microkernels() {
        check_models(Board("cpu-aarch64+i8mm", Some("qemu-aarch64 -cpu max")), "--ukernels none");
    }
}

/// A back end must give the very bits that the kernel level's evaluator does.
mod every_op {
    use super::*;

    fn check(board: Board) {
        let machine = *processor(&target(board.0)).0;
        let evaluate = |sample: &Sample, inputs: &[&[u8]]| {
            let lowered = davit_lower::lower(&sample.program, &machine).unwrap();
            let entry = (0, &sample.program.functions[0].signature);
            davit_interp::hal::run((&lowered.hal, &lowered.kernels), entry, &[], &sample.shapes(), inputs).unwrap()
        };
        let same =
            |got: Scalar, expected: Scalar| got == expected || got.to_f64().is_nan() && expected.to_f64().is_nan();
        let samples = DType::ALL.map(|dtype| (format!("all_{dtype}"), davit_tests::every_op(dtype, 65)));
        // The vector unit of ARMv7 always flushes denormals.
        let flushed = |got: Scalar, expected: Scalar| {
            let is_tiny = expected.dtype() != DType::F64 && expected.to_f64().abs() < f32::MIN_POSITIVE.into();
            board.0 == "cpu-armv7" && is_tiny && got.to_f64() == 0.0
        };
        compare(board, "", &samples, evaluate, |got, expected| same(got, expected) || flushed(got, expected));
    }

    on_every_board! { check:
        aarch64 "cpu-aarch64" Some("qemu-aarch64 -cpu cortex-a53"),
        riscv64 "cpu-riscv64" Some("qemu-riscv64 -cpu sifive-u54"),
        i686 "cpu-i686" Some("qemu-i386 -cpu pentium3,+sse2"),
        armv7 "cpu-armv7" Some("qemu-arm -cpu cortex-a8"),
    }
}

#[test]
fn any_names_make_a_header_that_c_and_cpp_take() {
    let model = DENSE.replace("@main", "@init").replace("params['w']", "*/ int;").replace("loc(\"x\")", "loc(\"int\")");
    let folder = Folder::with_build(Build::Native, &[("model.mlir", model.as_bytes())]);
    folder.succeed("compile model.mlir --emit object -o 3-d.net.o");
    let header = String::from_utf8(folder.read("3-d.net.h")).unwrap();
    let declared = "void model_3_d_net_init_4(
    const model_3_d_net_state *state, model_3_d_net_workspace *workspace,
    const float *in_int /* 3x2xf32 */,
    const float *in_int_1 /* 2x3xf32 */,
    float *out_y /* 2x2xf32 */);";
    assert!(header.contains(declared), "{header}");
    for (compiler, language) in [("cc", "-xc"), ("c++", "-xc++")] {
        output(
            Command::new(compiler).args(["-Wall", "-Werror", "-fsyntax-only", language]).arg(folder.path("3-d.net.h")),
        );
    }
    let symbols =
        output(Command::new("nm").args(["--extern-only", "--format=just-symbols"]).arg(folder.path("3-d.net.o")));
    assert_eq!(String::from_utf8(symbols).unwrap(), "model_3_d_net_init\nmodel_3_d_net_init_4\n");
}

#[test]
fn an_object_needs_a_cpu_and_room_for_its_header() {
    let folder = Folder::with_build(Build::Native, &[("model.mlir", DENSE.as_bytes())]);
    let refusal = |options: &str| folder.refuse(&format!("compile model.mlir --emit object {options}"));
    assert!(refusal("--target wasm -o model.o").contains("has no stage `object`"));
    assert!(refusal("-o model.h").contains("header"));
    assert!(refusal("-o -").contains("header"));
    std::fs::create_dir(folder.path("taken.h")).unwrap();
    assert!(refusal("-o taken.o").contains("cannot write taken.h"));
}

//! How long models take to compile, as a whole process, and how long their calls take. Run with `./x bench`.

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use davit_runtime::{Buffer, Module};
use davit_tests::Folder;
use davit_tests::samples::{DIGITS, bytes, safetensors};

struct Case {
    name: &'static str,
    /// Holds `model.mlir`.
    folder: Folder,
    compile: &'static str,
    /// Arithmetic operations for a contraction, and elements for the rest.
    work: u64,
}

/// Spread over -1 to 1, without denormals or runs of zeros.
fn values(count: u64) -> Vec<f32> {
    (0..count).map(|n| (n as f64).sin() as f32).collect()
}

fn ty(shape: &[u64]) -> String {
    format!("tensor<{}f32>", shape.iter().map(|extent| format!("{extent}x")).collect::<String>())
}

/// A model of one `op` on an input `%x` and weights `%w`.
fn weighted(name: &'static str, op: &str, [x, w, y]: [&[u64]; 3], depth: u64) -> Case {
    let weights = safetensors("w", w, &values(w.iter().product()));
    let work = 2 * depth * y.iter().product::<u64>();
    let [x, w, y] = [x, w, y].map(ty);
    let model = format!(
        "func.func @main(%x: {x}, %w: {w} loc(\"w\")) -> {y} {{ %y = {op} : ({x}, {w}) -> {y}\n return %y : {y} }}"
    );
    let folder = Folder::new(&[("model.mlir", model.as_bytes()), ("w", &weights)]);
    Case { name, folder, compile: "compile model.mlir --weights w -o model.dvm", work }
}

fn plain(name: &'static str, model: &[u8], work: u64) -> Case {
    Case { name, folder: Folder::new(&[("model.mlir", model)]), compile: "compile model.mlir -o model.dvm", work }
}

fn tanh(name: &'static str, elements: u64) -> Case {
    let ty = ty(&[elements]);
    let model = format!("func.func @main(%x: {ty}) -> {ty} {{ %y = stablehlo.tanh %x : {ty}\n return %y : {ty} }}");
    plain(name, model.as_bytes(), elements)
}

fn cases() -> Vec<Case> {
    let dot = "stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]";
    let convolution = "stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f], \
                       window = {pad = [[1, 1], [1, 1]]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}";
    vec![
        tanh("tanh-8", 8),
        tanh("tanh-1m", 1 << 20),
        weighted("matmul-512", dot, [&[512, 512]; 3], 512),
        weighted("matvec-2048", dot, [&[1, 2048], &[2048, 2048], &[1, 2048]], 2048),
        weighted("conv-3x3", convolution, [&[1, 56, 56, 64], &[3, 3, 64, 64], &[1, 56, 56, 64]], 3 * 3 * 64),
        plain("digits", DIGITS, 28 * 28),
    ]
}

fn compile_time(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compile");
    for Case { name, folder, compile, .. } in cases() {
        group.sample_size(10).bench_function(name, |bencher| bencher.iter(|| folder.succeed(compile)));
    }
}

fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("call");
    for Case { name, folder, compile, work } in cases() {
        folder.succeed(compile);
        let module = Module::open(&folder.path("model.dvm")).unwrap();
        let [x, y] =
            [&module.signatures[0].inputs[0], &module.signatures[0].outputs[0]].map(|port| port.fixed().unwrap());
        let input = Buffer::copy_of(&bytes(&values(x.elements()))).unwrap();
        let mut output = Buffer::zeroed(y.bytes()).unwrap();
        for threads in [1, 2] {
            let instance = module.load(threads).unwrap();
            group.throughput(Throughput::Elements(work)).bench_function(format!("{name}/{threads}"), |bencher| {
                bencher.iter(|| instance.prepare(0, &[&x.shape]).unwrap().call(&[&input], &mut [&mut output]).unwrap())
            });
        }
    }
}

criterion_group!(benches, compile_time, kernels);
criterion_main!(benches);

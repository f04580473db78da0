//! Both libraries call one loaded model at many shapes.

use std::thread;

use davit::{DType, Entry, Input, Model, Output};
use davit_tests::tools::source;
use davit_tests::{Build, Folder, assert_says, open};

use crate::rust::ALLOCATIONS;
use davit_tests::c;

fn fixture(options: &str) -> Model {
    let model = std::fs::read(source("tests/fixtures/v2/model.mlir")).unwrap();
    let folder = Folder::with_build(Build::Native, &[("model.mlir", &model)]);
    folder.succeed(&format!("compile model.mlir -o model.dvm {options}"));
    Model::read(&folder.read("model.dvm")).unwrap()
}

/// Row `n` of `x` is `n, 2, 4`, and the total starts as ones.
fn check_rows(model: &Model, rows: usize) {
    let (entry, x_shape, y_shape) = (&model.entries()[0], [rows, 3], [rows, 2]);
    assert_eq!(entry.output_shapes(&[&x_shape, &y_shape]).unwrap(), [y_shape; 2]);
    let x: Vec<f32> = (0..rows).flat_map(|n| [n as f32, 2.0, 4.0]).collect();
    let expected: Vec<f32> = (0..rows).flat_map(|n| [n as f32 + 14.0, 2.0 * n as f32]).collect();
    let (mut y, mut total) = (vec![0f32; 2 * rows], vec![1f32; 2 * rows]);
    let x = Input::slice(&x).with_shape(&x_shape);
    if rows.is_multiple_of(2) {
        entry
            .call(&[x, Input::donated().with_shape(&y_shape)], &mut [Output::slice(&mut y), Output::slice(&mut total)])
            .unwrap();
    } else {
        let mut resident = model.tensor(DType::F32, &y_shape).unwrap();
        resident.write(&total).unwrap();
        entry.call(&[x, Input::donated()], &mut [Output::slice(&mut y), Output::tensor(&mut resident)]).unwrap();
        resident.read(&mut total).unwrap();
    }
    assert!(total == expected && y.iter().zip(expected).all(|(y, total)| y + 1.0 == total), "{rows} rows");
}

/// Sizes that grow, shrink and come back, from three threads at once.
fn vary(model: &Model) {
    let sizes = |thread: usize| [0, 1, 2, 77, 1000, 3, 0, 1001, 77, 8, 9, 10, 1].map(|rows| rows * thread);
    thread::scope(|scope| {
        (1..4).for_each(|thread| drop(scope.spawn(move || sizes(thread).map(|rows| check_rows(model, rows)))))
    });
}

#[test]
fn threads_call_one_model_at_sizes_of_their_own() {
    vary(&fixture(""));
}

#[test]
fn a_vulkan_device_does_the_same() {
    vary(&fixture("--target vulkan"));
}

#[test]
#[ignore = "needs a gfx1100"]
fn an_amd_gpu_does_the_same() {
    vary(&fixture("--target rocm-gfx1100"));
}

fn call(entry: &Entry, x: Input, total: &[usize], results: &mut [[f32; 8]; 2]) -> davit::Result<()> {
    let elements = total.iter().product();
    entry.call(
        &[x, Input::donated().with_shape(total)],
        &mut results.each_mut().map(|to| Output::slice(&mut to[..elements])),
    )
}

#[test]
fn a_repeated_size_allocates_nothing() {
    let model = fixture("");
    let allocations = [(); 2].map(|()| {
        let before = ALLOCATIONS.get();
        for rows in [4, 0, 1, 3] {
            let shape = [rows, 3];
            let x = Input::slice(&[1f32; 12][..3 * rows]).with_shape(&shape);
            call(&model.entries()[0], x, &[rows, 2], &mut Default::default()).unwrap();
        }
        ALLOCATIONS.get() - before
    });
    assert!(allocations[0] > 0 && allocations[1] == 0, "{allocations:?}");
}

#[test]
fn wrong_shapes_are_refused_before_any_is_written() {
    let (model, x) = (fixture("--dim x.0=1..4"), Input::slice(&[1f32; 6]));
    let (entry, port) = (&model.entries()[0], &model.entries()[0].inputs()[0]);
    let rows = port.dimension(0).unwrap();
    assert_eq!((&rows.name[..], rows.min, rows.max, port.shape(), port.dimension(1)), ("x.0", 1, 4, &[0, 3][..], None));
    for (x, total, message) in [
        (x, [2, 2], "input `x` is a {x.0}x3xf32, so a call must give its shape"),
        (x.with_shape(&[6]), [2, 2], "cannot be a 6xf32"),
        (x.with_shape(&[3, 3]), [3, 2], "input `x` is a 3x3xf32, but has 24 bytes"),
        (x.with_shape(&[0, 3]), [0, 2], "`x.0` must be from 1 to 4"),
        (x.with_shape(&[usize::MAX, 3]), [2, 2], "`x.0` must be from 1 to 4"),
        (x.with_shape(&[2, 3]), [3, 2], "when `x` is a 2x3xf32 and `total` is a 3x2xf32"),
    ] {
        let mut results = [[7f32; 8]; 2];
        assert_says(&call(entry, x, &total, &mut results).unwrap_err().to_string(), &[message]);
        assert_eq!(results, [[7.0; 8]; 2]);
    }
    check_rows(&model, 2);
}

fn run_grower(arguments: &str) -> String {
    let folder = open::folder(Build::Native);
    folder.succeed("compile square.mlir -o model.dvm");
    c::build_with(&folder, "tests/c/grower.c", c::INCLUDE);
    c::run(&folder, &format!("./program {arguments}"))
}

#[test]
fn a_model_outlives_a_call_that_needs_too_much() {
    let printed = run_grower("3 20000 3 2000000000 0 3");
    let lines: Vec<&str> = printed.lines().collect();
    assert_eq!([0, 1, 3, 5, 6].map(|line| lines[line]), ["x.0 from 0", "3: 3", "3: 3", "0: 0", "3: 3"], "{printed}");
    assert_says(lines[2], &["when `x` is a 20000xf32", "out of memory"]);
    assert_says(lines[4], &["when `x` is a 2000000000xf32"]);
}

#[test]
fn many_sizes_take_the_memory_of_the_largest() {
    let peak = |arguments: &str| -> f64 { run_grower(arguments).lines().last().unwrap().parse().unwrap() };
    let sizes = (1..=1000).map(|n| if n % 100 == 0 { n * 2 } else { n / 5 }).chain([2000]);
    let (many, largest) = (peak(&davit_ir::text::join(sizes, " ")), peak("2000"));
    assert!(many <= 1.1 * largest, "{many} kB against {largest} kB");
}

#[test]
fn memory_that_the_system_would_only_promise_is_refused() {
    let machine = std::fs::read_to_string("/proc/meminfo").unwrap();
    let totals = machine.lines().filter(|line| line.starts_with("MemTotal") || line.starts_with("SwapTotal"));
    let kilobytes: u64 = totals.map(|line| line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()).sum();
    // Linux maps anything short of its total, and nothing here touches it.
    let refusal = fixture("").tensor(DType::U8, &[((kilobytes << 10) - (16 << 20)) as usize]).unwrap_err();
    assert_says(&refusal.to_string(), &["out of memory"]);
}

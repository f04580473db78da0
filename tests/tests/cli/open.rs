//! One module runs at any shapes that suit its model, and says what is wrong with the others.

use davit_tests::open::{self, rows};
use davit_tests::{Build, assert_says};
use expect_test::expect;
use serde_json::{Value, json};

fn check(target: &str, options: &str) {
    open::check(target, options, |command| command.output().unwrap());
}

#[test]
fn on_the_cpu() {
    check("cpu", "--threads 3");
}

#[test]
fn in_webassembly() {
    check("wasm", "--threads 3");
}

#[test]
fn in_the_vm() {
    check("vm", "");
}

#[test]
fn in_the_interpreter() {
    check("interp", "");
}

#[test]
fn webassembly_refuses_what_it_cannot_address() {
    let folder = open::folder(Build::Native);
    folder.succeed("compile square.mlir --target wasm -o square.dvm");
    assert_says(&folder.refuse("run square.dvm --input 40000xf32=1"), &["when `x` is a 40000xf32"]);
}

#[test]
fn saved_ir_stays_open_in_both_cores() {
    let [shipped, native] = [Build::Shipped, Build::Native].map(|build| {
        let folder = open::folder(build);
        folder.succeed("compile attend.mlir --dim q.0=1..9 --emit ir -o ir.dvm");
        folder.succeed("compile ir.dvm -o again.dvm");
        folder.succeed("compile attend.mlir --dim q.0=1..9 -o model.dvm");
        assert!(folder.read("again.dvm") == folder.read("model.dvm"));
        folder.read("model.dvm")
    });
    assert!(shipped == native);
}

#[test]
fn inspect_shows_dimensions_by_name_with_their_bounds() {
    let folder = open::folder(Build::Native);
    expect![[r"
        entry main
          input  q: {q.0}x4xf32
          input  k: {k.0}x4xf32
          input  v: {v.0}x4xf32
          output result0: {q.0}x4xf32
          output result1: {q.0}xf32
          output result2: {k_0 + q_0}x4xf32
          dimension q.0: 1 to 64
          dimension k.0: 0 or more
          dimension v.0: 0 or more
        0 constants, 0 B
    "]]
    .assert_eq(&folder.succeed("inspect attend.mlir --dim q.0=1..64"));
    let describe = |dims: &str| -> Value {
        folder.succeed(&format!("compile square.mlir {dims} -o model.dvm"));
        serde_json::from_str(&folder.succeed("inspect model.dvm --json")).unwrap()
    };
    let bounded = describe("--dim x.0=1..100");
    let input = &bounded["entries"][0]["inputs"][0];
    assert_eq!(
        (&input["type"]["shape"], &input["open"]),
        (&json!([-1]), &json!([{ "name": "x.0", "min": 1, "max": 100, "from_data": false }]))
    );
    assert!((40_000..400_000).contains(&bounded["targets"][0]["arena_bytes"].as_u64().unwrap()), "{bounded}");
    assert_eq!(describe("")["targets"][0]["arena_bytes"], Value::Null);
}

#[test]
fn bench_takes_its_shapes_from_inputs_or_options() {
    let folder = open::folder(Build::Native);
    folder.succeed("compile attend.mlir -o model.dvm");
    let tiles = |options: &str| -> u64 {
        let report = folder.succeed(&format!("bench model.dvm {options} --iterations 2 --profile --json"));
        let report: Value = serde_json::from_str(&report).unwrap();
        report["profile"].as_array().unwrap().iter().map(|dispatch| dispatch["tiles"].as_u64().unwrap()).sum()
    };
    assert!(tiles(&rows([1, 2, 2])) < tiles("--dim q.0=2000 --dim k.0=500 --shape v=500x4"));
    assert_says(&folder.refuse("bench model.dvm --dim q.0=2"), &["input `k`", "--dim k.0=N"]);
    assert_says(
        &folder.refuse(&format!("run model.dvm --dim q.0=2{}", rows([1, 2, 2]))),
        &["shapes and weights are fixed"],
    );
}

#[test]
fn bounds_are_two_numbers_in_order() {
    let folder = open::folder(Build::Native);
    for bounds in ["9..1", "1..x", "1..2..3", "1..2147483648"] {
        let output = folder.command(&format!("compile square.mlir --dim x.0={bounds} -o out.dvm")).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{bounds}");
    }
}

#[test]
fn the_graph_is_shown_after_each_pass() {
    let folder = open::folder(Build::Native);
    let after = |pass: &&str| folder.succeed(&format!("compile attend.mlir --emit flow --after {pass}"));
    let graphs: Vec<String> = davit_driver::PASSES.iter().map(after).collect();
    assert!(graphs.iter().all(|graph| graph.contains("q_0")) && graphs.first() != graphs.last());
    let misplaced = format!("compile attend.mlir --emit hal --after {}", davit_driver::PASSES[0]);
    assert_says(&folder.refuse(&misplaced), &["--after goes with --emit flow"]);
}

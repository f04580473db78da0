//! Programs that exceed what one binding, one dispatch or one row of workgroups can take.

use std::fmt::Write;

use davit_tests::programs;

use crate::{TARGETS, agrees, assert_says, ending, folder_with};

#[test]
fn products_folds_and_sorts_agree() {
    let halves = [([70, 35, 67], "f16"), ([5, 9, 20], "bf16")].map(|(sizes, dtype)| programs::matmul(sizes, dtype));
    for program in programs::assorted().iter().chain(&halves) {
        agrees(program, "--input ui32=7", &["vulkan-full"]);
        agrees(&program.replace("f64", "f32"), "--input ui32=7", &["webgpu"]);
    }
}

/// It also has more workgroups than one dimension of a grid may. The loop keeps the table from being fused away.
#[test]
fn a_tensor_may_exceed_a_binding() {
    let program = "
        func.func @main(%step: tensor<i32>, %rows: tensor<4x1xi32>) -> tensor<4xi32> {
          %iota = stablehlo.iota dim = 0 : tensor<35000001xi32>
          %zero = stablehlo.constant dense<0> : tensor<i32>
          %n, %table = stablehlo.while(%i = %zero, %t = %iota) : tensor<i32>, tensor<35000001xi32> cond {
            %more = stablehlo.compare LT, %i, %step : (tensor<i32>, tensor<i32>) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          } do {
            %next = stablehlo.add %i, %step : tensor<i32>
            %back = stablehlo.reverse %t, dims = [0] : tensor<35000001xi32>
            stablehlo.return %next, %back : tensor<i32>, tensor<35000001xi32>
          }
          %found = \"stablehlo.gather\"(%table, %rows) <{
            dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>,
            slice_sizes = array<i64: 1>}> : (tensor<35000001xi32>, tensor<4x1xi32>) -> tensor<4xi32>
          return %found : tensor<4xi32>
        }";
    let run = "run model.mlir --target webgpu --input i32=1 --input 4x1xi32=0,33554431,33554432,35000000";
    assert_says(&ending(0, &mut folder_with(program).command(run)), &["[35000000, 1445569, 1445568, 0]"]);
}

#[test]
fn a_sort_may_have_more_arrays_than_a_kernel_has_bindings() {
    let dtypes = ["i32", "f32", "i8", "f16", "i64", "i1", "ui16", "bf16", "ui8", "f32", "ui64", "i16", "i32"];
    let (mut body, mut names, mut types, mut params) = (String::new(), Vec::new(), Vec::new(), Vec::new());
    for (n, dtype) in dtypes.into_iter().enumerate() {
        writeln!(body, "%s{n} = stablehlo.slice %x [{n}:{}] : (tensor<20xi32>) -> tensor<7xi32>", n + 7).unwrap();
        writeln!(body, "%c{n} = stablehlo.convert %s{n} : (tensor<7xi32>) -> tensor<7x{dtype}>").unwrap();
        names.push(format!("%c{n}"));
        types.push(format!("tensor<7x{dtype}>"));
        params.push(format!("%a{n}: tensor<{dtype}>, %b{n}: tensor<{dtype}>"));
    }
    let [operands, types, params] = [names, types, params].map(|list| list.join(", "));
    let results = operands.replace("%c", "%r");
    let program = format!(
        "func.func @main(%x: tensor<20xi32>) -> ({types}) {{
           {body}
           {results} = \"stablehlo.sort\"({operands}) <{{dimension = 0 : i64, is_stable = true}}> ({{
             ^bb0({params}):
               %less = stablehlo.compare LT, %a0, %b0 : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %less : tensor<i1>
           }}) : ({types}) -> ({types})
           return {results} : {types}
         }}"
    );
    agrees(&program, "--input 20xi32=9,3,0,7,3,1,8,0,5,6,2,4,11,0,13,17,12,19,10,15", &TARGETS);
}

#[test]
fn a_sort_of_hundreds_of_arrays_compiles() {
    let list = |item: &dyn Fn(usize) -> String| (0..500).map(item).collect::<Vec<_>>().join(", ");
    let (types, results) = (list(&|_| "tensor<8xi32>".into()), list(&|n| format!("%r#{n}")));
    let program = format!(
        "func.func @main({}) -> ({types}) {{
           %r:500 = \"stablehlo.sort\"({}) <{{dimension = 0 : i64}}> ({{
             ^bb0({}):
               %less = stablehlo.compare LT, %a0, %b0 : (tensor<i32>, tensor<i32>) -> tensor<i1>
               stablehlo.return %less : tensor<i1>
           }}) : ({types}) -> ({types})
           return {results} : {types}
         }}",
        list(&|n| format!("%x{n}: tensor<8xi32>")),
        list(&|n| format!("%x{n}")),
        list(&|n| format!("%a{n}: tensor<i32>, %b{n}: tensor<i32>")),
    );
    let printed = ending(0, &mut folder_with(&program).command("compile model.mlir --target webgpu --emit wgsl"));
    assert!((1..=8).contains(&printed.matches("var<storage").count()));
}

#[test]
fn kernels_may_together_exceed_the_workgroup_memory_of_one() {
    let sorts = (0..5).map(|n| programs::argsort([1, 900 + n]).replace("@main", &format!("@sort{n}")));
    let folder = folder_with(&sorts.collect::<String>());
    let entries: String = (0..5).map(|n| format!(" --entry sort{n}")).collect();
    folder.succeed(&format!("compile model.mlir --target vulkan-full -o model.dvm{entries}"));
    ending(0, &mut folder.command("run model.dvm --entry sort4 --input ui32=7"));
}

#[test]
fn a_kernel_that_no_bindings_can_hold_is_refused_at_its_op() {
    let folder = folder_with(
        "func.func @main(%x: tensor<200000000xf32>) -> tensor<200000000xf32> {
           %y = stablehlo.negate %x : tensor<200000000xf32>
           return %y : tensor<200000000xf32>
         }",
    );
    let refusal = folder.refuse("compile model.mlir --target webgpu -o model.dvm");
    assert_says(&refusal, &["needs 1600000000 bytes", "8 bindings of 134217728 bytes", "model.mlir:2"]);
    folder.succeed("compile model.mlir --target vulkan-full -o model.dvm");
}

/// Subtraction cannot be regrouped, so one thread does it all.
#[test]
fn a_loop_that_lavapipe_would_cut_short_is_refused() {
    let program = "func.func @main(%x: tensor<65000xi32>, %init: tensor<i32>) -> tensor<i32> {
                     %y = stablehlo.reduce(%x init: %init) applies stablehlo.subtract across dimensions = [0]
                         : (tensor<65000xi32>, tensor<i32>) -> tensor<i32>
                     return %y : tensor<i32>
                   }";
    agrees(program, "--input 65000xi32=1 --input i32=0", &["vulkan"]);
    let run = "run model.mlir --target vulkan --input 66000xi32=1 --input i32=0";
    assert_says(&ending(1, &mut folder_with(&program.replace("65000", "66000")).command(run)), &["lacks: longLoops"]);
}

#[test]
fn f64_is_refused_by_name_on_webgpu_alone() {
    let folder = folder_with(&programs::math("f64", &["add"]));
    assert_says(
        &folder.refuse("compile model.mlir --target webgpu -o model.dvm"),
        &["WebGPU has no f64", "model.mlir:2"],
    );
    agrees(&programs::math("f64", &["add"]), "--input 4xf64=0.1,1e300,-3,1e-300", &["vulkan-base", "vulkan-full"]);
}

#[test]
fn empty_tensors_and_programs_without_kernels_run() {
    let program = "func.func @main(%x: tensor<3xi8>, %none: tensor<0x2xf32>) -> (tensor<0x2xf32>, tensor<3xi8>) {
                     return %none, %x : tensor<0x2xf32>, tensor<3xi8>
                   }";
    agrees(program, "--input 3xi8=1,-2,3 --input 0x2xf32=0", &TARGETS);
}

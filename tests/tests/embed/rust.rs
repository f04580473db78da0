//! The crate `davit`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::thread;

use davit::{DType, Input, Model, Options, Output};
use davit_tests::{Build, Folder};

use crate::compiled;

const X: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
const Y: [f32; 4] = [11.0, 0.75, 24.5, 4.5];

fn fixture(options: &str) -> Model {
    Model::read(&compiled(options).read("model.dvm")).unwrap()
}

/// Every way to pass the total, from four threads at once.
fn add_up_in_threads(model: &Model) {
    let entry = model.entry("main").unwrap();
    let add_up = |way: usize| {
        let [mut total, mut next] = [(); 2].map(|()| model.tensor(DType::F32, &[2, 2]).unwrap());
        let (mut own, mut y) = ([0f32; 4], [0f32; 4]);
        for _ in 0..100 {
            let before = own;
            let (input, output) = match way {
                0 => (Input::slice(&before), Output::slice(&mut own)),
                1 => (Input::donated(), Output::slice(&mut own)),
                2 => (Input::donated(), Output::tensor(&mut total)),
                _ => {
                    std::mem::swap(&mut total, &mut next);
                    (Input::tensor(&next), Output::tensor(&mut total))
                }
            };
            entry.call(&[Input::slice(&X), input], &mut [Output::slice(&mut y), output]).unwrap();
            assert_eq!(y, Y);
        }
        if way >= 2 {
            total.read(&mut own).unwrap();
        }
        assert_eq!(own, Y.map(|y| 100.0 * y), "way {way}");
    };
    thread::scope(|scope| (0..4).for_each(|way| drop(scope.spawn(move || add_up(way)))));
}

#[test]
fn threads_share_a_model_and_keep_their_tensors() {
    add_up_in_threads(&fixture(""));
}

#[test]
fn a_vulkan_device_does_the_same() {
    add_up_in_threads(&fixture("--target vulkan"));
}

#[test]
#[ignore = "needs a gfx1100"]
fn an_amd_gpu_does_the_same() {
    add_up_in_threads(&fixture("--target rocm-gfx1100"));
}

/// Writes one row of a cache.
const STEP: &str =
    "func.func @main(%cache: tensor<512x1024xf32> {tf.aliasing_output = 0 : i32}, %row: tensor<1x1024xf32>,
    %at: tensor<i32>) -> tensor<512x1024xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %new = stablehlo.dynamic_update_slice %cache, %row, %at, %zero
      : (tensor<512x1024xf32>, tensor<1x1024xf32>, tensor<i32>, tensor<i32>) -> tensor<512x1024xf32>
  return %new : tensor<512x1024xf32>
}";

#[test]
#[allow(unsafe_code)]
fn a_donated_cache_is_touched_only_where_it_changes() {
    let folder = Folder::with_build(Build::Native, &[("step.mlir", STEP.as_bytes())]);
    folder.succeed("compile step.mlir -o step.dvm");
    let model = Model::open(folder.path("step.dvm")).unwrap();
    // Only the cache's second half may be read or written at all, so a copy would end the process.
    let (mut cache, half) = (memmap2::MmapMut::map_anon(2 << 20).unwrap(), 1 << 20);
    // SAFETY: nothing here touches those pages.
    assert_eq!(unsafe { libc::mprotect(cache.as_mut_ptr().cast(), half, libc::PROT_NONE) }, 0);
    let inputs = [Input::donated(), Input::slice(&[1f32; 1024]), Input::slice(&[256i32])];
    model.entry("main").unwrap().call(&inputs, &mut [Output::slice(&mut cache[..])]).unwrap();
    assert_eq!(cache[half + 4092..][..8], [1f32.to_le_bytes(), [0; 4]].concat());
}

thread_local! {
    pub static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        unsafe { System.dealloc(memory, layout) }
    }
}

#[test]
fn a_call_allocates_nothing() {
    let (model, mut y, mut total) = (fixture(""), [0f32; 4], [0f32; 4]);
    let (entry, before) = (&model.entries()[0], ALLOCATIONS.get());
    entry.call(&[Input::slice(&X), Input::donated()], &mut [Output::slice(&mut y), Output::slice(&mut total)]).unwrap();
    assert_eq!((ALLOCATIONS.get(), total), (before, Y));
}

#[test]
fn wrong_arguments_are_refused_before_any_is_written() {
    let (model, other) = (fixture(""), fixture(""));
    let (foreign, flat) = (other.tensor(DType::F32, &[2, 3]).unwrap(), model.tensor(DType::F32, &[6]).unwrap());
    for (input, message) in [
        (Input::slice(&X[..5]), "input `x` is a 2x3xf32, but has 20 bytes"),
        (Input::slice(&[0i32; 6]), "input `x` is a 2x3xf32, but was given a slice of i32"),
        (Input::tensor(&flat), "input `x` is a 2x3xf32, but was given a 6xf32"),
        (Input::tensor(&foreign), "input `x` was given a tensor that another model made"),
        (Input::donated(), "input `x` cannot be donated: the model aliases no output to it"),
    ] {
        let mut results = [[7f32; 4]; 2];
        let outcome =
            model.entries()[0].call(&[input, Input::donated()], &mut results.each_mut().map(|to| Output::slice(to)));
        assert_eq!((&outcome.unwrap_err().to_string()[..], results), (message, [[7.0; 4]; 2]));
    }
    let short = flat.read(&mut [0f32; 5]).unwrap_err();
    assert_eq!(short.to_string(), "the tensor is a 6xf32, but was given 20 bytes of f32");
}

#[test]
fn a_module_with_no_code_says_how_to_get_some() {
    let error = Options::new().read(&compiled("--emit ir").read("model.dvm")).unwrap_err().to_string();
    assert!(error.contains("no code that this machine can run") && error.contains("--target cpu"), "{error}");
}

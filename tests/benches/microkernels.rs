//! The speed of each microkernel, in each variant that this machine can run. Run with `./x bench microkernels`.

#![allow(unsafe_code)]

use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use davit_driver::{Registry, Target};
use davit_runtime::Buffer;
use davit_tests::tools::{processor, with_microkernels};
use libloading::Library;

/// The functions of `c/timed.c`.
const ROUTINES: &str = "peak tile_f32 tile_f16 tile_bf16 tile_i8 tile_u8 mmt4d_f32 mmt4d_f16 mmt4d_bf16 mmt4d_i8 \
    pack_8 pack_16 pack_32 unpack_32 query_tile_sizes add_f32 subtract_f32 multiply_f32 divide_f32 maximum_f32 \
    minimum_f32 add_i32 subtract_i32 multiply_i32";

type Routine = unsafe extern "C" fn(*mut u8, *const u8, *const u8) -> isize;

struct Variant {
    library: Library,
    /// The loader knows a library by its path, which no other may take.
    _file: tempfile::NamedTempFile,
}

impl Variant {
    fn build(target: &Target) -> Variant {
        let lanes = format!("-DLANES={}", processor(target).0.vector_bytes / 4);
        let file = tempfile::NamedTempFile::new().unwrap();
        let object = with_microkernels(target, "timed.c", &[&lanes]);
        std::fs::write(&file, davit_llvm::link_shared(&[object]).unwrap()).unwrap();
        // SAFETY: the library runs nothing on loading.
        Variant { library: unsafe { Library::new(file.path()) }.unwrap(), _file: file }
    }

    /// A call of the routine, which gives the amount of its work.
    fn caller(&self, name: &str) -> impl FnMut() -> u64 {
        // As any type, these bytes are an ordinary number.
        let [mut to, x, y] = [(); 3].map(|()| Buffer::copy_of(&vec![0x3c; 1 << 20]).unwrap());
        // SAFETY: `timed.c` gives each function this type.
        let routine = *unsafe { self.library.get::<Routine>(name.as_bytes()) }.unwrap();
        // SAFETY: these are the buffers that it asks for.
        move || unsafe { routine(to.as_mut_ptr(), x.as_ptr(), y.as_ptr()) as u64 }
    }

    /// The best rates of the two, in operations a nanosecond. They take turns, so that both meet the same clock speed.
    fn race(&self, names: [&str; 2]) -> [f64; 2] {
        let (mut callers, mut best) = (names.map(|name| self.caller(name)), [0.0; 2]);
        for turn in 0..2000 {
            let start = Instant::now();
            let work: u64 = (0..20).map(|_| callers[turn % 2]()).sum();
            best[turn % 2] = f64::max(best[turn % 2], work as f64 / start.elapsed().as_nanos() as f64);
        }
        best
    }
}

fn microkernels(criterion: &mut Criterion) {
    let host = davit_compiler::host_cpu::target();
    let mut targets = Registry::new(Some(host.clone())).select(&["cpu*".into()]).unwrap();
    targets.retain(|target| target.requires.iter().all(|feature| host.requires.contains(feature)));
    let mut seen = std::collections::BTreeSet::new();
    targets.retain(|target| seen.insert(processor(target).1.microkernels.clone()));
    for target in targets {
        let name = processor(&target).1.microkernels.first().map_or("portable", String::as_str);
        let (variant, mut group) = (Variant::build(&target), criterion.benchmark_group(format!("microkernels/{name}")));
        for routine in ROUTINES.split(' ') {
            let mut call = variant.caller(routine);
            group.throughput(Throughput::Elements(call())).bench_function(routine, |bencher| bencher.iter(&mut call));
        }
        let [tile, peak] = variant.race(["tile_f32", "peak"]);
        println!("{name}: the f32 tile reaches {tile:.1} GFLOP/s, {:.1}% of a peak of {peak:.1}", 100.0 * tile / peak);
    }
}

criterion_group!(benches, microkernels);
criterion_main!(benches);

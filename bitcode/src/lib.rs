//! The microkernels, as LLVM bitcode. `c/library.h` declares the routines.

/// One C file, as built for one kind of machine.
#[derive(Clone, Copy)]
pub struct Unit {
    pub name: &'static str,
    pub bitcode: &'static [u8],
}

macro_rules! units {
    ($($name:literal)*) => {
        [$(Unit { name: $name, bitcode: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".bc")) }),*]
    };
}

static VARIANTS: [Unit; 9] = units!("avx2" "avx512" "avxvnni" "avx512vnni" "avx512bf16" "amx" "neon" "dotprod" "i8mm");
static PORTABLE_32: [Unit; 4] = units!("portable32" "matrices32" "elementwise32" "support32");
static PORTABLE_64: [Unit; 4] = units!("portable64" "matrices64" "elementwise64" "support64");

/// The named variants, and then the portable code. A routine is taken from the first of these that defines it.
pub fn units(variants: &[String], pointer_bits: u32) -> impl Iterator<Item = Unit> {
    let variant = |name: &String| VARIANTS.iter().find(|unit| unit.name == name).expect("the library has this variant");
    variants.iter().map(variant).chain(if pointer_bits == 32 { &PORTABLE_32 } else { &PORTABLE_64 }).copied()
}

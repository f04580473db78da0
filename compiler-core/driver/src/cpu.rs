//! The native CPU targets. Each is an architecture and a set of extensions, from which all else follows.

use davit_ir::machine::{Cpu, Machine};
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Result};

use crate::{Backend, Target};

struct Architecture {
    /// As Rust spells it. A variant requires this word first.
    name: &'static str,
    triple: &'static str,
    /// LLVM's name for a processor with no extensions.
    plain: &'static str,
    extensions: &'static [Extension],
}

/// Its name in a variant's requirements, LLVM's names for it, and the extensions that it builds on.
struct Extension(&'static str, &'static str, &'static str);

/// Only what kernels gain from, so that code for one machine runs on as many others as it can.
const X86: [Extension; 25] = [
    Extension("sse2", "+sse2", ""),
    Extension("sse3", "+sse3", "sse2"),
    Extension("ssse3", "+ssse3", "sse3"),
    Extension("sse4.1", "+sse4.1", "ssse3"),
    Extension("sse4.2", "+sse4.2", "sse4.1"),
    Extension("popcnt", "+popcnt", ""),
    Extension("lzcnt", "+lzcnt", ""),
    Extension("movbe", "+movbe", ""),
    Extension("bmi1", "+bmi", ""),
    Extension("bmi2", "+bmi2", ""),
    Extension("avx", "+avx", "sse4.2"),
    Extension("avx2", "+avx2", "avx"),
    Extension("f16c", "+f16c", "avx"),
    Extension("fma", "+fma", "avx"),
    Extension("avxvnni", "+avxvnni", "avx2 f16c fma"),
    Extension("avx512f", "+avx512f", "avx2 f16c fma"),
    Extension("avx512cd", "+avx512cd", "avx512f"),
    Extension("avx512bw", "+avx512bw", "avx512f"),
    Extension("avx512dq", "+avx512dq", "avx512f"),
    Extension("avx512vl", "+avx512vl", "avx512f"),
    Extension("avx512vbmi", "+avx512vbmi", "avx512bw"),
    Extension("avx512vnni", "+avx512vnni", "avx512bw avx512dq avx512vl"),
    Extension("avx512vpopcntdq", "+avx512vpopcntdq", "avx512f"),
    Extension("avx512bf16", "+avx512bf16", "avx512vnni"),
    Extension("amx", "+amx-tile,+amx-int8,+amx-bf16", "avx512bf16"),
];

const ARCHITECTURES: [Architecture; 5] = [
    Architecture { name: "x86_64", triple: "x86_64-unknown-linux-gnu", plain: "x86-64", extensions: &X86 },
    Architecture { name: "x86", triple: "i686-unknown-linux-gnu", plain: "pentium4", extensions: X86.split_at(6).0 },
    Architecture {
        name: "aarch64",
        triple: "aarch64-unknown-linux-gnu",
        plain: "generic",
        extensions: &[
            Extension("neon", "+neon", ""),
            Extension("dotprod", "+dotprod", "neon"),
            Extension("i8mm", "+i8mm", "dotprod"),
        ],
    },
    Architecture {
        name: "arm",
        triple: "armv7-unknown-linux-gnueabihf",
        plain: "generic",
        extensions: &[Extension("neon", "+neon", "")],
    },
    Architecture {
        name: "riscv64",
        triple: "riscv64-unknown-linux-gnu",
        plain: "generic-rv64",
        extensions: &[Extension("gc", "+m,+a,+f,+d,+c", ""), Extension("v", "+v", "gc")],
    },
];

/// A processor's architecture, and its extensions with all that they build on.
struct Abilities {
    architecture: &'static Architecture,
    extensions: Vec<&'static Extension>,
}

impl Abilities {
    /// The first word is the architecture. Words that name none of its extensions are passed over.
    fn of(words: &[impl AsRef<str>]) -> Option<Abilities> {
        let mut wanted: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
        let architecture = ARCHITECTURES.iter().find(|architecture| wanted.first() == Some(&architecture.name))?;
        let mut extensions = Vec::new();
        // An extension builds only on those before it.
        for extension @ Extension(name, _, bases) in architecture.extensions.iter().rev() {
            if wanted.contains(name) {
                wanted.extend(bases.split(' '));
                extensions.insert(0, extension);
            }
        }
        Some(Abilities { architecture, extensions })
    }

    fn has(&self, names: &str) -> bool {
        names.split(' ').all(|name| self.extensions.iter().any(|extension| extension.0 == name))
    }

    /// The bytes in a vector register, how many of those there are, and the variants of the microkernels for them.
    fn vectors(&self) -> (u64, u64, &'static [&'static str]) {
        match self.architecture.name {
            "x86_64" if self.has("avx512bw avx512dq avx512vl") => {
                (64, 32, &["amx", "avx512bf16", "avx512vnni", "avx512"])
            }
            "x86_64" if self.has("avx2 f16c fma") => (32, 16, &["avxvnni", "avx2"]),
            "aarch64" => (16, 32, &["i8mm", "dotprod", "neon"]),
            "riscv64" if self.has("v") => (16, 32, &[]),
            // RISC-V's 32 scalar registers hold as many floats.
            "x86" | "riscv64" => (16, 8, &[]),
            _ => (16, 16, &[]),
        }
    }

    /// `tuning` is LLVM's name for the processor that instructions are chosen and ordered for.
    fn target(&self, name: String, description: String, tuning: &str, [l1_bytes, l2_bytes]: [u64; 2]) -> Target {
        let Architecture { name: architecture, triple, plain, .. } = *self.architecture;
        let (vector_bytes, vector_registers, variants) = self.vectors();
        // The last variant needs only those vectors. Each of the others is named for the extension that it needs.
        let usable = variants.iter().filter(|&variant| self.has(variant) || Some(variant) == variants.last());
        let microkernels: Vec<String> = usable.map(|&variant| variant.into()).collect();
        let is_aarch64 = architecture == "aarch64";
        let machine = Machine {
            vector_bytes,
            vector_registers,
            fma: self.has("fma") || self.has("gc") || is_aarch64,
            f16_convert: self.has("f16c") || is_aarch64,
            rounding: self.has("sse4.1") || is_aarch64,
            exact_max: is_aarch64,
            index: if matches!(architecture, "x86" | "arm") { DType::I32 } else { DType::I64 },
            l1_bytes,
            l2_bytes,
            byte_products: (microkernels.len() > 1).then_some(if is_aarch64 { DType::I8 } else { DType::U8 }),
            byte_pairs: vector_bytes > 16,
            bf16_pairs: self.has("avx512bf16"),
            matrix_rows: if self.has("amx") { 16 } else { 0 },
            ..Machine::AVX2
        };
        let features: Vec<&str> = self.extensions.iter().map(|extension| extension.1).collect();
        let (triple, tuning, features) = (triple.into(), tuning.into(), features.join(","));
        let cpu = Cpu { triple, name: plain.into(), tuning, features, microkernels };
        let words = [architecture].into_iter().chain(self.extensions.iter().map(|extension| extension.0));
        Target {
            name,
            description,
            requires: words.map(String::from).collect(),
            backend: Backend::Llvm { machine, cpu },
        }
    }
}

pub(crate) fn targets() -> impl Iterator<Item = Target> {
    const V2: &str = "sse4.2 popcnt";
    const V3: &str = "popcnt lzcnt movbe bmi1 bmi2 avx2 f16c fma";
    const AVX512: &str = "avx512cd avx512bw avx512dq avx512vl";
    // The name, what it is, its requirements, its tuning, and the KiB of L2 that it assumes.
    let rows: [(&str, &str, &[&str], &str, u64); 8] = [
        ("x86_64-v1", "any x86-64", &["x86_64 sse2"], "x86-64", 256),
        ("x86_64-v2", "any x86-64 with SSE4.2", &["x86_64", V2], "x86-64-v2", 256),
        ("x86_64-v3", "any x86-64 with AVX2 and FMA", &["x86_64", V3], "x86-64-v3", 512),
        ("x86_64-v4", "any x86-64 with AVX-512", &["x86_64", V3, AVX512], "x86-64-v4", 1024),
        ("aarch64", "any 64-bit Arm", &["aarch64 neon"], "generic", 512),
        ("riscv64", "any RV64GC", &["riscv64 gc"], "generic-rv64", 256),
        ("i686", "any 32-bit x86 with SSE2", &["x86 sse2"], "generic", 256),
        ("armv7", "any ARMv7-A with NEON, hard-float", &["arm neon"], "generic", 256),
    ];
    rows.into_iter().map(|(name, description, requires, tuning, l2)| {
        let words: Vec<&str> = requires.iter().flat_map(|words| words.split(' ')).collect();
        let abilities = Abilities::of(&words).expect("each row begins with an architecture");
        abilities.target(format!("cpu-{name}"), description.into(), tuning, [32 << 10, l2 << 10])
    })
}

impl Target {
    /// The target `cpu`, if Davit has code for the architecture that `features` begins with.
    ///
    /// The code uses no extension that `features` lacks, whatever the `processor` is said to have.
    pub fn host(features: &[&str], processor: &str, cache_bytes: [u64; 2]) -> Option<Target> {
        let abilities = Abilities::of(features)?;
        let description = format!("this machine ({processor}, {}-bit vectors)", 8 * abilities.vectors().0);
        Some(abilities.target("cpu".into(), description, processor, cache_bytes))
    }

    /// The same CPU target with more extensions, given as in `dotprod+i8mm`.
    pub(crate) fn with_extensions(&self, added: &str) -> Result<Target> {
        let Backend::Llvm { machine, cpu } = &self.backend else {
            return Err(Diagnostic::invalid(format!("only a CPU target takes extensions, and {} is none", self.name)));
        };
        let words: Vec<&str> = self.requires.iter().map(String::as_str).chain(added.split('+')).collect();
        let abilities = Abilities::of(&words).expect("a CPU target requires its architecture first");
        if let Some(unknown) = added.split('+').find(|name| name.contains(' ') || !abilities.has(name)) {
            let known = list(abilities.architecture.extensions.iter().map(|extension| extension.0));
            let refusal = Diagnostic::invalid(format!("the target {} has no extension `{unknown}`", self.name));
            return Err(refusal.help(format!("choose from {known}")));
        }
        let description = format!("{}, if it has {}", self.description, list(added.split('+')));
        Ok(abilities.target(
            format!("{}+{added}", self.name),
            description,
            &cpu.tuning,
            [machine.l1_bytes, machine.l2_bytes],
        ))
    }
}

#[cfg(test)]
mod tests {
    use crate::Registry;

    use super::*;

    fn target(name: &str) -> Result<Target> {
        Registry::new(None).select_one(&[name.into()])
    }

    #[test]
    fn an_extension_brings_those_that_it_builds_on() {
        let target = target("cpu-aarch64+i8mm").unwrap();
        assert_eq!(
            (&target.name[..], list(&target.requires)),
            ("cpu-aarch64+i8mm", "aarch64, neon, dotprod, i8mm".into())
        );
    }

    #[test]
    fn microkernels_have_the_width_of_the_schedule() {
        for (name, bytes, variants) in [
            ("cpu-x86_64-v1+avx2", 16, ""),
            ("cpu-x86_64-v1+avxvnni", 32, "avxvnni, avx2"),
            ("cpu-x86_64-v3+avx512vnni", 64, "avx512vnni, avx512"),
            ("cpu-x86_64-v4+amx", 64, "amx, avx512bf16, avx512vnni, avx512"),
            ("cpu-x86_64-v4+avxvnni", 64, "avx512"),
        ] {
            let Backend::Llvm { machine, cpu } = target(name).unwrap().backend else { unreachable!() };
            assert_eq!((machine.vector_bytes, &list(cpu.microkernels)[..]), (bytes, variants), "{name}");
        }
    }

    #[test]
    fn a_foreign_extension_is_refused() {
        for (name, message) in [
            ("cpu-aarch64+avx2", "the target cpu-aarch64 has no extension `avx2`"),
            ("cpu-i686+avx2", "the target cpu-i686 has no extension `avx2`"),
            ("cpu-armv7+", "the target cpu-armv7 has no extension ``"),
            ("interp+neon", "only a CPU target takes extensions, and interp is none"),
        ] {
            assert_eq!(target(name).unwrap_err().message, message);
        }
    }

    #[test]
    fn the_host_uses_only_what_it_requires() {
        let host = Target::host(&["x86_64", "sse2", "avx2", "amx-tile"], "sapphirerapids", [1 << 15, 1 << 20]).unwrap();
        let Backend::Llvm { cpu, .. } = host.backend else { unreachable!() };
        assert_eq!((&cpu.name[..], &cpu.features[..]), ("x86-64", "+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2"));
        assert_eq!(list(host.requires), "x86_64, sse2, sse3, ssse3, sse4.1, sse4.2, avx, avx2");
    }
}

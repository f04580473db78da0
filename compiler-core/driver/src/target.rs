//! The registry of targets. A target is plain data: a name, a machine for the schedule, and a back end.

use davit_ir::machine::{Cpu, Machine};
use davit_ir::text::list;
use davit_ir::{DType, Diagnostic, Result};
use serde::{Deserialize, Serialize};

use crate::Language;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub name: String,
    pub description: String,
    /// What a machine needs to run its code, as in [`davit_ir::dvm::Variant::requires`].
    pub requires: Vec<String>,
    pub backend: Backend,
}

/// What turns kernels into an executable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backend {
    /// Nothing does: the reference interpreter runs the tensor program.
    Interpreter,
    /// Nothing does: the VM runs the kernels that are scheduled for this machine, and checks every access.
    Vm { machine: Machine },
    /// The core hands the kernels to the native host.
    Llvm { machine: Machine, cpu: Cpu },
    /// The same, for an AMD GPU.
    Rocm { machine: Machine, chip: String },
    /// The core encodes them as WebAssembly.
    Wasm { machine: Machine },
    /// The core turns them into shaders, for Vulkan or WebGPU.
    Shader { machine: Machine, language: Language },
    /// A name for the targets that begin with it and a dash. A module holds them all, and its loader chooses.
    Family,
}

impl Target {
    /// What its kernels are scheduled for, if it has any.
    pub fn machine(&self) -> Option<Machine> {
        match self.backend {
            Backend::Interpreter | Backend::Family => None,
            Backend::Vm { machine }
            | Backend::Wasm { machine }
            | Backend::Llvm { machine, .. }
            | Backend::Rocm { machine, .. }
            | Backend::Shader { machine, .. } => Some(machine),
        }
    }

    /// The same target, with the core's own expansion in place of the back end's microkernels.
    pub fn without_microkernels(mut self) -> Target {
        if let Backend::Llvm { machine, .. } = &mut self.backend {
            (machine.tile_routine, machine.byte_products, machine.byte_pairs) = (false, None, false);
            (machine.bf16_pairs, machine.matrix_rows) = (false, 0);
        }
        self
    }

    /// The same target, which may round the factors of products by weights to bf16, if it multiplies those quicker.
    pub fn with_bf16_products(mut self) -> Target {
        if let Backend::Llvm { machine, .. } = &mut self.backend {
            machine.rounds_factors = true;
        }
        self
    }

    /// The same target, for an engine whose relaxed product of signed bytes by these `bytes` is exact. Engines differ
    /// in that, so such code must not leave the one that was asked.
    pub fn with_byte_products(mut self, bytes: Option<DType>) -> Target {
        if let Backend::Wasm { machine } = &mut self.backend {
            machine.byte_products = bytes.filter(|_| machine.byte_pairs);
        }
        self
    }
}

pub struct Registry {
    targets: Vec<Target>,
}

impl Registry {
    /// `host` is the target `cpu`, which only a native host can describe.
    pub fn new(host: Option<Target>) -> Registry {
        let interpreter = Target {
            name: "interp".into(),
            description: "the reference interpreter".into(),
            requires: Vec::new(),
            backend: Backend::Interpreter,
        };
        let vm = Target {
            name: "vm".into(),
            description: "the lowered kernels, with every access checked".into(),
            requires: Vec::new(),
            backend: Backend::Vm { machine: Machine::AVX2 },
        };
        let mut targets = vec![interpreter, vm];
        targets.extend(host);
        targets.extend(crate::cpu::targets());
        targets.extend(webassembly());
        targets.extend(crate::shader::targets());
        targets.extend(crate::rocm::targets());
        Registry { targets }
    }

    /// The targets that the patterns match, with each family's members in its place.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<Target>> {
        let pattern = |Target { name, backend, .. }| if backend == Backend::Family { name + "-*" } else { name };
        self.list(&self.list(patterns)?.into_iter().map(pattern).collect::<Vec<_>>())
    }

    /// The entries that match any of the patterns, each once and in the registry's order. Those of a pattern
    /// with extensions, such as `cpu-aarch64+dotprod`, come last.
    pub fn list(&self, patterns: &[String]) -> Result<Vec<Target>> {
        let mut found =
            self.named(&patterns.iter().filter(|pattern| !pattern.contains('+')).cloned().collect::<Vec<_>>())?;
        for (pattern, extensions) in patterns.iter().filter_map(|pattern| pattern.split_once('+')) {
            for target in self.named(&[pattern.into()])? {
                let extended = target.with_extensions(extensions)?;
                found.extend((!found.contains(&extended)).then_some(extended));
            }
        }
        Ok(found)
    }

    fn named(&self, patterns: &[String]) -> Result<Vec<Target>> {
        let matching = |pattern: &String, target: &Target| matches(pattern.as_bytes(), target.name.as_bytes());
        if let Some(idle) = patterns.iter().find(|p| !self.targets.iter().any(|target| matching(p, target))) {
            let names = list(self.targets.iter().map(|target| &target.name));
            return Err(
                Diagnostic::invalid(format!("there is no target `{idle}`")).help(format!("choose from {names}"))
            );
        }
        Ok(self.targets.iter().filter(|target| patterns.iter().any(|p| matching(p, target))).cloned().collect())
    }

    /// The one target that the patterns match, where several would make no sense. Of a family, it is the best.
    pub fn select_one(&self, patterns: &[String]) -> Result<Target> {
        let found = self.list(patterns)?;
        let best = self.select(patterns)?.pop().filter(|_| found.len() == 1);
        best.ok_or_else(|| {
            let names = list(found.iter().map(|target| &target.name));
            Diagnostic::invalid(format!("this takes one target, and several were chosen: {names}"))
        })
    }
}

fn webassembly() -> [Target; 3] {
    let wasm = |relaxed| Backend::Wasm { machine: davit_emit::wasm::machine(relaxed) };
    let targets = [
        ("wasm", "the best WebAssembly that the engine takes", "wasm32 simd128", Backend::Family),
        ("wasm-simd", "WebAssembly with SIMD", "wasm32 simd128", wasm(false)),
        ("wasm-relaxed", "WebAssembly with relaxed SIMD", "wasm32 simd128 relaxed-simd", wasm(true)),
    ];
    targets.map(|(name, description, requires, backend)| Target {
        name: name.into(),
        description: description.into(),
        requires: requires.split(' ').map(String::from).collect(),
        backend,
    })
}

/// `*` stands for any characters, and `?` for one.
fn matches(pattern: &[u8], name: &[u8]) -> bool {
    // Whether the pattern so far matches the name's first `n` characters.
    let mut reached: Vec<bool> = (0..=name.len()).map(|n| n == 0).collect();
    for &symbol in pattern {
        let step = |n: usize| match symbol {
            b'*' => reached[..=n].contains(&true),
            _ => n > 0 && reached[n - 1] && (symbol == b'?' || symbol == name[n - 1]),
        };
        reached = (0..=name.len()).map(step).collect();
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select(patterns: &[&str]) -> Result<String> {
        let patterns: Vec<String> = patterns.iter().map(|&pattern| pattern.into()).collect();
        Ok(list(Registry::new(None).select(&patterns)?.iter().map(|target| &target.name)))
    }

    #[test]
    fn patterns_choose_each_target_once() {
        assert_eq!(select(&["*x86*3", "i?terp", "cpu-x86_64-v3"]).unwrap(), "interp, cpu-x86_64-v3");
        assert_eq!(select(&["cpu-*-v?"]).unwrap(), "cpu-x86_64-v1, cpu-x86_64-v2, cpu-x86_64-v3, cpu-x86_64-v4");
    }

    #[test]
    fn a_family_stands_for_its_members() {
        assert_eq!(select(&["wasm", "wasm-simd"]).unwrap(), "wasm-simd, wasm-relaxed");
        assert_eq!(Registry::new(None).select_one(&["wasm".into()]).unwrap().name, "wasm-relaxed");
    }

    #[test]
    fn a_pattern_that_matches_nothing_is_an_error() {
        assert_eq!(select(&["interp", "inter"]).unwrap_err().message, "there is no target `inter`");
    }
}

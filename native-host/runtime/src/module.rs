//! A module: its constants and its variants, from a `.dvm` or straight from the compiler.

use std::fs::File;
use std::path::Path;

use davit_ir::dvm::{self, Section, Variant};
use davit_ir::{Diagnostic, Result, Signature};

use crate::cpu::{self, CpuDriver};
use crate::{Buffer, Bytes, Instance, hip};

pub struct Module {
    /// The entry points, in the order by which [`Instance::prepare`] numbers them.
    pub signatures: Vec<Signature>,
    /// Each is aligned to its element's size.
    pub constants: Vec<Bytes>,
    pub variants: Vec<Variant<Bytes>>,
}

impl Module {
    /// Maps a `.dvm` file, and verifies its checksums.
    pub fn open(path: &Path) -> Result<Module> {
        let file = File::open(path).and_then(|file| Bytes::map(&file));
        Module::parse(&file.map_err(|error| Diagnostic::invalid(format!("cannot read {}: {error}", path.display())))?)
    }

    /// Copies a `.dvm` that is in memory, and verifies its checksums.
    pub fn from_slice(file: &[u8]) -> Result<Module> {
        Module::parse(&Buffer::copy_of(file)?.into())
    }

    /// Verifies a `.dvm`'s checksums, and shares its memory.
    pub fn parse(file: &Bytes) -> Result<Module> {
        let read = |offset, into: &mut [u8]| file.read(offset, into);
        let manifest = dvm::read_manifest(file.len() as u64, &read)?;
        manifest.sections().try_for_each(|section| dvm::verify_section(section, &read))?;
        let view = |section: Section| file.slice(section.offset, section.bytes).expect("the section was just read");
        Ok(Module {
            constants: manifest.constants.iter().map(|constant| view(constant.section)).collect(),
            variants: manifest.variants.iter().map(|found| found.with_executable(view(found.executable))).collect(),
            signatures: manifest.signatures,
        })
    }

    /// Drops the variants of all other targets. A family's name, such as `cpu`, stands for its members too.
    pub fn keep_target(&mut self, wanted: &str) {
        let matches =
            |name: &str| name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with(['-', '+']));
        self.variants.retain(|variant| matches(&variant.target));
    }

    /// Loads the best variant that this machine can run, and runs its initializer: a GPU's, or else the most
    /// demanding of the CPU's.
    pub fn load(&self, threads: usize) -> Result<Instance> {
        let runnable = self.variants.iter().filter(|variant| cpu::obstacle(variant).is_none());
        let gpus: &[&dyn Fn() -> Option<Result<Instance>>] = &[
            &|| hip::load(self),
            #[cfg(feature = "vulkan")]
            &|| crate::vulkan::load(self, runnable.clone().next().is_some()),
        ];
        let mut gpu_error = None;
        for outcome in gpus.iter().filter_map(|load| load()) {
            match outcome {
                Ok(instance) => return Ok(instance),
                Err(error) => gpu_error = Some(error),
            }
        }
        let Some(variant) = runnable.max_by_key(|variant| variant.requires.len()) else {
            let mut message = "the module has no code that this machine can run".to_owned();
            for variant in &self.variants {
                message += &format!("; {} {}", variant.target, cpu::obstacle(variant).unwrap_or_default());
            }
            let error = Diagnostic::invalid(message).help("compile the model for this machine, with `--target cpu`");
            return Err(gpu_error.unwrap_or(error));
        };
        Instance::new(self, variant, || CpuDriver::load(variant, &self.constants, threads))
    }
}

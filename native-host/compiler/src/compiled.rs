//! A model's code and the files that hold its weights, for a program that both compiles and runs it.

use std::io::{self, Write};
use std::time::Instant;

use davit_driver::{Backend, Interface, Question, Source, Summary, Target};
use davit_ir::dvm::Variant;
use davit_ir::{Diagnostic, Result, ensure};
use davit_runtime::{Buffer, Module};

use crate::cache::{Cache, Digest, digest};
use crate::compiler::{Compiler, StartCore, Watch, ask_of_onnx, request};
use crate::constants;
use crate::files::{File, Sources};
use crate::options::Options;

pub struct Compiled {
    sources: Sources,
    /// Of the sources, as they were compiled.
    digests: Vec<Digest>,
    variants: Vec<Variant<Vec<u8>>>,
    pub summary: Summary,
    /// Only an ONNX model has one.
    pub interface: Option<Interface>,
}

/// What an ONNX model declares, whether or not it can be compiled.
pub fn interface(start: StartCore, file: &File) -> Result<Option<Interface>> {
    ask_of_onnx(start, file, Question::Interface)
}

impl Compiled {
    /// If the cache has the code, no core is started.
    pub fn new(
        start: StartCore,
        watch: Watch,
        cache: &Cache,
        file: &File,
        options: &Options,
        targets: &[Target],
    ) -> Result<Compiled> {
        if let Some(Target { name, .. }) =
            targets.iter().find(|target| matches!(target.backend, Backend::Interpreter | Backend::Vm { .. }))
        {
            return Err(
                Diagnostic::unsupported(format!("the target {name} makes no code")).help("the `davit` command runs it")
            );
        }
        let (began, mut digests) = (Instant::now(), vec![digest(&file.bytes)?]);
        let interface = cache.get(&digests, || interface(start, file))?;
        let (sources, request) = request(file, interface.as_ref().map_or(&[], |interface| &interface.files), options)?;
        for source in &sources.all()[1..] {
            digests.push(digest(source)?);
        }
        let unnamed =
            davit_driver::Request { model: Source { name: String::new(), ..request.model.clone() }, ..request.clone() };
        let tuned = targets.iter().map(|target| target_key(options, target)).collect::<Result<Vec<_>>>()?;
        let (summary, variants) = cache.get(&(&digests, unnamed, tuned), || {
            let mut compiler = Compiler::answer(start, watch, (sources.clone(), request), options, began)?;
            let variants = targets.iter().map(|target| compiler.compile(target)).collect::<Result<Vec<_>>>()?;
            // What is kept must be the code of the content that its key names.
            ensure_unchanged(&sources, &digests)?;
            Ok((compiler.summary, variants))
        })?;
        Ok(Compiled { sources, digests, variants, summary, interface })
    }

    /// Refuses to go on if a file was written over since it was compiled. This reads them all.
    pub fn ensure_unchanged(&self) -> Result<()> {
        ensure_unchanged(&self.sources, &self.digests)
    }

    /// A module to load. Once that is done, dropping it frees the weights that were packed.
    pub fn module(&self) -> Result<Module> {
        let loadable =
            |variant: &Variant<Vec<u8>>| Ok(variant.with_executable(Buffer::copy_of(&variant.executable)?.into()));
        Ok(Module {
            signatures: self.summary.signatures.clone(),
            constants: match &self.variants[..] {
                [only] => constants::load_for(&only.program, &self.sources, &self.summary.constants)?,
                _ => constants::load(&self.sources, &self.summary.constants, |_| false)?,
            },
            variants: self.variants.iter().map(loadable).collect::<Result<_>>()?,
        })
    }

    pub fn targets(&self) -> impl Iterator<Item = &str> {
        self.variants.iter().map(|variant| &variant.target[..])
    }

    /// Writes it as a `.dvm`.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        self.ensure_unchanged().map_err(io::Error::other)?;
        crate::write::module(out, &self.sources, &self.summary, None, &self.variants)
    }
}

fn ensure_unchanged(sources: &Sources, digests: &[Digest]) -> Result<()> {
    let is_same = sources.all().iter().zip(digests).all(|(source, was)| digest(source).as_ref() == Ok(was));
    ensure!(is_same, "the model's file, or one of its weights, was written over after compiling began");
    Ok(())
}

/// All that decides a target's code, other than the model: for ROCm, the device libraries that would be found too.
fn target_key(options: &Options, target: &Target) -> Result<(Target, String, Option<Digest>)> {
    let (Options { rocm, ukernels, bf16_products, .. }, tuned) = (options, options.rocm.tune(target.clone())?);
    let libraries = rocm.options(&tuned).and_then(|chip| rocm.search()?.find(&chip).ok());
    let math = libraries.map(|libraries| digest(&File::open(&libraries.folder.join("ocml.bc"))?.bytes)).transpose()?;
    Ok((tuned, format!("{ukernels:?} {bf16_products} {rocm:?}"), math))
}

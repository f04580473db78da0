//! The compiler core as `web/src/core.ts` sees it. An error is thrown as a plain [`Diagnostic`] object.
//!
//! Each compilation has an instance of this module to itself, so one that traps or runs out of memory spoils nothing.

mod graph;
mod growth;
mod sources;

use davit_driver::{Backend, Code, GivenInput, Model, Outline, Registry, Request, Source, Stage, Target, Weights};
use davit_driver::{decode, encode};
use davit_ir::dvm::Variant;
use davit_ir::kernel::Kernel;
use davit_ir::{DType, Diagnostic, Fault, Result, Signature, SourceId, ensure};
use davit_lower::Paging;
use js_sys::{Function, JSON, Uint8Array};
use serde::{Deserialize, Serialize};
use sources::{Buffers, Store};
use wasm_bindgen::prelude::*;

type Thrown<T> = std::result::Result<T, JsValue>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    /// The files are the model, then so many of external data, then those of weights.
    external_files: usize,
    entries: Vec<String>,
    shapes: Vec<(String, Vec<u64>)>,
    dims: Vec<(String, Vec<u64>)>,
    bounds: Vec<(String, u64, u64)>,
    /// Whether a model whose shapes cannot stay open may leave them for [`Compilation::specialize`] to choose.
    may_specialize: bool,
    check_indices: bool,
    /// Whether the bytes that this engine multiplies exactly in fours are signed, if there are such.
    signed_bytes: Option<bool>,
}

/// An imported model.
#[wasm_bindgen]
pub struct Compilation {
    buffers: Buffers,
    /// If it is compiled for each shape, it has those that have been chosen so far.
    model: Model,
    request: Request,
    may_specialize: bool,
    byte_products: Option<DType>,
    /// Empty unless it is compiled for each shape.
    outlines: Vec<Outline>,
    state: growth::State,
    /// What `web/shaders` exports.
    shader_emitter: Option<Function>,
}

/// Has the message of a panic handed to `report`, just before the trap.
#[wasm_bindgen(js_name = onPanic)]
pub fn on_panic(report: Function) {
    thread_local!(static REPORT: std::cell::OnceCell<Function> = const { std::cell::OnceCell::new() });
    REPORT.with(|cell| _ = cell.set(report));
    std::panic::set_hook(Box::new(|panic| {
        REPORT.with(|cell| _ = cell.get().map(|report| report.call1(&JsValue::NULL, &panic.to_string().into())));
    }));
}

/// The files of external data that an ONNX model needs, and the names of its inputs' dimensions.
#[wasm_bindgen]
pub fn survey(model: Store) -> Thrown<JsValue> {
    let source = Source { id: SourceId(0), name: model.name(), bytes: model.length().into() };
    throwing(|| Model::survey(&Buffers(vec![model]), &source).map(|found| plain(&[found.files, found.dimensions])))
}

#[wasm_bindgen]
impl Compilation {
    #[wasm_bindgen(constructor)]
    pub fn new(buffers: Vec<Store>, options: JsValue) -> Thrown<Compilation> {
        throwing(|| {
            let Options { external_files, entries, shapes, dims, bounds, may_specialize, check_indices, signed_bytes } =
                serde_wasm_bindgen::from_value(options).map_err(malformed)?;
            let mut files = (0..).zip(&buffers).map(|(number, buffer)| Source {
                id: SourceId(number),
                name: buffer.name(),
                bytes: buffer.length().into(),
            });
            let model = files.next().ok_or_else(|| Diagnostic::invalid("there is no model"))?;
            let external = files.by_ref().take(external_files).collect();
            let weights = files.map(Weights::Safetensors).collect();
            let buffers = Buffers(buffers);
            let request =
                Request { entries, shapes, dims, bounds, weights, external, check_indices, ..Request::new(model) };
            let imported = Model::import(&buffers, request.clone());
            let model = Model { program: Default::default(), notes: Vec::new() };
            let (outlines, state, shader_emitter) = Default::default();
            let byte_products = signed_bytes.map(|signed| if signed { DType::I8 } else { DType::U8 });
            let mut this =
                Compilation { buffers, model, request, may_specialize, byte_products, outlines, state, shader_emitter };
            match imported {
                Ok(model) => this.model = model,
                Err(refusal) => this.await_shapes(refusal)?,
            }
            Ok(this)
        })
    }

    #[wasm_bindgen(js_name = emitShadersWith)]
    pub fn emit_shaders_with(&mut self, emit: Function) {
        self.shader_emitter = Some(emit);
    }

    /// The signatures, or the outlines if it is compiled for each shape, and the notes.
    pub fn summary(&self) -> JsValue {
        match self.outlines.is_empty() {
            true => plain(&(signatures(&self.model), &self.model.notes)),
            false => plain(&(&self.outlines, &self.model.notes)),
        }
    }

    /// The whole program as a [`part`] for one target, unless it must be compiled for each shape.
    pub fn compile(&mut self, target: &str) -> Thrown<Option<Vec<JsValue>>> {
        throwing(|| {
            if !self.outlines.is_empty() {
                return Ok(None);
            }
            match self.variant(&self.target(target)?) {
                Ok(variant) => Ok(Some(part(&self.model, &variant))),
                Err(refusal) => self.await_shapes(refusal).map(|()| None),
            }
        })
    }

    /// One more [`part`]: an entry point for inputs of these shapes, after `held` bytes of state.
    pub fn specialize(&mut self, target: &str, entry: &str, shapes: JsValue, held: f64) -> Thrown<Vec<JsValue>> {
        throwing(|| {
            let shapes: Vec<Vec<u64>> = serde_wasm_bindgen::from_value(shapes).map_err(malformed)?;
            // An open model comes here with the shapes that are too large for its code, and is still saved open.
            let stays_open = self.outlines.is_empty();
            let found = if stays_open { Model::outline(&self.buffers, self.request.clone())?.0 } else { Vec::new() };
            let outline = self.outlines.iter().chain(&found).find(|outline| outline.name == entry);
            let outline = outline.ok_or_else(|| Diagnostic::bug(format!("`{entry}` has no outline")))?;
            let target = self.target(target)?;
            let inputs = outline.inputs.iter().zip(shapes);
            let (open, fixed): (Vec<_>, Vec<_>) = inputs.partition(|(input, _)| input.is_open());
            let given = open.into_iter().map(|(input, shape)| GivenInput { name: Some(input.name.clone()), shape });
            let request = Request {
                entries: vec![outline.name.clone()],
                given: given.collect(),
                shapes: fixed.into_iter().map(|(input, shape)| (input.name.clone(), shape)).collect(),
                dims: self.request.dims.iter().filter(|(_, extents)| extents.len() == 1).cloned().collect(),
                weights: outline.weight_files.iter().map(|&file| self.request.weights[file].clone()).collect(),
                ..self.request.clone()
            };
            let mut model = Model::import(&self.buffers, request)?;
            growth::share_constants(&mut self.model.program, &mut model.program);
            let mut lowered = model.lower(&target)?.ok_or_else(|| Stage::Hal.missing_from(&target.name))?;
            let paging = target.machine().map_or(Paging::NONE, |machine| Paging::of(&machine));
            self.state.extend(held as u64, &mut lowered, paging);
            let variant = self.finished(Model::assemble(lowered, &target)?, &target)?;
            let (described, functions) = (part(&model, &variant), &mut self.model.program.functions);
            model
                .program
                .functions
                .retain(|new| !stays_open && functions.iter().all(|old| old.signature != new.signature));
            functions.append(&mut model.program.functions);
            Ok(described)
        })
    }

    /// Tells the files that each constant will be read once more, and nothing else.
    #[wasm_bindgen(js_name = expectConstants)]
    pub fn expect_constants(&self) -> Thrown<()> {
        throwing(|| self.model.program.constants.iter().try_for_each(|constant| self.buffers.expect(constant)))
    }

    /// Fills `into` with the bytes of a constant.
    pub fn constant(&self, number: usize, into: &Uint8Array) -> Thrown<()> {
        throwing(|| self.buffers.copy_constant(&self.model.program.constants[number], into))
    }

    /// The text of a stage. Lines of `tensor`, `flow` and `hal` end with their source locations.
    pub fn text(&self, target: &str, stage: &str) -> Thrown<String> {
        throwing(|| {
            let (target, stage) = (self.target(target)?, Stage::from_name(stage)?);
            let lowered = || self.model.lower(&target)?.ok_or_else(|| stage.missing_from(&target.name));
            match stage {
                Stage::Tensor => Ok(self.model.tensor_program()),
                Stage::Flow => Ok(format!("{:#}", lowered()?.flow)),
                Stage::Hal => Ok(format!("{:#}", lowered()?.hal)),
                Stage::Wat => wasmprinter::print_bytes(self.variant(&target)?.executable)
                    .map_err(|error| Diagnostic::bug(error.to_string())),
                Stage::Wgsl if target.name == "webgpu" => self.wgsl(&lowered()?.kernels),
                _ => self.model.emit(&target, stage),
            }
        })
    }

    /// For each entry point and each of its dispatches, the dispatches whose results it reads.
    pub fn dependencies(&self, target: &str) -> Thrown<JsValue> {
        throwing(|| {
            let flow = self.model.lower(&self.target(target)?)?.map(|lowered| lowered.flow).unwrap_or_default();
            Ok(plain(&flow.entries.iter().map(|steps| graph::dependencies(&flow, steps)).collect::<Vec<_>>()))
        })
    }

    /// Hands `put` the pieces of a `.dvm` with code for a target or a family, where `interp` stands for the tensor program.
    pub fn save(&self, target: String, put: &Function) -> Thrown<()> {
        throwing(|| {
            ensure!(
                !self.model.program.functions.is_empty(),
                "there is nothing to save until the model has run on some shape"
            );
            let (mut program, mut variants) = (None, Vec::new());
            for target in Registry::new(None).select(&[target])? {
                match target.backend {
                    Backend::Interpreter => program = Some(self.model.tensor_program()),
                    _ => variants.push(self.variant(&target)?),
                }
            }
            let mut sink = |bytes: &[u8]| {
                let outcome = put.call1(&JsValue::NULL, &Uint8Array::from(bytes));
                outcome.map(drop).map_err(|_| Diagnostic::limit("out of memory: the module is too large to save"))
            };
            davit_driver::write_module(&mut sink, &self.buffers, &self.model.summary(), program.as_deref(), &variants)
        })
    }
}

impl Compilation {
    /// The target for code that runs in this engine, and is not saved.
    fn target(&self, name: &str) -> Result<Target> {
        Ok(Registry::new(None).select_one(&[name.into()])?.with_byte_products(self.byte_products))
    }

    /// Leaves the model to be compiled for each shape, if its open ones may be the cause of this refusal.
    fn await_shapes(&mut self, refusal: Diagnostic) -> Result<()> {
        let may_help = self.may_specialize && refusal.fault == Fault::Unsupported;
        let found = may_help.then(|| Model::outline(&self.buffers, self.request.clone())).and_then(Result::ok);
        let (outlines, mut notes) = found.unwrap_or_default();
        if !outlines.iter().any(Outline::is_open) || outlines.iter().any(|outline| !outline.unsupported.is_empty()) {
            return Err(refusal);
        }
        notes.push(format!("each new shape is compiled when it first occurs, since {}", refusal.message));
        (self.model, self.outlines) = (Model { program: Default::default(), notes }, outlines);
        Ok(())
    }

    fn variant(&self, target: &Target) -> Result<Variant<Vec<u8>>> {
        self.finished(self.model.compile(target)?, target)
    }

    fn finished(&self, variant: Variant<Code>, target: &Target) -> Result<Variant<Vec<u8>>> {
        match &variant.executable {
            Code::Executable(bytes) => Ok(variant.with_executable(bytes.clone())),
            Code::Kernels(kernels) if variant.format == "wgsl" => {
                let executable = self.wgsl(kernels)?.into_bytes();
                Ok(Variant { requires: target.requires_for(kernels), ..variant.with_executable(executable) })
            }
            Code::Kernels(_) => Err(Diagnostic::unsupported(format!("{} needs the davit command", target.name))),
        }
    }

    fn wgsl(&self, kernels: &[Kernel]) -> Result<String> {
        let emit = self.shader_emitter.as_ref().ok_or_else(|| {
            Diagnostic::invalid("the shader emitter is not loaded").help("first `await program.prepare(\"webgpu\")`")
        })?;
        let answer = emit.call1(&JsValue::NULL, &Uint8Array::from(&encode(&kernels)[..]));
        let answer = answer.map_err(|error| Diagnostic::bug(format!("the shader emitter failed: {error:?}")))?;
        decode(&Uint8Array::from(answer).to_vec())?
    }
}

fn signatures(model: &Model) -> Vec<&Signature> {
    model.program.functions.iter().map(|function| &function.signature).collect()
}

/// What a device loads: the signatures, the sizes of the constants, the variant, and its executable.
fn part(model: &Model, variant: &Variant<Vec<u8>>) -> Vec<JsValue> {
    let sizes: Vec<u64> = model.program.constants.iter().map(|constant| constant.ty.bytes()).collect();
    let executable = Uint8Array::from(&variant.executable[..]).into();
    vec![plain(&signatures(model)), plain(&sizes), plain(&variant.with_executable(())), executable]
}

fn malformed(error: serde_wasm_bindgen::Error) -> Diagnostic {
    Diagnostic::invalid(format!("an option is malformed: {error}"))
}

fn throwing<T>(work: impl FnOnce() -> Result<T>) -> Thrown<T> {
    work().map_err(|diagnostic| plain(&diagnostic))
}

/// The value as it would come from a manifest.
fn plain(value: &impl Serialize) -> JsValue {
    let json = serde_json::to_string(value).expect("every key is a string");
    JSON::parse(&json).expect("it is JSON")
}

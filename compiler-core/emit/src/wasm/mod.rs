//! Kernel IR to WebAssembly with 128-bit SIMD.
//!
//! The module imports a shared memory as `env.memory`, and exports one function:
//! `run(kernel, bindings, first, end, scratch)` computes the tiles `first..end` of that kernel. `bindings` is the
//! address of an array of 32-bit addresses. The module has no state, so each thread makes an instance of its own.
//!
//! A kernel is a function that computes one tile. Browsers start with a quick compiler and never replace a function
//! while it runs, so this lets a first call speed up midway.

mod code;
mod convert;
mod function;
mod instructions;
mod lanes;
mod loops;
mod memory;
mod scalar;
mod vector;

use davit_ir::kernel::Kernel;
use davit_ir::machine::Machine;
use davit_ir::{DType, Diagnostic, Result};
use wasm_encoder::{
    BlockType, CodeSection, ConstExpr, ElementSection, Elements, ExportKind, ExportSection, Function, FunctionSection,
    ImportSection, MemoryType, Module, NameMap, NameSection, RefType, TableSection, TableType, TypeSection, ValType,
};

/// What the schedule may assume of an engine. With `relaxed` SIMD it has a fused multiply-add.
pub const fn machine(relaxed: bool) -> Machine {
    Machine {
        vector_bytes: VECTOR_BYTES as u64,
        // V8 keeps one of x86-64's sixteen for itself.
        vector_registers: 15,
        fma: relaxed,
        f16_convert: false,
        index: DType::I32,
        tile_routine: false,
        byte_pairs: relaxed,
        ..Machine::AVX2
    }
}

const VECTOR_BYTES: usize = 16;
/// The limits that all engines share, on one function.
const MAX_LOCALS: usize = 50_000;
const MAX_FUNCTION_BYTES: usize = 7_654_321;

const KERNEL_TYPE: u32 = 0;
const RUN_TYPE: u32 = 1;

/// Encodes verified kernels that were scheduled for a [`machine`].
pub fn module(kernels: &[Kernel], machine: &Machine) -> Result<Vec<u8>> {
    let count = kernels.len() as u32;
    let mut types = TypeSection::new();
    types.ty().function([ValType::I32; 3], []);
    types.ty().function([ValType::I32; 5], []);

    let (mut functions, mut code, mut function_names) = (FunctionSection::new(), CodeSection::new(), NameMap::new());
    for (number, kernel) in (0..).zip(kernels) {
        let (body, locals) = function::translate(kernel, machine.fma);
        if locals > MAX_LOCALS || body.byte_len() > MAX_FUNCTION_BYTES || kernel.tiles.fixed() > Some(i32::MAX as u64) {
            return Err(Diagnostic::limit(format!("the kernel {} is too large for WebAssembly", kernel.name)));
        }
        functions.function(KERNEL_TYPE);
        code.function(&body);
        function_names.append(number, &kernel.name);
    }
    functions.function(RUN_TYPE);
    code.function(&run());

    let memory = MemoryType { minimum: 0, maximum: Some(1 << 16), memory64: false, shared: true, page_size_log2: None };
    let size = count.into();
    let table =
        TableType { element_type: RefType::FUNCREF, table64: false, minimum: size, maximum: Some(size), shared: false };
    let entries = Elements::Functions((0..count).collect());
    let mut names = NameSection::new();
    names.functions(&function_names);

    let mut module = Module::new();
    module
        .section(&types)
        .section(ImportSection::new().import("env", "memory", memory))
        .section(&functions)
        .section(TableSection::new().table(table))
        .section(ExportSection::new().export("run", ExportKind::Func, count))
        .section(ElementSection::new().active(None, &ConstExpr::i32_const(0), entries))
        .section(&code)
        .section(&names);
    Ok(module.finish())
}

fn run() -> Function {
    let [kernel, bindings, tile, end, scratch] = [0, 1, 2, 3, 4];
    let mut function = Function::new([]);
    let mut code = function.instructions();
    code.loop_(BlockType::Empty).local_get(tile).local_get(end).i32_ge_u().br_if(1);
    code.local_get(bindings).local_get(tile).local_get(scratch).local_get(kernel).call_indirect(0, KERNEL_TYPE);
    code.local_get(tile).i32_const(1).i32_add().local_set(tile).br(0).end().end();
    function
}

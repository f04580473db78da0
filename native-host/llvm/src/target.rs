//! LLVM's code generators.

use std::sync::Once;

use davit_ir::{Diagnostic, Result};
use inkwell::OptimizationLevel;
use inkwell::targets::{CodeModel, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};

/// LLVM's name for this machine's processor.
pub fn host_processor() -> String {
    TargetMachine::get_host_cpu_name().to_string()
}

/// `features` are as in `+avx2,+fma`.
pub fn machine(triple: &str, processor: &str, features: &str) -> Result<TargetMachine> {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        let parts = InitializationConfig { asm_parser: false, disassembler: false, ..Default::default() };
        // The tile for AMX has a line of assembly.
        Target::initialize_x86(&InitializationConfig { asm_parser: true, ..parts });
        Target::initialize_aarch64(&parts);
        Target::initialize_arm(&parts);
        Target::initialize_riscv(&parts);
        Target::initialize_amd_gpu(&parts);
    });
    let (parsed, level) = (TargetTriple::create(triple), OptimizationLevel::Less);
    let machine = Target::from_triple(&parsed).ok().and_then(|target| {
        target.create_target_machine(&parsed, processor, features, level, RelocMode::PIC, CodeModel::Small)
    });
    machine.ok_or_else(|| Diagnostic::unsupported(format!("there is no code generator for {triple}")))
}

//! Checks a host program against what a device allows. Vulkan itself checks nothing.

use davit_ir::hal::{BINDING_ALIGNMENT, Command, PAGE_BYTES, Program, Quantity, Slot};
use davit_ir::{Diagnostic, Result, ensure};

use super::Gpu;

/// For one kernel.
pub struct Limits<'a> {
    /// Who sets them.
    pub owner: &'a str,
    pub bindings: u32,
    pub threads: u32,
    pub shared_bytes: u32,
}

impl Limits<'_> {
    pub fn of(gpu: &Gpu) -> Limits<'_> {
        let limits = &gpu.properties.limits;
        Limits {
            owner: &gpu.name,
            bindings: limits.max_per_stage_descriptor_storage_buffers,
            threads: limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]),
            shared_bytes: limits.max_compute_shared_memory_size,
        }
    }

    /// `bindings` are those that [`count_bindings`] gave.
    pub fn check(&self, program: &Program, bindings: &[u32]) -> Result<()> {
        for (kernel, &bindings) in program.kernels.iter().zip(bindings) {
            let needs = [
                ("bindings", bindings.into(), self.bindings),
                ("threads", kernel.threads.unwrap_or(1), self.threads),
                ("bytes of workgroup memory", kernel.scratch_bytes, self.shared_bytes),
            ];
            if let Some((what, needed, most)) = needs.into_iter().find(|&(_, needed, most)| needed > most.into()) {
                let (name, owner) = (&kernel.name, self.owner);
                return Err(Diagnostic::limit(format!(
                    "the kernel {name} needs {needed} {what}, and {owner} allows {most}"
                )));
            }
        }
        Ok(())
    }
}

/// How many bindings each kernel has. Also checks the slots that are the same in every call.
pub fn count_bindings(program: &Program) -> Result<Vec<u32>> {
    let mut counts = vec![None; program.kernels.len()];
    note_bindings(&program.initializer.commands, &mut counts)?;
    program.entries.iter().try_for_each(|entry| note_bindings(&entry.commands, &mut counts))?;
    let count = |count: Option<usize>| {
        Ok(count.ok_or_else(|| Diagnostic::invalid("the host program has an idle kernel"))? as u32)
    };
    counts.into_iter().map(count).collect()
}

fn note_bindings<N: Into<Quantity> + Copy>(commands: &[Command<N>], counts: &mut [Option<usize>]) -> Result<()> {
    let fixed = |&Slot { pool, offset, bytes }: &Slot<N>| {
        Some(Slot { pool, offset: offset.into().fixed()?, bytes: bytes.into().fixed()? })
    };
    for command in commands {
        command.slots().filter_map(fixed).try_for_each(|slot| check_slot(&slot))?;
        if let Command::Dispatch { kernel, bindings, .. } = command {
            let count = counts.get_mut(*kernel as usize).map(|count| *count.get_or_insert(bindings.len()));
            ensure!(
                count == Some(bindings.len()),
                "the host program is malformed: the calls of kernel {kernel} disagree"
            );
        }
    }
    Ok(())
}

/// Checks that a slot can be bound, as every device then allows.
pub fn check_slot(slot: &Slot) -> Result<()> {
    let fits = slot.offset.is_multiple_of(BINDING_ALIGNMENT) && slot.offset % PAGE_BYTES + slot.bytes <= PAGE_BYTES;
    ensure!(fits || slot.bytes == 0, "the host program is malformed: {slot} is not aligned within one page");
    Ok(())
}

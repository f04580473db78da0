//! Describes this machine to the compiler, as the target `cpu`.

use std::fs;

use davit_driver::Target;
use davit_ir::machine::Machine;

pub fn target() -> Target {
    let caches = [(1, Machine::AVX2.l1_bytes), (2, Machine::AVX2.l2_bytes)];
    let caches = caches.map(|(level, usual)| data_cache_bytes(level).unwrap_or(usual));
    Target::host(&davit_runtime::host_features(), &davit_llvm::host_processor(), caches)
        .expect("the command is built only for architectures that it has code for")
}

/// What Linux says of the first core, if it is believable: virtual machines make up some of these.
fn data_cache_bytes(level: u32) -> Option<u64> {
    (0..4).find_map(|index| {
        let read = |name| fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}")).ok();
        if read("level")?.trim() != level.to_string() || read("type")?.trim() == "Instruction" {
            return None;
        }
        let kibibytes: u64 = read("size")?.trim().strip_suffix('K')?.parse().ok()?;
        let believable = if level == 1 { 16..=256 } else { 128..=4096 };
        believable.contains(&kibibytes).then_some(kibibytes << 10)
    })
}

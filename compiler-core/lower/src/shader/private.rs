//! Finds the locals that can be registers, as those between the elementwise stages of one dispatch can.
//!
//! WebGPU clears a workgroup's memory, and waits for that, before every kernel that has any.

use std::collections::{BTreeMap, BTreeSet};

use davit_ir::kernel::{Address, Expr, Kernel, Memory, Statement, walk};
use davit_ir::order::tree;

/// Those of which each thread only ever touches one element. With no barrier, no other thread may touch that one.
pub fn private_locals(kernel: &Kernel) -> BTreeSet<Memory> {
    let is_fixed = |address: Address| {
        kernel.body.iter().any(|statement| matches!(statement, Statement::Let(value, _) if *value == address.index))
    };
    // For each local, the one address that it has so far.
    let (mut addresses, mut has_barrier) = (BTreeMap::<Memory, Option<Address>>::new(), false);
    walk(&kernel.body, &mut |statement| match statement {
        Statement::Let(value, Expr::Load(address) | Expr::Gather(address)) | Statement::Store(address, value) => {
            let only = addresses.entry(address.memory).or_insert(Some(*address));
            *only = only.filter(|known| known == address && kernel.ty(*value).lanes == 1);
        }
        Statement::Barrier => has_barrier = true,
        _ => {}
    });
    let private = addresses.into_values().flatten().filter(|&address| !has_barrier && is_fixed(address));
    tree(private.map(|address| address.memory).filter(|memory| matches!(memory, Memory::Local(_))))
}

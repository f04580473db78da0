//! Loops that are one kernel.
//!
//! Their few-element state moves into locals while they run. A back end can keep those in registers, which it cannot
//! do with a binding, since it does not know what else may point there.

use davit_ir::Size;
use davit_ir::flow::{Access, Expr, Memory, Repeat, Stage, Store};
use davit_ir::index::Index;
use davit_ir::kernel::{Builder, REGISTER_LOCAL_BYTES};

use super::{Context, emit_stage, scope};

pub fn emit(b: &mut Builder, cx: &mut Context, mut stages: Vec<Stage>, Repeat { test, mut flag }: Repeat) {
    let mut write_backs = Vec::new();
    for (&array, number) in cx
        .bindings
        .iter()
        .zip(0..)
        .filter(|(array, _)| array.bytes().fixed().is_some_and(|bytes| bytes <= REGISTER_LOCAL_BYTES))
    {
        let (binding, local) = (Memory::Binding(number), cx.local(b, array, Index::default()));
        emit_stage(b, cx, &copy(binding, local, array.len), &[]);
        if stages.iter().flat_map(|stage| &stage.stores).any(|store| store.to.memory == binding) {
            write_backs.push(copy(local, binding, array.len));
        }
        let memories = stages.iter_mut().flat_map(Stage::accesses_mut).map(|access| &mut access.memory);
        memories.chain([&mut flag]).filter(|memory| **memory == binding).for_each(|memory| *memory = local);
    }
    let cx = std::cell::RefCell::new(cx);
    let run = |b: &mut Builder, stages: &[Stage]| {
        stages.iter().for_each(|stage| emit_stage(b, &mut cx.borrow_mut(), stage, &[]));
    };
    b.repeat_while(
        |b| {
            run(b, &stages[..test]);
            scope::load(b, &cx.borrow(), flag, &Index::default(), b.level())
        },
        |b| run(b, &stages[test..]),
    );
    run(b, &write_backs);
}

fn copy(from: Memory, to: Memory, len: Size) -> Stage {
    let (mut stage, whole) = (Stage::map(&[len]), |memory| Access { memory, index: Index::axis(0, len) });
    let value = stage.push(Expr::Load(whole(from)));
    stage.stores.push(Store { to: whole(to), value });
    stage
}

//! Each fault that the evaluator reports, in the smallest kernel that has it.

use davit_ir::kernel::{Array, Builder};
use davit_ir::scalar::Comparison;

use super::*;

const WORDS: Array = Array { dtype: DType::I32, len: davit_ir::Size::Fixed(4) };

/// Runs a kernel that stores what `make` gives over the words 1, 2, 3, 0, from which it is given the address.
fn result(make: impl FnOnce(&mut Builder, Address) -> Value) -> std::result::Result<[i32; 4], String> {
    let mut b = Builder::new(DType::I32, vec![WORDS]);
    let start = b.address(Memory::Binding(0), &Index::constant(0));
    let value = make(&mut b, start);
    b.store(start, value);
    let mut bytes = [1, 2, 3, 0].map(i32::to_le_bytes);
    run(&b.finish("k".into(), 1), &mut [bytes.as_flattened_mut()]).map_err(|error| error.message)?;
    Ok(bytes.map(i32::from_le_bytes))
}

#[test]
fn a_sound_kernel_runs() {
    let reversed = result(|b, start| {
        let words = b.load(start, 4, b.level());
        b.shuffle(words, words, [3, 2, 1, 0])
    });
    assert_eq!(reversed, Ok([0, 3, 2, 1]));
}

#[test]
fn a_load_past_the_end_is_reported() {
    let error = result(|b, start| b.load(Address { offset: 1, ..start }, 4, b.level()));
    assert_eq!(error.unwrap_err(), "kernel k, tile 0: b0[%0 + 1] reaches element 4 of 4");
}

#[test]
fn a_local_must_be_written_first() {
    let error = result(|b, start| {
        let memory = b.local(WORDS);
        b.load(Address { memory, ..start }, 4, b.level())
    });
    assert!(error.unwrap_err().ends_with("reads element 0 before it is written"));
}

#[test]
fn an_unguarded_division_is_reported() {
    let error = result(|b, start| {
        let words = b.load(start, 4, b.level());
        b.apply(ScalarOp::Div, &[words, words])
    });
    assert!(error.unwrap_err().ends_with("is undefined for 0, 0"));
}

/// Runs `body` in four threads of each tile, given the thread's number and a binding of four words.
fn on_gpu(tiles: u64, body: impl FnOnce(&mut Builder, Index)) -> std::result::Result<[i32; 4], String> {
    let mut b = Builder::new(DType::I32, vec![WORDS]);
    let thread = b.thread_number(4);
    body(&mut b, thread);
    let mut bytes = [1, 2, 3, 4].map(i32::to_le_bytes);
    let kernel = Kernel { threads: Some(4), ..b.finish("k".into(), tiles) };
    run(&kernel, &mut [bytes.as_flattened_mut()]).map_err(|error| error.message)?;
    Ok(bytes.map(i32::from_le_bytes))
}

/// Reverses the words through workgroup memory.
fn reverse(b: &mut Builder, thread: Index, barrier: bool) {
    let local = b.local(WORDS);
    for (from, index, to) in
        [(Memory::Binding(0), thread.clone(), local), (local, thread.clone() * -1 + 3, Memory::Binding(0))]
    {
        let (from, to) = (b.address(from, &index), b.address(to, &thread));
        let word = b.load(from, 1, b.level());
        b.store(to, word);
        if barrier {
            b.push(Statement::Barrier);
        }
    }
}

#[test]
fn threads_may_trade_values_only_across_a_barrier() {
    assert_eq!(on_gpu(1, |b, thread| reverse(b, thread, true)), Ok([4, 3, 2, 1]));
    let error = on_gpu(1, |b, thread| reverse(b, thread, false)).unwrap_err();
    assert!(error.ends_with("thread 0's read races with a write by thread 3 of tile 0"), "{error}");
}

#[test]
fn no_barrier_orders_two_workgroups() {
    let error = on_gpu(2, |b, thread| reverse(b, thread, true)).unwrap_err();
    assert!(error.contains("tile 1") && error.ends_with("by thread 0 of tile 0"), "{error}");
}

#[test]
fn a_write_must_wait_for_every_reader() {
    let error = on_gpu(1, |b, thread| {
        let (last, own) = (b.address(Memory::Binding(0), &Index::constant(3)), b.address(Memory::Binding(0), &thread));
        let word = b.load(last, 1, b.level());
        b.store(own, word);
    });
    assert!(error.unwrap_err().ends_with("thread 3's write races with a read by thread 2 of tile 0"));
}

#[test]
fn every_thread_must_reach_a_barrier() {
    let error = on_gpu(1, |b, thread| {
        let sides = [b.index(&thread), b.int(3)];
        let some = b.apply(ScalarOp::Compare(Comparison::Lt), &sides);
        b.when(some, |b| b.push(Statement::Barrier));
    });
    assert!(error.unwrap_err().ends_with("only 3 of 4 threads reach a barrier"));
}

#[test]
fn unwritten_memory_taints_what_is_made_of_it_and_cannot_be_an_address() {
    let kernel = |indirect: bool| {
        let mut b = Builder::new(DType::I32, vec![WORDS; 2]);
        let [from, to] = [0, 1].map(|number| b.address(Memory::Binding(number), &Index::constant(0)));
        let word = b.load(from, 1, b.level());
        let doubled = b.apply(ScalarOp::Add, &[word, word]);
        b.store(if indirect { Address { index: doubled, ..to } } else { to }, doubled);
        dispatch(&b.finish("k".into(), 1), 1, u64::MAX, vec![Bytes::blank(16), Bytes::filled(&[0; 16])])
    };
    assert_eq!(kernel(false).unwrap()[1].written[3..5], [false, true]);
    assert!(kernel(true).is_err_and(|error| error.message.ends_with("comes from memory that was never written")));
}

#[test]
fn a_routine_needs_at_least_one_step() {
    let error = result(|b, start| {
        let (panel, steps) = (Address { memory: b.local(WORDS), ..start }, Run { count: b.int(0), stride: b.int(1) });
        b.push(Statement::Pack(Box::new(Pack { panel, width: 1, from: start, columns: 1, steps })));
        b.int(0)
    });
    assert!(error.unwrap_err().contains("a routine is given 0 steps"));
}

//! Runs a host program with the checking evaluator of kernels. This is the target `vm`.

use std::collections::BTreeMap;
use std::ops::Range;

use davit_ir::hal::{Command, Draws, Function, Pool, Program, Slot, assign, blame_shapes};
use davit_ir::kernel::Kernel;
use davit_ir::scalar::Scalar;
use davit_ir::{DType, Diagnostic, FixedType, Result, Signature};

use crate::kernel::{Bytes, dispatch};

/// The evaluator keeps a record beside every byte, and copies what each kernel is bound to.
const MAX_BYTES: u64 = 2 << 30;

/// Runs the initializer and then one entry point of a verified program. Each aliased output overwrites its input.
pub fn run(
    (program, kernels): (&Program, &[Kernel]),
    (entry, signature): (usize, &Signature),
    constants: &[&[u8]],
    shapes: &[&[u64]],
    inputs: &[&[u8]],
) -> Result<Vec<(FixedType, Vec<u8>)>> {
    let lengths: Vec<u64> = constants.iter().map(|constant| constant.len() as u64).collect();
    let instantiate = |bound: &[i32]| {
        let call = program.call(entry, signature, shapes, bound, &lengths)?;
        let sizes = [
            program.state_bytes,
            program.initializer.arena_bytes,
            call.function.arena_bytes,
            call.function.scratch_bytes,
        ];
        let bytes = call.outputs.iter().map(FixedType::bytes).chain(sizes).fold(0, u64::saturating_add);
        if bytes > MAX_BYTES {
            let reason = format!("the program needs {bytes} bytes, and the VM's limit is {MAX_BYTES}");
            return Err(blame_shapes(Diagnostic::limit(reason), signature, shapes));
        }
        Ok(call)
    };
    let (mut call, mut bound, draws) = (instantiate(&[])?, Vec::new(), Draws::new()?);
    let mut pools = BTreeMap::from([(Pool::State, Bytes::filled(&vec![0; program.state_bytes as usize]))]);
    pools.extend((0..).map(Pool::Constant).zip(constants.iter().map(|bytes| Bytes::filled(bytes))));
    pools.extend((0..).map(Pool::Input).zip(inputs.iter().map(|bytes| Bytes::filled(bytes))));
    pools.extend((0..).map(Pool::Output).zip(call.outputs.iter().map(|ty| Bytes::blank(ty.bytes()))));
    let mut aliases = signature.aliases.clone();
    aliases.retain(|&(input, output)| call.inputs[input as usize] == call.outputs[output as usize]);
    let mut vm = Vm { program, kernels, aliases: &aliases, pools, taken: BTreeMap::new() };
    vm.start(&program.initializer)?;
    let mut stop = vm.start(&call.function)?;
    while let Some(at) = stop {
        let Command::Bind { symbols, from, .. } = &call.function.commands[at] else {
            unreachable!("only a bind stops")
        };
        let values = match *from {
            Some(slot) => vm.observe(slot)?.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect(),
            None => Vec::from(draws.next()),
        };
        assign(&mut bound, symbols, &values);
        let old = std::mem::replace(&mut call, instantiate(&bound)?);
        stop = vm.resume(&old.function, &call.function, at)?;
    }
    let mut places = Vec::from_iter(
        (0..)
            .zip(call.outputs)
            .map(|(number, ty)| (Slot { pool: Pool::Output(number), offset: 0, bytes: ty.bytes() }, ty)),
    );
    call.late.into_iter().for_each(|late| places[late.output] = (late.data, late.ty));
    places.into_iter().map(|(slot, ty)| Ok((ty, vm.observe(slot)?))).collect()
}

struct Vm<'a> {
    program: &'a Program,
    kernels: &'a [Kernel],

    aliases: &'a [(u32, u32)],
    pools: BTreeMap<Pool, Bytes>,
    /// The turns so far of the loops that are under way, by their branches.
    taken: BTreeMap<usize, u64>,
}

impl Vm<'_> {
    fn locate(&mut self, slot: Slot) -> (&mut Bytes, Range<usize>) {
        let alias = self.aliases.iter().find(|&&(_, output)| slot.pool == Pool::Output(output));
        let pool = alias.map_or(slot.pool, |&(input, _)| Pool::Input(input));
        (self.pools.entry(pool).or_default(), slot.offset as usize..(slot.offset + slot.bytes) as usize)
    }

    fn get(&mut self, slot: Slot) -> Bytes {
        let (pool, range) = self.locate(slot);
        Bytes { data: pool.data[range.clone()].to_vec(), written: pool.written[range].to_vec() }
    }

    fn set(&mut self, slot: Slot, bytes: &Bytes) {
        let (pool, range) = self.locate(slot);
        pool.data[range.clone()].copy_from_slice(&bytes.data);
        pool.written[range].copy_from_slice(&bytes.written);
    }

    /// The bytes of a result or of a branch's choice, all of which must be known.
    fn observe(&mut self, slot: Slot) -> Result<Vec<u8>> {
        let Bytes { data, written } = self.get(slot);
        match written.iter().position(|&written| !written) {
            Some(byte) => {
                Err(Diagnostic::bug(format!("byte {byte} of {slot} comes from memory that was never written")))
            }
            None => Ok(data),
        }
    }

    fn start(&mut self, function: &Function) -> Result<Option<usize>> {
        self.pools.insert(Pool::Arena, Bytes::blank(function.arena_bytes));
        self.taken.clear();
        self.go_on(function, 0)
    }

    /// Goes on after the bind `at`.
    fn resume(&mut self, old: &Function, new: &Function, at: usize) -> Result<Option<usize>> {
        let moved = Vec::from_iter(old.commands[at].moves(&new.commands[at]).map(|[from, to]| (self.get(from), to)));
        let Bytes { data, written } = self.pools.entry(Pool::Arena).or_default();
        data.resize(new.arena_bytes as usize, 0);
        written.resize(data.len(), false);
        moved.iter().for_each(|(bytes, to)| self.set(*to, bytes));
        if let Command::Write { to, values } = &new.commands[0] {
            self.write(*to, values);
        }
        self.go_on(new, at + 1)
    }

    fn write(&mut self, to: Slot, values: &[u64]) {
        let words: Vec<u8> = values.iter().flat_map(|&value| (value as u32).to_le_bytes()).collect();
        self.set(to, &Bytes::filled(&words));
    }

    /// Runs from command `next` on, to the end or to a bind, whose number it gives.
    fn go_on(&mut self, function: &Function, mut next: usize) -> Result<Option<usize>> {
        while let Some(command) = function.commands.get(next) {
            next += 1;
            match command {
                Command::Dispatch { kernel, bindings, tiles, .. } => {
                    let (launch, kernel) = (&self.program.kernels[*kernel as usize], &self.kernels[*kernel as usize]);
                    let Some(tiles @ 1..) = tiles.or(launch.tiles) else { continue };
                    let scratch = launch.scratch_bytes.max(function.scratch_bytes);
                    let copies = bindings.iter().map(|&slot| self.get(slot)).collect();
                    let results = dispatch(kernel, tiles, scratch, copies)?;
                    bindings.iter().zip(&results).for_each(|(&slot, result)| self.set(slot, result));
                }
                Command::Copy { from, to } => {
                    let copy = self.get(*from);
                    self.set(*to, &copy);
                }
                Command::Branch { on, targets, turns } => {
                    let choice =
                        Scalar::read(if on.bytes == 1 { DType::I8 } else { DType::I32 }, &self.observe(*on)?, 0);
                    let so_far = self.taken.remove(&next).unwrap_or(0);
                    if turns.is_some_and(|turns| choice.bits() != u64::from(so_far < turns)) {
                        return Err(Diagnostic::bug(format!("`{command}` reads {choice} after {so_far} turns")));
                    }
                    self.taken.extend((choice.bits() != 0).then_some((next, so_far + 1)));
                    next = targets[(choice.bits() as usize).min(targets.len() - 1)] as usize;
                }
                Command::Write { to, values } => self.write(*to, values),
                Command::Bind { .. } => return Ok(Some(next - 1)),
                Command::Fail(message) => return Err(Diagnostic::invalid(message)),
                Command::Require(_) => unreachable!("a verified function has no requirement"),
                Command::Jump(target) => next = *target as usize,
                Command::Release(number) => _ = self.pools.remove(&Pool::Constant(*number)),
            }
        }
        Ok(None)
    }
}

//! Checks a hal program against its module, so that a VM may run it without checks of its own:
//!
//! - There is one function for each signature.
//! - Every slot lies within a pool that its function has.
//! - A copy joins disjoint slots of one size, and writes only the arena, an output or, at load, the state.
//! - A branch reads 1 or 4 bytes. Every target is a command or the function's end.
//! - Only a function's first command writes sizes.
//! - A bind reads 4 bytes for each symbol, and moves only what lies in the arena. So do the late outputs.
//! - Only the initializer releases a constant, and no later command reads it.
//!
//! An entry point with open shapes is checked anew for each set of shapes. What a kernel does within its bindings is the kernel level's concern.

use super::{Call, Command, Function, Late, Pool, Program, Slot};
use crate::{Diagnostic, FixedType, Result, Signature, ensure};

impl Program {
    /// `constants` are the sizes in bytes of the module's constants.
    pub fn verify(&self, signatures: &[Signature], constants: &[u64]) -> Result<()> {
        let (entries, wanted) = (self.entries.len(), signatures.len());
        ensure!(entries == wanted, "the host program is malformed: it has {entries} entries for {wanted} signatures");
        let mut checker = Checker { program: self, constants: constants.iter().copied().map(Some).collect() };
        checker.function(&self.initializer, None)?;
        for (entry, signature) in signatures.iter().enumerate() {
            if let Some(types) = signature.inputs.iter().map(|port| port.fixed()).collect::<Option<Vec<_>>>() {
                self.call(entry, signature, &Vec::from_iter(types.iter().map(|ty| &ty.shape[..])), &[], constants)?;
            }
        }
        Ok(())
    }

    /// An entry point of a verified program at these shapes, verified itself.
    pub fn call(
        &self,
        entry: usize,
        signature: &Signature,
        shapes: &[&[u64]],
        bound: &[i32],
        constants: &[u64],
    ) -> Result<Call> {
        let call = self.entries[entry].instantiate(signature, shapes, bound)?;
        let holds = |late: &Late<Slot>| is_in_arena(&late.data, &call.function) && late.data.bytes == late.ty.bytes();
        ensure!(call.late.iter().all(holds), "the host program is malformed: an output is not within the arena");
        let mut checker = Checker { program: self, constants: constants.iter().copied().map(Some).collect() };
        for command in &self.initializer.commands {
            if let &Command::Release(constant) = command {
                checker.constants[constant as usize] = None;
            }
        }
        checker.function(&call.function, Some((&signature.name, &call)))?;
        Ok(call)
    }
}

fn is_in_arena(slot: &Slot, function: &Function) -> bool {
    slot.pool == Pool::Arena && slot.offset.saturating_add(slot.bytes) <= function.arena_bytes
}

/// A VM keeps a list of the values that are bound.
const MAX_SYMBOLS: u32 = 1 << 20;

struct Checker<'a> {
    program: &'a Program,
    /// The size of each constant that is not yet released.
    constants: Vec<Option<u64>>,
}

impl Checker<'_> {
    /// The initializer is the function with no signature.
    fn function(&mut self, function: &Function, signature: Option<(&str, &Call)>) -> Result<()> {
        for (n, command) in function.commands.iter().enumerate() {
            self.command(command, function, signature).map_err(|error| {
                let name = signature.map_or("the initializer", |(name, _)| name);
                Diagnostic::invalid(format!("the host program is malformed: in command {n} of {name}, {error}"))
            })?;
        }
        Ok(())
    }

    fn command(&mut self, command: &Command, function: &Function, signature: Option<(&str, &Call)>) -> Result<()> {
        let check_slot = |slot: &Slot| {
            let size = self.pool_bytes(slot.pool, function, signature);
            ensure!(size.is_some(), "{} does not exist, or was released", slot.pool);
            let end = slot.offset.checked_add(slot.bytes);
            ensure!(end.is_some() && end <= size, "{slot} lies outside its pool");
            Ok(())
        };
        let check_target = |&target: &u32| {
            ensure!(target as usize <= function.commands.len(), "there is no command {target}");
            Ok(())
        };
        match command {
            Command::Dispatch { kernel, bindings, tiles, .. } => {
                ensure!((*kernel as usize) < self.program.kernels.len(), "there is no kernel {kernel}");
                ensure!(
                    tiles.or(self.program.kernels[*kernel as usize].tiles).is_some(),
                    "its count of tiles is missing"
                );
                bindings.iter().try_for_each(check_slot)
            }
            Command::Copy { from, to } => {
                [from, to].into_iter().try_for_each(check_slot)?;
                ensure!(from.bytes == to.bytes, "{from} and {to} differ in size");
                let writable = match to.pool {
                    Pool::Arena | Pool::Output(_) => true,
                    Pool::State => signature.is_none(),
                    Pool::Input(_) | Pool::Constant(_) => false,
                };
                ensure!(writable, "{to} is read-only");
                let disjoint = from.pool != to.pool || from.offset.abs_diff(to.offset) >= to.bytes;
                ensure!(disjoint || from == to, "{from} overlaps {to}");
                Ok(())
            }
            Command::Branch { on, targets, .. } => {
                ensure!(matches!(on.bytes, 1 | 4) && !targets.is_empty(), "a branch needs 1 or 4 bytes, and a target");
                check_slot(on)?;
                targets.iter().try_for_each(check_target)
            }
            Command::Write { to, values } => {
                ensure!(std::ptr::eq(command, &function.commands[0]), "only a first command may write sizes");
                ensure!(to.pool == Pool::Arena && to.bytes == 4 * values.len() as u64, "{to} cannot take the sizes");
                check_slot(to)
            }
            Command::Require(_) => Err(Diagnostic::invalid("only an entry point may have a requirement")),
            Command::Fail(_) => Ok(()),
            Command::Bind { symbols, from, moves } => {
                let fits = from.map_or(12, |from| from.bytes) == 4 * symbols.len() as u64
                    && symbols.iter().all(|&symbol| symbol < MAX_SYMBOLS);
                ensure!(fits && signature.is_some(), "these sizes cannot be bound here");
                ensure!(
                    moves.as_flattened().iter().all(|slot| is_in_arena(slot, function)),
                    "it moves what is not in the arena"
                );
                from.iter().try_for_each(check_slot)
            }
            Command::Jump(target) => check_target(target),
            &Command::Release(constant) => {
                ensure!(signature.is_none(), "only the initializer may release a constant");
                ensure!((constant as usize) < self.constants.len(), "there is no constant {constant}");
                self.constants[constant as usize] = None;
                Ok(())
            }
        }
    }

    fn pool_bytes(&self, pool: Pool, function: &Function, signature: Option<(&str, &Call)>) -> Option<u64> {
        let port = |types: &[FixedType], n: u32| Some(types.get(n as usize)?.bytes());
        match pool {
            Pool::Input(n) => port(&signature?.1.inputs, n),
            Pool::Output(n) => port(&signature?.1.outputs, n),
            Pool::Constant(n) => *self.constants.get(n as usize)?,
            Pool::State => Some(self.program.state_bytes),
            Pool::Arena => Some(function.arena_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use expect_test::expect;

    use super::*;
    use crate::hal::{Kernel, Quantity, Template};
    use crate::{DType, Port};

    fn slot<N: From<u64>>(pool: Pool, offset: u64, bytes: u64) -> Slot<N> {
        Slot { pool, offset: offset.into(), bytes: bytes.into() }
    }

    /// Its initializer moves constant 0 into the state.
    fn program(commands: Vec<Command<Quantity>>) -> Program {
        let pack = Command::Copy { from: slot(Pool::Constant(0), 0, 16), to: slot(Pool::State, 0, 16) };
        Program {
            kernels: vec![Kernel { name: "map_4".into(), tiles: Some(1), scratch_bytes: 0, threads: None }],
            state_bytes: 16,
            initializer: Function { arena_bytes: 0, scratch_bytes: 0, commands: vec![pack, Command::Release(0)] },
            entries: vec![Template { arena_bytes: Quantity(64), commands, ..Template::default() }],
        }
    }

    fn verify(program: &Program) -> Result<()> {
        let ports = vec![Port::new("x".into(), FixedType::new(DType::F32, &[4]))];
        let (inputs, outputs) = (ports.clone(), ports);
        let signature = Signature { name: "main".into(), inputs, outputs, aliases: vec![], positions: vec![] };
        program.verify(&[signature], &[16])
    }

    #[test]
    fn a_sound_program_verifies_and_prints() {
        let bindings = vec![slot(Pool::State, 0, 16), slot(Pool::Output(0), 0, 16)];
        let program = program(vec![
            Command::Branch { on: slot(Pool::Input(0), 4, 4), targets: vec![1, 3], turns: None },
            Command::Dispatch {
                kernel: 0,
                bindings,
                origins: vec![crate::Location { line: 3, column: 5 }],
                tiles: None,
            },
            Command::Jump(3),
        ]);
        verify(&program).unwrap();
        expect![[r"
            kernel 0 map_4: tiles 1, scratch 0
            state 16

            initializer(arena 0) {
              0: copy constant0[0..16] -> state[0..16]
              1: release constant0
            }

            entry 0(arena 64) {
              0: branch input0[4..8] -> 1, 3
              1: dispatch 0(state[0..16], output0[0..16]) loc(3:5)
              2: jump 3
            }
        "]]
        .assert_eq(&format!("{program:#}"));
    }

    #[test]
    fn each_broken_rule_is_named() {
        let arena = slot(Pool::Arena, 0, 16);
        for (command, reason) in [
            (Command::Dispatch { kernel: 1, bindings: vec![], origins: vec![], tiles: None }, "no kernel 1"),
            (Command::Copy { from: slot(Pool::Input(0), 4, 16), to: arena }, "outside its pool"),
            (Command::Copy { from: slot(Pool::Arena, u64::MAX, 16), to: arena }, "outside its pool"),
            (Command::Copy { from: slot(Pool::Constant(0), 0, 16), to: arena }, "was released"),
            (Command::Copy { from: slot(Pool::Arena, 8, 16), to: arena }, "overlaps"),
            (Command::Copy { from: arena, to: slot(Pool::State, 0, 16) }, "read-only"),
            (Command::Branch { on: arena, targets: vec![0], turns: None }, "1 or 4 bytes"),
            (Command::Jump(2), "no command 2"),
            (Command::Write { to: arena, values: vec![Quantity(1)] }, "cannot take the sizes"),
            (Command::Release(0), "only the initializer"),
        ] {
            let message = verify(&program(vec![command])).unwrap_err().message;
            assert!(message.contains(reason), "{message}");
        }
    }
}

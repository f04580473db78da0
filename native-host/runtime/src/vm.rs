//! The VM: it follows a host program's control flow, and hands all work on memory to a device.

use std::time::{Duration, Instant};

use davit_ir::hal::{Call, Command, Draws, Function, Kernel, Late, Slot, assign};
use davit_ir::{Diagnostic, Result};

use crate::Buffer;

/// A device during one call. Each operation sees the effects of those before it.
pub trait Device {
    /// There is at least one tile.
    fn dispatch(&mut self, kernel: u32, tiles: u64, bindings: &[Slot]) -> Result<()>;

    /// Fills the slot with the [`words`] of the values.
    fn write(&mut self, to: Slot, values: &[u64]) -> Result<()>;
    fn copy(&mut self, from: Slot, to: Slot) -> Result<()>;
    /// Fills `into`, which has the slot's size.
    fn read(&mut self, slot: Slot, into: &mut [u8]) -> Result<()>;
    fn release(&mut self, constant: u32);

    /// Fills a slot of the arena with bytes from the host.
    fn restore(&mut self, to: Slot, bytes: &[u8]) -> Result<()>;

    /// Makes room for the call to go on with other sizes. The arena keeps its contents.
    fn resize(&mut self, call: &Call) -> Result<()>;
}

/// What a call needs of its instance, if it binds sizes.
pub struct Rebinding<'a> {
    /// Instantiates the entry point with the values that are bound so far.
    pub instantiate: &'a dyn Fn(&[i32]) -> Result<Call>,
    pub draws: &'a Draws,
    /// Where the late outputs lie if nothing is bound, and where they go.
    pub late: &'a [Late<Slot>],
    pub results: &'a mut Vec<Late<Buffer>>,
}

/// All that a driver hands on to the VM unread.
#[derive(Default)]
pub struct Course<'a> {
    pub profile: Option<&'a mut Profile>,
    /// The initializer has none.
    pub rebinding: Option<Rebinding<'a>>,
}

/// Sizes as kernels read them.
pub fn words(values: &[u64]) -> impl Iterator<Item = [u8; 4]> {
    values.iter().map(|&value| (value as u32).to_le_bytes())
}

/// Where the time of one entry point's calls went.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// For each command: how often it ran, and for how long in all.
    pub commands: Vec<(u64, Duration)>,
}

/// The counted loops that are under way, innermost last: each one's branch command, and its turns so far.
type Loops = smallvec::SmallVec<[(usize, u64); 4]>;

/// Runs a verified function to its end.
pub fn execute(kernels: &[Kernel], function: &Function, device: &mut impl Device, course: Course) -> Result<()> {
    let Course { mut profile, rebinding } = course;
    profile.iter_mut().for_each(|profile| profile.commands.resize(function.commands.len(), Default::default()));
    let (mut at, mut loops, mut bound, mut latest) = (0, Loops::new(), Vec::new(), None::<Call>);
    loop {
        let function = latest.as_ref().map_or(function, |call| &call.function);
        let Some(command) = function.commands.get(at) else { break };
        let (start, mut next) = (profile.is_some().then(Instant::now), at + 1);
        match (command, &rebinding) {
            (Command::Bind { .. }, Some(rebinding)) => latest = Some(bind(command, at, device, rebinding, &mut bound)?),
            _ => next = step(kernels, command, device, at, &mut loops)?.unwrap_or(next),
        }
        if let Some((profile, start)) = profile.as_mut().zip(start) {
            let (count, time) = &mut profile.commands[at];
            *count += 1;
            *time += start.elapsed();
        }
        at = next;
    }
    let Some(Rebinding { late, results, .. }) = rebinding else { return Ok(()) };
    for Late { output, ty, data: slot } in latest.as_ref().map_or(late, |call| &call.late) {
        results.push(Late { output: *output, ty: ty.clone(), data: fetch(device, *slot)? });
    }
    Ok(())
}

fn fetch(device: &mut impl Device, slot: Slot) -> Result<Buffer> {
    let mut bytes = Buffer::short_lived(slot.bytes)?;
    if slot.bytes > 0 {
        device.read(slot, &mut bytes)?;
    }
    Ok(bytes)
}

/// Runs a bind, which is command `at`, and gives the call as it goes on.
#[cold]
fn bind(
    command: &Command,
    at: usize,
    device: &mut impl Device,
    rebinding: &Rebinding,
    bound: &mut Vec<i32>,
) -> Result<Call> {
    let Command::Bind { symbols, from, .. } = command else { unreachable!("the command is a bind") };
    let values = match *from {
        Some(slot) => fetch(device, slot)?.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect(),
        None => Vec::from(rebinding.draws.next()),
    };
    assign(bound, symbols, &values);
    let call = (rebinding.instantiate)(bound)?;
    let moved = command.moves(&call.function.commands[at]).map(|[from, to]| Ok((fetch(device, from)?, to)));
    let moved = moved.collect::<Result<Vec<_>>>()?;
    device.resize(&call)?;
    moved.iter().try_for_each(|(bytes, to)| device.restore(*to, bytes))?;
    if let Command::Write { to, values } = &call.function.commands[0] {
        device.write(*to, values)?;
    }
    Ok(call)
}

/// Runs one command, and returns where it jumps to, if it does.
#[inline]
fn step(
    kernels: &[Kernel],
    command: &Command,
    device: &mut impl Device,
    at: usize,
    loops: &mut Loops,
) -> Result<Option<usize>> {
    match command {
        Command::Dispatch { kernel, bindings, tiles, .. } => {
            if let Some(tiles @ 1..) = tiles.or(kernels[*kernel as usize].tiles) {
                device.dispatch(*kernel, tiles, bindings)?;
            }
        }
        Command::Write { to, values } => device.write(*to, values)?,
        Command::Fail(message) => return Err(Diagnostic::invalid(message)),
        Command::Require(_) | Command::Bind { .. } => {
            unreachable!("a verified function has no requirement, and the initializer no bind")
        }
        Command::Copy { from, to } => device.copy(*from, *to)?,
        Command::Release(constant) => device.release(*constant),
        Command::Jump(target) => return Ok(Some(*target as usize)),
        Command::Branch { targets, turns: Some(turns), .. } => {
            let innermost = loops.last().is_some_and(|&(branch, _)| branch == at);
            let taken = if innermost { loops.pop().map_or(0, |(_, taken)| taken) } else { 0 };
            loops.extend((taken < *turns).then_some((at, taken + 1)));
            return Ok(Some(targets[usize::from(taken < *turns).min(targets.len() - 1)] as usize));
        }
        Command::Branch { on, targets, turns: None } => {
            let mut bytes = [0; 4];
            device.read(*on, &mut bytes[..on.bytes as usize])?;
            let value = if on.bytes == 1 { i32::from(bytes[0] as i8) } else { i32::from_le_bytes(bytes) };
            let last = targets.len() - 1;
            return Ok(Some(targets[usize::try_from(value).map_or(last, |case| case.min(last))] as usize));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use davit_ir::hal::Pool;

    use super::*;

    /// Answers reads from a script, and notes the kernels that ran.
    struct Scripted {
        answers: Vec<i32>,
        ran: Vec<u32>,
    }

    impl Device for Scripted {
        fn dispatch(&mut self, kernel: u32, _: u64, _: &[Slot]) -> Result<()> {
            self.ran.push(kernel);
            Ok(())
        }

        fn write(&mut self, _: Slot, _: &[u64]) -> Result<()> {
            unreachable!("the function has no sizes")
        }

        fn copy(&mut self, _: Slot, _: Slot) -> Result<()> {
            unreachable!("the function has no copy")
        }

        fn read(&mut self, _: Slot, into: &mut [u8]) -> Result<()> {
            into.copy_from_slice(&self.answers.remove(0).to_le_bytes()[..into.len()]);
            Ok(())
        }

        fn restore(&mut self, _: Slot, _: &[u8]) -> Result<()> {
            unreachable!("the function has no bind")
        }

        fn resize(&mut self, _: &Call) -> Result<()> {
            unreachable!("the function has no bind")
        }

        fn release(&mut self, _: u32) {
            unreachable!("the function has no release")
        }
    }

    #[test]
    fn a_loop_runs_until_its_branch_is_out_of_range() {
        let dispatch = |kernel| Command::Dispatch { kernel, bindings: vec![], origins: vec![], tiles: None };
        let kernels = vec![Kernel { name: String::new(), tiles: Some(1), scratch_bytes: 0, threads: None }; 9];
        for (bytes, exit) in [(1, -1), (4, -1), (4, 256)] {
            let branch = Command::Branch {
                on: Slot { pool: Pool::Arena, offset: 0, bytes },
                targets: vec![1, 2, 4],
                turns: None,
            };
            let commands = vec![branch, dispatch(7), dispatch(8), Command::Jump(0)];
            let mut device = Scripted { answers: vec![0, 1, exit], ran: vec![] };
            let mut profile = Profile::default();
            execute(
                &kernels,
                &Function { arena_bytes: 4, scratch_bytes: 0, commands },
                &mut device,
                Course { profile: Some(&mut profile), rebinding: None },
            )
            .unwrap();
            assert_eq!(device.ran, [7, 8, 8]);
            assert_eq!(profile.commands.iter().map(|command| command.0).collect::<Vec<_>>(), [3, 1, 2, 2]);
        }
    }
}

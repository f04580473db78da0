//! What every pass leaves true of a graph:
//!
//! - each stage that stores something stands once in the block that it names, and is a valid stage;
//! - a buffer's users are the stages that touch it, and a temporary's all lie within its home;
//! - a temporary is written before it is read, and an input or a constant never;
//! - the initializer has nothing open, and reads nothing of a call's.

use std::collections::BTreeSet;

use davit_ir::flow::{BufferId, Place, verify_stage};
use davit_ir::index::Index;
use davit_ir::{Result, ensure};

use super::{BlockId, Graph, INITIALIZER, Item, StageId, buffer_of};

#[derive(Default)]
struct Seen {
    stages: BTreeSet<StageId>,
    written: BTreeSet<BufferId>,
    /// The blocks around the stage, and the initializer.
    open: Vec<BlockId>,
}

impl Graph {
    pub fn verify(&self) -> Result<()> {
        let mut seen = Seen::default();
        self.verify_block(INITIALIZER, &mut seen)?;
        seen.open.push(INITIALIZER);
        self.entries.iter().try_for_each(|&block| self.verify_block(block, &mut seen))?;
        for id in self.stages.ids() {
            ensure!(seen.stages.contains(&id) || self.stage(id).stores.is_empty(), "{id} is in no block");
        }
        for (buffer, id) in self.buffers.iter().zip((0..).map(BufferId)) {
            let touches = |&user: &StageId| self.stage(user).accesses().any(|access| buffer_of(access) == id);
            ensure!(buffer.users.iter().all(touches), "a user of b{} does not touch it", id.0);
        }
        Ok(())
    }

    fn verify_block(&self, block: BlockId, seen: &mut Seen) -> Result<()> {
        seen.open.push(block);
        for item in &self.blocks[block] {
            item.stages()
                .iter()
                .try_for_each(|&id| self.verify_work(id, block, seen).map_err(|error| error.within(id)))?;
            if let Item::Bind(bind) = item {
                seen.written.extend(bind.moves.iter().map(|[_, to]| to));
            }
            item.blocks().into_iter().try_for_each(|inner| self.verify_block(inner, seen))?;
        }
        seen.open.pop();
        Ok(())
    }

    fn verify_work(&self, id: StageId, block: BlockId, seen: &mut Seen) -> Result<()> {
        let stage = self.stage(id);
        ensure!(seen.stages.insert(id) && self.stages[id].block == block, "it does not belong in {block}");
        ensure!(!stage.stores.is_empty(), "it stores nothing");
        verify_stage(stage, |memory| self.element(memory))?;
        let is_open = stage.points().is_open() || stage.indices().any(Index::is_open);
        ensure!(block != INITIALIZER || !is_open, "it runs at load, but has an open size");
        for access in stage.accesses() {
            let buffer = self.buffer(buffer_of(access));
            ensure!(buffer.users.contains(&id), "it is not among the users of {}", access.memory);
            ensure!(seen.open.contains(&buffer.home), "it is outside the home of {}", access.memory);
        }
        for load in stage.loads().filter(|load| self.buffer(buffer_of(load)).place == Place::Temporary) {
            ensure!(seen.written.contains(&buffer_of(load)), "it reads {} before anything writes it", load.memory);
        }
        for to in stage.stores.iter().map(|store| &store.to) {
            let place = self.buffer(buffer_of(to)).place;
            ensure!(!matches!(place, Place::Input(_) | Place::Constant(_)), "it writes {place}");
            seen.written.insert(buffer_of(to));
        }
        Ok(())
    }
}

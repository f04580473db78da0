//! One submission: a command buffer that is recorded once, and may run many times.

#![allow(unsafe_code, reason = "Vulkan is a C library")]

use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use ash::vk::{self, AccessFlags as Access, PipelineStageFlags as Stage};
use davit_ir::Result;
use davit_ir::hal::folded_grid;

use super::device::{Device, failure};
use super::memory::Span;
use super::pipelines::Pipeline;

/// How many recordings a driver keeps: enough for the parts of a few loops and entry points.
const KEPT: usize = 16;

/// A driver resets a GPU whose submission takes seconds, so each aims at this. The most ops of one start low, and then
/// follow the times that are measured, up to a bound on the memory of a recording.
const SUBMISSION_TIME: Duration = Duration::from_millis(200);
const FIRST_OPS: usize = 1 << 10;
const MOST_OPS: usize = 1 << 15;

/// What its handles name must live for as long as a batch of it is run.
#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    /// The next binding of the next dispatch.
    Bind(Span),
    /// With its count of tiles.
    Dispatch(Pipeline, u64),
    Copy {
        from: Span,
        to: Span,
    },
    Clear(vk::Buffer),
    /// Shows all writes so far to what follows, and to the host.
    Barrier,
}

pub struct Batch {
    device: Arc<Device>,
    ops: Vec<Op>,
    pool: vk::CommandPool,
    commands: vk::CommandBuffer,
    descriptors: vk::DescriptorPool,
    done: vk::Fence,
}

impl Batch {
    pub fn record(device: &Arc<Device>, ops: &[Op]) -> Result<Batch> {
        let (pool, commands, descriptors, done) = Default::default();
        let mut batch = Batch { device: device.clone(), ops: ops.into(), pool, commands, descriptors, done };
        batch.write().map_err(failure("record its commands"))?;
        Ok(batch)
    }

    fn write(&mut self) -> ash::prelude::VkResult<()> {
        let raw = &self.device.raw;
        let count = |wanted: fn(&&Op) -> bool| self.ops.iter().filter(wanted).count().max(1) as u32;
        let descriptor_count = count(|op| matches!(op, Op::Bind(_)));
        let sizes = [vk::DescriptorPoolSize { ty: vk::DescriptorType::STORAGE_BUFFER, descriptor_count }];
        let sets = vk::DescriptorPoolCreateInfo::default().max_sets(count(|op| matches!(op, Op::Dispatch(..))));
        // SAFETY: each handle is stored as soon as it is made, and those in the ops are alive.
        unsafe {
            self.descriptors = raw.create_descriptor_pool(&sets.pool_sizes(&sizes), None)?;
            self.done = raw.create_fence(&Default::default(), None)?;
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(self.device.queue_family);
            self.pool = raw.create_command_pool(&info, None)?;
            let info = vk::CommandBufferAllocateInfo::default().command_pool(self.pool).command_buffer_count(1);
            self.commands = raw.allocate_command_buffers(&info)?[0];
            raw.begin_command_buffer(self.commands, &Default::default())?;
            let mut bindings = Vec::new();
            for &op in &self.ops {
                match op {
                    // Narrow elements may be packed, and then the last word counts whole.
                    Op::Bind(Span { buffer, offset, bytes, .. }) => {
                        bindings.push(vk::DescriptorBufferInfo {
                            buffer,
                            offset,
                            range: bytes.max(1).next_multiple_of(4),
                        });
                    }
                    Op::Dispatch(pipeline, tiles) => self.dispatch(pipeline, tiles, &std::mem::take(&mut bindings))?,
                    Op::Copy { from, to } => {
                        let region = vk::BufferCopy { src_offset: from.offset, dst_offset: to.offset, size: to.bytes };
                        raw.cmd_copy_buffer(self.commands, from.buffer, to.buffer, &[region]);
                    }
                    Op::Clear(buffer) => raw.cmd_fill_buffer(self.commands, buffer, 0, vk::WHOLE_SIZE, 0),
                    Op::Barrier => {
                        let (stages, writes) =
                            (Stage::COMPUTE_SHADER | Stage::TRANSFER, Access::SHADER_WRITE | Access::TRANSFER_WRITE);
                        let uses = writes | Access::SHADER_READ | Access::TRANSFER_READ | Access::HOST_READ;
                        let all = [vk::MemoryBarrier::default().src_access_mask(writes).dst_access_mask(uses)];
                        raw.cmd_pipeline_barrier(
                            self.commands,
                            stages,
                            stages | Stage::HOST,
                            Default::default(),
                            &all,
                            &[],
                            &[],
                        );
                    }
                }
            }
            raw.end_command_buffer(self.commands)
        }
    }

    fn dispatch(
        &self,
        pipeline: Pipeline,
        tiles: u64,
        bindings: &[vk::DescriptorBufferInfo],
    ) -> ash::prelude::VkResult<()> {
        let (raw, layouts, point) = (&self.device.raw, [pipeline.set_layout], vk::PipelineBindPoint::COMPUTE);
        // SAFETY: the commands are being recorded, and the layout has as many bindings.
        unsafe {
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.descriptors).set_layouts(&layouts);
            let sets = raw.allocate_descriptor_sets(&info)?;
            let write =
                vk::WriteDescriptorSet::default().dst_set(sets[0]).descriptor_type(vk::DescriptorType::STORAGE_BUFFER);
            let writes = (0..).zip(bindings.chunks(1)).map(|(number, one)| write.dst_binding(number).buffer_info(one));
            raw.update_descriptor_sets(&writes.collect::<Vec<_>>(), &[]);
            raw.cmd_bind_pipeline(self.commands, point, pipeline.handle);
            raw.cmd_bind_descriptor_sets(self.commands, point, pipeline.layout, 0, &sets, &[]);
            let [width, height] = folded_grid(tiles);
            raw.cmd_dispatch(self.commands, width as u32, height as u32, 1);
        }
        Ok(())
    }

    /// Submits the commands, and waits for them.
    pub fn run(&mut self) -> Result<()> {
        let (raw, commands, failed) = (&self.device.raw, [self.commands], failure("run the kernels"));
        let queue = self.device.queue.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the queue is locked while it is used, and the last run has ended.
        unsafe {
            raw.reset_fences(&[self.done]).map_err(&failed)?;
            raw.queue_submit(*queue, &[vk::SubmitInfo::default().command_buffers(&commands)], self.done)
                .map_err(&failed)?;
            drop(queue);
            raw.wait_for_fences(&[self.done], true, u64::MAX).map_err(&failed)
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        // SAFETY: it is not running. A null handle is passed over.
        unsafe {
            self.device.raw.destroy_command_pool(self.pool, None);
            self.device.raw.destroy_descriptor_pool(self.descriptors, None);
            self.device.raw.destroy_fence(self.done, None);
        }
    }
}

/// Gathers ops, and submits them when asked. A call that repeats an earlier one reuses its recording.
pub struct Stream {
    device: Arc<Device>,
    pub pending: Vec<Op>,
    /// The most recently run is last.
    recorded: Vec<Batch>,
    most_ops: usize,
}

impl Stream {
    pub fn new(device: Arc<Device>) -> Stream {
        Stream { device, pending: Vec::new(), recorded: Vec::new(), most_ops: FIRST_OPS }
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= self.most_ops
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.pending.iter().all(|op| *op == Op::Barrier) {
            self.pending.clear();
            return Ok(());
        }
        let mut batch = match self.recorded.iter().rposition(|batch| batch.ops == self.pending) {
            Some(known) => self.recorded.remove(known),
            None => Batch::record(&self.device, &self.pending)?,
        };
        let (was_full, start) = (self.is_full(), Instant::now());
        self.pending.clear();
        batch.run()?;
        let fitting = (batch.ops.len() as f64 * SUBMISSION_TIME.div_duration_f64(start.elapsed())) as usize;
        // Only a large change counts, since each one makes the recordings useless.
        if fitting < batch.ops.len() / 2 || (was_full && fitting > 2 * self.most_ops) {
            self.most_ops = fitting.clamp(1, MOST_OPS);
        }
        self.recorded.drain(..usize::from(self.recorded.len() == KEPT));
        self.recorded.push(batch);
        Ok(())
    }
}

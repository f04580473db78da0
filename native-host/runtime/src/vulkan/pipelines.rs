//! A compute pipeline for each kernel of an executable.

#![allow(unsafe_code, reason = "Vulkan is a C library")]

use std::ffi::CString;
use std::sync::Arc;

use ash::vk;
use davit_ir::Result;
use davit_ir::hal::{self, LARGEST_SUBGROUP, entry_point};

use super::device::{Device, failure};
use super::spirv::Spirv;

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Pipeline {
    pub handle: vk::Pipeline,
    pub layout: vk::PipelineLayout,
    pub set_layout: vk::DescriptorSetLayout,
}

pub struct Pipelines {
    device: Arc<Device>,
    pub all: Vec<Pipeline>,
}

impl Pipelines {
    /// Each kernel comes with its count of bindings. With `subgroups`, they are full wherever they can be.
    pub fn new<'a>(
        device: &Arc<Device>,
        spirv: &Spirv,
        kernels: impl Iterator<Item = (&'a hal::Kernel, u32)>,
        subgroups: bool,
    ) -> Result<Pipelines> {
        let mut made = Pipelines { device: device.clone(), all: Vec::new() };
        for (kernel, bindings) in kernels {
            let code = spirv.kernel(made.all.len());
            made.add(kernel, &code, bindings, subgroups)
                .map_err(failure(&format!("compile the kernel {}", kernel.name)))?;
        }
        Ok(made)
    }

    fn add(
        &mut self,
        kernel: &hal::Kernel,
        code: &[u32],
        bindings: u32,
        subgroups: bool,
    ) -> ash::prelude::VkResult<()> {
        use vk::PipelineShaderStageCreateFlags as Flags;
        let (raw, name) = (&self.device.raw, CString::new(entry_point(self.all.len())).expect("the name is plain"));
        let mut stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE).name(&name);
        if subgroups && kernel.threads >= Some(LARGEST_SUBGROUP) {
            stage = stage.flags(Flags::ALLOW_VARYING_SUBGROUP_SIZE | Flags::REQUIRE_FULL_SUBGROUPS);
        }
        let buffer = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE);
        let buffers: Vec<_> = (0..bindings).map(|number| buffer.binding(number)).collect();
        self.all.push(Pipeline::default());
        let pipeline = self.all.last_mut().expect("a pipeline was just added");
        // SAFETY: the kernel is within the device's limits, and its code is trusted as a CPU's is.
        unsafe {
            pipeline.set_layout = raw
                .create_descriptor_set_layout(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&buffers), None)?;
            let sets = [pipeline.set_layout];
            pipeline.layout =
                raw.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
            let module = raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(code), None)?;
            let info = vk::ComputePipelineCreateInfo::default().stage(stage.module(module)).layout(pipeline.layout);
            let handles = raw.create_compute_pipelines(Default::default(), &[info], None);
            raw.destroy_shader_module(module, None);
            pipeline.handle = handles.map_err(|(_, error)| error)?[0];
        }
        Ok(())
    }
}

impl Drop for Pipelines {
    fn drop(&mut self) {
        let raw = &self.device.raw;
        // SAFETY: every submission is waited for, so none is running. A null handle is passed over.
        unsafe {
            for pipeline in &self.all {
                raw.destroy_pipeline(pipeline.handle, None);
                raw.destroy_pipeline_layout(pipeline.layout, None);
                raw.destroy_descriptor_set_layout(pipeline.set_layout, None);
            }
        }
    }
}

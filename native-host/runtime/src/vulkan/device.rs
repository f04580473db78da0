//! A GPU that is open for one module. Whatever is made on it holds it open.

#![allow(unsafe_code, reason = "Vulkan is a C library")]

use std::sync::{Arc, Mutex};

use ash::vk;
use davit_ir::{Diagnostic, Result};

use super::gpu::{Gpu, offers};

pub struct Device {
    pub raw: ash::Device,
    pub queue: Mutex<vk::Queue>,
    pub queue_family: u32,
    /// Whether its memory is the host's.
    pub is_software: bool,
    pub memory: vk::PhysicalDeviceMemoryProperties,
}

impl Device {
    /// Turns on the features that a variant `requires`, all of which the GPU has.
    pub fn open(gpu: &Gpu, requires: &[String]) -> Result<Arc<Device>> {
        let wants = |name: &str| requires.iter().any(|required| required == name);
        let features = vk::PhysicalDeviceFeatures::default()
            .shader_int64(wants("shaderInt64"))
            .shader_float64(wants("shaderFloat64"));
        let mut added_11 = vk::PhysicalDeviceVulkan11Features::default()
            .storage_buffer16_bit_access(wants("storageBuffer16BitAccess"));
        let mut added_12 =
            vk::PhysicalDeviceVulkan12Features::default().storage_buffer8_bit_access(wants("storageBuffer8BitAccess"));
        let mut added_13 = vk::PhysicalDeviceVulkan13Features::default()
            .compute_full_subgroups(wants("subgroupShuffle"))
            .subgroup_size_control(wants("subgroupShuffle"));
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(gpu.queue_family).queue_priorities(&[1.0])];
        let mut info = vk::DeviceCreateInfo::default().queue_create_infos(&queues).enabled_features(&features);
        if wants("vulkan1.3") {
            info = info.push_next(&mut added_11).push_next(&mut added_12).push_next(&mut added_13);
        }
        // SAFETY: the GPU is the instance's own, and has this queue and these features.
        unsafe {
            let subset = [vk::KHR_PORTABILITY_SUBSET_NAME.as_ptr()];
            // A driver that has it must be told that its limits are understood.
            if offers(gpu.instance.enumerate_device_extension_properties(gpu.handle), vk::KHR_PORTABILITY_SUBSET_NAME) {
                info = info.enabled_extension_names(&subset);
            }
            let raw = gpu.instance.create_device(gpu.handle, &info, None).map_err(failure("open the GPU"))?;
            Ok(Arc::new(Device {
                queue: Mutex::new(raw.get_device_queue(gpu.queue_family, 0)),
                queue_family: gpu.queue_family,
                is_software: gpu.is_software,
                memory: gpu.instance.get_physical_device_memory_properties(gpu.handle),
                raw,
            }))
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: everything that was made on it is gone, and every submission was waited for.
        unsafe { self.raw.destroy_device(None) }
    }
}

/// The error for a call that was meant to do `what`.
pub fn failure(what: &str) -> impl Fn(vk::Result) -> Diagnostic {
    move |code| match code {
        vk::Result::ERROR_DEVICE_LOST => Diagnostic::invalid(format!("the GPU was lost, so Vulkan cannot {what}"))
            .help("its driver was reset, as happens when a call runs for seconds; load the model again"),
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_TOO_MANY_OBJECTS => {
            Diagnostic::limit(format!("out of GPU memory: Vulkan cannot {what}"))
        }
        vk::Result::ERROR_OUT_OF_HOST_MEMORY => Diagnostic::limit(format!("out of memory: Vulkan cannot {what}")),
        _ => Diagnostic::invalid(format!("Vulkan cannot {what}: {code:?}")),
    }
}

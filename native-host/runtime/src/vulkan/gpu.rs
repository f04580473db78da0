//! Finds the Vulkan loader, and what each of its GPUs can do.

#![allow(unsafe_code, reason = "Vulkan is a C library")]

use std::ffi::{CStr, OsString};
use std::sync::OnceLock;

use ash::vk;
use davit_ir::text::list;
use davit_ir::{Diagnostic, Result};

use super::device::failure;

const LOADER: &str = if cfg!(target_os = "macos") { "libvulkan.1.dylib" } else { "libvulkan.so.1" };

/// The fewest threads of a subgroup that kernels count on.
const SUBGROUP: u32 = 8;

/// Without it, the loader hides drivers that work through another API, as MoltenVK does.
const PORTABILITY: &CStr = vk::KHR_PORTABILITY_ENUMERATION_NAME;

pub struct Gpu {
    pub name: String,
    /// Whether a CPU does its work, as under lavapipe.
    pub is_software: bool,
    /// What it has of all that a variant may require.
    pub features: Vec<&'static str>,
    pub(super) instance: &'static ash::Instance,
    pub(super) handle: vk::PhysicalDevice,
    pub(super) properties: vk::PhysicalDeviceProperties,
    pub(super) queue_family: u32,
}

/// The GPUs that have Vulkan 1.1 and can compute, the best first.
pub fn gpus() -> Result<Vec<Gpu>> {
    static INSTANCE: OnceLock<Result<ash::Instance>> = OnceLock::new();
    let instance = INSTANCE.get_or_init(start).as_ref().map_err(Clone::clone)?;
    // SAFETY: the instance is never destroyed.
    let handles = match unsafe { instance.enumerate_physical_devices() } {
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        found => found.map_err(failure("list the GPUs"))?,
    };
    let mut gpus: Vec<Gpu> = handles.into_iter().filter_map(|handle| Gpu::describe(instance, handle)).collect();
    gpus.sort_by_key(|gpu| (gpu.is_software, gpu.properties.device_type != vk::PhysicalDeviceType::DISCRETE_GPU));
    Ok(gpus)
}

pub(super) fn offers(extensions: ash::prelude::VkResult<Vec<vk::ExtensionProperties>>, name: &CStr) -> bool {
    extensions.unwrap_or_default().iter().any(|extension| extension.extension_name_as_c_str() == Ok(name))
}

fn no_gpu() -> Diagnostic {
    Diagnostic::invalid("Vulkan finds no GPU")
        .help("install your GPU's Vulkan driver; Debian's mesa-vulkan-drivers also has one that runs on the CPU")
}

fn start() -> Result<ash::Instance> {
    let path = std::env::var_os("DAVIT_VULKAN_LIBRARY").unwrap_or_else(|| OsString::from(LOADER));
    let unusable = |error: libloading::Error| {
        let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Diagnostic::invalid(format!("cannot load Vulkan: {cause}"))
            .help("install the Vulkan loader (Debian: libvulkan1), or set DAVIT_VULKAN_LIBRARY to its file")
    };
    // SAFETY: the library is trusted to be Vulkan's loader, and is never unloaded.
    let entry = unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).map_err(unusable)?));
        let get_instance_proc_addr = *library.get(b"vkGetInstanceProcAddr").map_err(unusable)?;
        ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr })
    };
    let application = vk::ApplicationInfo::default().engine_name(c"Davit").api_version(vk::API_VERSION_1_3);
    let (mut info, portability) =
        (vk::InstanceCreateInfo::default().application_info(&application), [PORTABILITY.as_ptr()]);
    // SAFETY: no layer is named.
    if offers(unsafe { entry.enumerate_instance_extension_properties(None) }, PORTABILITY) {
        info = info.enabled_extension_names(&portability).flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
    }
    // SAFETY: the description is complete.
    match unsafe { entry.create_instance(&info, None) } {
        Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER) => Err(no_gpu()),
        made => made.map_err(failure("start")),
    }
}

impl Gpu {
    /// The best GPU or, if `DAVIT_VULKAN_DEVICE` is set, the best whose name holds that text.
    pub fn chosen() -> Result<Gpu> {
        let (gpus, wanted) = (gpus()?, std::env::var("DAVIT_VULKAN_DEVICE").unwrap_or_default());
        let names = list(gpus.iter().map(|gpu| &gpu.name));
        let found = gpus.into_iter().find(|gpu| gpu.name.to_lowercase().contains(&wanted.to_lowercase()));
        found.ok_or_else(|| match names.is_empty() {
            true => no_gpu(),
            false => Diagnostic::invalid(format!("DAVIT_VULKAN_DEVICE is `{wanted}`, but the GPUs are: {names}")),
        })
    }

    /// Those of a variant's requirements that it does not meet.
    pub fn lacks<'a>(&self, requires: &'a [String]) -> Vec<&'a str> {
        requires.iter().map(String::as_str).filter(|name| !self.features.contains(name)).collect()
    }

    fn describe(instance: &'static ash::Instance, handle: vk::PhysicalDevice) -> Option<Gpu> {
        // SAFETY: the handle is the instance's own.
        let (properties, families) = unsafe {
            let families = instance.get_physical_device_queue_family_properties(handle);
            (instance.get_physical_device_properties(handle), families)
        };
        let queue_family = families.iter().position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))?;
        let name: String = properties.device_name_as_c_str().unwrap_or(c"a GPU").to_string_lossy().into();
        (properties.api_version >= vk::API_VERSION_1_1).then(|| Gpu {
            is_software: properties.device_type == vk::PhysicalDeviceType::CPU,
            features: features(instance, handle, &name, properties.api_version >= vk::API_VERSION_1_3),
            name,
            instance,
            handle,
            properties,
            queue_family: queue_family as u32,
        })
    }
}

fn features(instance: &ash::Instance, handle: vk::PhysicalDevice, name: &str, modern: bool) -> Vec<&'static str> {
    let (mut has_11, mut has_12, mut has_13) = <(
        vk::PhysicalDeviceVulkan11Features,
        vk::PhysicalDeviceVulkan12Features,
        vk::PhysicalDeviceVulkan13Features,
    )>::default();
    let (mut is_11, mut is_12, mut is_13) = <(
        vk::PhysicalDeviceVulkan11Properties,
        vk::PhysicalDeviceVulkan12Properties,
        vk::PhysicalDeviceVulkan13Properties,
    )>::default();
    let (mut has, mut is) = (vk::PhysicalDeviceFeatures2::default(), vk::PhysicalDeviceProperties2::default());
    if modern {
        has = has.push_next(&mut has_11).push_next(&mut has_12).push_next(&mut has_13);
        is = is.push_next(&mut is_11).push_next(&mut is_12).push_next(&mut is_13);
    }
    // SAFETY: the device's version knows every structure in the two chains.
    unsafe {
        instance.get_physical_device_features2(handle, &mut has);
        instance.get_physical_device_properties2(handle, &mut is);
    }
    let (has, limits) = (has.features, is.properties.limits);
    let shuffles = is_11.subgroup_supported_operations.contains(vk::SubgroupFeatureFlags::SHUFFLE)
        && is_11.subgroup_supported_stages.contains(vk::ShaderStageFlags::COMPUTE)
        && is_13.min_subgroup_size >= SUBGROUP;
    let known = [
        ("vulkan", vk::TRUE),
        ("webgpu", cfg!(feature = "webgpu").into()),
        ("longLoops", (!name.starts_with("llvmpipe")).into()),
        ("vulkan1.3", modern.into()),
        ("workgroupMemory32KiB", (limits.max_compute_shared_memory_size >= 32 << 10).into()),
        ("shaderInt64", has.shader_int64),
        ("shaderFloat64", has.shader_float64),
        ("storageBuffer8BitAccess", has_12.storage_buffer8_bit_access),
        ("storageBuffer16BitAccess", has_11.storage_buffer16_bit_access),
        ("subgroupShuffle", has_13.compute_full_subgroups & has_13.subgroup_size_control & u32::from(shuffles)),
        ("shaderSignedZeroInfNanPreserveFloat32", is_12.shader_signed_zero_inf_nan_preserve_float32),
        ("shaderSignedZeroInfNanPreserveFloat64", is_12.shader_signed_zero_inf_nan_preserve_float64),
    ];
    known.into_iter().filter(|&(_, present)| present == vk::TRUE).map(|(name, _)| name).collect()
}

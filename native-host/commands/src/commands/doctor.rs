//! `davit doctor`: what this machine can compile and run, and where the device libraries are.

use davit_compiler::host_cpu;
use davit_compiler::options::Rocm;
use davit_ir::text::{join, list};
use davit_ir::{Diagnostic, Result};
use davit_llvm::amdgpu::Options;
use davit_llvm::amdgpu::search::{Place, Search};
use davit_runtime::hip::{Gpu, Hip};
use davit_runtime::vulkan;
use serde_json::json;

use crate::args::Doctor;
use crate::{compiler, output};

/// What one place has to offer.
struct Verdict<'a> {
    place: &'a Place,
    /// The chips that it has libraries for, and those among them for which the search ends here.
    suits: Vec<&'a str>,
    used_for: Vec<&'a str>,
    text: String,
}

pub fn doctor(options: &Doctor) -> Result<()> {
    let (llvm, cpu) = (join(davit_llvm::llvm_version(), "."), host_cpu::target());
    let (linker, hip) = (check_linker(&cpu), Hip::get().and_then(|hip| Ok((hip, hip.gpus()?))));
    let targets = compiler::registry().select(&["rocm-*".into()])?;
    let chips: Vec<Options> = targets.iter().filter_map(|target| Rocm::default().options(target)).collect();
    let vulkan = vulkan::Gpu::chosen().and_then(|chosen| Ok((chosen.name, vulkan::gpus()?)));
    let shaders = compiler::registry().select(&["vulkan".into(), "webgpu".into()])?;
    let runs = |gpu: &vulkan::Gpu| -> Vec<&str> {
        shaders.iter().filter(|target| gpu.lacks(&target.requires).is_empty()).map(|target| &target.name[..]).collect()
    };
    let search = options.libraries.search();
    let verdicts = verdicts(&search, &chips);

    if options.json {
        let gpu = |gpu: &Gpu| json!({ "name": gpu.name, "chip": gpu.chip });
        let place = |Verdict { place, suits, used_for, text }: &Verdict| {
            let path = place.path.to_string_lossy();
            json!({ "path": path, "origin": place.origin, "verdict": text, "suits": suits, "used_for": used_for })
        };
        let device = |gpu: &vulkan::Gpu| {
            let vulkan::Gpu { name, is_software, features, .. } = gpu;
            json!({ "name": name, "software": is_software, "features": features, "targets": runs(gpu) })
        };
        return output::print_json(&json!({
            "llvm": llvm,
            "linker": { "name": "lld", "error": linker.err().map(|error| error.message) },
            "cpu": { "description": cpu.description, "features": cpu.requires },
            "vulkan": match &vulkan {
                Ok((chosen, gpus)) => json!({ "chosen": chosen, "devices": Vec::from_iter(gpus.iter().map(device)) }),
                Err(error) => json!({ "error": error.message }),
            },
            "hip": match &hip {
                Ok((hip, _)) => json!({ "library": hip.path.to_string_lossy() }),
                Err(error) => json!({ "error": error.message }),
            },
            "gpus": hip.iter().flat_map(|(_, gpus)| gpus).map(gpu).collect::<Vec<_>>(),
            "device_libraries": verdicts.iter().map(place).collect::<Vec<_>>(),
        }));
    }

    let trouble = |error: &Diagnostic| {
        join(error.message.lines().chain(error.help.as_deref()).map(output::plain), "\n          ")
    };
    let mut text = format!("LLVM      {llvm}\n");
    text += &format!("linker    lld, built in: {}\n", linker.map_or_else(|error| trouble(&error), |()| "works".into()));
    text += &format!("CPU       {}\n          {}\n", cpu.description, cpu.requires.join(" "));
    match &vulkan {
        Ok((chosen, gpus)) => {
            for gpu in gpus {
                let notes = [(gpu.is_software, ", on the CPU"), (gpus.len() > 1 && gpu.name == *chosen, ", chosen")];
                let notes: String = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect();
                let doubles = if gpu.features.contains(&"shaderFloat64") { "has" } else { "lacks" };
                text += &format!("Vulkan    {}{notes}\n", output::plain(&gpu.name));
                text += &format!("          runs {}; {doubles} f64\n", list(runs(gpu)));
            }
        }
        Err(error) => text += &format!("Vulkan    {}\n", trouble(error)),
    }
    match &hip {
        Ok((hip, gpus)) => {
            text += &format!("HIP       {}\n", hip.path.display());
            for Gpu { name, chip, .. } in gpus {
                let is_known = chips.iter().any(|options| options.chip == *chip);
                let advice = if is_known {
                    format!("--target rocm-{chip}")
                } else {
                    format!("there is no target for {chip}; use --target vulkan")
                };
                text += &format!("GPU       {name}: {advice}\n");
            }
            text += if gpus.is_empty() { "GPU       HIP finds none\n" } else { "" };
        }
        Err(error) => text += &format!("HIP       {}\n", trouble(error)),
    }
    text += "\nROCm device libraries, in the order of the search:\n";
    for Verdict { place, used_for, text: verdict, .. } in &verdicts {
        let mark = if used_for.is_empty() { "" } else { "used" };
        text += &output::plain(&format!("  {mark:4}  {} ({}): {verdict}", place.path.display(), place.origin));
        text += "\n";
    }
    output::print(&text)
}

fn verdicts<'a>(search: &'a Search, chips: &'a [Options]) -> Vec<Verdict<'a>> {
    let mut wanting: Vec<&str> = chips.iter().map(|options| &options.chip[..]).collect();
    let judge = |place: &'a Place| {
        let outcomes: Vec<_> = chips.iter().map(|options| (&options.chip[..], place.examine(options))).collect();
        let suits: Vec<&str> = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).map(|&(chip, _)| chip).collect();
        let used_for = wanting.extract_if(.., |chip| suits.contains(chip)).collect();
        let text = match outcomes.iter().find_map(|(_, outcome)| outcome.as_ref().ok()) {
            Some(libraries) => {
                let which = if suits.len() == chips.len() { "every chip".into() } else { list(&suits) };
                let folder =
                    libraries.folder.strip_prefix(&place.path).unwrap_or(&libraries.folder).display().to_string();
                format!("serves {which}{}{folder}", if folder.is_empty() { "" } else { ", from " })
            }
            None => outcomes.into_iter().find_map(|(_, outcome)| outcome.err()).unwrap_or_default(),
        };
        if place.named {
            wanting.clear();
        }
        Verdict { place, suits, used_for, text }
    };
    search.places.iter().map(judge).collect()
}

/// Links a library of no kernels, to see that linking works on this machine.
fn check_linker(host: &davit_driver::Target) -> Result<()> {
    let davit_driver::Backend::Llvm { cpu, .. } = &host.backend else { unreachable!("the host is a CPU") };
    davit_llvm::compile(&[], cpu, davit_llvm::Output::Library).map(drop)
}

//! The targets `vulkan` and `webgpu`, on Mesa's lavapipe and under Vulkan's validation layer. `./x test` installs both.

mod command;
mod faults;
mod limits;
mod open;
mod random;
mod resident;

use std::path::Path;
use std::process::{Command, Output};

use davit_tests::{assert_says, folder_with};

const TARGETS: [&str; 3] = ["vulkan-base", "vulkan-full", "webgpu"];

/// The layer prints what it finds. Vulkan passes over a missing layer, so a test checks that it is there.
const ENVIRONMENT: [(&str, &str); 3] = [
    ("DAVIT_VULKAN_DEVICE", "llvmpipe"),
    ("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation"),
    ("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT"),
];

/// Runs a command under the layer, which must find nothing.
#[track_caller]
fn validated(command: &mut Command) -> Output {
    let output = command.envs(ENVIRONMENT).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(!printed.contains("Validation Error") && !printed.contains("Validation Warning"), "{printed}");
    output
}

/// What the command printed, if it ended with this status: its results, or else its message.
#[track_caller]
fn ending(status: i32, command: &mut Command) -> String {
    let output = validated(command);
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{printed}{errors}");
    if status == 0 { printed } else { errors }
}

/// Runs the calling test's `body` in a process of its own, since the layer is chosen by the environment.
fn under_validation(body: impl FnOnce()) {
    if ENVIRONMENT.iter().all(|(name, value)| std::env::var(name).as_deref() == Ok(value)) {
        return body();
    }
    let mut again = Command::new(std::env::current_exe().unwrap());
    let printed = ending(0, again.args(["--exact", std::thread::current().name().unwrap()]));
    assert_says(&printed, &["1 passed"]);
}

#[track_caller]
fn assert_valid_spirv(file: &Path) {
    let output = Command::new("spirv-val").args(["--target-env", "vulkan1.1"]).arg(file).output();
    let output = output.expect("the tests need spirv-val, which `./x test` installs");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Runs a program with these options on the CPU and on each target, all of which must give the same bits.
#[track_caller]
fn agrees(program: &str, options: &str, targets: &[&str]) {
    let folder = folder_with(program);
    let results = |target: &str| {
        ending(0, &mut folder.command(&format!("run model.mlir {options} -o results.npz --target {target}")));
        folder.read("results.npz")
    };
    let expected = results("cpu");
    targets.iter().for_each(|target| assert!(results(target) == expected, "{target} differs on\n{program}"));
}

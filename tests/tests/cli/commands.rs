//! Each subcommand does what it says.

use std::io;
use std::process::Command;

use davit_tests::samples::{DENSE_RESULT, DIGITS, dense_folder};
use davit_tests::{Folder, tools};
use serde_json::{Value, json};

const DENSE: &str = "model.mlir --weights w.safetensors";

fn json_of(folder: &Folder, arguments: &str) -> Value {
    serde_json::from_str(&folder.succeed(arguments)).unwrap()
}

#[test]
fn the_demo_reads_its_digits() {
    let text = Folder::new(&[]).succeed("demo");
    let guesses: String =
        text.split(" (").filter_map(|part| part.chars().last().filter(char::is_ascii_digit)).collect();
    assert_eq!(guesses, "0123456789", "{text}");
}

#[test]
fn every_way_to_run_gives_the_same_result() {
    let folder = dense_folder();
    for options in ["", "--target interp", "--threads 1", "--threads 3", "--ukernels none"] {
        assert_eq!(folder.succeed(&format!("run {DENSE} --input x.npy {options}")), DENSE_RESULT, "{options}");
    }
}

#[test]
fn each_stage_can_be_shown() {
    let folder = dense_folder();
    for (stage, word) in [
        ("tensor", "contract"),
        ("flow", "grid"),
        ("kernel", "kernel"),
        ("hal", "arena"),
        ("llvm", "@davit_kernel_0"),
        ("asm", "davit_kernel_0:"),
    ] {
        let text = folder.succeed(&format!("compile {DENSE} --emit {stage}"));
        assert!(text.contains(word), "{stage}: {text}");
    }
    assert!(folder.refuse(&format!("compile {DENSE} --emit asm --target interp")).contains("no stage `asm`"));
}

#[test]
fn timing_names_the_steps() {
    let output = dense_folder().command(&format!("compile {DENSE} -o out.dvm --timing")).output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    let steps: Vec<_> = text.lines().filter_map(|line| line.split_whitespace().nth(2)).collect();
    assert_eq!(steps, ["start", "import", "lower", "generate", "write", "total"]);
}

#[test]
fn bench_reports_its_calls_and_their_source_ops() {
    let report = json_of(&dense_folder(), &format!("bench {DENSE} --iterations 7 --threads 2 --profile --json"));
    assert_eq!((&report["iterations"], &report["threads"]), (&json!(7), &json!(2)));
    assert!(["median_ms", "load_ms", "first_ms"].iter().all(|key| report[key].is_f64()), "{report}");
    let mut ops = report["profile"].as_array().unwrap().iter().flat_map(|dispatch| dispatch["ops"].as_array().unwrap());
    assert!(ops.any(|op| op["line"] == 3 && op["name"] == "dot_general"), "{report}");
}

#[test]
fn inspect_describes_a_module_and_extracts_its_code() {
    let folder = Folder::new(&[("digits.mlir", DIGITS)]);
    folder.succeed("compile digits.mlir -o digits.dvm");
    let (model, module) =
        (json_of(&folder, "inspect digits.mlir --json"), json_of(&folder, "inspect digits.dvm --json"));
    assert_eq!(model["entries"], module["entries"]);
    assert_eq!(module["entries"][0]["inputs"][0]["type"], json!({ "dtype": "f32", "shape": [1, 28, 28] }));
    assert!(folder.succeed("inspect digits.dvm --extract parts").contains("\ntarget cpu\n"));
    assert!(folder.read("parts/cpu/kernels.so").starts_with(b"\x7fELF"));
}

#[test]
fn targets_are_listed_by_pattern() {
    let text = Folder::new(&[]).succeed("targets *-v?");
    let names: Vec<_> = text.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(names, ["cpu-x86_64-v1", "cpu-x86_64-v2", "cpu-x86_64-v3", "cpu-x86_64-v4"]);
}

#[test]
fn bash_completes_commands_options_and_targets() {
    let folder = Folder::new(&[]);
    let script = folder.succeed("completions bash");
    for (line, word) in [("ben", "bench"), ("run --thr", "--threads"), ("compile --target cpu-aa", "cpu-aarch64")] {
        let ask = format!(
            "COMP_WORDS=(davit {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _davit davit \"${{COMP_WORDS[@]: -1}}\" \"${{COMP_WORDS[@]: -2:1}}\"; echo -n \"${{COMPREPLY[*]}}\""
        );
        folder.write("complete.sh", (script.clone() + &ask).as_bytes());
        assert_eq!(tools::output(Command::new("bash").arg(folder.path("complete.sh"))), word.as_bytes());
    }
}

/// Its files are missing, so an example fails, but not for its usage.
#[test]
fn every_example_in_the_help_is_a_valid_command_line() {
    let folder = Folder::new(&[]);
    for subcommand in ["", "compile", "run", "bench", "inspect", "targets", "completions"] {
        let help = folder.succeed(&format!("{subcommand} --help"));
        for example in help.split_once("Examples:\n").unwrap().1.lines() {
            let arguments = example.split(" > ").next().unwrap().replace("  davit ", "").replace('\'', "");
            let output = folder.command(&arguments).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 1)), "{example}: {output:?}");
        }
    }
}

#[test]
fn wrong_usage_has_status_2() {
    for arguments in ["", "compile model.mlir", "run model.mlir --threads 0", "compile model.mlir --emit soup"] {
        assert_eq!(dense_folder().command(arguments).output().unwrap().status.code(), Some(2), "{arguments}");
    }
}

#[test]
fn a_reader_that_has_left_is_no_failure() {
    let folder = dense_folder();
    for arguments in [format!("run {DENSE} --input x.npy"), format!("compile {DENSE} -o -")] {
        let (_, writer) = io::pipe().unwrap();
        assert!(folder.command(&arguments).stdout(writer).status().unwrap().success(), "{arguments}");
    }
}

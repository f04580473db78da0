//! Every CPU target: its microkernels, what is linked for it, and its standalone objects, run here or under qemu.

mod linking;
mod microkernels;
mod objects;
mod open;
mod programs;

use std::fs::File;
use std::process::Command;

use davit_tests::Folder;
use davit_tests::tools::{clang, output, source, target};

/// A target, and the least processor that qemu has for it. With none, it runs on this machine, if that can run it.
/// A model of AMX's instructions stands in where only those are missing.
#[derive(Clone, Copy)]
struct Board(&'static str, Option<&'static str>);

impl Board {
    fn can_run(self) -> bool {
        let features = davit_runtime::host_features();
        let is_there = |wanted: &String| wanted == "amx" || features.contains(&&wanted[..]);
        self.1.is_some() || target(self.0).requires.iter().all(is_there)
    }

    /// Links the files of a folder into a program with no library at all, and runs that on `input`.
    fn run(self, folder: &Folder, files: &[String], input: &[u8]) -> Vec<u8> {
        let mut link = clang(&target(self.0));
        link.current_dir(folder.path("")).args(["-nostdlib", "-static", "-fuse-ld=lld", "-o", "program"]);
        if self.0.ends_with("+amx") && !davit_runtime::host_features().contains(&"amx") {
            link.args(["-Wl,--wrap=run", "-fwrapv"]).arg(source("tests/c/amx_model.c"));
        }
        output(link.args(files).arg(source("tests/c/start.c")));
        if !self.can_run() {
            return Vec::new();
        }
        folder.write("input", input);
        let mut words: Vec<_> = self.1.iter().flat_map(|qemu| qemu.split(' ')).map(Into::into).collect();
        words.push(folder.path("program"));
        output(Command::new(&words[0]).args(&words[1..]).stdin(File::open(folder.path("input")).unwrap()))
    }
}

/// Makes a test of each board, in the module that calls this.
macro_rules! on_every_board {
    ($check:ident) => {
        crate::on_every_board! { $check:
            x86_64_v1 "cpu-x86_64-v1" Some("qemu-x86_64 -cpu Opteron_G1"),
            x86_64_v3 "cpu-x86_64-v3" Some("qemu-x86_64 -cpu Haswell"),
            x86_64_v3_vnni "cpu-x86_64-v3+avxvnni" None,
            x86_64_v4 "cpu-x86_64-v4" None,
            x86_64_v4_vnni "cpu-x86_64-v4+avx512vnni" None,
            x86_64_v4_bf16 "cpu-x86_64-v4+avx512bf16" None,
            x86_64_v4_amx "cpu-x86_64-v4+amx" None,
            aarch64 "cpu-aarch64" Some("qemu-aarch64 -cpu cortex-a53"),
            aarch64_dotprod "cpu-aarch64+dotprod" Some("qemu-aarch64 -cpu cortex-a76"),
            aarch64_i8mm "cpu-aarch64+i8mm" Some("qemu-aarch64 -cpu max"),
            riscv64 "cpu-riscv64" Some("qemu-riscv64 -cpu sifive-u54"),
            riscv64_v "cpu-riscv64+v" Some("qemu-riscv64 -cpu rv64,v=true,vext_spec=v1.0"),
            i686 "cpu-i686" Some("qemu-i386 -cpu pentium3,+sse2"),
            armv7 "cpu-armv7" Some("qemu-arm -cpu cortex-a8"),
        }
    };
    ($check:ident: $($name:ident $target:literal $qemu:expr,)*) => {$(
        #[test]
        fn $name() {
            $check(crate::Board($target, $qemu));
        }
    )*};
}
pub(crate) use on_every_board;

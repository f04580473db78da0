//! The `davit` command. It compiles only through the core that it embeds, which runs under wasmtime.

fn main() -> std::process::ExitCode {
    davit_commands::main(std::env::args_os(), davit_sandbox::start).into()
}

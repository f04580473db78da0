//! The `davit` command over a natively linked core: quicker to rebuild, and open to a debugger. It is not shipped.

use davit_compiler::{Core, Sources};
use davit_driver::Session;
use davit_ir::Result;

struct NativeCore {
    session: Session,
    sources: Sources,
}

impl Core for NativeCore {
    fn answer(&mut self, question: &[u8]) -> Result<Vec<u8>> {
        Ok(self.session.answer(&self.sources, question))
    }
}

fn main() -> std::process::ExitCode {
    davit_commands::main(std::env::args_os(), |sources| {
        Ok(Box::new(NativeCore { session: Session::default(), sources }))
    })
    .into()
}

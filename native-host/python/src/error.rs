//! Turns diagnostics into the package's exceptions.

use davit_compiler::{File, report};
use davit_ir::{Diagnostic, Fault};
use pyo3::prelude::*;

/// What went wrong, in a form that needs no interpreter until it is raised.
pub enum Failure {
    /// With its whole text, which shows the place in the model.
    Davit(Diagnostic, String),
    Python(PyErr),
}

pub type Result<T> = std::result::Result<T, Failure>;

impl Failure {
    pub fn of(diagnostic: Diagnostic, model: Option<&File>) -> Failure {
        let text = report::render(&diagnostic, model, false);
        Failure::Davit(diagnostic, text)
    }
}

impl From<Diagnostic> for Failure {
    fn from(diagnostic: Diagnostic) -> Failure {
        Failure::of(diagnostic, None)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Failure {
        Failure::Python(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        let (Diagnostic { fault, message, location, help }, text) = match failure {
            Failure::Davit(diagnostic, text) => (diagnostic, text),
            Failure::Python(error) => return error,
        };
        let class = match fault {
            Fault::Invalid => "InvalidError",
            Fault::Unsupported => "UnsupportedError",
            Fault::Limit => "LimitError",
            Fault::Bug => "Error",
        };
        let known = |number: u32| (number != 0).then_some(number);
        let text = text.strip_prefix("error: ").unwrap_or(&text).trim_end();
        let fields = (text, message, help, known(location.line), known(location.column));
        Python::attach(|py| {
            let made = py.import("davit._errors").and_then(|errors| errors.call_method1(class, fields));
            made.map_or_else(|error| error, PyErr::from_value)
        })
    }
}

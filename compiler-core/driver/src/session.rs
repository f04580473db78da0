//! The boundary between the core and a host outside its sandbox: a question in, an answer out, both as bytes.
//!
//! The two sides come from one build, so the encoding is free to change. The core has no clock; a compilation is
//! several questions so that the host can time each.

use davit_ir::{Diagnostic, Result, Sources};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Model, Request, Source, Stage, Target, finish_shaders};

/// Each is answered with a [`Result`] of what the [`Model`] method of its name returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Survey(Source),
    /// Answered with an ONNX model's [`Interface`](crate::Interface).
    Interface(Source),
    Outline(Request),
    /// Answered with the model's [`Summary`](crate::Summary). The later questions are about this model.
    Import(Request),
    TensorProgram,
    Compile(Target),
    Emit(Target, Stage),
    GraphAfter(Target, String),
    Explain(Target),
}

#[derive(Default)]
pub struct Session {
    model: Option<Model>,
}

impl Session {
    pub fn answer(&mut self, sources: &dyn Sources, question: &[u8]) -> Vec<u8> {
        self.try_answer(sources, question).unwrap_or_else(|error| encode(&Result::<()>::Err(error)))
    }

    fn try_answer(&mut self, sources: &dyn Sources, question: &[u8]) -> Result<Vec<u8>> {
        Ok(match decode(question)? {
            Question::Survey(model) => success(Model::survey(sources, &model)?),
            Question::Interface(model) => success(davit_import::interface(sources, model.id, model.bytes)?),
            Question::Outline(request) => success(Model::outline(sources, request)?),
            Question::Import(request) => success(self.model.insert(Model::import(sources, request)?).summary()),
            Question::TensorProgram => success(self.model()?.tensor_program()),
            Question::Compile(target) => success(finish_shaders(self.model()?.compile(&target)?, &target)?),
            Question::Emit(target, stage) => success(self.model()?.emit(&target, stage)?),
            Question::GraphAfter(target, pass) => success(self.model()?.graph_after(&target, &pass)?),
            Question::Explain(target) => success(self.model()?.explain(&target)?),
        })
    }

    fn model(&self) -> Result<&Model> {
        self.model.as_ref().ok_or_else(|| Diagnostic::bug("no model has been imported"))
    }
}

fn success(answer: impl Serialize) -> Vec<u8> {
    encode(&Result::Ok(answer))
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(message).expect("messages are plain data")
}

pub fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    postcard::from_bytes(message).map_err(|error| Diagnostic::bug(format!("a message was garbled: {error}")))
}

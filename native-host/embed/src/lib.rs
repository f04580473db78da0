//! Runs compiled models (`.dvm` files) in your own program. This crate contains neither LLVM nor the compiler.
//!
//! ```no_run
//! use davit::{Input, Model, Output};
//!
//! let model = Model::open("resnet18.dvm")?;
//! let image = vec![0f32; 3 * 224 * 224];
//! let mut scores = vec![0f32; 1000];
//! model.entry("main")?.call(&[Input::slice(&image)], &mut [Output::slice(&mut scores)])?;
//! # Ok::<(), davit::Error>(())
//! ```
//!
//! # Open shapes
//!
//! If an input has an open [`Dimension`], each call gives its shape. The shapes of the outputs follow from those.
//!
//! ```no_run
//! use davit::{Input, Model, Output};
//!
//! let model = Model::open("encoder.dvm")?;
//! let (encode, ids) = (model.entry("main")?, [101i64, 7592, 102]);
//! let shape = [1, ids.len()];
//! let mut states = vec![0f32; encode.output_shapes(&[&shape])?[0].iter().product()];
//! encode.call(&[Input::slice(&ids).with_shape(&shape)], &mut [Output::slice(&mut states)])?;
//! # Ok::<(), davit::Error>(())
//! ```
//!
//! # Tensors that stay on the device
//!
//! A [`Tensor`] lies where the model runs, so passing one copies nothing. If the model lets an output
//! [alias](Port::alias) an input, as JAX's `donate_argnums` does, pass [`Input::donated`] for that input. The call then
//! updates the output in place.
//!
//! ```no_run
//! use davit::{Input, Model, Output};
//!
//! // step(token, cache) -> (next token, cache), with the cache donated
//! let model = Model::open("decoder.dvm")?;
//! let step = model.entry("step")?;
//! let mut cache = model.tensor(step.inputs()[1].dtype(), step.inputs()[1].shape())?;
//! let mut token = [0i32];
//! for _ in 0..100 {
//!     let last = token;
//!     let outputs = &mut [Output::slice(&mut token), Output::tensor(&mut cache)];
//!     step.call(&[Input::slice(&last), Input::donated()], outputs)?;
//! }
//! # Ok::<(), davit::Error>(())
//! ```
//!
//! # Threads
//!
//! Any number of threads may call one [`Model`], and they share one copy of its weights. On a CPU their calls run at
//! once: one of them on the model's [threads](Options::threads), and each of the others on its caller's thread alone.
//! On a GPU they take turns.
//!
//! # Targets
//!
//! This crate runs the targets `cpu*` and `rocm-*`, and with its feature `vulkan` those too.
//!
//! # Trust
//!
//! A `.dvm` holds machine code, so loading one is running a program. Its checksums catch damage, not malice.

#![warn(missing_docs)]

mod argument;
mod element;
mod entry;
mod error;
mod model;
mod port;
mod tensor;

pub use argument::{Input, Output};
pub use element::{DType, Element};
pub use entry::Entry;
pub use error::{Error, Result};
pub use model::{Model, Options};
pub use port::{Dimension, Port};
pub use tensor::Tensor;

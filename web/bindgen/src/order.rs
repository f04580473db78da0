//! Puts each function of a module next to those that resemble it.
//!
//! gzip looks back only 32 KB, and generic code leaves many functions that are nearly alike. Side by side, they make
//! the compiler's download 8% smaller. Only the functions' numbers change.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;

use wasm_encoder::reencode::{Error, Reencode};
use wasm_encoder::{CodeSection, FunctionSection, Module};
use wasmparser::{CodeSectionReader, FunctionSectionReader, Parser, Payload, TypeRef};

/// Functions are alike if they share phrases, which are runs of this many bytes.
const PHRASE_BYTES: usize = 8;
/// A phrase in more functions than this is within gzip's reach wherever it stands.
const MOST_USERS: usize = 200;
/// Over this many bytes, what a function offers to later ones falls by a factor of e.
const REACH_BYTES: f64 = 8000.0;
/// Added to each function's count of phrases, so that one chance match does not make a tiny function the best.
const SPARE_PHRASES: usize = 50;

pub fn by_likeness(wasm: &[u8]) -> Result<Vec<u8>, Error> {
    let (mut imports, mut bodies) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload? {
            Payload::ImportSection(section) => {
                for import in section.into_imports() {
                    imports += u32::from(matches!(import?.ty, TypeRef::Func(_)));
                }
            }
            Payload::CodeSectionEntry(body) => bodies.push(body.as_bytes()),
            _ => {}
        }
    }
    let order = chain(&bodies);
    let mut numbers: Vec<u32> = (0..imports + order.len() as u32).collect();
    order.iter().zip(imports..).for_each(|(old, new)| numbers[imports as usize + old] = new);
    let mut module = Module::new();
    Reordering { order, numbers }.parse_core_module(&mut module, Parser::new(0), wasm)?;
    Ok(module.finish())
}

/// The bodies' positions. Each is the one with the greatest share of its phrases in those just before it.
fn chain(bodies: &[&[u8]]) -> Vec<usize> {
    let phrases: Vec<BTreeSet<&[u8]>> = bodies.iter().map(|body| body.windows(PHRASE_BYTES).collect()).collect();
    let mut users: HashMap<&[u8], Vec<usize>> = HashMap::new();
    for (function, own) in phrases.iter().enumerate() {
        own.iter().for_each(|phrase| users.entry(phrase).or_default().push(function));
    }
    let (mut order, mut left) = (Vec::new(), Vec::from_iter(0..bodies.len()));
    let mut matches = vec![0.0; bodies.len()];
    loop {
        let share = |place: &usize| matches[left[*place]] / (phrases[left[*place]].len() + SPARE_PHRASES) as f64;
        let Some(best) = (0..left.len()).max_by(|x, y| share(x).total_cmp(&share(y))) else { return order };
        let function = left.remove(best);
        let fading = (-(bodies[function].len() as f64) / REACH_BYTES).exp();
        matches.iter_mut().for_each(|count| *count *= fading);
        for others in phrases[function].iter().map(|phrase| &users[phrase]).filter(|all| all.len() < MOST_USERS) {
            others.iter().for_each(|&other| matches[other] += 1.0 / others.len() as f64);
        }
        order.push(function);
    }
}

struct Reordering {
    /// The old position of each body.
    order: Vec<usize>,
    /// The new number of each function, imports included.
    numbers: Vec<u32>,
}

impl Reencode for Reordering {
    type Error = Infallible;

    fn function_index(&mut self, old: u32) -> Result<u32, Error> {
        Ok(self.numbers[old as usize])
    }

    fn parse_function_section(&mut self, new: &mut FunctionSection, old: FunctionSectionReader) -> Result<(), Error> {
        let types = old.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order.iter().for_each(|&position| _ = new.function(types[position]));
        Ok(())
    }

    fn parse_code_section(&mut self, new: &mut CodeSection, old: CodeSectionReader) -> Result<(), Error> {
        let bodies = old.into_iter().collect::<Result<Vec<_>, _>>()?;
        self.order.clone().into_iter().try_for_each(|position| self.parse_function_body(new, bodies[position].clone()))
    }
}

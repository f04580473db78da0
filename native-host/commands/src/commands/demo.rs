//! `davit demo`: compiles a digit classifier, and shows what it makes of pictures that it was not trained on.

use std::time::Instant;

use davit_compiler::File;
use davit_ir::scalar::Scalar;
use davit_ir::{DType, Result};
use davit_runtime::Buffer;

use super::milliseconds;
use crate::args::Call;
use crate::compiler::StartCore;
use crate::data::{Tensor, npy};
use crate::output;
use crate::runner::Runner;

const MODEL: &[u8] = include_bytes!("../../../../tests/models/digits.mlir");
/// One picture of each digit, in order.
const PICTURES: &[u8] = include_bytes!("../../../../tests/models/digits_samples.npy");
const SIDE: usize = 28;
const PICTURES_IN_A_ROW: usize = 5;

pub fn demo(start_core: StartCore) -> Result<()> {
    let start = Instant::now();
    let runner = Runner::new(start_core, &File::from_slice("digits.mlir", MODEL)?, &Call::default(), &[])?;
    let compile_ms = milliseconds(start.elapsed());
    let mut text = format!("Compiled a convolutional network from StableHLO to machine code in {compile_ms:.0} ms.\n");

    let pictures = npy::parse(&Buffer::copy_of(PICTURES)?.into())?.data;
    let (mut cards, mut times, mut right) = (Vec::new(), Vec::new(), 0);
    for (digit, picture) in pictures.chunks(SIDE * SIDE).enumerate() {
        let input: Vec<u8> = picture.iter().flat_map(|&ink| (f32::from(ink) / 255.0).to_le_bytes()).collect();
        let ty = runner.signature.inputs[0].fixed().expect("the model takes one picture");
        let (input, start) = (Tensor { ty, data: Buffer::copy_of(&input)? }, Instant::now());
        let results = runner.call_once(&[input])?;
        times.push(start.elapsed());

        let probability = |digit: usize| Scalar::read(DType::F32, &results[0].data, digit).to_f64();
        let guess = (0..10).fold(0, |best, next| if probability(next) > probability(best) { next } else { best });
        right += usize::from(guess == digit);
        let mut card = draw(picture);
        card.push(format!("{guess} ({:.1}%)", 100.0 * probability(guess)));
        cards.push(card);
    }

    for row in cards.chunks(PICTURES_IN_A_ROW) {
        text.push('\n');
        for line in 0..row[0].len() {
            text += row.iter().map(|card| format!("{:^15}", card[line])).collect::<String>().trim_end();
            text.push('\n');
        }
    }
    times.sort();
    let (count, median) = (times.len(), times[times.len() / 2].as_micros());
    output::print(&format!("{text}\nIt read {right} of {count} handwritten digits rightly, in {median} µs each.\n"))
}

/// Draws a picture in Braille characters, each of which has two columns of four dots.
fn draw(picture: &[u8]) -> Vec<String> {
    /// The row and column of each bit's dot.
    const DOTS: [(usize, usize); 8] = [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (3, 0), (3, 1)];
    let character = |top: usize, left: usize| {
        let inked = |&(row, column): &(usize, usize)| u32::from(picture[(top + row) * SIDE + left + column] >= 96);
        let bits = DOTS.iter().rev().fold(0, |bits, dot| bits << 1 | inked(dot));
        char::from_u32(0x2800 + bits).filter(|_| bits != 0).unwrap_or(' ')
    };
    (0..SIDE).step_by(4).map(|top| (0..SIDE).step_by(2).map(|left| character(top, left)).collect()).collect()
}

//! A kernel's memory, with a record of which bytes were written and, on a GPU, of who touched each element.

use davit_ir::scalar::Scalar;
use davit_ir::{DType, Result, ensure};

/// An element, or `None` if it comes from memory that was never written.
pub type Cell = Option<Scalar>;

#[derive(Clone, Default)]
pub struct Bytes {
    pub data: Vec<u8>,
    pub written: Vec<bool>,
}

impl Bytes {
    pub fn filled(data: &[u8]) -> Bytes {
        Bytes { data: data.to_vec(), written: vec![true; data.len()] }
    }

    pub fn blank(len: u64) -> Bytes {
        Bytes { data: vec![0; len as usize], written: vec![false; len as usize] }
    }
}

/// When, and by whom, an element is touched.
#[derive(Clone, Copy, PartialEq)]
pub struct Touch {
    pub tile: u64,
    /// How many barriers the tile has passed.
    pub phase: u64,
    pub thread: usize,
}

impl Touch {
    fn races_with(self, earlier: Touch) -> bool {
        self.tile != earlier.tile || (self.phase == earlier.phase && self.thread != earlier.thread)
    }
}

/// An element's last write, and the reads that a later write could race with.
#[derive(Clone, Copy, Default)]
struct History {
    write: Option<Touch>,
    /// The last, and the last before it that it is not ordered with.
    reads: [Option<Touch>; 2],
}

/// A binding or a local.
pub struct Region {
    dtype: DType,
    pub len: u64,
    pub bytes: Bytes,
    /// Empty where races are not looked for.
    histories: Vec<History>,
}

impl Region {
    pub fn new(dtype: DType, len: u64, bytes: Bytes, watched: bool) -> Region {
        Region { dtype, len, bytes, histories: vec![History::default(); if watched { len as usize } else { 0 }] }
    }

    fn span(&self, element: usize) -> std::ops::Range<usize> {
        let size = self.dtype.bytes() as usize;
        element * size..(element + 1) * size
    }

    pub fn read(&mut self, element: usize, now: Touch) -> Result<Cell> {
        if let Some(History { write, reads }) = self.histories.get_mut(element) {
            check(now, "read", *write, "write")?;
            let rival = reads[0].filter(|&last| now.races_with(last));
            // A read by another tile races with every later write, so it is never forgotten.
            *reads = [Some(now), reads[1].filter(|older| older.tile != now.tile).or(rival).or(reads[1])];
        }
        let written = !self.bytes.written[self.span(element)].contains(&false);
        Ok(written.then(|| Scalar::read(self.dtype, &self.bytes.data, element)))
    }

    pub fn write(&mut self, element: usize, now: Touch, value: Cell) -> Result<()> {
        if let Some(History { write, reads }) = self.histories.get_mut(element) {
            check(now, "write", write.replace(now), "write")?;
            reads.iter().try_for_each(|&read| check(now, "write", read, "read"))?;
        }
        let span = self.span(element);
        self.bytes.written[span].fill(value.is_some());
        value.into_iter().for_each(|scalar| scalar.write(&mut self.bytes.data, element));
        Ok(())
    }
}

fn check(now: Touch, verb: &str, earlier: Option<Touch>, earlier_verb: &str) -> Result<()> {
    let Some(other) = earlier else { return Ok(()) };
    ensure!(
        !now.races_with(other),
        "thread {}'s {verb} races with a {earlier_verb} by thread {} of tile {}",
        now.thread,
        other.thread,
        other.tile
    );
    Ok(())
}

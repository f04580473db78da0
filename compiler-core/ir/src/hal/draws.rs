//! What random ops start from.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{Diagnostic, Result};

/// A loaded model's seed, and how often its random ops have run. Their generator is keyed by the two.
pub struct Draws {
    seed: u64,
    count: AtomicU32,
}

impl Draws {
    /// The seed is `DAVIT_SEED`, or else random.
    pub fn new() -> Result<Draws> {
        let seed = match std::env::var("DAVIT_SEED") {
            Ok(text) => {
                text.parse().map_err(|_| Diagnostic::invalid(format!("DAVIT_SEED is `{text}`, not a whole number")))?
            }
            Err(_) => RandomState::new().hash_one(()),
        };
        Ok(Draws { seed, count: AtomicU32::new(0) })
    }

    /// Two parts of the seed, and the count so far. Each has 31 bits.
    pub fn next(&self) -> [i32; 3] {
        [self.seed as i32, (self.seed >> 31) as i32, self.count.fetch_add(1, Ordering::Relaxed) as i32]
            .map(|word| word & i32::MAX)
    }
}

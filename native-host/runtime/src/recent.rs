//! An entry point's last few calls, so that one at the same shapes need not be worked out again.
//!
//! Nothing waits for a lock, which a fork may have left held for good. A place that is busy is passed over.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, RwLock};

use davit_ir::Result;
use davit_ir::hal::Call;

const KEPT: usize = 8;

#[derive(Default)]
pub struct Recent {
    calls: [RwLock<Option<Arc<Call>>>; KEPT],
    /// How many were made. The oldest gives way.
    made: AtomicUsize,
}

impl Recent {
    pub fn find_or_make(&self, shapes: &[&[u64]], make: impl FnOnce() -> Result<Call>) -> Result<Arc<Call>> {
        let suits = |call: &&Arc<Call>| call.inputs.iter().map(|ty| &ty.shape[..]).eq(shapes.iter().copied());
        if let Some(call) = self.calls.iter().find_map(|place| place.try_read().ok()?.as_ref().filter(suits).cloned()) {
            return Ok(call);
        }
        let call = Arc::new(make()?);
        if let Ok(mut place) = self.calls[self.made.fetch_add(1, Ordering::Relaxed) % KEPT].try_write() {
            *place = Some(call.clone());
        }
        Ok(call)
    }
}

//! Shows on a terminal what a long step is doing, and for how long it has been at it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use crate::output;

/// Quicker work shows nothing, so nothing flickers.
const QUIET: Duration = Duration::from_millis(500);
const REFRESH: Duration = Duration::from_millis(100);
/// Back to the start of the line, and erase it.
const ERASE: &str = "\r\x1b[K";

/// Does `work`, which must print nothing. The line that says so is gone when this returns.
pub fn during<T>(doing: &str, work: impl FnOnce() -> T) -> T {
    if !output::has_terminal() {
        return work();
    }
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        // If no thread can be had, the work goes on unseen.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            let (start, mut pause) = (Instant::now(), QUIET);
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                output::remark(&format!("{ERASE}{doing}... {:.1} s", start.elapsed().as_secs_f64()));
                pause = REFRESH;
            }
            if pause != QUIET {
                output::remark(ERASE);
            }
        });
        work()
    })
}

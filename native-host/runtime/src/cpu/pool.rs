//! The thread pool: it runs a range of tiles on all threads, for about a microsecond of overhead.
//!
//! The caller is thread 0. Each thread is dealt a contiguous share of the tiles and takes them in ascending order,
//! so a kernel's prefetch of its next tile pays, and successive dispatches find their data in the same core's cache.
//! A thread that runs dry takes from the other shares.
//!
//! A share is one atomic word, which is also the signal that its worker spins on. A worker looks at the job only
//! while it holds tiles, and the caller waits only for tiles, so a worker that is asleep or descheduled delays nobody.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use davit_ir::{Diagnostic, Result};

use super::process::{StandardFloats, generation};

/// Waking a thread takes tens of microseconds, so a worker spins through a call's serial parts and short pauses.
const SPIN: Duration = Duration::from_millis(2);
/// After this long, a spinning thread offers its core to others, in case there are more threads than cores.
const POLITE_AFTER: Duration = Duration::from_micros(50);
/// A claim takes this part of what is left in a share: few claims, and single tiles toward the end.
const CLAIM_DIVISOR: u64 = 8;
/// Kernels keep tiles in registers and scratch, but a long one may spill much.
const STACK_BYTES: usize = 16 << 20;

/// Computes a range of tiles, on the thread of the given number.
type Work<'a> = dyn Fn(Range<usize>, usize) + Sync + 'a;

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// Of the process that has the workers.
    generation: usize,
}

struct Shared {
    shares: Box<[Share]>,
    job: Job,
    stop: AtomicBool,
}

/// Aligned to a pair of cache lines, which CPUs fetch together.
#[derive(Default)]
#[repr(align(128))]
struct Job {
    /// A `&Work` on the caller's stack.
    work: AtomicPtr<()>,
    /// The tiles that are not yet reported done.
    pending: AtomicUsize,
}

#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The unclaimed tiles: the first in the low half, and their number in the high half.
    tiles: AtomicU64,
    asleep: AtomicBool,
}

impl Share {
    fn has_tiles(&self) -> bool {
        self.tiles.load(SeqCst) >> 32 != 0
    }

    fn claim(&self) -> Option<Range<usize>> {
        let count = |word: u64| (word >> 32).div_ceil(CLAIM_DIVISOR);
        let rest = |word: u64| (word >> 32 != 0).then(|| word + count(word) - (count(word) << 32));
        let word = self.tiles.fetch_update(AcqRel, Relaxed, rest).ok()?;
        let first = word as u32 as usize;
        Some(first..first + count(word) as usize)
    }
}

impl Pool {
    pub fn new(threads: usize) -> Result<Pool> {
        let shares = (0..threads.max(1)).map(|_| Share::default()).collect();
        let shared = Arc::new(Shared { shares, job: Job::default(), stop: AtomicBool::new(false) });
        let mut pool = Pool { shared, workers: Vec::new(), generation: generation() };
        for thread in 1..threads {
            let shared = pool.shared.clone();
            let builder = thread::Builder::new().name(format!("davit-{thread}")).stack_size(STACK_BYTES);
            let worker = builder.spawn(move || shared.serve(thread));
            let failure = |error| Diagnostic::limit(format!("cannot start {threads} threads: {error}"));
            pool.workers.push(worker.map_err(failure)?);
        }
        Ok(pool)
    }

    /// Starts the workers again, if they were left behind by a fork.
    pub fn revive(&mut self) -> Result<()> {
        if self.generation != generation() {
            *self = Pool::new(self.shared.shares.len())?;
        }
        Ok(())
    }

    /// Has `work`, which must not panic, compute each of the tiles `0..tiles` once.
    #[inline]
    pub fn run(&mut self, tiles: usize, work: impl Fn(Range<usize>, usize) + Sync) {
        /// As many as a share can number.
        const BATCH: usize = u32::MAX as usize;
        match tiles {
            0 => {}
            _ if tiles == 1 || self.workers.is_empty() => work(0..tiles, 0),
            _ => {
                for first in (0..tiles).step_by(BATCH) {
                    let batch = |range: Range<usize>, thread| work(first + range.start..first + range.end, thread);
                    self.share_out(BATCH.min(tiles - first), &batch);
                }
            }
        }
    }

    fn share_out(&mut self, tiles: usize, work: &Work) {
        let Shared { shares, job, .. } = &*self.shared;
        job.work.store((&raw const work).cast_mut().cast(), Relaxed);
        job.pending.store(tiles, Relaxed);
        let boundary = |thread: usize| (tiles as u64 * thread as u64).div_ceil(shares.len() as u64);
        // The caller's share comes last, so the workers start early.
        for (thread, share) in shares.iter().enumerate().rev() {
            let (first, count) = (boundary(thread), boundary(thread + 1) - boundary(thread));
            share.tiles.store(count << 32 | first, SeqCst);
            if count != 0 && share.asleep.load(SeqCst) && share.asleep.swap(false, SeqCst) {
                self.workers[thread - 1].thread().unpark();
            }
        }
        self.shared.work(0);
        spin_until(Duration::MAX, || job.pending.load(Acquire) == 0);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // In a forked child the handles name no thread, or some new one.
        if self.generation != generation() {
            return self.workers.drain(..).for_each(std::mem::forget);
        }
        self.shared.stop.store(true, SeqCst);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Shared {
    /// A worker's life.
    fn serve(&self, thread: usize) {
        let (share, _mode) = (&self.shares[thread], StandardFloats::set());
        let called = || share.has_tiles() || self.stop.load(SeqCst);
        while !self.stop.load(SeqCst) {
            if !spin_until(SPIN, called) {
                // Either the caller sees this flag, or this thread sees the caller's tiles.
                share.asleep.store(true, SeqCst);
                if !called() {
                    thread::park();
                }
                share.asleep.store(false, SeqCst);
            }
            self.work(thread);
        }
    }

    /// Empties this thread's share, and then the others.
    fn work(&self, thread: usize) {
        let (before, from_own) = self.shares.split_at(thread);
        for share in from_own.iter().chain(before) {
            let mut done = 0;
            while let Some(tiles) = share.claim() {
                done += tiles.len();
                // SAFETY: the job was stored before its tiles were dealt, and `share_out`, whose `work` this is,
                // cannot return until the tiles just claimed are reported below.
                let work = unsafe { *self.job.work.load(Relaxed).cast::<&Work>() };
                work(tiles, thread);
            }
            if done != 0 {
                self.job.pending.fetch_sub(done, Release);
            }
        }
    }
}

/// Spins until `ready`, or for at most `limit`. Returns whether it became ready.
fn spin_until(limit: Duration, ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        // A few microseconds pass between looks at the clock.
        for _ in 0..128 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let waited = start.get_or_insert_with(Instant::now).elapsed();
        if waited > limit {
            return false;
        }
        if waited > POLITE_AFTER {
            thread::yield_now();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_tile_runs_once_in_every_dispatch() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::new(threads).unwrap();
            for tiles in (0..2000).map(|round| round % 97) {
                let runs: Vec<AtomicUsize> = (0..tiles).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tiles, |range, _| range.for_each(|tile| _ = runs[tile].fetch_add(1, Relaxed)));
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1), "{tiles} tiles on {threads} threads");
            }
        }
    }

    #[test]
    fn sleeping_workers_wake_and_start_on_their_own_shares() {
        let mut pool = Pool::new(3).unwrap();
        while !pool.shared.shares[1..].iter().all(|share| share.asleep.load(SeqCst)) {
            thread::yield_now();
        }
        // No thread can finish a tile, and so steal another, until all three hold one.
        let together = Barrier::new(3);
        let owners = [const { AtomicUsize::new(usize::MAX) }; 3];
        pool.run(3, |tiles, thread| {
            owners[tiles.start].store(thread, Relaxed);
            together.wait();
        });
        assert_eq!(owners.map(AtomicUsize::into_inner), [0, 1, 2]);
    }

    #[cfg(target_pointer_width = "64")]
    #[test]
    fn more_tiles_than_a_share_can_number_all_run() {
        let (count, end) = (AtomicUsize::new(0), AtomicUsize::new(0));
        Pool::new(2).unwrap().run(5 << 31, |tiles, _| {
            count.fetch_add(tiles.len(), Relaxed);
            end.fetch_max(tiles.end, Relaxed);
        });
        assert_eq!((count.into_inner(), end.into_inner()), (5 << 31, 5 << 31));
    }
}

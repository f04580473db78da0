/**
 * How threads share a dispatch's tiles, through a few words at the start of the memory.
 *
 * The caller describes the job and then stores its number of tiles in `UNCLAIMED`. A thread claims tiles by lowering
 * that word, and looks at the job only while it holds some. The caller works too, and waits only for tiles that are
 * claimed, by spinning: so it may be a page's main thread, and a worker that is asleep delays nobody.
 */

import { item } from "./manifest.js";

/** The executable's one export. */
type Run = (kernel: number, bindings: number, first: number, end: number, scratch: number) => void;

export const CONTROL_BYTES = 256;

// Indices of 32-bit words. Those that different threads spin on are in different cache lines.
const UNCLAIMED = 0;
const KERNEL = 1;
const BINDINGS = 2;
const TILES = 3;
const SLEEPERS = 4;
const EXECUTABLE = 5;
const SCRATCH = 6;
const SCRATCH_BYTES = 7;
const UNFINISHED = 32;
const TRAPPED = 33;

/** `-n` in `UNCLAIMED` sends the workers that have fewer than `n` executables back to their messages. This sends all. */
const STOP = -(2 ** 30);
/** A millisecond or two: a worker outlasts the serial parts of a call, since waking it takes tens of microseconds. */
const SPINS = 200_000;

export class Tiles {
  /** Whether the caller must do without the workers. */
  alone = false;
  readonly threads: number;
  readonly #thread: number;
  readonly #words: Int32Array;
  readonly #runs: Run[] = [];

  /** The caller is thread 0. Without workers the words are its own, since growing a plain memory spoils its views. */
  constructor(memory: WebAssembly.Memory, thread: number, threads: number) {
    const buffer = threads > 1 ? memory.buffer : new ArrayBuffer(CONTROL_BYTES);
    [this.#words, this.#thread, this.threads] = [new Int32Array(buffer, 0, CONTROL_BYTES / 4), thread, threads];
  }

  /** Returns the executable's number. The caller's sends the workers to fetch it too. */
  add(instance: WebAssembly.Instance): number {
    const count = this.#runs.push(instance.exports.run as Run);
    if (this.#thread === 0) this.#announce(-count);
    return count - 1;
  }

  /** Sets what the dispatches of one call share. Each thread has `scratchBytes` of the scratch. */
  begin(executable: number, scratch: number, scratchBytes: number): void {
    this.#words.set([executable, scratch, scratchBytes], EXECUTABLE);
  }

  /** Computes every tile, with whatever help comes. */
  dispatch(kernel: number, bindings: number, tiles: number): void {
    const words = this.#words;
    if (tiles <= 1 || this.threads === 1 || this.alone) {
      this.#run(kernel, bindings, 0, tiles);
      return;
    }
    words[KERNEL] = kernel;
    words[BINDINGS] = bindings;
    words[TILES] = words[UNFINISHED] = tiles;
    this.#announce(tiles);
    while (this.#claim() > 0);
    while (Atomics.load(words, UNFINISHED) > 0);
    if (Atomics.exchange(words, TRAPPED, 0)) throw new WebAssembly.RuntimeError(`kernel ${kernel} trapped`);
  }

  /** A worker's life, until there is an executable that it lacks. */
  serve(): void {
    const words = this.#words;
    for (let idle = 0, seen = 0; -seen <= this.#runs.length; idle = seen > 0 ? 0 : idle + 1) {
      if (idle > SPINS) {
        Atomics.add(words, SLEEPERS, 1);
        Atomics.wait(words, UNCLAIMED, seen);
        Atomics.sub(words, SLEEPERS, 1);
        idle = 0;
      }
      seen = this.#claim();
    }
  }

  stop(): void {
    this.#announce(STOP);
  }

  #announce(unclaimed: number): void {
    Atomics.store(this.#words, UNCLAIMED, unclaimed);
    if (Atomics.load(this.#words, SLEEPERS) > 0) Atomics.notify(this.#words, UNCLAIMED);
  }

  #run(kernel: number, bindings: number, first: number, end: number): void {
    const words = this.#words;
    const scratch = (words[SCRATCH] ?? 0) + this.#thread * (words[SCRATCH_BYTES] ?? 0);
    item(this.#runs, words[EXECUTABLE] ?? 0)(kernel, bindings, first, end, scratch);
  }

  /** Tries once to claim some tiles and compute them. Returns what it saw in `UNCLAIMED`. */
  #claim(): number {
    const words = this.#words;
    const left = Atomics.load(words, UNCLAIMED);
    if (left <= 0) return left;
    // Few claims, and single tiles toward the end.
    const count = Math.ceil(left / (3 * this.threads));
    if (Atomics.compareExchange(words, UNCLAIMED, left, left - count) !== left) return left;
    const first = Atomics.load(words, TILES) - left;
    try {
      this.#run(Atomics.load(words, KERNEL), Atomics.load(words, BINDINGS), first, first + count);
    } catch {
      Atomics.store(words, TRAPPED, 1);
    }
    Atomics.sub(words, UNFINISHED, count);
    return left;
  }
}

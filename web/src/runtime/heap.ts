/** A WebAssembly memory that grows as blocks are taken from it. */

import type { Allocation } from "./device.js";
import { DavitError } from "./error.js";

const PAGE_BYTES = 1 << 16;
const MOST_PAGES = 1 << 16;
/** A cache line. */
const ALIGNMENT = 64;

export interface Block extends Allocation {
  readonly address: number;
}

export function padded(bytes: number): number {
  return Math.ceil(bytes / ALIGNMENT) * ALIGNMENT;
}

export class Heap {
  readonly memory: WebAssembly.Memory;
  /** Each `take` may replace these views. */
  bytes: Uint8Array;
  view: DataView;
  /** In ascending order, and never adjacent. The last has no end. */
  readonly #gaps = [{ start: 0, end: Infinity }];
  /** From here on, all is zeros that the system has not had to provide yet. */
  #untouched = 0;

  constructor(shared: boolean) {
    this.memory = reserve(shared);
    [this.bytes, this.view] = [new Uint8Array(this.memory.buffer), new DataView(this.memory.buffer)];
  }

  /** Takes the lowest gap that fits, so that calls keep returning to memory that is in cache. */
  take(bytes: number, zeroed = false): Block {
    const size = padded(bytes);
    const gap = this.#gaps.find(({ start, end }) => end - start >= size) ?? { start: 0, end: 0 };
    const [address, end] = [gap.start, gap.start + size];
    this.#reach(end);
    if (end === gap.end) this.#gaps.splice(this.#gaps.indexOf(gap), 1);
    gap.start = end;
    if (zeroed) this.bytes.fill(0, address, Math.min(end, this.#untouched));
    this.#untouched = Math.max(end, this.#untouched);
    return { address, bytes };
  }

  give({ address, bytes }: Block): void {
    if (bytes === 0) return;
    const [gaps, gap] = [this.#gaps, { start: address, end: address + padded(bytes) }];
    let at = gaps.findIndex(({ start }) => start >= gap.end);
    if (gaps[at]?.start === gap.end) gap.end = gaps.splice(at, 1)[0]?.end ?? gap.end;
    if (gaps[at - 1]?.end === gap.start) gap.start = gaps.splice(--at, 1)[0]?.start ?? gap.start;
    gaps.splice(at, 0, gap);
  }

  /**
   * Growing is slow and pages cost nothing until they are touched, so it goes to a power of two if it can. Then the
   * size depends on the largest need alone, and not on those before it.
   */
  #reach(end: number): void {
    if (end <= this.bytes.length) return;
    const [pages, wanted] = [this.bytes.length / PAGE_BYTES, Math.ceil(end / PAGE_BYTES)];
    const grows = (to: number) => {
      try {
        return this.memory.grow(to - pages) >= 0;
      } catch {
        return false;
      }
    };
    if (!grows(2 ** Math.ceil(Math.log2(wanted))) && !grows(wanted)) {
      const limit = wanted > MOST_PAGES ? "WebAssembly has 4 GiB" : "the engine refuses them";
      throw new DavitError("limit", `out of memory: the model needs ${end} bytes, and ${limit}`);
    }
    [this.bytes, this.view] = [new Uint8Array(this.memory.buffer), new DataView(this.memory.buffer)];
  }
}

/** A memory reserves addresses for its greatest size, which a phone may refuse. */
function reserve(shared: boolean): WebAssembly.Memory {
  for (let maximum = MOST_PAGES; maximum >= 1; maximum /= 2) {
    try {
      return new WebAssembly.Memory({ initial: 1, maximum, shared });
    } catch {
      continue;
    }
  }
  throw new DavitError("limit", "out of memory: the engine refuses another WebAssembly memory");
}

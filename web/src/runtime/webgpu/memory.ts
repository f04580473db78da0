/** Memory on a GPU: a row of buffers, one for each page. No slot of a host program crosses from one to the next. */

import type { Allocation } from "../device.js";
import { item } from "../manifest.js";
import { allocating } from "../tensor.js";
import type { Queue } from "./queue.js";

/** The largest binding that WebGPU allows by default. */
const PAGE_BYTES = 128 << 20;

/** How much freed memory is kept for the next calls, which then make no buffers. */
const SPARE_BYTES = 256 << 20;

/** WebGPU moves and binds whole words. */
function inWords(bytes: number): number {
  return 4 * Math.max(Math.ceil(bytes / 4), 1);
}

export class Memory implements Allocation {
  readonly buffers: GPUBuffer[] = [];
  /** Rejects if the GPU had no room. */
  readonly made: Promise<void>;
  /** Until `made` settles, neither holds. */
  isSound = false;
  hasFailed = false;

  /** It holds zeros, and stands for the offsets from `start` on. Memory that is `mappable` can only be read back. */
  constructor(
    readonly queue: Queue,
    readonly bytes: number,
    readonly mappable = false,
    readonly start = 0,
    fill?: Uint8Array,
  ) {
    const { STORAGE, COPY_SRC, COPY_DST, MAP_READ } = GPUBufferUsage;
    const [usage, end] = [COPY_DST | (mappable ? MAP_READ : STORAGE | COPY_SRC), start + inWords(bytes)];
    this.made = queue.checked(`allocate ${bytes} bytes`, () => {
      for (let at = start; at < end; at += item(this.buffers, this.buffers.length - 1).size) {
        this.buffers.push(
          queue.device.createBuffer({ size: Math.min(end - at, PAGE_BYTES - (at % PAGE_BYTES)), usage }),
        );
      }
      if (fill) this.write(fill);
    });
    this.made.then(
      () => (this.isSound = true),
      () => (this.hasFailed = true),
    );
  }

  binding(offset: number, bytes: number): Required<GPUBufferBinding> {
    const page = Math.floor(offset / PAGE_BYTES) - Math.floor(this.start / PAGE_BYTES);
    const within = page === 0 ? offset - this.start : offset % PAGE_BYTES;
    return { buffer: item(this.buffers, page), offset: within, size: inWords(bytes) };
  }

  write(data: Uint8Array): void {
    for (const [page, buffer] of this.buffers.entries()) {
      const part = data.subarray(page * PAGE_BYTES, (page + 1) * PAGE_BYTES) as Uint8Array<ArrayBuffer>;
      const [whole, tail] = [part.length - (part.length % 4), new Uint8Array(4)];
      tail.set(part.subarray(whole));
      if (whole > 0) this.queue.device.queue.writeBuffer(buffer, 0, part, 0, whole);
      if (whole < part.length) this.queue.device.queue.writeBuffer(buffer, whole, tail);
    }
  }

  /** Records a copy of so many bytes, in whole words, to another memory. */
  copy(offset: number, to: Memory, toOffset: number, bytes: number): void {
    for (let done = 0, end = bytes && inWords(bytes); done < end;) {
      const [source, sink] = [this.binding(offset + done, 0), to.binding(toOffset + done, 0)];
      const size = Math.min(end - done, source.buffer.size - source.offset, sink.buffer.size - sink.offset);
      if (size <= 0) throw new RangeError("the module copies past the end of a pool");
      this.queue.encoder.copyBufferToBuffer(source.buffer, source.offset, sink.buffer, sink.offset, size);
      done += size;
    }
  }

  /** The contents of mappable memory, once the work that was submitted has ended. */
  async download(): Promise<ArrayBuffer> {
    await this.made;
    await this.queue.finished(Promise.all(this.buffers.map((buffer) => buffer.mapAsync(GPUMapMode.READ))));
    const bytes = allocating(this.bytes, () => new Uint8Array(this.bytes));
    for (const [page, buffer] of this.buffers.entries()) {
      bytes.set(new Uint8Array(buffer.getMappedRange()).subarray(0, this.bytes - page * PAGE_BYTES), page * PAGE_BYTES);
      buffer.unmap();
    }
    return bytes.buffer;
  }

  destroy(): void {
    for (const buffer of this.buffers) buffer.destroy();
  }
}

/** Freed memory, the oldest first. */
export class Spares {
  /** Then a size may never return, so the spares and the memory in use together stay within the most ever in use. */
  sizesVary = false;
  readonly #list: Memory[] = [];
  #used = 0;
  #mostUsed = 0;

  constructor(readonly queue: Queue) {}

  /** 0 stands for zeros. */
  take(bytes: number, mappable: boolean, fill?: Uint8Array | 0): Memory {
    this.#mostUsed = Math.max((this.#used += bytes), this.#mostUsed);
    const position = this.#list.findIndex((spare) => spare.bytes === bytes && spare.mappable === mappable);
    const [spare] = position < 0 || fill === 0 ? [] : this.#list.splice(position, 1);
    if (spare && fill) spare.write(fill);
    if (!spare && this.sizesVary) this.#trim(this.#mostUsed - this.#used, 0);
    return spare ?? new Memory(this.queue, bytes, mappable, 0, fill === 0 ? undefined : fill);
  }

  /** No command that is still to be submitted may use it. */
  give(memory: Memory): void {
    this.#used -= memory.bytes;
    if (!memory.isSound) {
      this.#mostUsed = this.#used;
      memory.destroy();
      return;
    }
    this.#list.push(memory);
    // Each counts as at least a megabyte, which keeps the list short.
    this.#trim(SPARE_BYTES, 1 << 20);
  }

  /** Destroys the oldest until the rest fit in `room`, where each counts as `least` bytes or more. */
  #trim(room: number, least: number): void {
    let held = this.#list.reduce((sum, { bytes }) => sum + Math.max(bytes, least), 0);
    for (let oldest; held > room && (oldest = this.#list.shift()); held -= Math.max(oldest.bytes, least)) {
      oldest.destroy();
    }
  }
}

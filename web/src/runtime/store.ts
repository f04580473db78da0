/** A file in memory: the caller's bytes, or pieces that were streamed and can be given back as they are used. */

import { DavitError } from "./error.js";
import { allocating } from "./tensor.js";

export const PIECE_BYTES = 1 << 20;

/** Shrinking a buffer frees its memory at once. An engine that cannot leaves that to the garbage collector. */
type Shrinkable = ArrayBuffer & { resize?(bytes: number): void };
const Shrinkable = ArrayBuffer as new (bytes: number, options: { maxByteLength: number }) => Shrinkable;

export class Store {
  length: number;
  /** Whether the memory is its own, and not the caller's. */
  readonly isStreamed: boolean;
  readonly #pieces: (Uint8Array | undefined)[];
  readonly #pieceBytes: number;
  /** For each piece that is to be given back, how many bytes will still be read from it. */
  readonly #expected: (number | undefined)[] = [];

  /** Without `bytes` it is empty, until they are appended. */
  constructor(
    readonly name: string,
    bytes?: Uint8Array,
  ) {
    [this.length, this.isStreamed, this.#pieces] = [bytes?.length ?? 0, !bytes, bytes ? [bytes] : []];
    this.#pieceBytes = bytes ? bytes.length : PIECE_BYTES;
  }

  append(bytes: Uint8Array): void {
    const start = this.length;
    this.length += bytes.length;
    while (this.#pieces.length * PIECE_BYTES < this.length) {
      const buffer = allocating(this.length, () => new Shrinkable(PIECE_BYTES, { maxByteLength: PIECE_BYTES }));
      this.#pieces.push(new Uint8Array(buffer));
    }
    this.each(start, bytes.length, (part, done) => {
      part.set(bytes.subarray(done, done + part.length));
    });
  }

  /** Shows `visit` a stretch of the file in parts, each with the count of bytes before it and its piece's number. */
  each(offset: number, bytes: number, visit: (part: Uint8Array, done: number, piece: number) => void): void {
    for (let done = 0; done < bytes;) {
      const [number, start] = [Math.floor((offset + done) / this.#pieceBytes), (offset + done) % this.#pieceBytes];
      const part = this.#pieces[number]?.subarray(start, start + bytes - done);
      if (!part) throw gone();
      const { length } = part;
      visit(part, done, number);
      done += length;
    }
  }

  read(offset: number, into: Uint8Array): void {
    this.each(offset, into.length, (part, done, piece) => {
      into.set(part, done);
      const expected = this.#expected[piece];
      if (expected !== undefined && (this.#expected[piece] = expected - part.length) === 0) this.#free(piece);
    });
  }

  copy(offset: number, bytes: number): Uint8Array<ArrayBuffer> {
    const copy = allocating(bytes, () => new Uint8Array(bytes));
    this.read(offset, copy);
    return copy;
  }

  /** Announces a `read`. From now on all must be announced, since a piece is given back after the last that needs it. */
  expect(offset: number, bytes: number): void {
    this.each(offset, bytes, ({ length }, _, piece) => (this.#expected[piece] = (this.#expected[piece] ?? 0) + length));
  }

  close(): void {
    for (const piece of this.#pieces.keys()) this.#free(piece);
  }

  #free(piece: number): void {
    if (this.isStreamed) (this.#pieces[piece]?.buffer as Shrinkable | undefined)?.resize?.(0);
    this.#pieces[piece] = undefined;
  }
}

/** The error of what needs a file that has been closed. */
export function gone(): DavitError {
  const help = "to save a model, make it from bytes or with `Program.import`";
  return new DavitError("invalid", "the model's files were streamed into place, and are not kept", { help });
}

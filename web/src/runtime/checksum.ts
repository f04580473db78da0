/** CRC-32, as zip and PNG have it. */

import { builtin } from "./platform.js";

/** `before` is the checksum of the bytes that these follow. Node has its own, which is several times faster. */
export function checksum(bytes: Uint8Array, before: number): number {
  return builtin("node:zlib")?.crc32(bytes, before) ?? byTable(bytes, before);
}

/** Entry `256 k + b` is the remainder of the byte `b` followed by `k` zero bytes. */
let remainders: Int32Array | undefined;

function remainder(_: unknown, entry: number): number {
  let crc = entry & 255;
  for (let bits = 8 + 8 * (entry >> 8); bits > 0; bits--) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
}

/** Eight bytes a step. */
function byTable(bytes: Uint8Array, before: number): number {
  const table = (remainders ??= Int32Array.from({ length: 8 * 256 }, remainder));
  const of = (byte: number, zeros: number) => table[256 * zeros + (byte & 255)] ?? 0;
  const ofWord = (word: number, zeros: number) =>
    of(word, zeros + 3) ^ of(word >> 8, zeros + 2) ^ of(word >> 16, zeros + 1) ^ of(word >> 24, zeros);
  const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
  let [crc, at] = [~before, 0];
  for (; at + 8 <= bytes.length; at += 8) {
    crc = ofWord(crc ^ view.getInt32(at, true), 4) ^ ofWord(view.getInt32(at + 4, true), 0);
  }
  for (; at < bytes.length; at++) crc = of(crc ^ view.getUint8(at), 0) ^ (crc >>> 8);
  return ~crc >>> 0;
}

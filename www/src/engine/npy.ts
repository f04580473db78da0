/** Reads and writes NumPy's `.npy` format. The command's reader is native code, and the core has no bytes to spare. */

import type { Tensor } from "davit";

export interface Npy {
  /** Spelled as Davit spells it, if Davit has the type. */
  readonly dtype: string;
  readonly shape: number[];
  /** Little-endian, in row-major order. */
  readonly bytes: Uint8Array<ArrayBuffer>;
}

const KINDS: Record<string, string | undefined> = { f: "f", i: "i", u: "ui" };
/** `ml_dtypes` saves bf16 as two bytes of no type. */
const SPECIAL: Record<string, string | undefined> = { b1: "bool", V2: "bf16", c8: "complex<f32>", c16: "complex<f64>" };

export function readNpy(file: Uint8Array): Npy {
  const text = (from: number, to: number) => new TextDecoder().decode(file.subarray(from, to));
  if (file.length < 12 || file[0] !== 0x93 || text(1, 6) !== "NUMPY") throw new Error("it is not a .npy file");
  const view = new DataView(file.buffer, file.byteOffset);
  const [start, length] = file[6] === 1 ? [10, view.getUint16(8, true)] : [12, view.getUint32(8, true)];
  const header = text(start, start + length);
  const [, order, kind = "", digits = ""] = /'descr':\s*'([<>|=])([biufcV])(\d+)'/.exec(header) ?? [];
  const extents = /'shape':\s*\(([\d\s,]*)\)/.exec(header)?.[1];
  if (!order || extents === undefined) throw new Error("its header does not describe an array of numbers");

  const [width, shape] = [Number(digits), extents.match(/\d+/g)?.map(Number) ?? []];
  const size = shape.reduce((product, extent) => product * extent, width);
  const stored = file.subarray(start + length, start + length + size);
  if (stored.length < size) throw new Error(`it is cut short: it has ${stored.length} of ${size} bytes of data`);

  const bytes = /'fortran_order':\s*True/.test(header) ? transposed(stored, shape, width) : stored.slice();
  const part = kind === "c" ? width / 2 : width;
  if (order === ">") for (let at = 0; at < size; at += part) bytes.subarray(at, at + part).reverse();
  return { dtype: SPECIAL[kind + digits] ?? `${KINDS[kind] ?? kind}${8 * width}`, shape, bytes };
}

/** A type that NumPy lacks is bytes of no type, as `ml_dtypes` saves it. */
export function writeNpy({ dtype, shape, data }: Tensor): Blob {
  const [, prefix, bits] = /^(f|u?i)(8|16|32|64)$/.exec(dtype) ?? [];
  const special = Object.keys(SPECIAL).find((code) => SPECIAL[code] === dtype);
  const code = special ?? (prefix ? `${prefix.charAt(0)}${Number(bits) / 8}` : "V1");
  const fields = `{'descr': '<${code}', 'fortran_order': False, 'shape': (${shape.map((n) => `${n},`).join(" ")}), }`;
  // The data starts at a multiple of 64 bytes.
  const header = `${fields.padEnd(64 * Math.ceil((fields.length + 11) / 64) - 11)}\n`;
  const start = [Uint8Array.of(0x93), "NUMPY\x01\x00", Uint16Array.of(header.length)];
  return new Blob([...start, header, data as Uint8Array<ArrayBuffer>]);
}

/** From column-major order to row-major. */
function transposed(stored: Uint8Array, shape: number[], width: number): Uint8Array<ArrayBuffer> {
  const bytes = new Uint8Array(stored.length);
  for (let from = 0; from * width < stored.length; from++) {
    let [rest, to] = [from, 0];
    for (const extent of shape) [rest, to] = [Math.floor(rest / extent), to * extent + (rest % extent)];
    bytes.set(stored.subarray(from * width, (from + 1) * width), to * width);
  }
  return bytes;
}

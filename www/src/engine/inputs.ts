/** Turns what a person gave for an input into its data. */

import type { DType, Input, Port } from "davit";

import { count, typeName } from "../format.ts";
import { type Element, doesNotFit, generate, isDType, partsOf, range, reader, viewAs } from "./elements.ts";
import { readNpy } from "./npy.ts";

export type Given = Input | { readonly seed: number } | { readonly text: string } | { readonly npy: File };

export async function resolveInput(port: Port, given: Given): Promise<Input> {
  if ("data" in given) return given;
  const length = port.shape.reduce((product, extent) => product * extent, partsOf(port.dtype));
  try {
    if ("seed" in given) return { data: generate(port.dtype, length, random(port.dtype, given.seed)) };
    if ("text" in given) return { data: generate(port.dtype, length, typed(port.dtype, length, given.text)) };
    const file = new Uint8Array(await given.npy.arrayBuffer());
    return { data: generate(port.dtype, length, stored(port, file)) };
  } catch (cause) {
    const place = "npy" in given ? `, from ${given.npy.name}` : "";
    throw new Error(`input \`${port.name}\`${place}: ${(cause as Error).message}`, { cause });
  }
}

/** Floats from -1 to 1. Integers are 0 or 1, since they are often masks, or indices into short tables. */
function random(dtype: DType, seed: number): () => number {
  const isFloat = !range(dtype);
  let state = Math.imul(seed + 1, 0x9e3779b9);
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    const unit = (state >>> 0) / 2 ** 32;
    return isFloat ? 2 * unit - 1 : Math.round(unit);
  };
}

/** Refuses a value that an integer type cannot hold. */
function fitting(dtype: DType): (value: Element) => Element {
  const limits = range(dtype);
  return (value) => {
    const fits = !limits || (Number.isInteger(Number(value)) && value >= limits[0] && value <= limits[1]);
    return fits ? value : doesNotFit(value, dtype);
  };
}

const WORDS = new Map(Object.entries({ true: 1, false: 0, nan: NaN, inf: Infinity, "-inf": -Infinity }));

function parse(word: string, dtype: DType): Element {
  if (range(dtype) && /^-?\d+$/.test(word)) return BigInt(word);
  const named = WORDS.get(word.toLowerCase());
  if (named === undefined && Number.isNaN(Number(word))) throw new Error(`\`${word}\` is not a number`);
  return named ?? Number(word);
}

/** One element fills the tensor. Brackets and commas are only separators. */
function typed(dtype: DType, length: number, text: string): (index: number) => Element {
  const values = (text.match(/[^\s,[\]]+/g) ?? []).map((word) => parse(word, dtype)).map(fitting(dtype));
  if (values.length !== partsOf(dtype) && values.length !== length) {
    const one = partsOf(dtype) > 1 ? "one pair" : "one";
    throw new Error(`it takes ${count(length, "value")}, or ${one} for all, and has ${values.length}`);
  }
  return (index) => values[index % values.length] ?? NaN;
}

function stored(port: Port, file: Uint8Array): (index: number) => Element {
  const { dtype, shape, bytes } = readNpy(file);
  if (!isDType(dtype) || partsOf(dtype) !== partsOf(port.dtype) || shape.join() !== port.shape.join()) {
    throw new Error(`it is ${typeName({ dtype, shape })}, and the model takes ${typeName(port)}`);
  }
  const [read, fit] = [reader({ dtype, data: viewAs(dtype, bytes.buffer) }), fitting(port.dtype)];
  return (index) => fit(read(index));
}

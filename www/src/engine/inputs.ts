/** Turns what a person gave for an input into its data. */

import type { DType, Input, Port } from "davit";

import { count, typeName } from "../format.ts";
import { type Element, doesNotFit, generate, isDType, partsOf, range, reader, viewAs } from "./elements.ts";
import { readNpy } from "./npy.ts";

export type Given = Input | { readonly seed: number } | { readonly text: string } | { readonly npy: File };

/** The extents of open dimensions, by name. */
export type Sizes = ReadonlyMap<string, number>;

/** A file brings its own extents, which the other inputs then have in the dimensions of those names. */
export async function resolveInputs(ports: readonly Port[], given: readonly Given[], asked: Sizes): Promise<Input[]> {
  const [inputs, sizes]: [Input[], Map<string, number>] = [[], new Map(asked)];
  const filesFirst = [...given.entries()].sort(([, a], [, b]) => Number("npy" in b) - Number("npy" in a));
  for (const [n, one] of filesFirst) {
    const port = ports[n];
    if (!port) continue;
    const { shape } = (inputs[n] = await resolveInput(port, one, sizes));
    for (const { axis, name } of port.open ?? []) sizes.set(name, shape?.[axis] ?? NaN);
  }
  return inputs;
}

async function resolveInput(port: Port, given: Given, sizes: Sizes): Promise<Input> {
  if ("data" in given) return given;
  const { dtype, open = [] } = port;
  try {
    if ("npy" in given) return stored(port, new Uint8Array(await given.npy.arrayBuffer()));
    const shape = [...port.shape];
    for (const { axis, name } of open) shape[axis] = extent(name, sizes);
    const length = lengthOf(dtype, shape);
    const value = "seed" in given ? random(dtype, given.seed) : typed(dtype, length, given.text);
    return { data: generate(dtype, length, value), shape };
  } catch (cause) {
    const place = "npy" in given ? `, from ${given.npy.name}` : "";
    throw new Error(`input \`${port.name}\`${place}: ${(cause as Error).message}`, { cause });
  }
}

function extent(name: string, sizes: Sizes): number {
  const size = sizes.get(name) ?? NaN;
  if (Number.isSafeInteger(size) && size >= 0) return size;
  throw new Error(`the size \`${name}\` must be a whole number`);
}

function lengthOf(dtype: DType, shape: readonly number[]): number {
  return shape.reduce((product, extent) => product * extent, partsOf(dtype));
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

function stored(port: Port, file: Uint8Array): Input {
  const { dtype, shape, bytes } = readNpy(file);
  const fits = shape.length === port.shape.length && port.shape.every((wanted, n) => wanted < 0 || wanted === shape[n]);
  if (!isDType(dtype) || partsOf(dtype) !== partsOf(port.dtype) || !fits) {
    throw new Error(`it is ${typeName({ dtype, shape })}, and the model takes ${typeName(port)}`);
  }
  const [read, fit] = [reader({ dtype, data: viewAs(dtype, bytes.buffer) }), fitting(port.dtype)];
  return { data: generate(port.dtype, lengthOf(dtype, shape), (index) => fit(read(index))), shape };
}

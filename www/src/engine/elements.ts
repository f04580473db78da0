/** Moves numbers in and out of tensors of any type. */

/// <reference lib="esnext.float16" />

import { ARRAYS, type DType, type Tensor, type TensorData } from "davit/runtime";

import { minifloatValues, nearestCode } from "./minifloat.ts";

export type Element = number | bigint;

/** What a type holds: for an integer, the least and the greatest value. */
export function range(dtype: DType): [bigint, bigint] | undefined {
  if (dtype === "bool") return [0n, 1n];
  const [, unsigned, bits] = /^(u?)i(\d+)$/.exec(dtype) ?? [];
  if (!bits) return undefined;
  const span = 1n << BigInt(bits);
  return unsigned ? [0n, span - 1n] : [-span / 2n, span / 2n - 1n];
}

/** How many numbers one element is: a complex one is its real part, and then its imaginary. */
export function partsOf(dtype: DType): number {
  return dtype.startsWith("complex") ? 2 : 1;
}

const float = new Float32Array(1);
const floatBits = new Uint32Array(float.buffer);
const half = new DataView(new ArrayBuffer(2));

function encoder(dtype: DType): (value: Element) => Element {
  const values = minifloatValues(dtype);
  if (values) return (value) => nearestCode(values, Number(value)) ?? doesNotFit(value, dtype);
  if (dtype === "i64" || dtype === "ui64") return BigInt;
  if (dtype === "f16") return (value) => (half.setFloat16(0, Number(value)), half.getUint16(0));
  if (dtype !== "bf16") return Number;
  return (value) => {
    float[0] = Number(value);
    const bits = floatBits[0] ?? 0;
    return Number.isNaN(value) ? 0x7fc0 : (bits + 0x7fff + ((bits >>> 16) & 1)) >>> 16;
  };
}

export function doesNotFit(value: Element, dtype: DType): never {
  throw new Error(`${value} does not fit in ${dtype}`);
}

/** Gives the number at each index of the data. */
export function reader({ dtype, data }: Pick<Tensor, "dtype" | "data">): (index: number) => Element {
  const values = minifloatValues(dtype);
  if (values) return (index) => values[Number(data[index])] ?? NaN;
  if (dtype === "f16") return (index) => (half.setUint16(0, Number(data[index])), half.getFloat16(0));
  if (dtype === "bf16") return (index) => ((floatBits[0] = Number(data[index]) << 16), float[0] ?? NaN);
  return (index) => data[index] ?? NaN;
}

export function generate(dtype: DType, length: number, value: (index: number) => Element): TensorData {
  const [data, encode] = [new ARRAYS[dtype](length), encoder(dtype)];
  for (let n = 0; n < length; n++) data[n] = encode(value(n));
  return data;
}

export function isDType(name: string): name is DType {
  return Object.hasOwn(ARRAYS, name);
}

export function viewAs(dtype: DType, buffer: ArrayBuffer): TensorData {
  return new ARRAYS[dtype](buffer);
}

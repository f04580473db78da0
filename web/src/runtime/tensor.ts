/** Tensors as typed arrays. */

import { DavitError, ensure } from "./error.js";

export type Bytes = ArrayBufferLike | ArrayBufferView;

/**
 * The typed array of each type. A `bool` or a short integer takes a byte, a float of 16 bits or fewer is its bits, and
 * a complex number is two items, the real part first.
 */
export const ARRAYS = {
  bool: Uint8Array,
  i8: Int8Array,
  i16: Int16Array,
  i32: Int32Array,
  i64: BigInt64Array,
  ui8: Uint8Array,
  ui16: Uint16Array,
  ui32: Uint32Array,
  ui64: BigUint64Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  f32: Float32Array,
  f64: Float64Array,
  "complex<f32>": Float32Array,
  "complex<f64>": Float64Array,
  i2: Int8Array,
  i4: Int8Array,
  ui2: Uint8Array,
  ui4: Uint8Array,
  f4E2M1FN: Uint8Array,
  f6E2M3FN: Uint8Array,
  f6E3M2FN: Uint8Array,
  f8E3M4: Uint8Array,
  f8E4M3: Uint8Array,
  f8E4M3FN: Uint8Array,
  f8E4M3FNUZ: Uint8Array,
  f8E4M3B11FNUZ: Uint8Array,
  f8E5M2: Uint8Array,
  f8E5M2FNUZ: Uint8Array,
  f8E8M0FNU: Uint8Array,
};

/** Other arrays that hold a type's elements as they are. */
const ALSO: Partial<Record<DType, string>> = { ui8: "Uint8ClampedArray", f16: "Float16Array" };

export type DType = keyof typeof ARRAYS;
export type TensorData = (typeof ARRAYS)[DType]["prototype"];

export interface TensorType {
  readonly dtype: DType;
  readonly shape: readonly number[];
}

/** A result, in row-major order. Its data is yours: later calls leave it alone. */
export type Tensor = {
  [Type in DType]: {
    readonly name: string;
    readonly dtype: Type;
    readonly shape: readonly number[];
    readonly data: (typeof ARRAYS)[Type]["prototype"];
  };
}[DType];

/** An argument, in row-major order. Without a shape, it has the shape that the model expects. */
export interface Input {
  readonly data: TensorData | ArrayBufferView;
  readonly shape?: readonly number[] | undefined;
}

/** A tensor to put on a device. A result will do, and so will an input's description. */
export interface Upload extends TensorType {
  readonly name?: string | undefined;
  readonly data?: Input["data"] | undefined;
}

export function byteLength({ dtype, shape }: TensorType): number {
  const size = ARRAYS[dtype].BYTES_PER_ELEMENT * (dtype.startsWith("complex") ? 2 : 1);
  return shape.reduce((product, extent) => product * extent, size);
}

/** A type as the command spells it. */
export function typeText(dtype: DType, extents: readonly (number | string)[]): string {
  return [...extents, dtype].join("x");
}

export function checkShape(subject: string, shape: readonly number[]): void {
  const valid = Array.isArray(shape) && shape.every((extent: number) => Number.isSafeInteger(extent) && extent >= 0);
  if (!valid) throw new DavitError("invalid", `the shape of ${subject} must list whole numbers, not ${String(shape)}`);
}

/** The class of a value, whichever window or worker made it. @internal */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value).slice(8, -1);
}

export function asBytes(bytes: Bytes, what: string): Uint8Array {
  if (ArrayBuffer.isView(bytes)) return new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  ensure(
    kindOf(bytes).endsWith("ArrayBuffer"),
    `${what} must be an ArrayBuffer or a typed array, not ${kindOf(bytes)}`,
  );
  return new Uint8Array(bytes);
}

export function allocating<T>(bytes: number, allocate: () => T): T {
  try {
    return allocate();
  } catch {
    throw new DavitError("limit", `out of memory: cannot allocate ${bytes} bytes`);
  }
}

/** The bytes of `data`, if it holds a tensor of this type. */
export function inputBytes(subject: string, type: TensorType, data: Input["data"]): Uint8Array {
  const [{ dtype, shape }, given] = [type, kindOf(data)];
  const wanted = ARRAYS[dtype];
  ensure(
    given === wanted.name || given === ALSO[dtype],
    `${subject} is ${dtype}, so its data must be a ${wanted.name}, not ${given}`,
  );
  const bytes = asBytes(data, subject);
  const [count, needed] = [bytes.length / wanted.BYTES_PER_ELEMENT, byteLength(type) / wanted.BYTES_PER_ELEMENT];
  ensure(
    count === needed,
    `${subject} has shape [${shape.join(", ")}], but its data has ${count} elements, not ${needed}`,
  );
  return dtype === "bool" ? bytes.map((byte) => Math.min(byte, 1)) : bytes;
}

export function uploadBytes(tensor: Upload): Uint8Array | undefined {
  const { dtype } = Object(tensor) as Partial<Upload>;
  ensure(Object.hasOwn(ARRAYS, dtype ?? ""), `a tensor to upload needs a \`dtype\` such as "f32", not ${dtype}`);
  checkShape("the tensor", tensor.shape);
  return tensor.data === undefined ? undefined : inputBytes("the tensor", tensor, tensor.data);
}

export function viewTensor(name: string, { dtype, shape }: TensorType, buffer: ArrayBuffer): Tensor {
  return { name, dtype, shape: [...shape], data: new ARRAYS[dtype](buffer) } as Tensor;
}

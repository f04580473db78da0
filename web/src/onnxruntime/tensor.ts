/** ONNX Runtime's tensors, and their passage to and from Davit's. */

import { DavitError, ensure } from "../runtime/error.js";
import type { Resident } from "../runtime/resident.js";
import { ARRAYS, type DType, type Tensor as Result, type TensorData, checkShape, kindOf } from "../runtime/tensor.js";

/** Davit's name for each of ONNX Runtime's types of number. */
const DTYPES = {
  float32: "f32",
  float64: "f64",
  float16: "f16",
  int8: "i8",
  int16: "i16",
  int32: "i32",
  int64: "i64",
  uint8: "ui8",
  uint16: "ui16",
  uint32: "ui32",
  uint64: "ui64",
  bool: "bool",
  int4: "i4",
  uint4: "ui4",
} as const satisfies Record<string, DType>;

type NumberType = keyof typeof DTYPES;
export type TensorType = NumberType | "string";
type Data<Type extends TensorType> = Type extends NumberType
  ? (typeof ARRAYS)[(typeof DTYPES)[Type]]["prototype"]
  : string[];
type Values = ArrayBufferView | readonly (number | bigint | boolean | string)[];

/** A result that stayed on the device of some model. */
type Kept = Pick<Resident, "dtype" | "shape" | "read" | "dispose">;

/** Where the engine has it, ONNX Runtime gives `float16` in this array. Elsewhere it gives the bits. */
function halves(): Uint16ArrayConstructor | undefined {
  return (globalThis as unknown as { Float16Array?: Uint16ArrayConstructor }).Float16Array;
}

/** ONNX Runtime's name for a type, or Davit's if it has none. @internal */
export function typeName(dtype: DType): TensorType {
  return (Object.entries(DTYPES).find(([, known]) => known === dtype)?.[0] ?? dtype) as TensorType;
}

/** Such a type has two elements in each byte, the first in the low bits. */
function isPacked(type: string): boolean {
  return type.endsWith("int4");
}

/** The type that data has if none is named. */
function typeOf(data: Values): TensorType {
  if (Array.isArray(data)) {
    const kind = typeof data[0];
    ensure(kind === "string" || kind === "boolean", "a tensor needs a type, unless its data is a typed array");
    return kind === "string" ? kind : "bool";
  }
  const type = /^(?:Big)?(\w+\d)(?:Clamped)?Array$/.exec(kindOf(data))?.[1]?.toLowerCase();
  ensure(type, `a tensor's data must be an array or a typed array, not ${kindOf(data)}`);
  return type as TensorType;
}

function typedData(type: TensorType, data: Values | undefined): TensorData | string[] {
  if (type === "string") {
    ensure(Array.isArray(data), "a string tensor's data must be an array");
    return data as string[];
  }
  ensure(Object.hasOwn(DTYPES, type), `there is no type of tensor \`${type}\``);
  const [stored, given] = [ARRAYS[DTYPES[type]], kindOf(data)];
  const array = (type === "float16" ? halves() : stored) as Uint16ArrayConstructor | undefined;
  if (Array.isArray(data)) {
    ensure(array && !isPacked(type), `the data of a ${type} tensor must be a ${stored.name}`);
    return array.from(data as number[], (type.endsWith("int64") ? BigInt : Number) as NumberConstructor);
  }
  const isClamped = type === "uint8" && given === "Uint8ClampedArray";
  const fits =
    given === stored.name || given === array?.name || isClamped || (isPacked(type) && given === "Uint8Array");
  ensure(fits, `the data of a ${type} tensor must be a ${stored.name}, not ${given}`);
  const { buffer, byteOffset, length } = data as TensorData;
  const isRecast = array && (isClamped || (type === "float16" && given === stored.name));
  return isRecast ? new array(buffer, byteOffset, length) : (data as TensorData);
}

export class Tensor<Type extends TensorType = TensorType> {
  readonly type: Type;
  /** transformers.js assigns to it. */
  dims: readonly number[];
  readonly size: number;
  #data: Data<Type> | undefined;
  #kept: { resident: Kept; owner: object } | undefined;

  constructor(type: Type, data: Values, dims?: readonly number[]);
  constructor(data: Values, dims?: readonly number[]);
  constructor(first: Type | Values, second?: Values, third?: readonly number[]) {
    const [type, values, dims] = typeof first === "string" ? [first, second, third] : [typeOf(first), first, second];
    const data = typedData(type, values);
    [this.type, this.#data, this.dims] = [type as Type, data as Data<Type>, (dims ?? [data.length]) as number[]];
    checkShape("a tensor", this.dims);
    this.size = this.dims.reduce((product, extent) => product * extent, 1);
    const fits = data.length === (isPacked(type) ? Math.ceil(this.size / 2) : this.size);
    ensure(fits, `a tensor of shape [${this.dims.join(", ")}] cannot have ${data.length} elements of data`);
  }

  /** @internal */
  static of({ name, dtype, shape, data }: Result): Tensor {
    const type = typeName(dtype);
    if (!Object.hasOwn(DTYPES, type)) {
      throw new DavitError("unsupported", `the result \`${name}\` is ${dtype}, which ONNX Runtime's tensors lack`);
    }
    if (!isPacked(type)) return new Tensor(type, data, shape);
    const pair = (_: unknown, n: number) => (Number(data[2 * n]) & 15) | (Number(data[2 * n + 1] ?? 0) << 4);
    return new Tensor(type, Uint8Array.from({ length: Math.ceil(data.length / 2) }, pair), shape);
  }

  /** @internal */
  static keeping(resident: Kept, owner: object): Tensor {
    const size = resident.shape.reduce((product, extent) => product * extent, 1);
    const tensor = new Tensor("uint8", []);
    [tensor.#data, tensor.#kept] = [undefined, { resident, owner }];
    return Object.assign(tensor, { type: typeName(resident.dtype), dims: [...resident.shape], size });
  }

  /** Its resident, if the `owner` can take that as it is. @internal */
  residentOf(owner: object): Kept | undefined {
    const kept = this.#kept;
    return kept?.owner === owner && kept.resident.shape.join() === this.dims.join() ? kept.resident : undefined;
  }

  get location(): "cpu" | "gpu-buffer" | "none" {
    if (this.#kept) return "gpu-buffer";
    return this.#data ? "cpu" : "none";
  }

  get data(): Data<Type> {
    ensure(!this.#kept, "the tensor's data is on the GPU: use `await tensor.getData()`");
    ensure(this.#data, "the tensor has been disposed of");
    return this.#data;
  }

  /** Brings the data from the GPU, if it is there. The tensor is then on the CPU. */
  async getData(): Promise<Data<Type>> {
    const resident = this.#kept?.resident;
    if (!resident) return this.data;
    const data = Tensor.of(await resident.read()).data as Data<Type>;
    resident.dispose();
    if (this.#kept) [this.#data, this.#kept] = [data, undefined];
    return data;
  }

  reshape(dims: readonly number[]): Tensor<Type> {
    return new Tensor(this.type, this.data, dims);
  }

  dispose(): void {
    this.#kept?.resident.dispose();
    this.#data = this.#kept = undefined;
  }
}

/** The data of a tensor of this class or of ONNX Runtime's own, with an element in each item. @internal */
export function unpacked({ type, data, size }: Pick<Tensor, "type" | "data" | "size">): TensorData {
  if (!isPacked(type)) return data as TensorData;
  const element = (_: unknown, n: number) => Number(data[n >> 1]) << (n % 2 === 0 ? 28 : 24);
  if (type === "int4") return Int8Array.from({ length: size }, (_, n) => element(_, n) >> 28);
  return Uint8Array.from({ length: size }, (_, n) => element(_, n) >>> 28);
}

/** Writes small ONNX files. */

type Field = [number: number, value: number | string | Uint8Array];

function varint(value: number): number[] {
  return value < 128 ? [value] : [(value % 128) + 128, ...varint(Math.floor(value / 128))];
}

function message(...fields: Field[]): Uint8Array {
  const encode = ([number, value]: Field) => {
    if (typeof value === "number") return [Buffer.from([...varint(8 * number), ...varint(value)])];
    const bytes = Buffer.from(value);
    return [Buffer.from([...varint(8 * number + 2), ...varint(bytes.length)]), bytes];
  };
  return Buffer.concat(fields.flatMap(encode));
}

type Dims = (number | string)[] | null;

/** ONNX's numbers for the types. */
const TYPES = { f32: 1, i32: 6, i64: 7, bool: 9, f16: 10, f64: 11, i4: 22 };

/** Without `dims`, even its rank is unknown. */
type Port = [name: string, type: keyof typeof TYPES, dims: Dims];
/** An attribute that is bytes is a graph. */
type Node = [op: string, inputs: string[], outputs: string[], attributes?: Record<string, number | Uint8Array>];

function port([name, type, dims]: Port): Uint8Array {
  const extents = dims?.map((dim): Field => [1, message([typeof dim === "number" ? 1 : 2, dim])]);
  const shape: Field[] = extents ? [[2, message(...extents)]] : [];
  return message([1, name], [2, message([1, message([1, TYPES[type]], ...shape)])]);
}

function node([op, inputs, outputs, attributes = {}]: Node): Uint8Array {
  const attribute = ([name, value]: [string, number | Uint8Array]) =>
    typeof value === "number" ? message([1, name], [3, value], [20, 2]) : message([1, name], [6, value], [20, 5]);
  return message(
    ...each(1, inputs),
    ...each(2, outputs),
    [4, op],
    ...each(5, Object.entries(attributes).map(attribute)),
  );
}

function each(number: number, values: Field[1][]): Field[] {
  return values.map((value) => [number, value]);
}

/** An f32 initializer, with its data or with the name of the file that is all of that. */
export function floats(name: string, dims: number[], data: Float32Array | string): Uint8Array {
  const stored: Field[] =
    typeof data === "string"
      ? [
          [13, message([1, "location"], [2, data])],
          [14, 1],
        ]
      : [[9, new Uint8Array(data.buffer)]];
  return message(...each(1, dims), [2, TYPES.f32], [8, name], ...stored);
}

export function graph(inputs: Port[], nodes: Node[], outputs: Port[], initializers: Uint8Array[] = []): Uint8Array {
  const ports = [...each(11, inputs.map(port)), ...each(12, outputs.map(port))];
  return message(...each(1, nodes.map(node)), ...each(5, initializers), ...ports);
}

export function model(...parts: Parameters<typeof graph>): Uint8Array<ArrayBuffer> {
  return new Uint8Array(message([1, 10], [7, graph(...parts)], [8, message([2, 21])]));
}

/** `y = x w`, by default for any number of `rows`, where the square `w` is all of the file `w.bin`. */
export function product(size: number, dims: Dims = ["rows", size], w: Float32Array | string = "w.bin") {
  const initializers = [floats("w", [size, size], w)];
  return model([["x", "f32", dims]], [["MatMul", ["x", "w"], ["y"]]], [["y", "f32", dims]], initializers);
}

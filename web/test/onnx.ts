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

/** An f32 input or output. Without `dims`, even its rank is unknown. */
function port(name: string, dims: Dims): Uint8Array {
  const extents = dims?.map((dim): Field => [1, message([typeof dim === "number" ? 1 : 2, dim])]);
  const shape: Field[] = extents ? [[2, message(...extents)]] : [];
  return message([1, name], [2, message([1, message([1, 1], ...shape)])]);
}

/** `y = x w`, by default for any number of `rows`, where the square `w` is all of the file `w.bin`. */
export function product(size: number, dims: Dims = ["rows", size]): Uint8Array {
  const location = message([1, "location"], [2, "w.bin"]);
  const w = message([1, size], [1, size], [2, 1], [8, "w"], [13, location], [14, 1]);
  const node = message([1, "x"], [1, "w"], [2, "y"], [4, "MatMul"]);
  const graph = message([1, node], [5, w], [11, port("x", dims)], [12, port("y", dims)]);
  return message([1, 8], [7, graph], [8, message([2, 17])]);
}

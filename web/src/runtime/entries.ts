/** Chooses an entry point, and matches a call's inputs to it. */

import { DavitError, ensure } from "./error.js";
import { type OpenType, type Outline, type StoredPort, item } from "./manifest.js";
import { Resident } from "./resident.js";
import { type Input, type TensorType, checkShape, inputBytes, typeText } from "./tensor.js";

/** An extent that each call chooses is -1. If even the rank is open, the shape is `[-1]`. */
export interface Port extends TensorType {
  readonly name: string;
  /** Its open extents, if it has any. A result has none in a model that is compiled for each shape. */
  readonly open?: readonly OpenAxis[];
}

export interface OpenAxis {
  readonly axis: number;
  /** The dimension's name or, in a result, its formula. Axes with one name need not have one extent. */
  readonly name: string;
  /** Both are allowed. */
  readonly min: number;
  readonly max: number;
}

export interface Entry {
  readonly name: string;
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
}

/** In order, or by name. `argN` names the Nth argument of the model, counting those that weights have bound. */
export type Inputs = readonly (Input | Resident)[] | Readonly<Record<string, Input | Resident>>;

/** An input that has been checked. */
export interface Argument {
  readonly shape: readonly number[];
  readonly data: Uint8Array | Resident;
}

export function describe({ name, inputs, outputs }: Outline): Entry {
  const port = (stored: StoredPort<OpenType>): Port => {
    const [{ name, type }, open] = [stored, openAxes(stored)];
    return { name, dtype: type.dtype, shape: [...(type.shape ?? [-1])], ...(open.length > 0 && { open }) };
  };
  return { name, inputs: inputs.map(port), outputs: outputs.map(port) };
}

function openAxes({ type, open = [] }: StoredPort<OpenType>): OpenAxis[] {
  let axis = -1;
  return open.map(({ name, min, max }) => ({ axis: (axis = type.shape?.indexOf(-1, axis + 1) ?? -1), name, min, max }));
}

/** `main`, or else the first. */
export function defaultEntry(signatures: readonly Outline[]): number {
  const main = signatures.findIndex(({ name }) => name === "main");
  return Math.max(main, 0);
}

/** The first entry point of this name that the inputs fit, and its inputs in order. */
export function bind(signatures: readonly Outline[], name: string, inputs: Inputs): [number, Argument[]] {
  let refusal: unknown;
  for (const [number, signature] of signatures.entries()) {
    try {
      if (signature.name === name) return [number, match(signature, inputs)];
    } catch (error) {
      refusal ??= error;
    }
  }
  if (refusal instanceof Error) throw refusal;
  const names = signatures.map((signature) => signature.name).join(", ");
  throw new DavitError("invalid", `there is no entry point \`${name}\``, { help: `choose from ${names}` });
}

function match(signature: Outline, inputs: Inputs): Argument[] {
  const ordered = inOrder(signature, inputs);
  return signature.inputs.map((port, n) => {
    const [{ name, type }, input] = [port, ordered[n]];
    ensure(input, `input \`${name}\` is missing`);
    const subject = `input \`${name}\``;
    if (input instanceof Resident) {
      ensure(input.dtype === type.dtype, `${subject} is ${type.dtype}, not ${input.dtype}`);
      return { shape: fit(subject, port, input.shape), data: input };
    }
    ensure("data" in Object(input), `${subject} must be an object with \`data\` and \`shape\``);
    const shape = fit(subject, port, input.shape);
    return { shape, data: inputBytes(subject, { dtype: type.dtype, shape }, input.data) };
  });
}

/** The shape of an input that comes with `given`. */
function fit(subject: string, port: StoredPort<OpenType>, given: readonly number[] | undefined): readonly number[] {
  const { dtype, shape: wanted } = port.type;
  const shape = given ?? (wanted?.includes(-1) ? null : wanted);
  ensure(shape, `${subject} needs a \`shape\`, since the model leaves it open`);
  checkShape(subject, shape);
  if (wanted && (wanted.length !== shape.length || wanted.some((extent, n) => extent >= 0 && extent !== shape[n]))) {
    throw new DavitError("invalid", `${subject} has shape [${wanted.join(", ")}], not [${shape.join(", ")}]`);
  }
  const open = openAxes(port);
  for (const { axis, name, min, max } of open) {
    if (item(shape, axis) >= min && item(shape, axis) <= max) continue;
    const declared: (number | string)[] = [...shape];
    for (const other of open) declared[other.axis] = `{${other.name}}`;
    const misfit = `${subject} is a ${typeText(dtype, declared)}, and cannot be a ${typeText(dtype, shape)}`;
    throw new DavitError("invalid", `${misfit}: \`${name}\` must be from ${min} to ${max}`);
  }
  return shape;
}

function inOrder({ inputs: ports, positions }: Outline, inputs: Inputs): readonly (Input | Resident | undefined)[] {
  const names = ports.map((port) => port.name);
  const takes = `the model takes ${names.length > 0 ? names.join(", ") : "no inputs"}`;
  if (Array.isArray(inputs)) {
    ensure(inputs.length === names.length, `${takes}, and the call has ${inputs.length}`);
    return inputs as readonly (Input | Resident)[];
  }
  ensure(Object(inputs) === inputs && !ArrayBuffer.isView(inputs), "the inputs must be an array, or an object by name");
  const ordered: (Input | Resident)[] = [];
  for (const [name, input] of Object.entries(inputs)) {
    const place = names.includes(name)
      ? names.indexOf(name)
      : names.findIndex((_, n) => name === `arg${positions?.[n] ?? n}`);
    ensure(place >= 0, `there is no input \`${name}\`: ${takes}`);
    ensure(!ordered[place], `input \`${name}\` is given twice`);
    ordered[place] = input;
  }
  return ordered;
}

/** The JSON manifest of a `.dvm`, as far as this runtime reads it. `docs/format.md` describes it. */

import type { Location } from "./error.js";
import type { DType, TensorType } from "./tensor.js";

export interface Manifest {
  signatures: Signature[];
  constants: { section: Section }[];
  tensor_program: Section | null;
  variants: Variant<Section>[];
}

export interface Section {
  offset: number;
  bytes: number;
  crc32: number;
}

/** A signature in which an extent may be -1, and a shape `null`, for each call to choose. */
export interface Outline {
  name: string;
  inputs: StoredPort<OpenType>[];
  outputs: StoredPort<OpenType>[];
  /** Each input's position among the model's arguments, if weights took some before it. */
  positions?: number[];
}

export interface StoredPort<Type> {
  name: string;
  type: Type;
  /** One for each extent that is -1. Version 1 lacks it, and so does a model that is compiled for each shape. */
  open?: { name: string; min: number; max: number }[];
}

export interface OpenType {
  dtype: DType;
  shape: readonly number[] | null;
}

export interface Signature extends Outline {
  inputs: StoredPort<TensorType>[];
  outputs: StoredPort<TensorType>[];
  /** The pairs of an input and an output that may share memory. */
  aliases: [number, number][];
}

export interface Variant<Code> {
  target: string;
  requires: string[];
  executable: Code;
  program: HostProgram;
}

export interface HostProgram {
  /** Where the count of tiles is open, each dispatch has its own. */
  kernels: { name: string; tiles: number | null; scratch_bytes: number }[];
  state_bytes: number;
  initializer: HostFunction;
  entries: Template[];
}

export interface HostFunction {
  arena_bytes: number;
  /** The most that one of its kernels needs for each thread, of those whose need is open. */
  scratch_bytes?: number;
  commands: Command[];
}

/** A number from 0 on stands for itself, and -1, -2, ... for the values of a template's formulas in order. */
export type Quantity = number;

/** `extent` is that of an input along an axis. The others work on quantities. */
export type Operation = "extent" | "add" | "sub" | "mul" | "div" | "min" | "max" | "joint";

/** A function in which each offset, length, size and count of tiles is a quantity. */
export interface Template extends Omit<HostFunction, "commands"> {
  formulas?: Partial<Record<Operation, [Quantity, Quantity]>>[];
  /** All must hold before any command runs. */
  checks?: Check[];
  /** The open extents of the outputs, in order. */
  results?: Quantity[];
  commands: (Command | { require: Check })[];
}

export interface Check {
  left: Quantity;
  relation: "equals" | "at_most" | "broadcasts";
  right: Quantity;
  what: string;
  location: Location;
  /** Those whose shapes decide it. */
  inputs: number[];
}

export type Command =
  | { dispatch: { kernel: number; bindings: Slot[]; origins: Location[]; tiles?: number | null | undefined } }
  | { copy: { from: Slot; to: Slot } }
  | { branch: { on: Slot; targets: number[]; turns?: number | null } }
  | { jump: number }
  | { release: number }
  | { write: { to: Slot; values: number[] } }
  | { fail: string };

export interface Slot {
  pool: "state" | "arena" | { input: number } | { output: number } | { constant: number };
  offset: number;
  bytes: number;
}

/**
 * Some entry points, with their code. The parts of one model number their constants alike and share one state: each
 * part's `state_bytes` counts those of the parts before it, and its initializer writes only what it adds.
 */
export interface Part {
  signatures: Signature[];
  variant: Variant<Uint8Array>;
  constantBytes: number[];
  readConstant: (number: number, into: Uint8Array) => void;
}

/** Compiles an entry point that cannot stay open for inputs of these shapes, as the part that follows so many bytes of state. */
export type Specialize = (entry: number, shapes: number[][], stateBytes: number) => Part;

/** All that a model is made from, whether it comes from a file or from the compiler. */
export interface Contents {
  target: string;
  signatures: Outline[];
  code: Part | Specialize;
  notes: readonly string[];
  save: () => Uint8Array<ArrayBuffer>;
}

/** Whether its calls may differ in their shapes. */
export function isOpen({ inputs }: Signature): boolean {
  return inputs.some(({ type }) => type.shape.includes(-1));
}

export function tilesOf(
  { kernels }: HostProgram,
  dispatch: Extract<Command, { dispatch: unknown }>["dispatch"],
): number {
  return dispatch.tiles ?? item(kernels, dispatch.kernel).tiles ?? 0;
}

export function slotsOf(command: Template["commands"][number]): Slot[] {
  if ("dispatch" in command) return command.dispatch.bindings;
  if ("copy" in command) return [command.copy.from, command.copy.to];
  if ("write" in command) return [command.write.to];
  return "branch" in command ? [command.branch.on] : [];
}

/** An element that a well-formed module is sure to have. */
export function item<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new RangeError(`the module refers to item ${index} of ${list.length}`);
  return found;
}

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
  /** One for each extent that is -1. Version 1 lacks it, and so do the results of a model compiled for each shape. */
  open?: { name: string; min: number; max: number; from_data?: boolean }[];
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
  initializer: Template;
  entries: Template[];
}

/** A number from 0 on stands for itself, and -1, -2, ... for the values of a template's formulas in order. */
export type Quantity = number;

/** `extent` is that of an input along an axis, and `bound` is a register's size. The others work on quantities. */
export type Operation = "extent" | "bound" | "add" | "sub" | "mul" | "div" | "min" | "max" | "joint";

/** A function in which each offset, length, size and count of tiles is a quantity. */
export interface Template {
  arena_bytes: Quantity;
  /** The most that one of its kernels needs for each thread, of those whose need is open. */
  scratch_bytes?: Quantity;
  formulas?: Partial<Record<Operation, [Quantity, Quantity] | number>>[];
  /** All must hold before any command runs. */
  checks?: Check[];
  /** The open extents of the outputs, in order. */
  results?: Quantity[];
  /** Where in the arena the outputs lie that have an extent from data, in order. No command names their pools. */
  late?: Slot[];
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
  | { fail: string }
  | Bind;

/** Sets registers to the sizes in a slot, or to a draw for a random op. What is alive then moves to its new place. */
export interface Bind {
  bind: { symbols: number[]; from: Slot | null; moves: [before: Slot, after: Slot][] };
}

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

/** Compiles an entry point for inputs of these shapes, as the part that follows so many bytes of state. */
export type Specialize = (entry: string, shapes: number[][], stateBytes: number) => Part;

/** All that a model is made from, whether it comes from a file or from the compiler. */
export interface Contents {
  target: string;
  signatures: Outline[];
  /** Without it, the model cannot stay open. */
  part: Part | undefined;
  /** For the shapes that `part` cannot take. */
  specialize: Specialize | undefined;
  notes: readonly string[];
  save: () => Uint8Array<ArrayBuffer>;
}

/** Whether its calls may differ in their sizes. */
export function isOpen({ inputs }: Signature, { formulas = [] }: Template): boolean {
  return formulas.length > 0 || inputs.some(({ type }) => type.shape.includes(-1));
}

/** Whether an output's shape is known only when the call has ended. */
export function isLate({ open = [] }: StoredPort<TensorType>): boolean {
  return open.some((extent) => extent.from_data);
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
  if ("bind" in command) return command.bind.from ? [command.bind.from] : [];
  return "branch" in command ? [command.branch.on] : [];
}

/** An element that a well-formed module is sure to have. */
export function item<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new RangeError(`the module refers to item ${index} of ${list.length}`);
  return found;
}

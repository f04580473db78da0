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
  inputs: { name: string; type: OpenType }[];
  outputs: { name: string; type: OpenType }[];
  /** Each input's position among the model's arguments, if weights took some before it. */
  positions?: number[];
}

export interface OpenType {
  dtype: DType;
  shape: readonly number[] | null;
}

export interface Signature extends Outline {
  inputs: { name: string; type: TensorType }[];
  outputs: { name: string; type: TensorType }[];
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
  kernels: { name: string; tiles: number; scratch_bytes: number }[];
  state_bytes: number;
  initializer: HostFunction;
  entries: HostFunction[];
}

export interface HostFunction {
  arena_bytes: number;
  commands: Command[];
}

export type Command =
  | { dispatch: { kernel: number; bindings: Slot[]; origins: Location[] } }
  | { copy: { from: Slot; to: Slot } }
  | { branch: { on: Slot; targets: number[]; turns?: number | null } }
  | { jump: number }
  | { release: number };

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

/** Compiles an open entry point for inputs of these shapes, as the part that follows so many bytes of state. */
export type Specialize = (entry: number, shapes: number[][], stateBytes: number) => Part;

/** All that a model is made from, whether it comes from a file or from the compiler. */
export interface Contents {
  target: string;
  signatures: Outline[];
  code: Part | Specialize;
  notes: readonly string[];
  save: () => Uint8Array<ArrayBuffer>;
}

export function slotsOf(command: Command): Slot[] {
  if ("dispatch" in command) return command.dispatch.bindings;
  if ("copy" in command) return [command.copy.from, command.copy.to];
  return "branch" in command ? [command.branch.on] : [];
}

/** An element that a well-formed module is sure to have. */
export function item<T>(list: readonly T[], index: number): T {
  const found = list[index];
  if (found === undefined) throw new RangeError(`the module refers to item ${index} of ${list.length}`);
  return found;
}

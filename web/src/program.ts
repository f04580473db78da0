/** An imported model: what can be shown, saved and loaded. */

import type { Compilation, Compiled, Options } from "#bindings";
import { Core, startShaderEmitter } from "./core.js";
import { DavitError, ensure } from "./runtime/error.js";
import { type Entry, describe } from "./runtime/entries.js";
import type { Part, Specialize } from "./runtime/manifest.js";
import { type LoadOptions, Model } from "./runtime/model.js";
import { type Target, runnableTargets } from "./runtime/platform.js";
import { type Bytes, allocating, asBytes } from "./runtime/tensor.js";
import { type Line, type Stage, annotate } from "./stages.js";

/** StableHLO text, an ONNX file, or a `.dvm` that holds the tensor program. */
export type Source = string | Bytes;

/** The least and the greatest extent of a dimension that stays open. Both are allowed. */
export interface Bounds {
  readonly min?: number | undefined;
  readonly max?: number | undefined;
}

/** No open extent is larger. */
const MOST_EXTENT = 2 ** 31 - 1;

export interface ImportOptions {
  /** One or more `.safetensors` files. Each tensor binds, as a constant, the input of that name. */
  weights?: Bytes | readonly Bytes[] | undefined;
  /** The files of an ONNX model's external data, by the names that the model gives them. */
  externalData?: Readonly<Record<string, Bytes>> | undefined;
  /** The functions to compile. By default `main`, or else the only public one. */
  entries?: readonly string[] | undefined;
  /** The extents of named dimensions, or their bounds. */
  dims?: Readonly<Record<string, number | readonly number[] | Bounds>> | undefined;
  /** The whole shapes of inputs, by name. */
  shapes?: Readonly<Record<string, readonly number[]>> | undefined;
}

export class Program {
  readonly entries: readonly Entry[];
  /** What you should know though nothing failed, one line each. */
  readonly notes: readonly string[];
  readonly #core: Core;
  readonly #compilation: Compilation;

  #emitsShaders = false;

  private constructor(core: Core, compilation: Compilation) {
    [this.#core, this.#compilation] = [core, compilation];
    const [signatures, notes] = core.guard(() => compilation.summary());
    [this.entries, this.notes] = [signatures.map(describe), notes];
  }

  /** Parses and checks a model. The source and the weights are not copied: leave them as they are. */
  static import(source: Source, options: ImportOptions = {}): Promise<Program> {
    return Program.open(source, options, false);
  }

  /**
   * If it `maySpecialize`, a model whose dimensions cannot stay open is compiled for each shape, and then it can be
   * loaded only once.
   * @internal
   */
  static async open(source: Source, options: ImportOptions, maySpecialize: boolean): Promise<Program> {
    const model = typeof source === "string" ? new TextEncoder().encode(source) : fileBytes(source, "the model");
    const weights = [options.weights ?? []].flat().map((file) => fileBytes(file, "a file of weights"));
    const external = Object.entries(options.externalData ?? {});
    const weightNames = weights.map((_, n) => (weights.length > 1 ? `weights[${n}]` : "`weights`"));
    const buffers = [model, ...external.map(([name, file]) => fileBytes(file, name)), ...weights];
    const request = {
      names: ["the source", ...external.map(([name]) => name), ...weightNames],
      externalFiles: external.length,
      entries: options.entries ?? [],
      shapes: Object.entries(options.shapes ?? {}),
      ...dimensions(options.dims ?? {}),
      maySpecialize,
    };
    const core = await Core.start();
    const compilation = core.guard(() => new core.bindings.Compilation(buffers, request));
    return new Program(core, compilation);
  }

  /** Fetches what a target needs beyond the compiler: for `webgpu`, the shader emitter. `load` does so itself. */
  async prepare(target: Target): Promise<void> {
    if (target !== "webgpu" || this.#emitsShaders) return;
    const emit = await startShaderEmitter();
    this.#ask((compilation) => {
      compilation.emitShadersWith(emit);
    });
    this.#emitsShaders = true;
  }

  /** Compiles the program for this engine, and makes it ready to run. */
  async load(options: LoadOptions = {}): Promise<Model> {
    const target = options.target ?? "wasm";
    const name = best(target);
    await this.prepare(target);
    const specialize: Specialize = (...wanted) =>
      this.#part(this.#ask((compilation) => compilation.specialize(name, ...wanted)));
    const whole = this.#ask((compilation) => compilation.compile(name));
    const [signatures, notes] = this.#ask((compilation) => compilation.summary());
    const [code, save] = [whole ? this.#part(whole) : specialize, () => this.save(target)];
    return Model.start({ target: name, signatures, code, notes, save }, options);
  }

  #part([signatures, constantBytes, variant, executable]: Compiled): Part {
    const readConstant = (number: number, into: Uint8Array) => {
      this.#ask((compilation) => {
        compilation.constant(number, into);
      });
    };
    return { signatures, variant: { ...variant, executable }, constantBytes, readConstant };
  }

  /** The program at one stage of compiling: each line, with the source ops that it came from. */
  stage(stage: Stage, target: Target = stage === "wgsl" ? "webgpu" : "wasm"): Line[] {
    const name = best(target);
    return annotate(stage, (wanted) => this.#ask((compilation) => compilation.text(name, wanted)));
  }

  /** For each dispatch of an entry point, in the order of `Model.profile`, the dispatches whose results it reads. */
  dependencies(entry = 0, target: Target = "wasm"): number[][] {
    const found = this.#ask((compilation) => compilation.dependencies(best(target)))[entry];
    if (!found) throw new DavitError("invalid", `there is no entry point ${entry}`);
    return found;
  }

  /** The bytes of a `.dvm` that `load` opens. `wasm` gives code for every engine. */
  save(target: Target = "wasm"): Uint8Array<ArrayBuffer> {
    return this.#write(target);
  }

  /** The bytes of a `.dvm` that holds the tensor program, which `davit compile` finishes for any target. */
  saveIr(): Uint8Array<ArrayBuffer> {
    return this.#write("interp");
  }

  #write(target: string): Uint8Array<ArrayBuffer> {
    const pieces: Uint8Array[] = [];
    this.#ask((compilation) => {
      compilation.save(target, (piece) => pieces.push(piece));
    });
    const length = pieces.reduce((sum, piece) => sum + piece.length, 0);
    const file = allocating(length, () => new Uint8Array(length));
    pieces.reduce((offset, piece) => (file.set(piece, offset), offset + piece.length), 0);
    return file;
  }

  #ask<T>(question: (compilation: Compilation) => T): T {
    return this.#core.guard(() => question(this.#compilation));
  }
}

function dimensions(asked: NonNullable<ImportOptions["dims"]>): Pick<Options, "dims" | "bounds"> {
  const found: Pick<Options, "dims" | "bounds"> = { dims: [], bounds: [] };
  for (const [name, value] of Object.entries(asked)) {
    if (Object(value) !== value || Array.isArray(value)) {
      found.dims.push([name, [value].flat() as number[]]);
      continue;
    }
    const { min = 0, max = MOST_EXTENT, ...others } = value as Bounds;
    const valid = Object.keys(others).length === 0 && [min, max].every((n) => Number.isSafeInteger(n) && n >= 0);
    ensure(valid, `the bounds of \`${name}\` must be whole numbers, as in \`{ min: 1, max: 512 }\``);
    found.bounds.push([name, min, max]);
  }
  return found;
}

/** The core reads a file through 32-bit offsets. */
function fileBytes(file: Bytes, what: string): Uint8Array {
  const bytes = asBytes(file, what);
  if (bytes.length < 2 ** 32) return bytes;
  throw new DavitError("limit", `${what} has ${bytes.length} bytes, and must be under 4 GiB`);
}

function best(target: Target): string {
  return runnableTargets(target)[0];
}

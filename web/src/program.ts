/** An imported model: what can be shown, saved and loaded. */

import type { Compilation, Compiled, Options } from "#bindings";
import { signedBytes } from "./bytes.js";
import { Core, startShaderEmitter } from "./core.js";
import type { ModuleOptions } from "./modules.js";
import { DavitError, ensure } from "./runtime/error.js";
import { type Entry, describe } from "./runtime/entries.js";
import { abortable } from "./runtime/files.js";
import type { Part, Specialize } from "./runtime/manifest.js";
import { type LoadOptions, Model } from "./runtime/model.js";
import { type Target, runnableTargets } from "./runtime/platform.js";
import { type Store, gone } from "./runtime/store.js";
import { allocating } from "./runtime/tensor.js";
import { type Source, type SourceOptions, readSources } from "./sources.js";
import { type Line, type Stage, annotate } from "./stages.js";

/** The least and the greatest extent of a dimension that stays open. Both are allowed. */
export interface Bounds {
  readonly min?: number | undefined;
  readonly max?: number | undefined;
}

/** No open extent is larger. */
const MOST_EXTENT = 2 ** 31 - 1;

export interface ImportOptions extends SourceOptions, ModuleOptions {
  /** The functions to compile. By default `main`, or else the only public one. */
  entries?: readonly string[] | undefined;
  /** The extents of named dimensions, or their bounds. */
  dims?: Readonly<Record<string, number | readonly number[] | Bounds>> | undefined;
  /** The whole shapes of inputs, by name. */
  shapes?: Readonly<Record<string, readonly number[]>> | undefined;
  /** As in ONNX Runtime, `dims` may name what the model lacks, indices are checked, and nothing is saved. @internal */
  isSession?: boolean;
}

export class Program {
  readonly entries: readonly Entry[];
  /** What you should know though nothing failed, one line each. */
  readonly notes: readonly string[];
  readonly #modules: ModuleOptions;
  /** It is gone once the files have been used up. */
  #compiler: [Core, Compilation] | undefined;
  #emitsShaders = false;

  private constructor(core: Core, compilation: Compilation, { compiler, shaderEmitter }: ModuleOptions) {
    [this.#compiler, this.#modules] = [[core, compilation], { compiler, shaderEmitter }];
    const [signatures, notes] = core.guard(() => compilation.summary());
    [this.entries, this.notes] = [signatures.map(describe), notes];
  }

  /** Parses and checks a model. Bytes are not copied: leave them as they are. */
  static async import(source: Source, options: ImportOptions = {}): Promise<Program> {
    const [program] = await Program.#open(source, options, false);
    return program;
  }

  /** The program is loaded only once, so it may be compiled for each shape, and may use up its files. @internal */
  static async compile(source: Source, options: ImportOptions & LoadOptions): Promise<Model> {
    const [program, files] = await Program.#open(source, options, true);
    const isModule = files[0].length >= 4 && String.fromCharCode(...files[0].copy(1, 3)) === "DVM";
    const isWanted = !options.isSession && !files.some(({ isStreamed }) => isStreamed);
    return program.#load(options, !isModule, isWanted ? undefined : files);
  }

  /** If it `maySpecialize`, a model whose dimensions cannot stay open is compiled for each shape. */
  static async #open(source: Source, options: ImportOptions & LoadOptions, maySpecialize: boolean) {
    const starting = abortable(Core.start(options), options.signal);
    const [core, { model, external, weights }] = await Promise.all([starting, readSources(source, options, starting)]);
    let dims = Object.entries(options.dims ?? {});
    if (options.isSession && dims.length > 0) {
      const { dimensions } = core.survey(model);
      dims = dims.filter(([name]) => dimensions.includes(name));
    }
    const request = {
      externalFiles: external.length,
      entries: options.entries ?? [],
      shapes: Object.entries(options.shapes ?? {}),
      ...dimensions(dims),
      maySpecialize,
      // On a GPU, each check would wait for the work before it.
      checkIndices: !!options.isSession && options.target !== "webgpu",
      signedBytes: signedBytes(),
    };
    const files: [Store, ...Store[]] = [model, ...external, ...weights];
    const compilation = core.guard(() => new core.bindings.Compilation(files, request));
    return [new Program(core, compilation, options), files] as const;
  }

  /** Fetches what a target needs beyond the compiler: for `webgpu`, the shader emitter. `load` does so itself. */
  async prepare(target: Target): Promise<void> {
    if (target !== "webgpu" || this.#emitsShaders) return;
    const emit = await startShaderEmitter(this.#modules);
    this.#ask((compilation) => {
      compilation.emitShadersWith(emit);
    });
    this.#emitsShaders = true;
  }

  /** Compiles the program for this engine, and makes it ready to run. */
  load(options: LoadOptions = {}): Promise<Model> {
    return this.#load(options, false);
  }

  /** The `spare` files are used up, unless some later shape may have to be compiled. */
  async #load(options: LoadOptions, maySpecialize: boolean, spare?: Store[]): Promise<Model> {
    const target = options.target ?? "wasm";
    const name = best(target);
    await abortable(this.prepare(target), options.signal);
    const whole = this.#ask((compilation) => compilation.compile(name));
    const [signatures, notes] = this.#ask((compilation) => compilation.summary());
    // Only code for fixed shapes can divide a tensor among several of a shader's bindings.
    const mayOutgrow =
      target === "webgpu" && signatures.some(({ inputs }) => inputs.some((input) => input.open?.length));
    const specialize: Specialize | undefined =
      !whole || (maySpecialize && mayOutgrow)
        ? (...wanted) => this.#part(this.#ask((compilation) => compilation.specialize(name, ...wanted)))
        : undefined;
    const [part, save] = [whole && this.#part(whole), () => this.save(target)];
    const start = () => Model.start({ target: name, signatures, part, specialize, notes, save }, options);
    if (!spare || specialize) return start();
    try {
      this.#ask((compilation) => {
        compilation.expectConstants();
      });
      return await start();
    } finally {
      for (const file of spare) file.close();
      this.#compiler = undefined;
    }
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
    if (!this.#compiler) throw gone();
    const [core, compilation] = this.#compiler;
    return core.guard(() => question(compilation));
  }
}

function dimensions(asked: [string, number | readonly number[] | Bounds][]): Pick<Options, "dims" | "bounds"> {
  const found: Pick<Options, "dims" | "bounds"> = { dims: [], bounds: [] };
  for (const [name, value] of asked) {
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

function best(target: Target): string {
  return runnableTargets(target)[0];
}

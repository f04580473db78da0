/** A model that is ready to be called. */

import { type Call, type Keep, type Results, perform } from "./call.js";
import type { Device } from "./device.js";
import { type Argument, type Entry, type Inputs, type Port, bind, defaultEntry, describe } from "./entries.js";
import { DavitError, type Location, ensure, loadError } from "./error.js";
import type { ReadOptions } from "./files.js";
import { Machine } from "./machine.js";
import { type Contents, type HostProgram, type Part, type Template, item } from "./manifest.js";
import { type Target, cores } from "./platform.js";
import { type Home, Resident } from "./resident.js";
import { Instances } from "./template.js";
import { type Tensor, type Upload, byteLength, uploadBytes } from "./tensor.js";
import { Gpu } from "./webgpu/gpu.js";

/** Past this many, a typical model gains little, and each worker costs memory and start-up time. */
const MOST_DEFAULT_THREADS = 8;
const MOST_THREADS = 256;

export interface LoadOptions extends ReadOptions {
  /** By default `wasm`, unless a module has only `webgpu`. */
  target?: Target | undefined;
  /** Counting the caller's. By default one for each core, up to 8. The results do not depend on it. */
  threads?: number | undefined;
  /** A whole number that makes the model's random ops draw the same in every run. By default it is random itself. */
  seed?: number | undefined;
}

export interface RunOptions {
  /** By default `main`, or else the first. */
  entry?: string | undefined;
}

/** One dispatch of a kernel, and what it cost in a call. */
export interface Dispatch {
  readonly kernel: number;
  readonly name: string;
  /** The source ops that it computes. */
  readonly origins: readonly Location[];
  /** How often it ran: more than once in a loop, and never in a branch that was not taken. */
  readonly count: number;
  /** For all of those together. */
  readonly milliseconds: number;
}

/** Ends the workers of a model that was dropped, with all of its residents, without `dispose`. */
const abandoned = new FinalizationRegistry((device: Device) => {
  device.stop();
});

/** Gives each random op the two halves of the seed, and the number of draws before its own. */
function draws(seed: number): () => number[] {
  let count = 0;
  return () => [seed % 2 ** 31, Math.floor(seed / 2 ** 31), count++ % 2 ** 31];
}

export class Model {
  /** Of the default entry point. */
  readonly inputs: readonly Port[];
  readonly outputs: readonly Port[];
  readonly entries: readonly Entry[];
  /** The target that was chosen: `wasm-relaxed`, `wasm-simd` or `webgpu`. */
  readonly target: string;
  /** What you should know though nothing failed, one line each. */
  readonly notes: readonly string[];
  readonly #defaultEntry: string;
  readonly #home: Home;
  #contents: Contents | undefined;
  readonly #draw: () => number[];
  #threading: Pick<Device, "threads" | "threadsReason">;
  /** The entry points that the device has, in its order. */
  readonly #loaded: { instances: Instances; program: HostProgram; template: Template }[] = [];
  /** For the shapes that have been compiled on their own, the number of that entry point on the device. */
  readonly #specialized = new Map<string, number>();
  /** Settles when no shape is being compiled. */
  #compiling: Promise<unknown> = Promise.resolve();

  private constructor(contents: Contents, device: Device, seed: number) {
    this.entries = contents.signatures.map(describe);
    const main = item(this.entries, defaultEntry(contents.signatures));
    [this.inputs, this.outputs, this.#defaultEntry] = [main.inputs, main.outputs, main.name];
    [this.target, this.notes, this.#draw] = [contents.target, contents.notes, draws(seed)];
    [this.#contents, this.#home, this.#threading] = [contents, { device }, device];
    abandoned.register(this.#home, device, this);
  }

  /** @internal */
  static async start(contents: Contents, options: LoadOptions): Promise<Model> {
    const wanted = options.threads ?? Math.min(cores(), MOST_DEFAULT_THREADS);
    const valid = Number.isInteger(wanted) && wanted >= 1 && wanted <= MOST_THREADS;
    ensure(valid, `\`threads\` must be a whole number from 1 to ${MOST_THREADS}, not ${wanted}`);
    const [{ part }, { seed = Math.floor(Math.random() * 2 ** 53) }] = [contents, options];
    ensure(Number.isSafeInteger(seed) && seed >= 0, `\`seed\` must be a whole number, not ${seed}`);
    let model: Model | undefined;
    try {
      const kernels = part?.variant.program.kernels;
      const mostTiles = kernels?.reduce((most, { tiles }) => Math.max(most, tiles ?? Infinity), 1) ?? Infinity;
      const device = contents.target === "webgpu" ? await Gpu.open() : new Machine(wanted, mostTiles);
      model = new Model(contents, device, seed);
      if (part) await model.#add(part);
      options.signal?.throwIfAborted();
      return model;
    } catch (error) {
      model?.dispose();
      options.signal?.throwIfAborted();
      throw loadError(error);
    }
  }

  /** How many threads run a call, the caller's included. */
  get threads(): number {
    return this.#threading.threads;
  }

  /** Why there are fewer threads than were asked for, if there are. */
  get threadsReason(): string | undefined {
    return this.#threading.threadsReason;
  }

  /**
   * Calls the model. The inputs' data is read before the promise is returned.
   *
   * The results in `keep` stay on the device. Where the model donates an input to one of those, a resident given for
   * that input is updated in place, and lives on only as the result.
   */
  run(inputs?: Inputs, options?: RunOptions & { keep?: undefined }): Promise<Tensor[]>;
  run(inputs: Inputs, options: RunOptions & { keep: true }): Promise<Resident[]>;
  run<Asked extends number>(
    inputs: Inputs,
    options: RunOptions & { keep: readonly Asked[] },
  ): Promise<Results<Asked, Resident>>;
  run(inputs: Inputs, options: RunOptions & { keep?: Keep | undefined }): Promise<(Tensor | Resident)[]>;
  async run(inputs: Inputs = [], options: RunOptions & { keep?: Keep | undefined } = {}) {
    const prepared = this.#prepare(inputs, options);
    const call = prepared instanceof Promise ? await prepared : prepared;
    return this.#perform({ ...call, keep: options.keep });
  }

  /** Puts a tensor on the device, to be an input of any number of calls. Without `data`, it is zeros. */
  upload(tensor: Upload): Resident {
    const fill = uploadBytes(tensor) ?? 0;
    return new Resident(this.#home, this.#open().device.allocate(byteLength(tensor), fill), tensor.name ?? "", tensor);
  }

  /** Calls the model `iterations` times, and gives each dispatch's mean cost. */
  async profile(
    inputs: Inputs = [],
    options: RunOptions & { iterations?: number | undefined } = {},
  ): Promise<Dispatch[]> {
    const { iterations = 1 } = options;
    ensure(Number.isInteger(iterations) && iterations >= 1, "`iterations` must be a positive whole number");
    const costs: { count: number; milliseconds: number }[] = [];
    const observe = (command: number, milliseconds: number) => {
      const cost = (costs[command] ??= { count: 0, milliseconds: 0 });
      cost.count++;
      cost.milliseconds += milliseconds;
    };
    const call = await this.#prepare(inputs, options);
    for (let left = iterations; left > 0; left--) await this.#perform({ ...call, observe });
    const { program, template } = item(this.#loaded, call.entry);
    return template.commands.flatMap((command, number) => {
      if (!("dispatch" in command)) return [];
      const { kernel, origins } = command.dispatch;
      const [{ name }, { count, milliseconds }] = [
        item(program.kernels, kernel),
        costs[number] ?? { count: 0, milliseconds: 0 },
      ];
      return { kernel, name, origins, count: count / iterations, milliseconds: milliseconds / iterations };
    });
  }

  /** The bytes of a `.dvm`. It reads the buffers that the model was made from, which must be as they were. */
  save(): Uint8Array<ArrayBuffer> {
    return this.#open().contents.save();
  }

  /** Ends the workers, and lets go of the memory, that of the residents too. */
  dispose(): void {
    abandoned.unregister(this);
    this.#threading = { threads: this.threads, threadsReason: this.threadsReason };
    this.#home.device?.stop();
    this.#home.device = this.#contents = undefined;
  }

  #open(): { contents: Contents; device: Device } {
    const [contents, { device }] = [this.#contents, this.#home];
    ensure(contents && device, "the model has been disposed of");
    return { contents, device };
  }

  async #add(part: Part): Promise<void> {
    await this.#open().device.add(part);
    const { program } = part.variant;
    for (const [n, signature] of part.signatures.entries()) {
      const template = item(program.entries, n);
      this.#loaded.push({ instances: new Instances(signature, template, this.#draw), program, template });
    }
  }

  /** If it is the shapes that exhaust the memory, the error names them. */
  async #perform(call: Call): Promise<(Tensor | Resident)[]> {
    try {
      return await perform(this.#home, this.#open().device, call);
    } catch (error) {
      const { instances } = item(this.#loaded, call.entry);
      if (!(instances.isOpen && error instanceof DavitError && error.diagnostic.fault === "limit")) throw error;
      const shapes = call.instance.signature.inputs.map(({ type }) => type.shape);
      throw new DavitError("limit", instances.misfit(error.diagnostic.message, shapes));
    }
  }

  /** It has to be awaited only if the shapes must be compiled. */
  #prepare(inputs: Inputs, options: RunOptions): Call | Promise<Call> {
    const { signatures, part, specialize } = this.#open().contents;
    const [declared, given] = bind(signatures, options.entry ?? this.#defaultEntry, inputs);
    const shapes = given.map(({ shape }) => [...shape]);
    const call = (entry: number, taken: Argument[]) => {
      return { entry, instance: item(this.#loaded, entry).instances.at(shapes), arguments: taken };
    };
    if (!specialize || (part && !item(this.#loaded, declared).instances.exceeds(shapes))) return call(declared, given);

    const key = JSON.stringify([declared, shapes]);
    const known = this.#specialized.get(key);
    if (known !== undefined) return call(known, given);

    const copies = given.map(({ shape, data }) => ({ shape, data: data instanceof Resident ? data : data.slice() }));
    const compiled = this.#compiling.then(async () => {
      if (!this.#specialized.has(key)) {
        const held = this.#loaded.at(-1)?.program.state_bytes ?? 0;
        await this.#add(specialize(item(signatures, declared).name, shapes, held));
        this.#specialized.set(key, this.#loaded.length - 1);
      }
      return call(this.#specialized.get(key) ?? 0, copies);
    });
    this.#compiling = compiled.catch(() => undefined);
    return compiled;
  }
}

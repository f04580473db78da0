/** ONNX Runtime's session, over a model. */

import { type CompileOptions, compile } from "../index.js";
import type { Port } from "../runtime/entries.js";
import { DavitError, ensure } from "../runtime/error.js";
import { type Loadable, addressOf } from "../runtime/files.js";
import type { Model } from "../runtime/model.js";
import type { Target } from "../runtime/platform.js";
import { type Tensor as Result, type TensorData, asBytes, kindOf } from "../runtime/tensor.js";
import type { WorkerModel, WorkerResident } from "../worker/model.js";
import { env } from "./env.js";
import { Tensor, type TensorType, typeName, unpacked } from "./tensor.js";

/** The target of each execution provider. As in ONNX Runtime, any other is passed over. */
const TARGETS = new Map<string, Target>([
  ["wasm", "wasm"],
  ["cpu", "wasm"],
  ["webgpu", "webgpu"],
]);

/** Those that tune ONNX Runtime itself, such as `graphOptimizationLevel`, have no effect. */
export interface SessionOptions {
  /** The first that can run the model here is used. By default `wasm`. */
  executionProviders?: readonly (string | { readonly name: string })[] | undefined;
  /** A string is both the name that the model gives a file, and its address. */
  externalData?: readonly (string | { readonly path: string; readonly data: Loadable })[] | undefined;
  freeDimensionOverrides?: Readonly<Record<string, number>> | undefined;
  /** On `webgpu`, a result stays on the GPU if this is `gpu-buffer`, for all or under its name. */
  preferredOutputLocation?: string | Readonly<Record<string, string>> | undefined;
  /** By default `env.wasm.numThreads`. */
  intraOpNumThreads?: number | undefined;
  [option: string]: unknown;
}

export interface ValueMetadata {
  readonly name: string;
  readonly isTensor: true;
  readonly type: TensorType;
  /** An open dimension has its name. It is empty if the rank is open. */
  readonly shape: readonly (number | string)[];
}

/** An input may also be of ONNX Runtime's own class. */
type Feeds = Readonly<Record<string, Pick<Tensor, "type" | "dims" | "size"> & { readonly data: unknown }>>;
/** The results to give: their names, or for each name `null` or a tensor to write it into. */
type Fetches = readonly string[] | Readonly<Record<string, Tensor | null>>;

function metadata({ name, dtype, shape, open = [] }: Port): ValueMetadata {
  const extents: (number | string)[] = [...shape];
  for (const { axis, name } of open) extents[axis] = name;
  return {
    name,
    isTensor: true,
    type: typeName(dtype),
    shape: extents.length === 1 && extents[0] === -1 ? [] : extents,
  };
}

function compileOptions(options: SessionOptions): CompileOptions {
  const files = (options.externalData ?? []).map((file) =>
    typeof file === "string" ? { path: file, data: file } : file,
  );
  return {
    ...env.davit,
    externalData: Object.fromEntries(files.map(({ path, data }) => [path.replace(/^\.\//, ""), data])),
    dims: options.freeDimensionOverrides,
    threads: [options.intraOpNumThreads, env.wasm.numThreads].find((count) => count),
    isSession: true,
  };
}

export class InferenceSession {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly ValueMetadata[];
  readonly outputMetadata: readonly ValueMetadata[];
  readonly #model: WorkerModel;
  /** The results that stay on the GPU. */
  readonly #kept: readonly string[];

  private constructor(model: Model | WorkerModel, { preferredOutputLocation: wanted }: SessionOptions) {
    // The two differ only in the class of their residents, and each gets back none but its own.
    this.#model = model as WorkerModel;
    [this.inputMetadata, this.outputMetadata] = [model.inputs.map(metadata), model.outputs.map(metadata)];
    [this.inputNames, this.outputNames] = [model.inputs.map(({ name }) => name), model.outputs.map(({ name }) => name)];
    const stays = (name: string) => (typeof wanted === "object" ? wanted[name] : wanted) === "gpu-buffer";
    this.#kept = model.target === "webgpu" ? this.outputNames.filter(stays) : [];
  }

  /** A string is the model's address, or in Node its path. External data that is not listed is read from beside it. */
  static create(model: Loadable, options?: SessionOptions): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: SessionOptions,
  ): Promise<InferenceSession>;
  static async create(file: Loadable, second?: SessionOptions | number, length?: number, last?: SessionOptions) {
    const isPart = typeof second === "number";
    const source = isPart ? new Uint8Array(file as ArrayBuffer, second, length) : (addressOf(file) ?? file);
    const options = (isPart ? last : second) ?? {};
    const providers = (options.executionProviders ?? []).map((one) => (typeof one === "string" ? one : one.name));
    const targets = new Set<Target>(
      providers.length > 0 ? providers.flatMap((name) => TARGETS.get(name) ?? []) : ["wasm"],
    );
    const help = `choose from ${[...TARGETS.keys()].join(", ")}`;
    let refusal = new DavitError("unsupported", `there is no execution provider ${providers.join(" or ")}`, { help });
    for (const target of targets) {
      try {
        // The worker's script is a second copy of the package, which only its users should fetch.
        const build = env.wasm.proxy ? (await import("../worker/index.js")).compile : compile;
        const model = await build(source, { ...compileOptions(options), target });
        if (["verbose", "info"].includes(env.logLevel)) for (const note of model.notes) console.info(`davit: ${note}`);
        return new InferenceSession(model, options);
      } catch (error) {
        if (!(error instanceof DavitError && error.diagnostic.fault === "unsupported")) throw error;
        refusal = error;
      }
    }
    throw refusal;
  }

  /** ONNX Runtime's options of a run have no effect. */
  async run(feeds: Feeds, fetches?: Fetches | object, options?: object): Promise<Record<string, Tensor>>;
  async run(feeds: Feeds, fetches?: object): Promise<Record<string, Tensor>> {
    ensure(kindOf(feeds) === "Object", "`feeds` must be an object with a tensor under each input's name");
    const wanted = this.#wanted(fetches);
    const given = Object.entries(feeds) as [string, Tensor][];
    const strangers = given.filter(
      ([, feed]) => feed instanceof Tensor && feed.location === "gpu-buffer" && !feed.residentOf(this),
    );
    // Each session has a GPU device of its own. Without an `await`, the other inputs are read before this returns.
    if (strangers.length > 0) await Promise.all(strangers.map(([, feed]) => feed.getData()));
    const inputs = Object.fromEntries(given.map(([name, feed]) => [name, this.#input(name, feed)]));
    const keep = this.#kept.filter((name) => wanted.get(name) === null);
    const results = await this.#model.run(inputs, { keep });
    const fetched = results.filter(({ name }) => wanted.has(name));
    return Object.fromEntries(fetched.map((result) => [result.name, this.#output(result, wanted.get(result.name))]));
  }

  release(): Promise<void> {
    this.#model.dispose();
    return Promise.resolve();
  }

  /** The results to give, each with the tensor to write it into if there is one. An object that names none is options. */
  #wanted(fetches: object = {}): Map<string, Tensor | null> {
    const named = Array.isArray(fetches)
      ? (fetches as string[]).map((name): [string, null] => [name, null])
      : (Object.entries(fetches) as [string, Tensor | null][]).filter(([name]) => this.outputNames.includes(name));
    for (const [name] of named) {
      ensure(
        this.outputNames.includes(name),
        `there is no result \`${name}\`: the model gives ${this.outputNames.join(", ")}`,
      );
    }
    return new Map(named.length > 0 ? named : this.outputNames.map((name) => [name, null]));
  }

  #input(name: string, feed: Tensor) {
    ensure("dims" in Object(feed), `input \`${name}\` must be a Tensor`);
    const type = this.inputMetadata.find((input) => input.name === name)?.type ?? feed.type;
    ensure(feed.type === type, `input \`${name}\` is ${type}, not ${feed.type}`);
    const resident = feed instanceof Tensor ? (feed.residentOf(this) as WorkerResident | undefined) : undefined;
    return resident ?? { data: unpacked(feed), shape: feed.dims };
  }

  #output(result: Result | WorkerResident, into: Tensor | null | undefined): Tensor {
    if (!("data" in result)) return Tensor.keeping(result, this);
    const tensor = Tensor.of(result);
    if (!into) return tensor;
    const [found, room] = [tensor, into].map(({ type, dims }) => `${type} [${dims.join(", ")}]`);
    ensure(found === room, `the result \`${result.name}\` is a ${found}, and the tensor for it a ${room}`);
    asBytes(into.data as TensorData, "").set(asBytes(tensor.data as TensorData, ""));
    return into;
  }
}

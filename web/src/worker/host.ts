/** The worker of `davit/worker`. It holds one model and its residents, and answers each request by its number. */

import { type CompileOptions, type Model, Resident, type RunOptions, compile, load } from "../index.js";
import type { Keep } from "../runtime/call.js";
import type { Inputs } from "../runtime/entries.js";
import { DavitError, type Diagnostic, ensure, messageOf } from "../runtime/error.js";
import type { Loadable, Progress } from "../runtime/files.js";
import { builtin } from "../runtime/platform.js";
import type { TensorType, Upload } from "../runtime/tensor.js";

/** A resident, as the page knows it. */
export interface Handle extends TensorType {
  readonly resident: number;
  readonly name: string;
}

export type Methods = typeof methods;
export type Request = [number: number, method: keyof Methods, args: unknown[]];
export type Reply = { number: number; value: unknown } | { number: number; problem: Diagnostic } | Progress;

const port = (builtin("node:worker_threads")?.parentPort ?? globalThis) as unknown as MessagePort;
const residents = new Map<number, Resident>();
let [model, handles]: [Model | undefined, number] = [undefined, 0];

function opened(): Model {
  ensure(model, "the model has been disposed of");
  return model;
}

function handle(resident: Resident): Handle {
  residents.set(handles, resident);
  return { resident: handles++, name: resident.name, dtype: resident.dtype, shape: resident.shape };
}

function resident(number: number): Resident {
  const found = residents.get(number);
  ensure(found, "the tensor has been disposed of");
  return found;
}

function withResidents(inputs: Inputs): Inputs {
  const take = (input: object) => ("resident" in Object(input) ? resident((input as Handle).resident) : input);
  if (Array.isArray(inputs)) return inputs.map(take) as Inputs;
  return Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, take(input)])) as Inputs;
}

const methods = {
  /** A URL cannot be posted, so `isAddress` tells one from the text of a program. */
  async open(isModule: boolean, file: Loadable, isAddress: boolean, options: CompileOptions) {
    const onProgress = (progress: Progress) => {
      port.postMessage(progress);
    };
    model = await (isModule ? load : compile)(isAddress ? new URL(file as string) : file, { ...options, onProgress });
    const { inputs, outputs, entries, target, notes, threads, threadsReason } = model;
    return { inputs, outputs, entries, target, notes, threads, threadsReason };
  },
  async run(inputs: Inputs, options: RunOptions & { keep?: Keep | undefined }) {
    const results = await opened().run(withResidents(inputs), options);
    return results.map((result) => (result instanceof Resident ? handle(result) : result));
  },
  profile: (inputs: Inputs, options: Parameters<Model["profile"]>[1]) =>
    opened().profile(withResidents(inputs), options),
  upload: (tensor: Upload) => handle(opened().upload(tensor)),
  read: (number: number) => resident(number).read(),
  free(number: number) {
    residents.get(number)?.dispose();
    residents.delete(number);
  },
  save: () => opened().save(),
};

/** The buffers of a method's results, which are moved to the page and not copied. */
function buffers(value: unknown): ArrayBuffer[] {
  if (Array.isArray(value)) return value.flatMap(buffers);
  const view: unknown = (value as { data?: unknown } | undefined)?.data ?? value;
  return ArrayBuffer.isView(view) ? [view.buffer as ArrayBuffer] : [];
}

port.onmessage = async ({ data: [number, method, args] }: MessageEvent<Request>) => {
  try {
    const value = await (methods[method] as (...args: unknown[]) => unknown)(...args);
    port.postMessage({ number, value } satisfies Reply, buffers(value));
  } catch (error) {
    const problem: Diagnostic =
      error instanceof DavitError ? error.diagnostic : { fault: "bug", message: messageOf(error) };
    port.postMessage({ number, problem } satisfies Reply);
  }
};

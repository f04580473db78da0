/** All the work that the page hands to its worker: compiling, running and timing one model. */

import {
  type Dispatch,
  type Input,
  type Model,
  Program,
  type Progress,
  type Stage,
  type Target,
  type Tensor,
  load,
} from "davit";

import { type Given, type Sizes, resolveInputs } from "./inputs.ts";
import { parseOptions } from "./options.ts";

/** The worker gets a new copy of a `File` with each message, so the id tells it which it has seen. */
export interface Attachment {
  readonly id: number;
  readonly file: File;
}

export interface Job {
  readonly model: string | Attachment | { readonly address: string };
  readonly weights: readonly Attachment[];
  readonly externalData: readonly Attachment[];
  readonly options: string;
  readonly target: Target;
  readonly threads: number;
}

export interface Call {
  /** Its position among the model's. */
  readonly entry: number;
  readonly inputs: readonly Given[];
  readonly sizes: Sizes;
}

export interface Summary extends Pick<
  Model,
  "inputs" | "outputs" | "entries" | "target" | "threads" | "threadsReason" | "notes"
> {
  readonly milliseconds: number;
  /** False for a module that was compiled elsewhere, which has no stages and no IR. */
  readonly hasProgram: boolean;
}

/** A stage's text, and the runs of its lines that came from the same lines of source. Lines count from 1. */
export interface Listing {
  readonly text: string;
  readonly spans: readonly { first: number; last: number; origins: readonly number[] }[];
}

export interface Node extends Dispatch {
  /** The dispatches whose results it reads. */
  readonly reads: readonly number[];
}

/** `done` is from 0 to 1, if it is known. */
export type Report = (activity: string, done?: number) => void;

/** In milliseconds. A browser's clock may tick only once in one, so calls are timed in batches that take longer. */
const BENCHMARK = { warmUp: 200, milliseconds: 1000, batch: 5 };
const PROFILE = { milliseconds: 40, mostCalls: 200 };

export class Engine {
  readonly #report: Report;
  /** What the program was imported from. A change of target or threads reads no file again. */
  #imported: string | undefined;
  #program: Program | undefined;
  #model: Model | undefined;
  #target: Target = "wasm";
  #dependencies: (number[][] | undefined)[] = [];
  #lastCall: { entry: number; inputs: Input[]; options: { entry: string }; milliseconds: number } | undefined;

  constructor(report: Report) {
    this.#report = report;
  }

  async compile(job: Job): Promise<Summary> {
    this.#model?.dispose();
    [this.#model, this.#lastCall, this.#dependencies] = [undefined, undefined, []];
    let start = performance.now();
    const onProgress = ({ file, loaded, total }: Progress) => {
      this.#report(
        loaded === total ? "Compiling" : `Reading ${file}`,
        total && loaded < total ? loaded / total : undefined,
      );
      start = performance.now();
    };
    const settings = { target: (this.#target = job.target), threads: job.threads };
    const source =
      typeof job.model === "string" ? job.model : "file" in job.model ? job.model.file : new URL(job.model.address);
    const imported = JSON.stringify([job.model, job.weights, job.externalData, job.options]);
    if (imported !== this.#imported) {
      this.#program = this.#imported = undefined;
      const weights = job.weights.map(({ file }) => file);
      const externalData = Object.fromEntries(job.externalData.map(({ file }) => [file.name, file]));
      const options = { ...parseOptions(job.options), weights, externalData, onProgress };
      try {
        [this.#program, this.#imported] = [await Program.import(source, options), imported];
      } catch (error) {
        // A module without its tensor program may still hold code for the target.
        const module = weights.length === 0 && (await moduleBytes(source));
        if (!module) throw error;
        this.#model = await load(module, settings);
      }
    }
    this.#model ??= await present(this.#program).load(settings);
    const { inputs, outputs, entries, target, threads, threadsReason, notes } = this.#model;
    const [milliseconds, hasProgram] = [performance.now() - start, this.#program !== undefined];
    return { inputs, outputs, entries, target, threads, threadsReason, notes, milliseconds, hasProgram };
  }

  async run({ entry, inputs: given, sizes }: Call): Promise<{ results: Tensor[]; milliseconds: number }> {
    const model = present(this.#model);
    const { name, inputs: ports } = present(model.entries[entry]);
    const [inputs, options] = [await resolveInputs(ports, given, sizes), { entry: name }];
    const start = performance.now();
    const results = await model.run(inputs, options);
    this.#lastCall = { entry, inputs, options, milliseconds: performance.now() - start };
    return { results, milliseconds: this.#lastCall.milliseconds };
  }

  /** Repeats the last call for about a second. */
  async benchmark(): Promise<{ median: number; fastest: number; calls: number }> {
    const [model, { inputs, options }] = [present(this.#model), present(this.#lastCall)];
    let calls = 0;
    const repeat = async (budget: number) => {
      const times: number[] = [];
      for (let now = performance.now(), end = now + budget; now < end;) {
        const before = { now, calls };
        for (; now - before.now < BENCHMARK.batch; now = performance.now(), calls++) await model.run(inputs, options);
        times.push((now - before.now) / (calls - before.calls));
      }
      return times.sort((a, b) => a - b);
    };
    await repeat(BENCHMARK.warmUp);
    calls = 0;
    const times = await repeat(BENCHMARK.milliseconds);
    return { median: present(times[times.length >> 1]), fastest: present(times[0]), calls };
  }

  /** Repeats the last call, and times each dispatch. */
  async profile(): Promise<Node[]> {
    const { entry, inputs, options, milliseconds } = present(this.#lastCall);
    const iterations = Math.min(Math.ceil(PROFILE.milliseconds / milliseconds), PROFILE.mostCalls);
    const dispatches = await present(this.#model).profile(inputs, { ...options, iterations });
    const dependencies = (this.#dependencies[entry] ??= this.#program?.dependencies(entry, this.#target));
    return dispatches.map((dispatch, n) => ({ ...dispatch, reads: dependencies?.[n] ?? [] }));
  }

  stage(stage: Stage): Listing {
    const lines = present(this.#program).stage(stage, this.#target);
    const spans: Listing["spans"][number][] = [];
    lines.forEach((line, n) => {
      const [origins, span] = [line.origins.map((origin) => origin.line), spans.at(-1)];
      if (span?.last === n && span.origins.join() === origins.join()) span.last++;
      else if (origins.length > 0) spans.push({ first: n + 1, last: n + 1, origins });
    });
    return { text: lines.map((line) => line.text).join("\n"), spans };
  }

  save(form: "module" | "ir"): Blob {
    return new Blob([form === "ir" ? present(this.#program).saveIr() : present(this.#model).save()]);
  }
}

/** The bytes of the source, if it is a `.dvm`. A model that is loaded from bytes can be saved again. */
async function moduleBytes(source: string | File | URL): Promise<ArrayBuffer | undefined> {
  if (source instanceof File) return (await source.slice(1, 4).text()) === "DVM" ? source.arrayBuffer() : undefined;
  const response =
    source instanceof URL && source.pathname.endsWith(".dvm") && (await fetch(source).catch(() => false as const));
  return response && response.ok ? response.arrayBuffer() : undefined;
}

function present<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("the model has not been compiled and run yet");
  return value;
}

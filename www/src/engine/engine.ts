/** All the work that the page hands to its worker: compiling, running and timing one model. */

import { type Dispatch, type Input, type Model, Program, type Stage, type Target, type Tensor, load } from "davit";

import { type Given, type Sizes, resolveInputs } from "./inputs.ts";
import { parseOptions } from "./options.ts";

/** The worker gets a new copy of a `File` with each message, so the id tells it which it has read already. */
export interface Attachment {
  readonly id: number;
  readonly file: File;
}

export interface Job {
  readonly model: string | Attachment;
  readonly weights: readonly Attachment[];
  readonly options: string;
  readonly target: Target;
  readonly threads: number;
}

export interface Summary extends Pick<Model, "inputs" | "outputs" | "target" | "threads" | "threadsReason" | "notes"> {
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

const BENCHMARK = { warmUp: 200, milliseconds: 1000 };
const PROFILE = { milliseconds: 40, mostCalls: 200 };

export class Engine {
  readonly #report: Report;
  #files = new Map<number, Uint8Array>();
  #program: Program | undefined;
  #model: Model | undefined;
  #target: Target = "wasm";
  #dependencies: number[][] | undefined;
  #lastCall: { inputs: Input[]; milliseconds: number } | undefined;

  constructor(report: Report) {
    this.#report = report;
  }

  async compile(job: Job): Promise<Summary> {
    this.#model?.dispose();
    this.#program = this.#model = this.#dependencies = this.#lastCall = undefined;
    const ids = [job.model, ...job.weights].map((part) => typeof part !== "string" && part.id);
    this.#files = new Map([...this.#files].filter(([id]) => ids.includes(id)));
    const source = typeof job.model === "string" ? job.model : await this.#read(job.model);
    const weights = [];
    for (const attachment of job.weights) weights.push(await this.#read(attachment));

    this.#report("Compiling");
    const [start, settings] = [performance.now(), { target: (this.#target = job.target), threads: job.threads }];
    const isModule = typeof source !== "string" && new TextDecoder().decode(source.subarray(1, 4)) === "DVM";
    this.#program = await Program.import(source, { ...parseOptions(job.options), weights }).catch((error: unknown) => {
      // A module without its tensor program may still hold code for the target.
      if (!isModule || weights.length > 0) throw error;
      return undefined;
    });
    this.#model = await (this.#program?.load(settings) ?? load(source as Uint8Array, settings));
    const { inputs, outputs, target, threads, threadsReason, notes } = this.#model;
    const [milliseconds, hasProgram] = [performance.now() - start, this.#program !== undefined];
    return { inputs, outputs, target, threads, threadsReason, notes, milliseconds, hasProgram };
  }

  async run(given: readonly Given[], sizes: Sizes): Promise<{ results: Tensor[]; milliseconds: number }> {
    const model = present(this.#model);
    const inputs = await resolveInputs(model.inputs, given, sizes);
    const start = performance.now();
    const results = await model.run(inputs);
    this.#lastCall = { inputs, milliseconds: performance.now() - start };
    return { results, milliseconds: this.#lastCall.milliseconds };
  }

  /** Repeats the last call for about a second. */
  async benchmark(): Promise<{ median: number; fastest: number; calls: number }> {
    const [model, { inputs }] = [present(this.#model), present(this.#lastCall)];
    const repeat = async (budget: number) => {
      const times: number[] = [];
      for (let now = performance.now(), end = now + budget; now < end;) {
        await model.run(inputs);
        const before = now;
        times.push((now = performance.now()) - before);
      }
      return times.sort((a, b) => a - b);
    };
    await repeat(BENCHMARK.warmUp);
    const times = await repeat(BENCHMARK.milliseconds);
    return { median: present(times[times.length >> 1]), fastest: present(times[0]), calls: times.length };
  }

  /** Repeats the last call, and times each dispatch. */
  async profile(): Promise<Node[]> {
    const { inputs, milliseconds } = present(this.#lastCall);
    const iterations = Math.min(Math.ceil(PROFILE.milliseconds / milliseconds), PROFILE.mostCalls);
    const model = present(this.#model);
    const dispatches = await model.profile(inputs, { iterations });
    const entry = model.entries.findIndex(({ inputs }) => inputs === model.inputs);
    const dependencies = (this.#dependencies ??= this.#program?.dependencies(entry, this.#target));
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

  async #read({ id, file }: Attachment): Promise<Uint8Array> {
    const known = this.#files.get(id);
    if (known) return known;
    try {
      const [bytes, step] = [new Uint8Array(file.size), 8 << 20];
      for (let at = 0; at < file.size; at += step) {
        this.#report(`Reading ${file.name}`, at / file.size);
        bytes.set(new Uint8Array(await file.slice(at, at + step).arrayBuffer()), at);
      }
      this.#files.set(id, bytes);
      return bytes;
    } catch (cause) {
      throw new Error(`cannot read ${file.name}: ${(cause as Error).message}`, { cause });
    }
  }
}

function present<T>(value: T | undefined): T {
  if (value === undefined) throw new Error("the model has not been compiled and run yet");
  return value;
}

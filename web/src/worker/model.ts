/** A model in a worker of its own, and its residents. Their members are those of `Model` and `Resident`. */

import type { Keep, Results } from "../runtime/call.js";
import type { Entry, Port } from "../runtime/entries.js";
import { ensure } from "../runtime/error.js";
import type { Dispatch, RunOptions } from "../runtime/model.js";
import type { DType, Input, Tensor, Upload } from "../runtime/tensor.js";
import type { Handle, Methods } from "./host.js";
import type { Link } from "./link.js";

export type WorkerInputs = readonly (Input | WorkerResident)[] | Readonly<Record<string, Input | WorkerResident>>;

/** What a model shares with its residents. When nothing holds it, the worker is ended. */
interface Home {
  readonly link: Link;
}

/** Frees what was dropped without `dispose`: a resident, or with no number the worker. */
const abandoned = new FinalizationRegistry(([link, resident]: [Link, number?]) => {
  if (resident === undefined) link.close();
  else free(link, resident);
});

/** If the worker is gone, so is the memory. */
function free(link: Link, resident: number): void {
  link.ask("free", resident).catch(() => undefined);
}

export class WorkerResident {
  readonly name: string;
  readonly dtype: DType;
  readonly shape: readonly number[];
  readonly #home: Home;
  readonly #number: number;

  /** @internal */
  constructor(home: Home, { resident, name, dtype, shape }: Handle) {
    [this.#home, this.#number, this.name, this.dtype, this.shape] = [home, resident, name, dtype, shape];
    abandoned.register(this, [home.link, resident], this);
  }

  read(): Promise<Tensor> {
    return this.#home.link.ask("read", this.#number);
  }

  dispose(): void {
    abandoned.unregister(this);
    free(this.#home.link, this.#number);
  }

  /** @internal */
  handle(home: Home): Pick<Handle, "resident"> {
    ensure(home === this.#home, "the tensor belongs to another model");
    return { resident: this.#number };
  }
}

export class WorkerModel {
  declare readonly inputs: readonly Port[];
  declare readonly outputs: readonly Port[];
  declare readonly entries: readonly Entry[];
  declare readonly target: string;
  declare readonly notes: readonly string[];
  declare readonly threads: number;
  declare readonly threadsReason: string | undefined;
  readonly #home: Home;

  /** @internal */
  constructor(link: Link, facts: Awaited<ReturnType<Methods["open"]>>) {
    Object.assign(this, facts);
    abandoned.register((this.#home = { link }), [link]);
  }

  run(inputs?: WorkerInputs, options?: RunOptions & { keep?: undefined }): Promise<Tensor[]>;
  run(inputs: WorkerInputs, options: RunOptions & { keep: true }): Promise<WorkerResident[]>;
  run<Asked extends number>(
    inputs: WorkerInputs,
    options: RunOptions & { keep: readonly Asked[] },
  ): Promise<Results<Asked, WorkerResident>>;
  run(inputs: WorkerInputs, options: RunOptions & { keep?: Keep | undefined }): Promise<(Tensor | WorkerResident)[]>;
  async run(inputs: WorkerInputs = [], options: RunOptions & { keep?: Keep | undefined } = {}) {
    const results = await this.#home.link.ask("run", this.#posted(inputs), options);
    return results.map((result) => ("resident" in result ? new WorkerResident(this.#home, result) : result));
  }

  async upload(tensor: Upload): Promise<WorkerResident> {
    return new WorkerResident(this.#home, await this.#home.link.ask("upload", tensor));
  }

  async profile(
    inputs: WorkerInputs = [],
    options: RunOptions & { iterations?: number | undefined } = {},
  ): Promise<Dispatch[]> {
    return this.#home.link.ask("profile", this.#posted(inputs), options);
  }

  save(): Promise<Uint8Array<ArrayBuffer>> {
    return this.#home.link.ask("save");
  }

  /** Ends the worker at once, and with it any call that is under way. */
  dispose(): void {
    this.#home.link.close();
  }

  #posted(inputs: WorkerInputs): Parameters<Methods["run"]>[0] {
    ensure(
      Object(inputs) === inputs && !ArrayBuffer.isView(inputs),
      "the inputs must be an array, or an object by name",
    );
    const posted = (input: Input | WorkerResident) => {
      if (input instanceof WorkerResident) return input.handle(this.#home) as unknown as Input;
      return "data" in Object(input) ? { data: input.data, shape: input.shape } : input;
    };
    if (Array.isArray(inputs)) return inputs.map(posted);
    return Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, posted(input)]));
  }
}

/** Keeps a GPU's work in order, submits it in as few pieces as it can, and says why any of it failed. */

import { DavitError } from "../error.js";

/** Commands that are not yet submitted. */
interface Batch {
  readonly encoder: GPUCommandEncoder;
  pass: GPUComputePassEncoder | undefined;
  /** Settles when the GPU has accepted or refused them. */
  readonly accepted: Promise<void>;
  readonly settle: (outcome: Promise<void>) => void;
}

export async function openDevice(): Promise<GPUDevice> {
  const { navigator, isSecureContext } = globalThis as { navigator?: { gpu?: GPU }; isSecureContext?: boolean };
  const adapter = await navigator?.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (adapter) return adapter.requestDevice();
  const lack = isSecureContext === false ? "WebGPU needs a page from https or localhost" : "this engine has no WebGPU";
  const reason = navigator?.gpu ? "WebGPU finds no adapter: the GPU is missing, blocked or turned off" : lack;
  throw new DavitError("unsupported", reason, { help: "the target `wasm` needs no GPU" });
}

export class Queue {
  #batch: Batch | undefined;
  #last: Promise<unknown> = Promise.resolve();
  #waiting = 0;
  #lost: DavitError | undefined;

  constructor(readonly device: GPUDevice) {
    void device.lost.then(({ message }) => {
      this.#lost ??= new DavitError("invalid", `the GPU was lost: ${message}`, { help: "load the model again" });
    });
  }

  close(): void {
    this.#lost ??= new DavitError("invalid", "the model has been disposed of");
    this.device.destroy();
  }

  /** Runs `task` after those before it. What they record is submitted when none is left, and then this resolves. */
  async enqueue<T>(task: () => T | Promise<T>): Promise<T> {
    this.#waiting++;
    const recorded = this.#last.then(async () => {
      try {
        if (this.#lost) throw this.#lost;
        return [await task(), this.#batch?.accepted] as const;
      } finally {
        if (--this.#waiting === 0) this.submit().catch(() => undefined);
      }
    });
    this.#last = recorded.catch(() => undefined);
    const [result, accepted] = await recorded;
    await accepted;
    return result;
  }

  get pass(): GPUComputePassEncoder {
    const batch = this.#open();
    return (batch.pass ??= batch.encoder.beginComputePass());
  }

  /** For what a compute pass cannot do. */
  get encoder(): GPUCommandEncoder {
    const batch = this.#open();
    batch.pass?.end();
    batch.pass = undefined;
    return batch.encoder;
  }

  #open(): Batch {
    if (this.#batch) return this.#batch;
    let settle: Batch["settle"] = () => undefined;
    const accepted = new Promise<void>((resolve) => (settle = resolve));
    return (this.#batch = { encoder: this.device.createCommandEncoder(), pass: undefined, accepted, settle });
  }

  submit(): Promise<void> {
    const batch = this.#batch;
    if (!batch) return Promise.resolve();
    batch.settle(
      this.checked("run the model", () => {
        this.device.queue.submit([this.encoder.finish()]);
      }),
    );
    this.#batch = undefined;
    return batch.accepted;
  }

  /** Does `work` at once. The promise tells whether the GPU went on to refuse it. */
  async checked(purpose: string, work: () => void): Promise<void> {
    const { device } = this;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    let errors: Promise<(GPUError | null)[]>;
    try {
      work();
    } finally {
      errors = Promise.all([device.popErrorScope(), device.popErrorScope()]);
    }
    const [memory, validation] = await this.guarded(errors);
    if (memory) throw new DavitError("limit", `out of GPU memory: cannot ${purpose}`);
    if (validation) throw new DavitError("bug", `WebGPU refuses to ${purpose}: ${validation.message}`);
  }

  /**
   * Waits for what the GPU does. Firefox looks for finished work only every 100 ms, or when something is submitted
   * (Mozilla's bug 1870699), so it gets empty submissions meanwhile.
   */
  finished<T>(promise: Promise<T>): Promise<T> {
    const nudge = () => {
      this.device.queue.submit([]);
    };
    const timer = navigator.userAgent.includes("Firefox/") ? setInterval(nudge, 1) : undefined;
    return this.guarded(promise).finally(() => {
      clearInterval(timer);
    });
  }

  /** What the GPU promised, or the reason why it is gone. A loss may be told a moment after its first effects. */
  async guarded<T>(promise: Promise<T>): Promise<T> {
    const result = await promise.catch(async (error: unknown) => {
      await Promise.race([this.device.lost, new Promise((resolve) => setTimeout(resolve, 100))]);
      throw this.#lost ?? error;
    });
    if (this.#lost) throw this.#lost;
    return result;
  }
}

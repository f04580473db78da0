/** Starts worker threads, in Node or in a browser. */

import script from "#worker";
import { builtin } from "./platform.js";
import type { Assignment } from "./worker.js";

/** A worker that has not answered by now may never: some browsers start none while a page is hidden or busy. */
const PATIENCE_MS = 10_000;

/** Of each script, in a browser. */
const urls = new Map<string, string>();

/** In Node, a worker keeps the process alive only after `ref`. */
export interface Thread {
  postMessage(message: unknown): void;
  terminate(): unknown;
  ref?(): void;
  unref?(): void;
}

/** A worker, which starts with its first assignment. */
export class Helper {
  #thread: Thread | undefined;
  /** Ends the assignment that is under way. */
  #settle: (error?: Error) => void = () => undefined;

  constructor(readonly number: number) {}

  /** Resolves once the worker has the executable. If it rejects, the worker has been ended. */
  async assign(assignment: Assignment): Promise<void> {
    // An idle worker must not keep the process alive, so this timer does while it is awaited.
    let timer: ReturnType<typeof setTimeout> | undefined;
    try {
      await new Promise<void>((resolve, reject) => {
        this.#settle = (error) => {
          if (error) reject(error);
          else resolve();
        };
        timer = setTimeout(this.#settle, PATIENCE_MS, new Error("it did not answer"));
        this.#thread ??= startWorker(
          script,
          () => {
            this.#settle();
          },
          (error) => {
            this.#settle(error);
          },
        );
        this.#thread.postMessage(assignment);
      });
    } catch (error) {
      this.end();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  end(): void {
    this.#settle();
    void this.#thread?.terminate();
  }
}

export function startWorker(script: string, answered: (message: unknown) => void, failed: (error: Error) => void) {
  const node = builtin("node:worker_threads");
  if (node) {
    const worker = new node.Worker(script, { eval: true, execArgv: [] }).on("message", answered).on("error", failed);
    worker.unref();
    return worker as Thread;
  }
  const url = urls.get(script) ?? URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
  urls.set(script, url);
  const worker = new Worker(url, { name: "davit" });
  worker.onmessage = ({ data }) => {
    answered(data);
  };
  worker.onerror = (event) => {
    event.preventDefault();
    failed(new Error(event.message || "the page's content security policy may lack `worker-src blob:`"));
  };
  return worker as Thread;
}

/** The page's end of a worker that runs `host.ts`. */

import script from "#host";
import { DavitError, messageOf } from "../runtime/error.js";
import type { ReadOptions } from "../runtime/files.js";
import { type Thread, startWorker } from "../runtime/workers.js";
import type { Methods, Reply, Request } from "./host.js";

export class Link {
  readonly #thread: Thread;
  readonly #waiting = new Map<number, { resolve: (value: never) => void; reject: (error: unknown) => void }>();
  #requests = 0;
  /** Why the worker is gone, if it is. */
  #end: Error | undefined;

  constructor(readonly onProgress: ReadOptions["onProgress"]) {
    const failed = ({ message }: Error) => {
      this.close(new DavitError("unsupported", `the model's worker failed: ${message}`));
    };
    this.#thread = startWorker(script, this.#answer.bind(this) as (reply: unknown) => void, failed);
  }

  /** The arguments are copied before this returns. */
  ask<Method extends keyof Methods>(method: Method, ...args: Parameters<Methods[Method]>) {
    return new Promise<Awaited<ReturnType<Methods[Method]>>>((resolve, reject) => {
      if (this.#end) throw this.#end;
      try {
        this.#thread.postMessage([this.#requests, method, args] satisfies Request);
      } catch (error) {
        throw new DavitError("invalid", `cannot send this to the model's worker: ${messageOf(error)}`);
      }
      this.#waiting.set(this.#requests++, { resolve, reject });
      this.#thread.ref?.();
    });
  }

  /** Ends the worker whatever it is doing, and fails the requests that are under way. */
  close(reason: Error = new DavitError("invalid", "the model has been disposed of")): void {
    this.#end ??= reason;
    void this.#thread.terminate();
    for (const { reject } of this.#waiting.values()) reject(this.#end);
    this.#waiting.clear();
  }

  #answer(reply: Reply): void {
    if (this.#end) return;
    if ("loaded" in reply) {
      this.onProgress?.(reply);
      return;
    }
    const waiting = this.#waiting.get(reply.number);
    this.#waiting.delete(reply.number);
    if (this.#waiting.size === 0) this.#thread.unref?.();
    if ("value" in reply) waiting?.resolve(reply.value as never);
    else waiting?.reject(new DavitError(reply.problem.fault, reply.problem.message, reply.problem));
  }
}

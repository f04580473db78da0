/** What a model needs of the place where it runs. */

import type { Part } from "./manifest.js";
import type { Instance } from "./template.js";

/** Memory on a device. Only the device that made it knows more of it. */
export interface Allocation {
  readonly bytes: number;
}

/** Called after each command that runs, with its number and what it cost. */
export type Observer = (command: number, milliseconds: number) => void;

/** What a call has ended as, and the results that it allocated itself, since their shapes come from data. */
export interface Outcome {
  readonly instance: Instance;
  readonly late: Allocation[];
}

/**
 * Operations take effect in the order in which they are issued, as in a GPU's queue. So a caller may issue a call,
 * read its results and free its memory at once, and only then wait.
 */
export interface Device {
  /** Those that run a call, the caller's included. */
  readonly threads: number;
  /** Why there are fewer threads than were asked for, if there are. */
  readonly threadsReason: string | undefined;

  /** Loads a part, and runs its initializer. Its entry points are numbered after those so far. One at a time. */
  add(part: Part): Promise<void>;
  /** `fill` is copied before this returns; 0 stands for zeros. Without it, the contents are unspecified. */
  allocate(bytes: number, fill?: Uint8Array | 0): Allocation;
  read(allocation: Allocation): ArrayBuffer | Promise<ArrayBuffer>;
  free(allocation: Allocation): void;
  /**
   * Runs an entry point's instance for the shapes of these inputs. An output is the same allocation as an input only
   * where the signature has that alias.
   */
  call(
    entry: number,
    instance: Instance,
    inputs: Allocation[],
    outputs: Allocation[],
    observe?: Observer,
  ): Outcome | Promise<Outcome>;
  stop(): void;
}

/** What a model needs of the place where it runs. */

import type { HostFunction, Part } from "./manifest.js";

/** Memory on a device. Only the device that made it knows more of it. */
export interface Allocation {
  readonly bytes: number;
}

/** Called after each command that runs, with its number and what it cost. */
export type Observer = (command: number, milliseconds: number) => void;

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
   * Runs `host`, which is an entry point's template at the shapes of these inputs. An output is the same allocation as
   * an input only where the signature has that alias.
   */
  call(
    entry: number,
    host: HostFunction,
    inputs: Allocation[],
    outputs: Allocation[],
    observe?: Observer,
  ): void | Promise<void>;
  stop(): void;
}

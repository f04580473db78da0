/** The WebAssembly device: one memory for all parts of a model, and the VM that runs their host programs. */

import type { Device, Observer, Outcome } from "./device.js";
import { DavitError, messageOf } from "./error.js";
import { type Block, Heap, padded } from "./heap.js";
import {
  type Bind,
  type Command,
  type Part,
  type Slot,
  type Template,
  isOpen,
  item,
  slotsOf,
  tilesOf,
} from "./manifest.js";
import { obstacleToThreads } from "./platform.js";
import { type Instance, fixed } from "./template.js";
import { allocating, byteLength } from "./tensor.js";
import { CONTROL_BYTES, Tiles } from "./tiles.js";
import { Helper } from "./workers.js";

/** What a function of a part needs, whatever the shapes. */
interface Routine {
  part: Part;
  executable: number;
  /** For the addresses of a dispatch's bindings. */
  tableBytes: number;
  /** For each thread. */
  scratchBytes: number;
}

/** The block that one call takes, and the addresses in it: of the arena, the table of bindings and the scratch. */
interface Frame extends Block {
  readonly arenaBytes: number;
  /** For each thread. */
  readonly scratchBytes: number;
  readonly table: number;
}

export class Machine implements Device {
  threads: number;
  threadsReason: string | undefined;
  readonly #heap: Heap;
  readonly #tiles: Tiles;
  readonly #shared: boolean;
  #helpers: Helper[];
  readonly #entries: Routine[] = [];
  readonly #constants = new Map<number, Block>();
  /** Those that an entry point reads. Any other is copied in for its first use, and leaves its room to the next. */
  readonly #lasting = new Set<number>();
  /** Each part adds a stretch to the state: where it ends there, and what makes an address of an offset in it. */
  readonly #state: { end: number; shift: number }[] = [];

  /** More threads than `mostTiles` would have nothing to do. */
  constructor(wanted: number, mostTiles: number) {
    const obstacle = obstacleToThreads();
    this.threads = obstacle ? 1 : Math.min(wanted, mostTiles);
    if (this.threads < wanted) this.threadsReason = obstacle ?? "the model is too small to share between more";
    this.#shared = this.threads > 1;
    this.#heap = new Heap(this.#shared);
    this.#heap.take(CONTROL_BYTES);
    this.#tiles = new Tiles(this.#heap.memory, 0, this.threads);
    this.#helpers = Array.from({ length: this.threads - 1 }, (_, n) => new Helper(n + 1));
  }

  async add(part: Part): Promise<void> {
    const [{ memory }, threads] = [this.#heap, this.#tiles.threads];
    const module = await WebAssembly.compile(withSharing(part.variant.executable, this.#shared));
    const executable = this.#tiles.add(await WebAssembly.instantiate(module, { env: { memory } }));
    const assign = async (helper: Helper) => {
      try {
        await helper.assign({ module, memory, thread: helper.number, threads });
      } catch (error) {
        this.#helpers = this.#helpers.filter((other) => other !== helper);
        this.threads = this.#helpers.length + 1;
        this.threadsReason = `a worker could not start: ${messageOf(error)}`;
      }
    };
    // A worker that has an earlier executable could claim tiles of this one too soon. One that has none cannot.
    this.#tiles.alone = executable > 0;
    const assigned = Promise.all(this.#helpers.map(assign)).then(() => (this.#tiles.alone = false));
    if (executable > 0) await assigned;
    try {
      this.#initialize(part, executable);
    } finally {
      // Even after a failure, or a worker's late answer would be taken for one about the next part.
      await assigned;
    }
  }

  #initialize(part: Part, executable: number): void {
    const { initializer, entries, state_bytes } = part.variant.program;
    const routines = entries.map((entry) => this.#routine(part, executable, entry));
    for (const { pool } of entries.flatMap(({ commands }) => commands.flatMap(slotsOf))) {
      if (typeof pool === "string" || !("constant" in pool)) continue;
      this.#lasting.add(pool.constant);
      this.#constant(part, pool.constant);
    }
    const held = this.#state.at(-1)?.end ?? 0;
    const state = this.#heap.take(state_bytes - held, true);
    this.#state.push({ end: state_bytes, shift: state.address - held });
    try {
      // A model that cannot be called is better refused now.
      for (const [number, signature] of part.signatures.entries()) {
        const template = item(entries, number);
        if (isOpen(signature, template)) continue;
        const sizes = [...signature.inputs, ...signature.outputs].map(({ type }) => padded(byteLength(type)));
        const arenaBytes = sizes.reduce((sum, size) => sum + size, template.arena_bytes);
        this.#heap.give(this.#frame(item(routines, number), arenaBytes, 0));
      }
      this.#execute(this.#routine(part, executable, initializer), fixed(initializer), [], []);
    } catch (error) {
      this.#state.pop();
      this.#heap.give(state);
      throw error;
    } finally {
      for (const number of this.#constants.keys()) this.#release(number);
    }
    this.#entries.push(...routines);
  }

  #routine(part: Part, executable: number, { commands }: Template): Routine {
    const most = (sizes: number[]) => padded(sizes.reduce((a, b) => Math.max(a, b), 0));
    const tableBytes = most(commands.map((command) => 4 * slotsOf(command).length));
    const scratchBytes = most(part.variant.program.kernels.map((kernel) => kernel.scratch_bytes));
    return { part, executable, tableBytes, scratchBytes };
  }

  /** Takes a frame with so much room, and makes it the one that dispatches use. */
  #frame(routine: Routine, arenaBytes: number, openScratchBytes: number): Frame {
    const scratchBytes = padded(Math.max(routine.scratchBytes, openScratchBytes));
    // A line between threads keeps one's prefetches out of the next one's scratch.
    const [scratch, stride] = [padded(arenaBytes) + routine.tableBytes, scratchBytes + 64];
    const block = this.#heap.take(scratch + this.#tiles.threads * stride);
    this.#tiles.begin(routine.executable, block.address + scratch, stride);
    return { ...block, arenaBytes, scratchBytes, table: block.address + padded(arenaBytes) };
  }

  /** The frame itself if it has room for an instance, or else a larger one with the same arena. */
  #grown(routine: Routine, old: Frame, { arenaBytes, scratchBytes }: Instance): Frame {
    if (arenaBytes <= old.arenaBytes && scratchBytes <= old.scratchBytes) return old;
    const frame = this.#frame(routine, Math.max(arenaBytes, old.arenaBytes), Math.max(scratchBytes, old.scratchBytes));
    this.#heap.bytes.copyWithin(frame.address, old.address, old.address + old.arenaBytes);
    this.#heap.give(old);
    return frame;
  }

  #constant(part: Part, number: number): Block {
    let block = this.#constants.get(number);
    if (!block) {
      block = this.#heap.take(item(part.constantBytes, number));
      part.readConstant(number, this.#heap.bytes.subarray(block.address, block.address + block.bytes));
      this.#constants.set(number, block);
    }
    return block;
  }

  #release(number: number): void {
    const block = this.#constants.get(number);
    if (block && !this.#lasting.has(number) && this.#constants.delete(number)) this.#heap.give(block);
  }

  allocate(bytes: number, fill?: Uint8Array | 0): Block {
    const block = this.#heap.take(bytes, fill === 0);
    if (fill) this.#heap.bytes.set(fill, block.address);
    return block;
  }

  read({ address, bytes }: Block): ArrayBuffer {
    return allocating(bytes, () => this.#heap.bytes.slice(address, address + bytes)).buffer;
  }

  free(block: Block): void {
    this.#heap.give(block);
  }

  call(entry: number, instance: Instance, inputs: Block[], outputs: Block[], observe?: Observer): Outcome {
    return this.#execute(item(this.#entries, entry), instance, inputs, outputs, observe);
  }

  #execute(routine: Routine, instance: Instance, inputs: Block[], outputs: Block[], observe?: Observer): Outcome {
    let frame = this.#frame(routine, instance.arenaBytes, instance.scratchBytes);
    const address = ({ pool, offset }: Slot): number => {
      if (pool === "arena") return offset + frame.address;
      if (pool === "state") return offset + (this.#state.find(({ end }) => offset < end)?.shift ?? 0);
      if ("constant" in pool) return offset + this.#constant(routine.part, pool.constant).address;
      return offset + ("input" in pool ? item(inputs, pool.input) : item(outputs, pool.output)).address;
    };
    const contents = (slot: Slot, bytes = slot.bytes) => this.read({ address: address(slot), bytes });
    const bind = (at: number, { from }: Bind["bind"]) => {
      const bound = instance.bind(at, from ? new Int32Array(contents(from)) : undefined);
      const carried = bound.moves.map(([from, to, bytes]) => [new Uint8Array(contents(from, bytes)), to] as const);
      frame = this.#grown(routine, frame, (instance = bound.instance));
      for (const [bytes, to] of carried) this.#heap.bytes.set(bytes, address(to));
      const first = instance.command(0);
      if (first && "write" in first) this.#step(routine, first, address, frame.table);
      return at + 1;
    };
    const late: Block[] = [];
    try {
      for (let at = 0, command = instance.command(0); command; command = instance.command(at)) {
        const start = observe ? performance.now() : 0;
        const next = "bind" in command ? bind(at, command.bind) : this.#step(routine, command, address, frame.table);
        observe?.(at, performance.now() - start);
        at = next ?? at + 1;
      }
      for (const slot of instance.late()) {
        const [from, block] = [address(slot), this.#heap.take(slot.bytes)];
        this.#heap.bytes.copyWithin(block.address, from, from + slot.bytes);
        late.push(block);
      }
      return { instance, late };
    } catch (error) {
      for (const block of late) this.#heap.give(block);
      throw error instanceof WebAssembly.RuntimeError
        ? new DavitError("bug", `the compiled code failed: ${error.message}`)
        : error;
    } finally {
      this.#heap.give(frame);
    }
  }

  /** Returns where it jumps to, if it does. Finding an address may grow the memory, so that comes before each view. */
  #step({ part }: Routine, command: Exclude<Command, Bind>, address: (slot: Slot) => number, table: number) {
    const heap = this.#heap;
    if ("dispatch" in command) {
      const [{ kernel, bindings }, tiles] = [command.dispatch, tilesOf(part.variant.program, command.dispatch)];
      if (tiles === 0) return undefined;
      for (const [n, binding] of bindings.map(address).entries()) heap.view.setUint32(table + 4 * n, binding, true);
      this.#tiles.dispatch(kernel, table, tiles);
    } else if ("copy" in command) {
      const [from, to] = [address(command.copy.from), address(command.copy.to)];
      if (from !== to) heap.bytes.copyWithin(to, from, from + command.copy.to.bytes);
    } else if ("branch" in command) {
      const [{ on, targets }, at] = [command.branch, address(command.branch.on)];
      return targets[on.bytes === 1 ? heap.view.getInt8(at) : heap.view.getInt32(at, true)] ?? targets.at(-1);
    } else if ("jump" in command) {
      return command.jump;
    } else if ("write" in command) {
      const at = address(command.write.to);
      new Int32Array(heap.bytes.buffer, at).set(command.write.values);
    } else if ("fail" in command) {
      throw new DavitError("invalid", command.fail);
    } else {
      this.#release(command.release);
    }
    return undefined;
  }

  stop(): void {
    this.#tiles.stop();
    for (const helper of this.#helpers.splice(0)) helper.end();
  }
}

/** An executable imports a shared memory. Where none can be had, clearing one bit makes it import a plain one. */
function withSharing(executable: Uint8Array, shared: boolean): Uint8Array<ArrayBuffer> {
  const [copy, name] = [new Uint8Array(executable), "\x03env\x06memory\x02"];
  const limits = String.fromCharCode(...copy.subarray(0, 64)).indexOf(name) + name.length;
  copy[limits] = shared ? 3 : 1;
  return copy;
}

/** The WebGPU device. A call's kernels and the reading of its results are one submission, unless data steers it. */

import type { Device, Observer, Outcome } from "../device.js";
import { DavitError, messageOf } from "../error.js";
import { type Command, type Part, type Slot, type Template, isOpen, item, slotsOf, tilesOf } from "../manifest.js";
import { type Instance, type Move, fixed } from "../template.js";
import { allocating } from "../tensor.js";
import { Memory, Spares } from "./memory.js";
import { Queue, openDevice } from "./queue.js";

/** WebGPU's own copy cannot stay within one buffer, and would end the compute pass. */
const COPY = `
  @group(0) @binding(0) var<storage, read_write> source: array<u32>;
  @group(0) @binding(1) var<storage, read_write> sink: array<u32>;
  @compute @workgroup_size(256)
  fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var n = id.x; n < arrayLength(&sink); n += 256 * groups.x) { sink[n] = source[n]; }
  }`;

/** A long loop is submitted in pieces of this many commands, which bounds their memory and their time. */
const PENDING_COMMANDS = 1 << 13;

const MOST_GROUPS = 65_535;

/** A kernel has no more bindings than this, and each begins at a multiple of that. */
const [MOST_BINDINGS, BINDING_ALIGNMENT] = [8, 256];

/** How many bytes of released constants may wait for their kernels before those are submitted. */
const RELEASED_BYTES = 256 << 20;

interface Kernel {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
}

/** A part, with its compiled kernels. */
interface Code {
  readonly part: Part;
  readonly kernels: readonly Kernel[];
}

export class Gpu implements Device {
  readonly threads = 1;
  readonly threadsReason = undefined;
  readonly #queue: Queue;
  readonly #spares: Spares;
  readonly #copy: Kernel;
  readonly #entries: Code[] = [];
  readonly #constants = new Map<number, Memory>();
  /** Those that an entry point reads. Any other goes to the GPU for its first use, and is released after its last. */
  readonly #lasting = new Set<number>();
  #released: Memory[] = [];
  /** Each part adds a stretch. */
  readonly #state: Memory[] = [];
  /** Large enough for every fixed entry point, and every call so far. */
  #arena: Memory;
  /** The sizes that a call writes. Shaders take them read-only, so they cannot share the arena's buffer. */
  #sizes: Memory;
  /** Stands in for empty slots, since WebGPU binds no empty range, and none twice. */
  readonly #nowhere: Memory;
  /** What each command was last bound to. */
  readonly #groups = new WeakMap<Command, { buffers: GPUBuffer[]; group: GPUBindGroup }>();

  private constructor(queue: Queue, copy: Kernel) {
    [this.#queue, this.#spares, this.#copy, this.#arena] = [queue, new Spares(queue), copy, new Memory(queue, 0)];
    this.#sizes = new Memory(queue, 0);
    this.#nowhere = new Memory(queue, MOST_BINDINGS * BINDING_ALIGNMENT);
  }

  static async open(): Promise<Gpu> {
    const queue = new Queue(await openDevice());
    return new Gpu(
      queue,
      await compileKernel(queue, queue.device.createShaderModule({ code: COPY }), "main", ["storage", "storage"]),
    );
  }

  async add(part: Part): Promise<void> {
    const [queue, { initializer, entries, state_bytes }] = [this.#queue, part.variant.program];
    const kernels = await compileKernels(queue, part);
    const closed = entries.filter((entry, n) => !isOpen(item(part.signatures, n), entry));
    this.#spares.sizesVary ||= closed.length < entries.length;
    await queue.enqueue(async () => {
      const last = this.#state.at(-1);
      const held = last ? last.start + last.bytes : 0;
      const state = new Memory(queue, state_bytes - held, false, held);
      const arena = new Memory(queue, Math.max(this.#arena.bytes, ...closed.map((entry) => entry.arena_bytes)));
      const scratch = initializer.arena_bytes > arena.bytes ? new Memory(queue, initializer.arena_bytes) : arena;
      const unwanted = new Set([state, arena, scratch]);
      this.#state.push(state);
      try {
        await Promise.all([state.made, arena.made, scratch.made]);
        for (const { pool } of entries.flatMap(({ commands }) => commands.flatMap(slotsOf))) {
          if (typeof pool === "string" || !("constant" in pool)) continue;
          this.#lasting.add(pool.constant);
          this.#constant(part, pool.constant);
        }
        await this.#execute({ part, kernels }, fixed(initializer), scratch, [], []);
        await this.#settle();
        unwanted.add(this.#arena).delete(state);
        unwanted.delete((this.#arena = arena));
      } catch (error) {
        this.#state.pop();
        for (const [number, { isSound }] of this.#constants) if (!isSound) this.#lasting.delete(number);
        throw error;
      } finally {
        for (const number of this.#constants.keys()) this.#release(number);
        await queue.submit().catch(() => undefined);
        for (const memory of [...unwanted, ...this.#released.splice(0)]) memory.destroy();
      }
      this.#entries.push(...entries.map(() => ({ part, kernels })));
    });
  }

  #constant(part: Part, number: number): Memory {
    let memory = this.#constants.get(number);
    if (!memory) {
      const length = item(part.constantBytes, number);
      const bytes = allocating(length, () => new Uint8Array(length));
      part.readConstant(number, bytes);
      this.#constants.set(number, (memory = new Memory(this.#queue, length, false, 0, bytes)));
    }
    return memory;
  }

  #release(number: number): void {
    const memory = this.#constants.get(number);
    if (memory && !this.#lasting.has(number) && this.#constants.delete(number)) this.#released.push(memory);
  }

  /** Waits for the work so far, and frees the constants that it was the last to read. */
  async #settle(): Promise<void> {
    await Promise.all([...this.#constants.values(), ...this.#released].map(({ made }) => made));
    await this.#finish();
    for (const memory of this.#released.splice(0)) memory.destroy();
  }

  async #finish(): Promise<void> {
    const queue = this.#queue;
    await Promise.all([queue.submit(), queue.finished(queue.device.queue.onSubmittedWorkDone())]);
  }

  allocate(bytes: number, fill?: Uint8Array | 0): Memory {
    return this.#spares.take(bytes, false, fill);
  }

  async read(memory: Memory): Promise<ArrayBuffer> {
    const staging = this.#spares.take(memory.bytes, true);
    const copied = this.#queue.enqueue(async () => {
      await Promise.all([memory.made, staging.made]);
      memory.copy(0, staging, 0, memory.bytes);
    });
    return this.#download(staging, copied);
  }

  async #download(staging: Memory, copied?: Promise<void>): Promise<ArrayBuffer> {
    try {
      await copied;
      return await staging.download();
    } finally {
      this.#spares.give(staging);
    }
  }

  free(memory: Memory): void {
    const give = () => {
      this.#spares.give(memory);
    };
    this.#queue.enqueue(() => undefined).then(give, give);
  }

  call(entry: number, instance: Instance, inputs: Memory[], outputs: Memory[], observe?: Observer): Promise<Outcome> {
    return this.#queue.enqueue(async () => {
      this.#arena = this.#grown(this.#arena, instance.arenaBytes);
      this.#sizes = this.#grown(this.#sizes, sizesOf(instance.command(0))?.bytes ?? 0);
      await Promise.all([...inputs, ...outputs, this.#arena, this.#sizes].map(({ made }) => made));
      const last = await this.#execute(item(this.#entries, entry), instance, this.#arena, inputs, outputs, observe);
      return { instance: last, late: await this.#copies(last.late()) };
    });
  }

  /** Memory of their own for some slots of the arena. */
  async #copies(slots: Pick<Slot, "offset" | "bytes">[]): Promise<Memory[]> {
    const copies = slots.map(({ bytes }) => this.#spares.take(bytes, false));
    await Promise.all(copies.map(({ made }) => made)).catch((error: unknown) => {
      for (const copy of copies) this.#spares.give(copy);
      throw error;
    });
    for (const [n, { offset, bytes }] of slots.entries()) this.#arena.copy(offset, item(copies, n), 0, bytes);
    return copies;
  }

  /** Gives the arena room for so many bytes, keeping its contents, and makes the moves in it. */
  async #rearrange(bytes: number, moves: Move[]): Promise<void> {
    const old = this.#arena;
    if (bytes > old.bytes) {
      const arena = new Memory(this.#queue, bytes);
      await arena.made;
      old.copy(0, (this.#arena = arena), 0, old.bytes);
      this.#flush();
      old.destroy();
    }
    const carried = await this.#copies(moves.map(([{ offset }, , bytes]) => ({ offset, bytes })));
    for (const [n, [, to, bytes]] of moves.entries()) item(carried, n).copy(0, this.#arena, to.offset, bytes);
    this.#flush();
    for (const copy of carried) this.#spares.give(copy);
  }

  /** A pool with room for so many bytes. The old one goes first, since there may be no room for both. */
  #grown(pool: Memory, bytes: number): Memory {
    if (bytes <= pool.bytes && !pool.hasFailed) return pool;
    this.#flush();
    pool.destroy();
    return new Memory(this.#queue, bytes);
  }

  /** Submits the work of earlier calls, which hear themselves if it is refused. */
  #flush(): void {
    this.#queue.submit().catch(() => undefined);
  }

  /** Returns the instance that the call has ended as. */
  async #execute(
    { part, kernels }: Code,
    instance: Instance,
    arena: Memory,
    inputs: Memory[],
    outputs: Memory[],
    observe?: Observer,
  ): Promise<Instance> {
    const sizes = sizesOf(instance.command(0));
    const memoryOf = ({ pool, offset }: Slot): Memory => {
      if (pool === "arena") return arena;
      if (pool === "state")
        return item(
          this.#state,
          this.#state.findLastIndex(({ start }) => start <= offset),
        );
      if ("constant" in pool) return this.#constant(part, pool.constant);
      return "input" in pool ? item(inputs, pool.input) : item(outputs, pool.output);
    };
    const bind = (slot: Slot, n: number) => {
      if (slot.bytes === 0) return this.#nowhere.binding(n * BINDING_ALIGNMENT, 0);
      if (sizes && liesIn(slot, sizes)) return this.#sizes.binding(slot.offset - sizes.offset, slot.bytes);
      return memoryOf(slot).binding(slot.offset, slot.bytes);
    };
    /** The turns so far of each counted loop that is under way, by the place of its branch. */
    const taken = new Map<number, number>();
    if (observe) await this.#finish();
    for (let at = 0, steps = 1, command = instance.command(0); command; command = instance.command(at), steps++) {
      if (steps % PENDING_COMMANDS === 0) await this.#finish();
      const start = observe ? performance.now() : 0;
      const bindings = slotsOf(command).map(bind);
      let next = at + 1;
      if ("dispatch" in command) {
        const [{ kernel }, tiles] = [command.dispatch, tilesOf(part.variant.program, command.dispatch)];
        const rows = Math.ceil(tiles / MOST_GROUPS);
        if (tiles > 0) this.#dispatch(command, item(kernels, kernel), bindings, Math.ceil(tiles / rows), rows);
      } else if ("copy" in command) {
        const [from, to] = [item(bindings, 0), item(bindings, 1)];
        const groups = Math.min(Math.ceil(to.size / 1024), MOST_GROUPS);
        if (command.copy.to.bytes > 0 && (from.buffer !== to.buffer || from.offset !== to.offset))
          this.#dispatch(command, this.#copy, bindings, groups);
      } else if ("branch" in command && typeof command.branch.turns === "number") {
        const soFar = taken.get(at) ?? 0;
        const again = soFar < command.branch.turns;
        taken.set(at, again ? soFar + 1 : 0);
        next = item(command.branch.targets, Number(again));
      } else if ("branch" in command) {
        const [{ on, targets }, choice] = [command.branch, new DataView(await this.#peek(item(bindings, 0)))];
        next =
          targets[on.bytes === 1 ? choice.getInt8(0) : choice.getInt32(0, true)] ?? item(targets, targets.length - 1);
      } else if ("jump" in command) {
        next = command.jump;
      } else if ("write" in command) {
        this.#write(command);
      } else if ("bind" in command) {
        const bound = instance.bind(at, bindings[0] && new Int32Array(await this.#peek(bindings[0])));
        await this.#rearrange(bound.instance.arenaBytes, bound.moves);
        [instance, arena] = [bound.instance, this.#arena];
        this.#write(instance.command(0));
      } else if ("fail" in command) {
        throw new DavitError("invalid", command.fail);
      } else {
        this.#release(command.release);
        if (this.#released.reduce((sum, { bytes }) => sum + bytes, 0) > RELEASED_BYTES) await this.#settle();
      }
      if (observe) {
        if (bindings.length > 0) await this.#finish();
        observe(at, performance.now() - start);
      }
      at = next;
    }
    return instance;
  }

  #write(command: Command | undefined): void {
    if (!command || !("write" in command)) return;
    // A write overtakes whatever has not been submitted.
    this.#flush();
    this.#sizes.write(new Uint8Array(Int32Array.from(command.write.values).buffer));
  }

  #dispatch(command: Command, { pipeline, layout }: Kernel, bindings: GPUBufferBinding[], width: number, rows = 1) {
    let bound = this.#groups.get(command);
    if (!bound?.buffers.every((buffer, n) => buffer === bindings[n]?.buffer)) {
      const entries = bindings.map((resource, binding) => ({ binding, resource }));
      const group = this.#queue.device.createBindGroup({ layout, entries });
      this.#groups.set(command, (bound = { buffers: bindings.map(({ buffer }) => buffer), group }));
    }
    const { pass } = this.#queue;
    pass.setPipeline(pipeline);
    pass.setBindGroup(0, bound.group);
    pass.dispatchWorkgroups(width, rows);
  }

  /** The few words that steer a call, once the work so far has ended. */
  async #peek({ buffer, offset, size }: Required<GPUBufferBinding>): Promise<ArrayBuffer> {
    const staging = this.#spares.take(size, true);
    this.#queue.encoder.copyBufferToBuffer(buffer, offset, item(staging.buffers, 0), 0, size);
    const [, bytes] = await Promise.all([this.#queue.submit(), this.#download(staging)]);
    return bytes;
  }

  stop(): void {
    this.#queue.close();
  }
}

/** Where in the arena a function writes its sizes, by its first command. That is the same in every call. */
function sizesOf(first: Template["commands"][number] | undefined): Slot | undefined {
  return first && "write" in first ? first.write.to : undefined;
}

function liesIn({ pool, offset }: Slot, whole: Slot): boolean {
  return pool === whole.pool && offset >= whole.offset && offset < whole.offset + whole.bytes;
}

/** Leaves a hole for a kernel that no command runs, as when an earlier part has made its results. */
function compileKernels(queue: Queue, { variant: { executable, program } }: Part): Promise<Kernel[]> {
  const module = queue.device.createShaderModule({ code: new TextDecoder().decode(executable.slice()) });
  const types: GPUBufferBindingType[][] = [];
  for (const host of [program.initializer, ...program.entries]) {
    const sizes = sizesOf(host.commands[0]);
    const type = (slot: Slot) => (sizes && liesIn(slot, sizes) ? "read-only-storage" : "storage");
    for (const command of host.commands) {
      if ("dispatch" in command) types[command.dispatch.kernel] = command.dispatch.bindings.map(type);
    }
  }
  return Promise.all(types.map((bindings, number) => compileKernel(queue, module, `kernel_${number}_main`, bindings)));
}

async function compileKernel(
  queue: Queue,
  module: GPUShaderModule,
  entryPoint: string,
  bindings: GPUBufferBindingType[],
) {
  const [{ device }, visibility] = [queue, GPUShaderStage.COMPUTE];
  const entries = bindings.map((type, binding) => ({ binding, visibility, buffer: { type } }));
  const layout = device.createBindGroupLayout({ entries });
  const compiled = device.createComputePipelineAsync({
    layout: device.createPipelineLayout({ bindGroupLayouts: [layout] }),
    compute: { module, entryPoint },
  });
  const pipeline = await queue.guarded(compiled).catch(async (error: unknown) => {
    if (error instanceof DavitError) throw error;
    const cause = (await module.getCompilationInfo()).messages.find(({ type }) => type === "error");
    throw new DavitError("bug", `WebGPU refuses a shader: ${cause?.message ?? messageOf(error)}`);
  });
  return { pipeline, layout };
}

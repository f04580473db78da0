/** An entry point for any sizes, and the function that it is for some. Its errors read as the command's do. */

import { DavitError } from "./error.js";
import type { Bind, Check, Command, Operation, Quantity, Signature, Slot, Template } from "./manifest.js";
import { isOpen, item } from "./manifest.js";
import { typeText } from "./tensor.js";

/** How many sets of sizes an entry point remembers. */
const REMEMBERED = 8;
/** Kernels take sizes as 32-bit integers. */
const MOST_SIZE = 2 ** 31 - 1;
/** What the compiler calls the checks that a target needs, where the model itself does not. */
const TARGET_LIMIT = "a tensor has too many elements for this target";

type Shapes = readonly (readonly number[])[];

/** An entry point at one set of sizes. */
export interface Instance {
  /** None of its extents is open. Those that come from data are right only once the call has ended. */
  readonly signature: Signature;
  readonly arenaBytes: number;
  /** The most that one of its kernels needs for each thread, of those whose need is open. */
  readonly scratchBytes: number;
  /** Where the results lie whose shapes come from data, when the call has ended. */
  late(): Slot[];
  /** It is made when it is first asked for, since a call that binds sizes runs only a part of each instance. */
  command(at: number): Command | undefined;
  /** What the call goes on as, after the `bind` at this place has read these sizes, or has drawn if it reads none. */
  bind(at: number, sizes: ArrayLike<number> | undefined): { instance: Instance; moves: Move[] };
}

/** Bytes that must be carried from a slot of one instance to a slot of the next. All moves happen at once. */
export type Move = [from: Slot, to: Slot, bytes: number];

/** A number that has overflowed is NaN, and so is all that comes of it. */
const OPERATIONS: Record<Exclude<Operation, "extent" | "bound">, (x: number, y: number) => number> = {
  add: (x, y) => x + y,
  sub: (x, y) => x - y,
  mul: (x, y) => x * y,
  div: (x, y) => Math.floor(x / Math.max(y, 1)),
  min: Math.min,
  max: Math.max,
  joint: (x, y) => (x === 1 ? y : x),
};

/** What each relation demands of two numbers, if they break it. */
const DEMANDS: Record<Check["relation"], (left: number, right: number) => string | false> = {
  equals: (left, right) => left !== right && `${left} and ${right} must be equal`,
  at_most: (left, right) => left > right && `${left} must not exceed ${right}`,
  broadcasts: (left, right) =>
    left !== right && left !== 1 && right !== 1 && `${left} and ${right} must be equal, or one of them 1`,
};

/** The instance of an initializer. */
export function fixed(template: Template): Instance {
  return new Instances({ name: "", inputs: [], outputs: [], aliases: [] }, template, () => []).at([]);
}

export class Instances {
  readonly isOpen: boolean;
  readonly #signature: Signature;
  readonly #template: Template;
  readonly #draw: () => number[];
  readonly #formulas: [Operation, Quantity, Quantity][];
  readonly #limits: Check[];
  /** By their sizes, the one used longest ago first. */
  readonly #known = new Map<string, Instance>();

  /** `draw` gives the numbers from which a random op makes its own. */
  constructor(signature: Signature, template: Template, draw: () => number[]) {
    [this.#signature, this.#template, this.#draw] = [signature, template, draw];
    this.isOpen = isOpen(signature, template);
    const formulas = (template.formulas ?? []).flatMap(Object.entries) as [Operation, Quantity | Quantity[]][];
    this.#formulas = formulas.map((formula) => formula.flat() as [Operation, Quantity, Quantity]);
    const required = template.commands.flatMap((command) => ("require" in command ? command.require : []));
    this.#limits = [...(template.checks ?? []), ...required].filter(({ what }) => what === TARGET_LIMIT);
  }

  /** The shapes must have the inputs' ranks, and lie within their bounds. `registers` has the sizes from data. */
  at(shapes: Shapes, registers: readonly number[] = []): Instance {
    const [known, key] = [this.#known, this.isOpen ? [...shapes, registers].join(";") : ""];
    const instance = known.get(key) ?? this.#instantiate(shapes, registers);
    known.delete(key);
    known.set(key, instance);
    if (known.size > REMEMBERED) known.delete(known.keys().next().value ?? "");
    return instance;
  }

  /** Whether these shapes make some tensor too large for open code on this target. */
  exceeds(shapes: Shapes): boolean {
    const value = this.#evaluate(shapes, []);
    return this.#limits.some(({ left, right }) => value(left) > value(right));
  }

  /** Says that the inputs of these numbers are at fault, or all that are open if there are none. */
  misfit(reason: string, shapes: Shapes, culprits: readonly number[] = []): string {
    const named = this.#signature.inputs.flatMap(({ name, type: { dtype, shape } }, n) => {
      const isCulprit = culprits.length > 0 ? culprits.includes(n) : shape.includes(-1);
      return isCulprit ? `\`${name}\` is a ${typeText(dtype, item(shapes, n))}` : [];
    });
    return `the model cannot run ${named.length > 0 ? `when ${named.join(" and ")}` : "on this data"}: ${reason}`;
  }

  #evaluate(shapes: Shapes, registers: readonly number[]): (quantity: Quantity) => number {
    const values = new Float64Array(this.#formulas.length);
    const value = (quantity: Quantity) => (quantity >= 0 ? quantity : (values[~quantity] ?? NaN));
    // Taking a list apart would be slow here, in code that has had no time to be optimized.
    this.#formulas.forEach(({ 0: operation, 1: x, 2: y }, n) => {
      if (operation === "bound") values[n] = registers[x] ?? 0;
      else {
        const result = operation === "extent" ? shapes[x]?.[y] : OPERATIONS[operation](value(x), value(y));
        values[n] = result !== undefined && Number.isSafeInteger(result) ? result : NaN;
      }
    });
    return value;
  }

  #instantiate(shapes: Shapes, registers: readonly number[]): Instance {
    const [{ inputs, outputs }, template, value] = [this.#signature, this.#template, this.#evaluate(shapes, registers)];
    const tooLarge = () => new DavitError("limit", this.misfit("its tensors would be too large", shapes));
    const bounded = (quantity: Quantity, most: number) => {
      const number = value(quantity);
      if (Math.abs(number) <= most) return number;
      throw tooLarge();
    };
    const broken = ({ left, relation, right, what, location, inputs }: Check) => {
      if (Number.isNaN(value(left) + value(right))) return tooLarge();
      const demand = DEMANDS[relation](value(left), value(right));
      if (!demand) return undefined;
      // A branch that fits no shapes has only its reason to give.
      const message = left >= 0 && right >= 0 ? what : this.misfit(`${what}: ${demand}`, shapes, inputs);
      return new DavitError("invalid", message, { location });
    };
    for (const check of template.checks ?? []) {
      const error = broken(check);
      if (error) throw error;
    }

    // Only what lies in a branch that fails, or waits for a size from data, can be negative.
    const count = (quantity: Quantity, most = Infinity) => Math.max(bounded(quantity, most), 0);
    const slot = (open: Slot): Slot =>
      open.offset >= 0 && open.bytes >= 0
        ? open
        : { pool: open.pool, offset: count(open.offset), bytes: count(open.bytes) };
    const command = (open: Template["commands"][number], n: number): Command => {
      if ("dispatch" in open) {
        const { kernel, bindings, origins, tiles } = open.dispatch;
        return { dispatch: { kernel, bindings: bindings.map(slot), origins, tiles: tiles && count(tiles, MOST_SIZE) } };
      }
      if ("copy" in open) return { copy: { from: slot(open.copy.from), to: slot(open.copy.to) } };
      if ("branch" in open) return { branch: { ...open.branch, on: slot(open.branch.on) } };
      if ("write" in open) {
        return {
          write: { to: slot(open.write.to), values: open.write.values.map((size) => bounded(size, MOST_SIZE)) },
        };
      }
      if ("bind" in open) {
        const { symbols, from, moves } = open.bind;
        return { bind: { symbols, from: from && slot(from), moves: moves.map(([a, b]) => [slot(a), slot(b)]) } };
      }
      if (!("require" in open)) return open;
      const error = broken(open.require);
      return error ? { fail: error.diagnostic.message } : { jump: n + 1 };
    };
    const commands = new Array<Command | undefined>(template.commands.length);
    const results = [...(template.results ?? [])];
    const extent = (declared: number) => (declared >= 0 ? declared : count(results.shift() ?? NaN));
    const instance: Instance = {
      signature: {
        ...this.#signature,
        inputs: inputs.map(({ name, type }, n) => ({ name, type: { ...type, shape: [...item(shapes, n)] } })),
        outputs: outputs.map((port) => ({ ...port, type: { ...port.type, shape: port.type.shape.map(extent) } })),
      },
      arenaBytes: count(template.arena_bytes),
      scratchBytes: count(template.scratch_bytes ?? 0),
      late: () => (template.late ?? []).map(slot),
      command: (at) => {
        const open = template.commands[at];
        return open && (commands[at] ??= command(open, at));
      },
      bind: (at, sizes = this.#draw()) => {
        const [before, bound] = [(instance.command(at) as Bind).bind, [...registers]];
        before.symbols.forEach((symbol, n) => (bound[symbol] = sizes[n] ?? 0));
        const next = this.at(shapes, bound);
        const after = (next.command(at) as Bind).bind.moves;
        const moves = before.moves.flatMap(([from], n): Move[] => {
          const [, to] = item(after, n);
          const bytes = Math.min(from.bytes, to.bytes);
          return bytes > 0 && from.offset !== to.offset ? [[from, to, bytes]] : [];
        });
        return { instance: next, moves };
      },
    };
    return instance;
  }
}

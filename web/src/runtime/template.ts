/** An entry point for any shapes, and the function that it is in one call. Its errors read as the command's do. */

import { DavitError } from "./error.js";
import type { Check, Command, HostFunction, Operation, Quantity, Signature, Slot, Template } from "./manifest.js";
import { isOpen, item } from "./manifest.js";
import { typeText } from "./tensor.js";

/** How many sets of shapes an entry point remembers. */
const REMEMBERED = 8;
/** Kernels take sizes as 32-bit integers. */
const MOST_SIZE = 2 ** 31 - 1;

type Shapes = readonly (readonly number[])[];

/** An entry point at one set of shapes. */
export interface Instance {
  /** None of its extents is open. */
  readonly signature: Signature;
  readonly host: HostFunction;
}

/** A number that has overflowed is NaN, and so is all that comes of it. */
const OPERATIONS: Record<Exclude<Operation, "extent">, (x: number, y: number) => number> = {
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

export class Instances {
  readonly isOpen: boolean;
  readonly #signature: Signature;
  readonly #template: Template;
  readonly #formulas: [Operation, [Quantity, Quantity]][];
  /** By their shapes, the one used longest ago first. */
  readonly #known = new Map<string, Instance>();

  constructor(signature: Signature, template: Template) {
    [this.isOpen, this.#signature, this.#template] = [isOpen(signature), signature, template];
    this.#formulas = (template.formulas ?? []).flatMap(Object.entries) as [Operation, [Quantity, Quantity]][];
  }

  /** The shapes must have the inputs' ranks, and lie within their bounds. */
  at(shapes: Shapes): Instance {
    const [known, key] = [this.#known, this.isOpen ? shapes.join(";") : ""];
    const instance = known.get(key) ?? this.#instantiate(shapes);
    known.delete(key);
    known.set(key, instance);
    if (known.size > REMEMBERED) known.delete(known.keys().next().value ?? "");
    return instance;
  }

  /** Says that the inputs of these numbers are at fault, or all that are open if there are none. */
  misfit(reason: string, shapes: Shapes, culprits: readonly number[] = []): string {
    const named = this.#signature.inputs.flatMap(({ name, type: { dtype, shape } }, n) => {
      const isCulprit = culprits.length > 0 ? culprits.includes(n) : shape.includes(-1);
      return isCulprit ? `\`${name}\` is a ${typeText(dtype, item(shapes, n))}` : [];
    });
    return `the model cannot run when ${named.join(" and ")}: ${reason}`;
  }

  #evaluate(shapes: Shapes): (quantity: Quantity) => number {
    const values = new Float64Array(this.#formulas.length);
    const value = (quantity: Quantity) => (quantity >= 0 ? quantity : (values[~quantity] ?? NaN));
    // Taking a list apart would be slow here, in code that has had no time to be optimized.
    this.#formulas.forEach(({ 0: operation, 1: { 0: x, 1: y } }, n) => {
      const result = operation === "extent" ? shapes[x]?.[y] : OPERATIONS[operation](value(x), value(y));
      values[n] = result !== undefined && Number.isSafeInteger(result) ? result : NaN;
    });
    return value;
  }

  #instantiate(shapes: Shapes): Instance {
    const [{ inputs, outputs }, template, value] = [this.#signature, this.#template, this.#evaluate(shapes)];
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

    // Only what lies in a branch that fails can be negative.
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
      if (!("require" in open)) return open;
      const error = broken(open.require);
      return error ? { fail: error.diagnostic.message } : { jump: n + 1 };
    };
    const results = [...(template.results ?? [])];
    const extent = (declared: number) => (declared >= 0 ? declared : count(results.shift() ?? NaN));
    return {
      signature: {
        ...this.#signature,
        inputs: inputs.map(({ name, type }, n) => ({ name, type: { ...type, shape: [...item(shapes, n)] } })),
        outputs: outputs.map(({ name, type }) => ({ name, type: { ...type, shape: type.shape.map(extent) } })),
      },
      host: {
        arena_bytes: count(template.arena_bytes),
        scratch_bytes: count(template.scratch_bytes ?? 0),
        commands: template.commands.map(command),
      },
    };
  }
}

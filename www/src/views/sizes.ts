/** A form for the extents of a model's open dimensions. */

import type { OpenAxis, Port } from "davit";

import { element } from "../dom.ts";
import type { Sizes } from "../engine/inputs.ts";

/** Quick to run, and a multiple of the strides of most networks. */
const USUAL = 32;

/** An extent that the model is likely to take. */
function guess({ shape }: Port, { axis, name, min, max }: OpenAxis): number {
  const isBatch = /batch|^n$/i.test(name) || (axis === 0 && shape.length >= 4);
  const likely = isBatch ? 1 : /channel/i.test(name) ? 3 : USUAL;
  return Math.min(Math.max(likely, min), max);
}

export class SizeForm {
  readonly element = element("div", { className: "port sizes", role: "group", ariaLabel: "Sizes" });
  #fields = new Map<string, HTMLInputElement>();

  constructor(readonly changed: () => void) {}

  /** A dimension that keeps its name keeps its extent, if that is within its bounds. */
  setPorts(ports: readonly Port[]): void {
    const old = this.#fields;
    this.#fields = new Map();
    for (const port of ports) {
      for (const open of port.open ?? []) {
        if (this.#fields.has(open.name)) continue;
        const kept = old.get(open.name)?.valueAsNumber ?? NaN;
        const [min, max, value] = [open.min, open.max, kept >= open.min && kept <= open.max ? kept : guess(port, open)];
        const limits = { min: `${min}`, max: `${max}`, value: `${value}` };
        this.#fields.set(open.name, element("input", { type: "number", ...limits, oninput: this.changed }));
      }
    }
    this.element.replaceChildren(...[...this.#fields].map(([name, field]) => element("label", {}, name, field)));
    this.element.hidden = this.#fields.size === 0;
  }

  values(): Sizes {
    return new Map([...this.#fields].map(([name, field]) => [name, field.valueAsNumber]));
  }
}

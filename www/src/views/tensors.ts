/** A form for any model's inputs, and its results as numbers and as heat maps. */

import type { Port, Tensor } from "davit";

import { paint, surface } from "../canvas.ts";
import { button, element, filePicker } from "../dom.ts";
import { type Element, partsOf, range, reader } from "../engine/elements.ts";
import type { Given } from "../engine/inputs.ts";
import { typeName } from "../format.ts";
import { SizeForm } from "./sizes.ts";

/** How much of a result is printed, and how much is drawn. */
const [ROWS, COLUMNS, MOST_PIXELS] = [6, 12, 512];

function heading(port: Port): HTMLElement {
  const type = element("span", { className: "type" }, typeName(port));
  return element("h3", {}, element("span", { className: "name", title: port.name }, port.name), type);
}

class Field {
  readonly element: HTMLElement;
  readonly #text: HTMLInputElement;
  #untyped: Given;

  constructor(
    readonly port: Port,
    seed: number,
    readonly changed: () => void,
  ) {
    this.#untyped = { seed };
    this.#text = element("input", { type: "text", ariaLabel: `Values of ${port.name}`, oninput: changed });
    this.#text.placeholder = "random, or type values";
    const random = button("Random", () => {
      this.#use({ seed: Math.floor(Math.random() * 2 ** 30) }, "random");
    });
    const npy = filePicker(".npy…", ".npy", ([file]) => {
      this.attach(file);
    });
    const controls = element("div", { className: "controls" }, this.#text, random, npy);
    this.element = element("div", { className: "port", role: "group", ariaLabel: port.name }, heading(port), controls);
  }

  get given(): Given {
    return this.#text.value.trim() ? { text: this.#text.value } : this.#untyped;
  }

  attach(npy: File): void {
    this.#use({ npy }, npy.name);
  }

  #use(given: Given, placeholder: string): void {
    this.#untyped = given;
    Object.assign(this.#text, { value: "", placeholder });
    this.changed();
  }
}

/** A tensor as a matrix, with its last dimension across. */
function extents({ dtype, shape, data }: Tensor): [rows: number, columns: number] {
  const columns = shape.at(-1) ?? 1;
  return [columns > 0 ? data.length / partsOf(dtype) / columns : 0, columns];
}

function printed(tensor: Tensor): string {
  const [rows, columns] = extents(tensor);
  const isFloat = !range(tensor.dtype);
  const spell = (value: Element) => `${isFloat ? Number(Number(value).toPrecision(6)) : value}`;
  const read = reader(tensor);
  const cell = (n: number) => {
    if (partsOf(tensor.dtype) === 1) return spell(read(n));
    return `${spell(read(2 * n))}+${spell(read(2 * n + 1))}i`.replace("+-", "-");
  };
  const cells = Array.from({ length: Math.min(rows, ROWS) }, (_, row) =>
    Array.from({ length: Math.min(columns, COLUMNS) }, (_, n) => cell(row * columns + n)),
  );
  const width = Math.max(...cells.flat().map((cell) => cell.length));
  const lines = cells.map(
    (row) => row.map((cell) => cell.padStart(width)).join("  ") + (columns > COLUMNS ? " …" : ""),
  );
  return [...lines, ...(rows > ROWS ? ["…"] : [])].join("\n");
}

/** A complex number shows as its magnitude. */
function heatMap(tensor: Tensor): HTMLElement {
  const read = reader(tensor);
  const at = (n: number) => Number(read(n));
  const [rows, columns] = extents(tensor);
  const [height, width] = [Math.min(rows, MOST_PIXELS), Math.min(columns, MOST_PIXELS)];
  const values = Float64Array.from({ length: width * height }, (_, n) => {
    const [row, column] = [
      Math.floor((Math.floor(n / width) * rows) / height),
      Math.floor(((n % width) * columns) / width),
    ];
    const index = row * columns + column;
    return partsOf(tensor.dtype) === 1 ? at(index) : Math.hypot(at(2 * index), at(2 * index + 1));
  });
  const finite = values.filter(Number.isFinite);
  const [low, high] = [
    finite.reduce((a, b) => Math.min(a, b), Infinity),
    finite.reduce((a, b) => Math.max(a, b), -Infinity),
  ];
  const rgb = new Uint8Array(3 * values.length);
  values.forEach((value, n) => {
    const heat = (value - low) / (high - low) || 0;
    rgb.set([20 + 235 * Math.sqrt(heat), 24 + 210 * heat, 70 + 60 * heat * heat], 3 * n);
  });
  const map = surface(width, height, "A heat map of the result");
  paint(map, rgb);
  return map.canvas;
}

export class Tensors {
  readonly #form = element("div");
  readonly #results = element("div", { className: "results" });
  readonly element = element("div", { className: "tensors" }, this.#form, this.#results);
  readonly sizes: SizeForm;
  #fields: Field[] = [];

  constructor(readonly changed: () => void) {
    this.sizes = new SizeForm(changed);
  }

  /** An input that keeps its name and type keeps its values. */
  setPorts(ports: readonly Port[]): void {
    this.#fields = ports.map((port, n) => {
      const old = this.#fields[n];
      const same = old?.port.name === port.name && typeName(old.port) === typeName(port);
      return same ? old : new Field(port, n, this.changed);
    });
    this.sizes.setPorts(ports);
    this.#form.replaceChildren(this.sizes.element, ...this.#fields.map((field) => field.element));
    this.#results.replaceChildren();
  }

  /** A file goes to the input of its name, or else to the first that is left. */
  attach(files: readonly File[]): void {
    const named = (file: File) => this.#fields.find(({ port }) => `${port.name}.npy` === file.name);
    const spare = this.#fields.filter((field) => !files.some((file) => named(file) === field));
    for (const file of files) {
      const field = named(file) ?? spare.shift();
      if (!field) throw new Error(`The model has no input left for ${file.name}.`);
      field.attach(file);
    }
  }

  inputs(): Given[] {
    return this.#fields.map((field) => field.given);
  }

  show(results: readonly Tensor[]): void {
    const views = results.map((tensor) => {
      const numbers = element("pre", { tabIndex: 0 }, printed(tensor));
      const map = tensor.data.length > COLUMNS ? [heatMap(tensor)] : [];
      return element("div", { className: "port" }, heading(tensor), numbers, ...map);
    });
    this.#results.replaceChildren(...views);
  }
}

/** A result: its corner, its extremes, a heat map, and ways to read, copy and save all of its values. */

import type { DType, Port, Tensor } from "davit";

import { paint, surface } from "../canvas.ts";
import { button, element, labelled, saveFile } from "../dom.ts";
import { type Element, partsOf, range, reader } from "../engine/elements.ts";
import { writeNpy } from "../engine/npy.ts";
import { count, typeName } from "../format.ts";
import { toast } from "./status.ts";

/** How much of a result is printed at first, and how much is drawn. */
const [ROWS, COLUMNS, MOST_PIXELS] = [6, 12, 512];
/** How many elements are listed at a time, and how many can be copied. */
const [LISTED, MOST_COPIED] = [1000, 1 << 22];

export function heading(port: Port): HTMLElement {
  const type = element("span", { className: "type" }, typeName(port));
  return element("h3", {}, element("span", { className: "name", title: port.name }, port.name), type);
}

/** A tensor as a matrix, with its last dimension across. */
function extents({ dtype, shape, data }: Tensor): [rows: number, columns: number] {
  const columns = shape.at(-1) ?? 1;
  return [columns > 0 ? data.length / partsOf(dtype) / columns : 0, columns];
}

/** Nine digits tell any two f32 values apart. */
export function spelled(dtype: DType, value: Element, digits = 6): string {
  return `${range(dtype) || (digits > 6 && dtype.includes("f64")) ? value : Number(Number(value).toPrecision(digits))}`;
}

/** Gives the text of each element. */
function speller(tensor: Tensor, digits?: number): (index: number) => string {
  const read = reader(tensor);
  const part = (n: number) => spelled(tensor.dtype, read(n), digits);
  return partsOf(tensor.dtype) === 1 ? part : (n) => `${part(2 * n)}+${part(2 * n + 1)}i`.replace("+-", "-");
}

/** Gives each element as a number. A complex one is its magnitude. */
function measurer(tensor: Tensor): (index: number) => Element {
  const read = reader(tensor);
  return partsOf(tensor.dtype) === 1 ? read : (n) => Math.hypot(Number(read(2 * n)), Number(read(2 * n + 1)));
}

function place({ shape }: Tensor, index: number): string {
  const coordinates = shape.toReversed().map((extent) => {
    const coordinate = index % extent;
    index = Math.floor(index / extent);
    return coordinate;
  });
  return `[${coordinates.reverse().join(", ")}]`;
}

function printed(tensor: Tensor): string {
  const [[rows, columns], cell] = [extents(tensor), speller(tensor)];
  const cells = Array.from({ length: Math.min(rows, ROWS) }, (_, row) =>
    Array.from({ length: Math.min(columns, COLUMNS) }, (_, n) => cell(row * columns + n)),
  );
  const width = Math.max(...cells.flat().map((cell) => cell.length));
  const lines = cells.map(
    (row) => row.map((cell) => cell.padStart(width)).join("  ") + (columns > COLUMNS ? " …" : ""),
  );
  return [...lines, ...(rows > ROWS ? ["…"] : [])].join("\n");
}

function extremes(tensor: Tensor, length: number): string {
  const [measure, cell] = [measurer(tensor), speller(tensor)];
  let [least, greatest, undefinedCount] = [-1, -1, 0];
  let [low, high]: [Element, Element] = [Infinity, -Infinity];
  for (let n = 0; n < length; n++) {
    const value = measure(n);
    if (Number.isNaN(value)) undefinedCount++;
    else {
      if (least < 0 || value < low) [least, low] = [n, value];
      if (greatest < 0 || value > high) [greatest, high] = [n, value];
    }
  }
  const at = (n: number) => `${cell(n)} at ${place(tensor, n)}`;
  const found = least < 0 ? [] : [`Largest ${at(greatest)}`, `smallest ${at(least)}`];
  return [...found, ...(undefinedCount > 0 ? [count(undefinedCount, "NaN")] : [])].join(", ");
}

/** Each element on a line with its place. It is filled when it is opened. */
function listing(tensor: Tensor, length: number): HTMLElement {
  const [list, cell] = [element("output", { tabIndex: 0 }), speller(tensor, 9)];
  const fill = () => {
    const first = Math.min(Math.max(Math.floor(start.valueAsNumber) || 0, 0), length - 1);
    const line = (_: unknown, n: number) => `${place(tensor, first + n)}  ${cell(first + n)}`;
    list.textContent = Array.from({ length: Math.min(LISTED, length - first) }, line).join("\n");
  };
  const start = element("input", { type: "number", min: "0", step: `${LISTED}`, value: "0", oninput: fill });
  const pager = length > LISTED ? [labelled(`${count(LISTED, "value")} from element`, start)] : [];
  return element(
    "details",
    { ontoggle: fill },
    element("summary", {}, `All ${count(length, "value")}`),
    ...pager,
    list,
  );
}

/** A line for each row, with tabs between the values. */
async function copy(tensor: Tensor): Promise<void> {
  const [[rows, columns], cell] = [extents(tensor), speller(tensor, 9)];
  if (rows * columns > MOST_COPIED) throw new Error("The result is too large to copy. Save it instead.");
  const line = (_: unknown, row: number) =>
    Array.from({ length: columns }, (_, n) => cell(row * columns + n)).join("\t");
  await navigator.clipboard.writeText(Array.from({ length: rows }, line).join("\n"));
  toast(`${tensor.name} is copied.`);
}

function heatMap(tensor: Tensor): HTMLElement {
  const measure = measurer(tensor);
  const [rows, columns] = extents(tensor);
  const [height, width] = [Math.min(rows, MOST_PIXELS), Math.min(columns, MOST_PIXELS)];
  const values = Float64Array.from({ length: width * height }, (_, n) => {
    const [row, column] = [
      Math.floor((Math.floor(n / width) * rows) / height),
      Math.floor(((n % width) * columns) / width),
    ];
    return Number(measure(row * columns + column));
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

export function resultView(tensor: Tensor): HTMLElement {
  const length = tensor.data.length / partsOf(tensor.dtype);
  const save = button("Save", () => {
    saveFile(`${tensor.name.replace(/[^\w-]+/g, "_")}.npy`, writeNpy(tensor));
  });
  const facts = element("span", { className: "hint" }, length > 1 ? extremes(tensor, length) : "");
  const controls = element(
    "div",
    { className: "controls" },
    button("Copy", () => void copy(tensor)),
    save,
    facts,
  );
  const numbers = element("pre", { tabIndex: 0 }, printed(tensor));
  const more = length > ROWS ? [listing(tensor, length), ...(length > COLUMNS ? [heatMap(tensor)] : [])] : [];
  return element("div", { className: "port" }, heading(tensor), numbers, controls, ...more);
}

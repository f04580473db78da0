/** Reads model options, spelled as on the command line. */

import type { Bounds, ImportOptions } from "davit";

export function parseOptions(text: string): ImportOptions {
  const entries: string[] = [];
  const [dims, shapes] = [new Map<string, number | Bounds>(), new Map<string, number[]>()];
  for (const [option, flag, value = ""] of text.matchAll(/(\S+)\s*(\S*)/g)) {
    const [, name, extents = ""] = /^(.+)=(\d+(?:x\d+)*)$/.exec(value) ?? [];
    const [, bounded, min, max] = /^(.+)=(\d+)\.\.(\d+)$/.exec(value) ?? [];
    if (flag === "--entry" && value) entries.push(value);
    else if (flag === "--shape" && name) shapes.set(name, extents.split("x").map(Number));
    else if (flag === "--dim" && name && !extents.includes("x")) dims.set(name, Number(extents));
    else if (flag === "--dim" && bounded) dims.set(bounded, { min: Number(min), max: Number(max) });
    else
      throw new Error(`\`${option.trim()}\` is not --entry NAME, --dim NAME=4, --dim NAME=1..8 or --shape INPUT=2x3`);
  }
  return { entries, dims: Object.fromEntries(dims), shapes: Object.fromEntries(shapes) };
}

/** Reads model options, spelled as on the command line. */

import type { Bounds, ImportOptions } from "davit";

/** Splits as a shell does: at spaces, but for those in quotes or after a backslash. */
function words(text: string): string[] {
  const piece = /"((?:[^"\\]|\\.)*)"|'([^']*)'|\\(.)|([^\s"'\\]+)/g;
  if (text.replace(piece, "").trim()) throw new Error("the options have a quote that is not closed");
  const unquoted = (_: string, double?: string, ...others: (string | undefined)[]) =>
    double?.replace(/\\(["\\$`])/g, "$1") ?? others.find((other) => other !== undefined) ?? "";
  return (text.match(new RegExp(`(?:${piece.source})(?:${piece.source})*`, "g")) ?? []).map((word) =>
    word.replace(piece, unquoted),
  );
}

export function parseOptions(text: string): ImportOptions {
  const entries: string[] = [];
  const [dims, shapes] = [new Map<string, number | number[] | Bounds>(), new Map<string, number[]>()];
  const left = words(text).flatMap((word) => /^(--\w+)=(.*)/.exec(word)?.slice(1) ?? word);
  while (left.length > 0) {
    const [flag, value = ""] = left.splice(0, 2);
    const [, name = "", extents = ""] = /^(.+)=([^=]+)$/.exec(value) ?? [];
    const numbers = extents.match(/\d+/g)?.map(Number) ?? [];
    const [first = 0, second] = numbers;
    if (flag === "--entry" && value) entries.push(value);
    else if (flag === "--shape" && /^\d+(x\d+)*$/.test(extents)) shapes.set(name, numbers);
    else if (flag === "--dim" && /^\d+(,\d+)*$/.test(extents)) dims.set(name, second === undefined ? first : numbers);
    else if (flag === "--dim" && /^\d+\.\.\d+$/.test(extents)) dims.set(name, { min: first, max: second });
    else {
      const forms = "--entry NAME, --dim NAME=4, --dim NAME=2,4, --dim NAME=1..8 or --shape INPUT=2x3";
      throw new Error(`\`${`${flag} ${value}`.trim()}\` is not ${forms}`);
    }
  }
  return { entries, dims: Object.fromEntries(dims), shapes: Object.fromEntries(shapes) };
}

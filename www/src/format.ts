/** Spells types, times and counts. */

import type { Port } from "davit";

/** An open extent shows as its name, as it does in the stages. */
export function typeName({ dtype, shape, open = [] }: Pick<Port, "shape" | "open"> & { dtype: string }): string {
  const extents: (number | string)[] = [...shape];
  for (const { axis, name } of open) extents[axis] = `{${name}}`;
  return [...extents, dtype].join("x");
}

export function duration(milliseconds: number): string {
  if (milliseconds === 0) return "< 1 µs";
  const round = (value: number) => Number(value.toPrecision(3));
  if (milliseconds >= 1000) return `${round(milliseconds / 1000)} s`;
  return milliseconds >= 1 ? `${round(milliseconds)} ms` : `${round(milliseconds * 1000)} µs`;
}

export function count(amount: number, one: string, many = `${one}s`): string {
  return `${amount.toLocaleString("en")} ${amount === 1 ? one : many}`;
}

/** Finds the op that a line of StableHLO belongs to, and the ops that took it in if it has no code of its own. */

export const INVITATION = "Pick an op to follow it";

const START = /^\s*(%[^=(]*=|"?[a-z_]+\.[a-z_]+\b|return\b|call\b)/;

/** The line on which the op begins that has this one. Lines count from 1. */
function opening(lines: readonly string[], line: number): number | undefined {
  const text = lines[line - 1] ?? "";
  if (/^\s*(\/\/|[!#]\w+ =|$)/.test(text)) return undefined;
  // The lines of an op's regions are indented further than its own.
  const indent = text.search(/\S/);
  for (let at = line; at > 0; at--) {
    const above = lines[at - 1] ?? "";
    if (START.test(above) && above.search(/\S/) <= indent) return /^\s*func\.func/.test(above) ? undefined : at;
  }
  return undefined;
}

/** The ops of the same function that read the result of the one on this line. */
function readers(lines: readonly string[], line: number): number[] {
  const [name, found]: [string | undefined, number[]] = [/^\s*(%[\w.$-]+)/.exec(lines[line - 1] ?? "")?.[1], []];
  for (let at = line + 1; name && at <= lines.length && !/^\s*func\.func/.test(lines[at - 1] ?? ""); at++) {
    const text = lines[at - 1] ?? "";
    if (text.includes(name) && text.match(/%[\w.$-]+/g)?.includes(name)) found.push(opening(lines, at) ?? at);
  }
  return found;
}

/** Past so many ops with no code, the search for one that has some gives up. */
const MOST_FOLLOWED = 64;

/** The lines whose code stands for the op at a line, and a few words on why they do. */
export function follow(lines: readonly string[], line: number, hasCode: (line: number) => boolean) {
  const op = hasCode(line) ? line : opening(lines, line);
  if (op === undefined) return { origins: [], fate: INVITATION };
  if (hasCode(op)) return { origins: [op], fate: op === line ? "Following this op" : `Part of line ${op}` };
  const followed = new Set([op]);
  for (const one of followed) {
    if (!hasCode(one) && followed.size < MOST_FOLLOWED) for (const reader of readers(lines, one)) followed.add(reader);
  }
  const hosts = [...followed].filter(hasCode).sort((a, b) => a - b);
  const places = hosts.slice(0, 3).join(", ") + (hosts.length > 3 ? ", …" : "");
  const fate = hosts.length > 0 ? `Folded into ${hosts.length > 1 ? "lines" : "line"} ${places}` : "Needs no code";
  return { origins: [op, ...hosts], fate };
}

/** What this JavaScript engine offers. */

import { DavitError, ensure } from "./error.js";

/** `wasm` is the best WebAssembly that the engine takes. */
export type Target = "wasm" | "wasm-simd" | "wasm-relaxed" | "webgpu";

/** @internal */
export interface Builtins {
  "node:fs": typeof import("node:fs");
  "node:os": typeof import("node:os");
  "node:path": typeof import("node:path");
  "node:url": typeof import("node:url");
  "node:worker_threads": typeof import("node:worker_threads");
  "node:zlib": typeof import("node:zlib");
}

/** What may be missing from `globalThis`, whatever the type declarations say. */
interface Globals {
  process?: { getBuiltinModule?: <Name extends keyof Builtins>(name: Name) => Builtins[Name] };
  navigator?: { hardwareConcurrency?: number };
  crossOriginIsolated?: boolean;
}

const globals: Globals = globalThis;

/** One of Node's modules, if this is Node. It is no import, so a bundler has nothing to resolve. @internal */
export function builtin<Name extends keyof Builtins>(name: Name): Builtins[Name] | undefined {
  return globals.process?.getBuiltinModule?.(name);
}

export function cores(): number {
  return builtin("node:os")?.availableParallelism() ?? globals.navigator?.hardwareConcurrency ?? 1;
}

/** Why threads cannot share memory here, if they cannot. */
export function obstacleToThreads(): string | undefined {
  if (builtin("node:worker_threads")) return undefined;
  if (globals.crossOriginIsolated === false || typeof SharedArrayBuffer === "undefined") {
    return (
      "the page is not cross-origin isolated: serve it with the headers " +
      "`Cross-Origin-Opener-Policy: same-origin` and `Cross-Origin-Embedder-Policy: require-corp`"
    );
  }
  return typeof Worker === "undefined" ? "this context cannot start workers" : undefined;
}

/** Whether the engine accepts a function that applies these instructions to a vector. */
function validates(...instructions: number[]): boolean {
  const [header, v128] = [[0, 0x61, 0x73, 0x6d, 1, 0, 0, 0], 0x7b];
  const body = [0, 0x20, 0, ...instructions, 0x0b];
  const sections = [1, 6, 1, 0x60, 1, v128, 1, v128, 3, 2, 1, 0, 10, body.length + 2, 1, body.length, ...body];
  return WebAssembly.validate(new Uint8Array([...header, ...sections]));
}

/** Each target, best first, with an instruction that tells whether an engine has it. */
const PROBES = {
  "wasm-relaxed": [0x20, 0, 0x20, 0, 0xfd, 0x85, 0x02], // f32x4.relaxed_madd
  "wasm-simd": [0xfd, 0x4d], // v128.not
};

/** The targets that `wanted` allows and this engine runs, best first. Only loading tells if there is a GPU. */
export function runnableTargets(wanted: string): [string, ...string[]] {
  if (wanted === "webgpu") return [wanted];
  const allowed = Object.entries(PROBES).filter(([name]) => wanted === "wasm" || wanted === name);
  ensure(
    allowed.length > 0,
    `there is no target \`${wanted}\` here: choose from wasm, wasm-simd, wasm-relaxed, webgpu`,
  );
  const [best, ...others] = allowed.filter(([, probe]) => validates(...probe)).map(([name]) => name);
  if (best === undefined) throw new DavitError("unsupported", `this engine lacks the SIMD that ${wanted} needs`);
  return [best, ...others];
}

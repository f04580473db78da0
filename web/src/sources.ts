/** Reads a model and the files that go with it. */

import type { Core } from "./core.js";
import { DavitError } from "./runtime/error.js";
import { type Loadable, type ReadOptions, beside, read } from "./runtime/files.js";
import { Store } from "./runtime/store.js";

/** StableHLO text, an ONNX file, or a `.dvm` that holds the tensor program. A string is the text itself. */
export type Source = Loadable;

export interface SourceOptions extends ReadOptions {
  /** One or more `.safetensors` files. Each tensor binds, as a constant, the input of that name. */
  weights?: Loadable | readonly Loadable[] | undefined;
  /**
   * The files of an ONNX model's external data, by the names that the model gives them. If the source is a `URL`, those
   * that are not given are read from beside it.
   */
  externalData?: Readonly<Record<string, Loadable>> | undefined;
}

/** @internal */
export interface Sources {
  readonly model: Store;
  readonly external: Store[];
  readonly weights: Store[];
}

/** @internal */
export async function readSources(source: Source, options: SourceOptions, core: Promise<Core>): Promise<Sources> {
  const model = typeof source === "string" ? text(source) : await read(source, "the source", options);
  const [given, sources]: [Map<string, Loadable>, Sources] = [
    new Map(Object.entries(options.externalData ?? {})),
    { model, external: [], weights: [] },
  ];
  if (source instanceof URL && /^(https?|file):$/.test(source.protocol)) {
    const absent = (await core).survey(model).files.filter((name) => !given.has(name));
    for (const name of absent) given.set(name, await beside(source, name));
  }
  for (const [name, file] of given) sources.external.push(await read(file, name, options, true));
  const weights = [options.weights ?? []].flat();
  for (const [n, file] of weights.entries()) {
    sources.weights.push(await read(file, weights.length > 1 ? `weights[${n}]` : "`weights`", options));
  }
  return sources;
}

/** A program may come from anyone, so a string is never taken for the address of a file. */
function text(source: string): Store {
  if (!/^(\w+:\/\/\S+|[^\n{%@]*\.(onnx|mlir|dvm)([?#]\S*)?)$/i.test(source)) {
    return new Store("the source", new TextEncoder().encode(source));
  }
  const help = `pass the file's bytes, or its address as in \`new URL(${JSON.stringify(source)}, import.meta.url)\``;
  throw new DavitError("invalid", "the source is the name of a file, and a string must be the program itself", {
    help,
  });
}

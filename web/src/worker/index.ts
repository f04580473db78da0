/** `compile` and `load`, for a model that is read, compiled and run in a worker, so that the page never blocks. */

import type { CompileOptions } from "../index.js";
import { locate } from "../modules.js";
import { DavitError, messageOf } from "../runtime/error.js";
import { type Loadable, abortable, addressOf, respond } from "../runtime/files.js";
import type { LoadOptions } from "../runtime/model.js";
import { kindOf } from "../runtime/tensor.js";
import type { Source } from "../sources.js";
import { Link } from "./link.js";
import { WorkerModel } from "./model.js";

export { DavitError } from "../runtime/error.js";
export type { WorkerInputs, WorkerModel, WorkerResident } from "./model.js";

export function compile(source: Source, options: CompileOptions = {}): Promise<WorkerModel> {
  return open(false, source, options);
}

export function load(module: Loadable, options: LoadOptions = {}): Promise<WorkerModel> {
  return open(true, module, options);
}

/** A file in a form that can be posted. The worker has no address of its own, so it gets whole ones. */
async function posted<File>(file: File): Promise<File | string | Blob> {
  if (kindOf(file) !== "Response") return addressOf(file)?.href ?? file;
  try {
    return await (await respond(file as Response)).blob();
  } catch (error) {
    throw new DavitError("invalid", `cannot read ${(file as Response).url || "the response"}: ${messageOf(error)}`);
  }
}

async function open(isModule: boolean, file: Loadable, { signal, onProgress, ...options }: CompileOptions) {
  const link = new Link(onProgress);
  const opening = async () => {
    const external = Object.entries(options.externalData ?? {});
    const sent = {
      ...options,
      compiler: await posted(locate("compiler", options)),
      shaderEmitter: await posted(locate("shaderEmitter", options)),
      weights: await Promise.all([options.weights ?? []].flat().map(posted)),
      externalData: Object.fromEntries(
        await Promise.all(external.map(async ([name, file]) => [name, await posted(file)] as const)),
      ),
    };
    const isText = !isModule && typeof file === "string";
    return link.ask("open", isModule, isText ? file : await posted(file), !isText && !!addressOf(file), sent);
  };
  try {
    return new WorkerModel(link, await abortable(opening(), signal));
  } catch (error) {
    link.close();
    throw error;
  }
}

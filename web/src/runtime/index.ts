/** Loads and runs compiled modules. It does not contain the compiler. */

import { openModule } from "./dvm.js";
import { loadError } from "./error.js";
import { type Loadable, read } from "./files.js";
import { type LoadOptions, Model } from "./model.js";

export type { Keep } from "./call.js";
export type { Entry, Inputs, OpenAxis, Port } from "./entries.js";
export { DavitError, type Diagnostic, type Fault, type Location } from "./error.js";
export type { Loadable, Progress } from "./files.js";
export { type Dispatch, type LoadOptions, Model, type RunOptions } from "./model.js";
export type { Target } from "./platform.js";
export { Resident } from "./resident.js";
export { ARRAYS, type Bytes, type DType, type Input, type Tensor, type TensorData, type Upload } from "./tensor.js";

/** Opens a `.dvm`, from `Model.save` or from `davit compile`. */
export async function load(module: Loadable, options: LoadOptions = {}): Promise<Model> {
  const file = await read(module, "the module", options);
  try {
    return await Model.start(openModule(file, options.target), options);
  } catch (error) {
    options.signal?.throwIfAborted();
    throw loadError(error);
  } finally {
    if (file.isStreamed) file.close();
  }
}

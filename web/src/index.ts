/** Davit's compiler and runtime. `davit/runtime` has the runtime alone. */

import { type ImportOptions, Program } from "./program.js";
import type { LoadOptions, Model } from "./runtime/model.js";
import type { Source } from "./sources.js";

export * from "./runtime/index.js";
export { type Bounds, type ImportOptions, Program } from "./program.js";
export type { Source } from "./sources.js";
export { type Line, type Stage, STAGES } from "./stages.js";

export type CompileOptions = ImportOptions & LoadOptions;

/** Compiles a model, and makes it ready to run. The dimensions that the options leave open may differ in each call. */
export function compile(source: Source, options: CompileOptions = {}): Promise<Model> {
  return Program.compile(source, options);
}

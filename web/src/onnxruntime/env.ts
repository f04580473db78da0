/** The settings of all sessions, under the names that ONNX Runtime gives them. */

import type { ModuleOptions } from "../modules.js";

export interface Env {
  /** At `info` and `verbose`, a session prints its model's notes. */
  logLevel: "verbose" | "info" | "warning" | "error" | "fatal";
  /** It never has `web`, since transformers.js would then fetch ONNX Runtime's own WebAssembly. */
  readonly versions: Readonly<Record<string, string>>;
  /** The other settings, such as `wasmPaths`, concern ONNX Runtime's own files, and have no effect. */
  readonly wasm: {
    /** 0 is the default: one for each core, up to 8. */
    numThreads?: number | undefined;
    /** Whether sessions are made and run in a worker. */
    proxy?: boolean | undefined;
    [setting: string]: unknown;
  };
  /** Programs may assign to it, to no effect. */
  readonly webgpu: Record<string, unknown>;
  /** Where Davit's own files are, under a bundler that does not copy them. */
  readonly davit: ModuleOptions;
}

export const env: Env = { logLevel: "warning", versions: {}, wasm: {}, webgpu: {}, davit: {} };

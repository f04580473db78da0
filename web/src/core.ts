/** Starts instances of the compiler core, and turns their failures into errors that say what happened. */

import { type Bindings, bind } from "#bindings";
import { bind as bindShaders } from "#shaders";
import { type ModuleName, type ModuleOptions, locate, missing } from "./modules.js";
import { DavitError, type Diagnostic, messageOf } from "./runtime/error.js";
import { type Loadable, read, respond } from "./runtime/files.js";
import type { Store } from "./runtime/store.js";

/** The modules that have been asked for, by their address or else by the object that holds them. */
const modules = new Map<unknown, Promise<WebAssembly.Module>>();

async function compileModule(file: Loadable | WebAssembly.Module): Promise<WebAssembly.Module> {
  if (file instanceof WebAssembly.Module) return file;
  const response = file instanceof URL && file.protocol !== "file:" ? await respond(file) : undefined;
  if (response?.headers.get("content-type") === "application/wasm") return WebAssembly.compileStreaming(response);
  const store = await read(response ?? file, "it");
  return WebAssembly.compile(store.copy(0, store.length));
}

/** A new instance. */
async function start<T>(name: ModuleName, options: ModuleOptions, bind: (module: WebAssembly.Module) => Promise<T>) {
  const file = locate(name, options);
  if (!file) throw missing(name, "this bundle does not know its own address");
  const [key, place] = file instanceof URL ? [file.href, ` at ${file.href.slice(0, 300)}`] : [file, ""];
  const compiled = modules.get(key) ?? compileModule(file);
  modules.set(key, compiled);
  try {
    return await bind(await compiled);
  } catch (error) {
    if (error instanceof RangeError) throw new DavitError("limit", `out of memory: cannot start: ${error.message}`);
    modules.delete(key);
    throw missing(name, error instanceof DavitError ? error.diagnostic.message : messageOf(error) + place);
  }
}

/** What turns kernels into WGSL. Nothing fetches it until this is called. */
export async function startShaderEmitter(options: ModuleOptions): Promise<(kernels: Uint8Array) => Uint8Array> {
  const emitter = await start("shaderEmitter", options, bindShaders);
  return (kernels) => emitter.emit(kernels);
}

function isDiagnostic(thrown: unknown): thrown is Diagnostic {
  return typeof thrown === "object" && thrown !== null && "fault" in thrown;
}

/** One instance, with a memory of its own. */
export class Core {
  #panic: string | undefined;
  /** After a trap the instance's memory means nothing, so every later call fails the same way. */
  #crash: DavitError | undefined;

  private constructor(readonly bindings: Bindings) {
    bindings.onPanic((message) => (this.#panic = message));
  }

  static async start(options: ModuleOptions): Promise<Core> {
    return new Core(await start("compiler", options, bind));
  }

  /** What an ONNX file names. Any other names nothing, and importing says what is wrong with a damaged one. */
  survey(model: Store): { files: string[]; dimensions: string[] } {
    try {
      const [files, dimensions] = this.guard(() => this.bindings.survey(model));
      return { files, dimensions };
    } catch {
      return { files: [], dimensions: [] };
    }
  }

  guard<T>(call: () => T): T {
    if (this.#crash) throw this.#crash;
    try {
      return call();
    } catch (thrown) {
      if (isDiagnostic(thrown)) throw new DavitError(thrown.fault, thrown.message, thrown);
      this.#crash = this.#explain(thrown);
      throw this.#crash;
    }
  }

  #explain(thrown: unknown): DavitError {
    const message = messageOf(thrown);
    if (this.#panic !== undefined) return new DavitError("bug", `the compiler ${this.#panic}`);
    if (/stack|recursion/i.test(message)) return new DavitError("limit", "the model nests too deeply for this engine");
    // Rust aborts without a panic only when an allocation fails.
    if (thrown instanceof RangeError || /unreachable/i.test(message)) {
      return new DavitError("limit", "out of memory while compiling");
    }
    return new DavitError("bug", `the compiler failed: ${message}`);
  }
}

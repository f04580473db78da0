/** Finds the package's two WebAssembly files. */

import { DavitError } from "./runtime/error.js";
import { type Loadable, addressOf } from "./runtime/files.js";

export interface ModuleOptions {
  /** The package's `compiler.wasm`. By default it is beside the script, where Vite and webpack put it too. */
  compiler?: Loadable | WebAssembly.Module | undefined;
  /** The package's `shaders.wasm`, which only `webgpu` needs. By default it is beside `compiler`, or the script. */
  shaderEmitter?: Loadable | WebAssembly.Module | undefined;
}

/** @internal */
export type ModuleName = keyof ModuleOptions;

/** Bundlers know the spelling `new URL("./FILE", import.meta.url)`, and copy the file. */
const FILES: Record<ModuleName, [name: string, address: () => URL]> = {
  compiler: ["compiler.wasm", () => new URL("./compiler.wasm", import.meta.url)],
  shaderEmitter: ["shaders.wasm", () => new URL("./shaders.wasm", import.meta.url)],
};

/** The file as it is given, or its address. A bundle that is no module does not know its own. @internal */
export function locate(name: ModuleName, options: ModuleOptions): Loadable | WebAssembly.Module | undefined {
  const [given, [file, ownAddress]] = [options[name], FILES[name]];
  if (given !== undefined) return addressOf(given) ?? given;
  try {
    const compiler = addressOf(options.compiler);
    return compiler ? new URL(file, compiler) : ownAddress();
  } catch {
    return undefined;
  }
}

/** @internal */
export function missing(name: ModuleName, reason: string): DavitError {
  const [file] = FILES[name];
  const help =
    `copy node_modules/davit/${file} to where the program can read it, and give its URL or bytes as the option ` +
    `\`${name}\`, or as \`env.davit.${name}\` in davit/onnxruntime`;
  return new DavitError("invalid", `cannot load ${file}: ${reason}`, { help });
}

// The modules that `build.ts` generates.

/** What `web/compiler` exports, through wasm-bindgen. */
declare module "#bindings" {
  type Signature = import("./runtime/manifest.js").Signature;
  type Outline = import("./runtime/manifest.js").Outline;
  type Store = import("./runtime/store.js").Store;
  type Variant = import("./runtime/manifest.js").Variant<null>;

  export interface Options {
    externalFiles: number;
    entries: readonly string[];
    shapes: [string, readonly number[]][];
    dims: [string, readonly number[]][];
    bounds: [name: string, min: number, max: number][];
    maySpecialize: boolean;
    checkIndices: boolean;
    signedBytes: boolean | undefined;
  }

  export type Compiled = [Signature[], constantBytes: number[], Variant, executable: Uint8Array<ArrayBuffer>];

  export interface Compilation {
    emitShadersWith(emit: (kernels: Uint8Array) => Uint8Array): void;
    summary(): [signatures: Outline[], notes: string[]];
    compile(target: string): Compiled | undefined;
    specialize(target: string, entry: string, shapes: number[][], stateBytes: number): Compiled;
    expectConstants(): void;
    constant(number: number, into: Uint8Array): void;
    text(target: string, stage: string): string;
    dependencies(target: string): number[][][];
    save(target: string, put: (piece: Uint8Array) => void): void;
  }

  export interface Bindings {
    Compilation: new (files: Store[], options: Options) => Compilation;
    survey(model: Store): [files: string[], dimensions: string[]];
    onPanic(report: (message: string) => void): void;
  }

  /** Makes a new instance. */
  export function bind(module: WebAssembly.Module): Promise<Bindings>;
}

/** What `web/shaders` exports. */
declare module "#shaders" {
  export function bind(module: WebAssembly.Module): Promise<{ emit(kernels: Uint8Array): Uint8Array }>;
}

/** `runtime/worker.ts` as one script, so that no bundler has a second file to find. */
declare module "#worker" {
  const script: string;
  export default script;
}

/** `worker/host.ts` as one script. */
declare module "#host" {
  const script: string;
  export default script;
}

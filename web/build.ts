/** `node web/build.ts FOLDER [--release]` writes the npm package, unpacked. A release is held to its size limits. */

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { gzipSync } from "node:zlib";

import { type BuildOptions, type Plugin, build } from "esbuild";

/** Gzipped bytes, for all that each entry or option makes a browser fetch. */
const LIMITS = [
  { entry: "davit", files: ["index.js", "shared.js", "compiler.wasm"], most: 1_250_000 },
  { entry: "davit/runtime", files: ["runtime.js", "shared.js"], most: 30_000 },
  { entry: "the target webgpu", files: ["shaders.wasm"], most: 300_000 },
];

const web = import.meta.dirname;
const root = join(web, "..");
const { positionals, values } = parseArgs({ allowPositionals: true, options: { release: { type: "boolean" } } });
if (positionals[0] === undefined) throw new Error("usage: node web/build.ts FOLDER [--release]");
const folder = resolve(positionals[0]);

function run(command: string, ...args: string[]): void {
  execFileSync(command, args, { cwd: root, stdio: "inherit" });
}

/** Builds `web/compiler` and `web/shaders`, and returns the folder with their wasm and their JavaScript. */
function buildCore(): string {
  const folders = resolve(root, process.env.CARGO_TARGET_DIR ?? "target");
  const within = (name: string) => ["--quiet", "--target-dir", join(folders, name)];
  const [profile, subfolder] = values.release ? ["web", "web"] : ["dev", "debug"];
  const triple = "wasm32-unknown-unknown";
  const built = join(folders, "core", triple, subfolder);
  // The command's own build of the core is in this folder too, so the two share their crates.
  const packages = ["-p", "davit-web", "-p", "davit-web-shaders"];
  run("cargo", "build", ...within("core"), ...packages, "--target", triple, "--profile", profile);
  for (const [name, file] of Object.entries({ compiler: "davit_web.wasm", shaders: "davit_web_shaders.wasm" })) {
    run("cargo", "run", ...within("bindgen"), "-p", "davit-bindgen", join(built, file), join(built, "bound"), name);
  }
  return join(built, "bound");
}

/** wasm-bindgen's script keeps its instance in a variable of its own, so each run of it gives a separate one. */
function bindings(script: string): string {
  return `export async function bind(module) {
    const document = undefined;
    ${script}
    await wasm_bindgen({ module_or_path: module });
    return wasm_bindgen;
  }`;
}

/** Supplies the modules that `src/generated.d.ts` declares. */
function generated(modules: Record<string, string>): Plugin {
  return {
    name: "generated",
    setup(builder) {
      builder.onResolve({ filter: /^#/ }, ({ path }) => ({ path, namespace: "generated" }));
      builder.onLoad({ filter: /^#/, namespace: "generated" }, ({ path }) => ({ contents: modules[path] ?? "" }));
    },
  };
}

async function bundle(core: string): Promise<void> {
  const common = { absWorkingDir: join(web, "src"), bundle: true, target: "es2022" } satisfies BuildOptions;
  const worker = await build({ ...common, entryPoints: ["runtime/worker.ts"], minify: true, write: false });
  const modules = {
    "#bindings": bindings(readFileSync(join(core, "compiler.js"), "utf8")),
    "#shaders": bindings(readFileSync(join(core, "shaders.js"), "utf8")),
    "#worker": `export default ${JSON.stringify(worker.outputFiles[0]?.text)}`,
  };
  await build({
    ...common,
    entryPoints: { index: "index.ts", runtime: "runtime/index.ts" },
    outdir: folder,
    format: "esm",
    splitting: true,
    chunkNames: "shared",
    plugins: [generated(modules)],
  });
}

function checkSizes(): void {
  for (const { entry, files, most } of LIMITS) {
    const bytes = files.reduce((sum, file) => sum + gzipSync(readFileSync(join(folder, file))).length, 0);
    console.log(`${entry}: ${bytes} bytes gzipped`);
    if (bytes > most) throw new Error(`${entry} is over its limit of ${most} bytes`);
  }
}

const core = buildCore();
mkdirSync(folder, { recursive: true });
rmSync(join(folder, "types"), { recursive: true, force: true });
await bundle(core);
run("node_modules/.bin/tsc", "--project", join(web, "tsconfig.types.json"), "--outDir", join(folder, "types"));
for (const name of ["compiler", "shaders"]) copyFileSync(join(core, `${name}_bg.wasm`), join(folder, `${name}.wasm`));
copyFileSync(join(web, "package.json"), join(folder, "package.json"));
copyFileSync(join(root, "docs/web.md"), join(folder, "README.md"));
copyFileSync(join(root, "LICENSE"), join(folder, "LICENSE"));
if (values.release) checkSizes();

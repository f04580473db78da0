/** `node web/build.ts FOLDER [--release]` writes the npm package, unpacked. A release is held to its size limits. */

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { gzipSync } from "node:zlib";

import { type BuildOptions, type Metafile, type Plugin, build } from "esbuild";

/** Gzipped bytes, for all that each entry or option makes a browser fetch: these files, and the scripts they import. */
const LIMITS = [
  { entry: "davit", files: ["index.js", "compiler.wasm"], most: 1_250_000 },
  { entry: "davit/runtime", files: ["runtime.js"], most: 30_000 },
  { entry: "davit/worker", files: ["worker.js", "compiler.wasm"], most: 1_250_000 },
  { entry: "davit/onnxruntime", files: ["onnxruntime.js", "compiler.wasm"], most: 1_250_000 },
  { entry: "the option env.wasm.proxy", files: ["worker.js"], most: 60_000 },
  { entry: "the target webgpu", files: ["shaders.wasm"], most: 300_000 },
];

/** An override in `package.json` installs the whole package under ONNX Runtime's name, so `.` has its values too. */
const MAIN = `export * from "./index.js";
export { InferenceSession, Tensor, default, env } from "./onnxruntime.js";
`;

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

/** Writes the scripts, and returns what each imports. */
async function bundle(core: string): Promise<Metafile> {
  const modules: Record<string, string> = {
    "#bindings": bindings(readFileSync(join(core, "compiler.js"), "utf8")),
    "#shaders": bindings(readFileSync(join(core, "shaders.js"), "utf8")),
  };
  const common = {
    absWorkingDir: join(web, "src"),
    bundle: true,
    minify: true,
    // Node prints the whole line that an uncaught error comes from.
    lineLimit: 160,
    target: "es2022",
    plugins: [generated(modules)],
  } satisfies BuildOptions;
  for (const [name, file] of Object.entries({ "#worker": "runtime/worker.ts", "#host": "worker/host.ts" })) {
    const define = { "import.meta.url": '""' };
    const script = await build({ ...common, entryPoints: [file], define, write: false });
    modules[name] = `export default ${JSON.stringify(script.outputFiles[0]?.text)}`;
  }
  await build({
    ...common,
    entryPoints: ["global.ts"],
    outdir: folder,
    globalName: "davit",
    define: { "import.meta.url": "davitScript" },
    banner: { js: "{const davitScript = globalThis.document?.currentScript?.src;" },
    footer: { js: "}" },
  });
  writeFileSync(join(folder, "main.js"), MAIN);
  const entries = ["runtime", "worker", "onnxruntime"].map((name) => ({ in: `${name}/index.ts`, out: name }));
  const entryPoints = [{ in: "index.ts", out: "index" }, ...entries];
  return (await build({ ...common, entryPoints, outdir: folder, format: "esm", splitting: true, metafile: true }))
    .metafile;
}

function checkSizes({ outputs }: Metafile): void {
  const imports = new Map(Object.entries(outputs).map(([path, output]) => [basename(path), output.imports]));
  for (const { entry, files, most } of LIMITS) {
    const fetched = new Set(files);
    for (const file of fetched) {
      for (const { path, kind } of imports.get(file) ?? []) if (kind !== "dynamic-import") fetched.add(basename(path));
    }
    const bytes = [...fetched].reduce((sum, file) => sum + gzipSync(readFileSync(join(folder, file))).length, 0);
    console.log(`${entry}: ${bytes} bytes gzipped`);
    if (bytes > most) throw new Error(`${entry} is over its limit of ${most} bytes`);
  }
}

const core = buildCore();
mkdirSync(folder, { recursive: true });
for (const name of readdirSync(folder).filter((name) => /^(types|shared\.js|chunk-\w+\.js)$/.test(name))) {
  rmSync(join(folder, name), { recursive: true });
}
const scripts = await bundle(core);
run("node_modules/.bin/tsc", "--project", join(web, "tsconfig.types.json"), "--outDir", join(folder, "types"));
for (const name of ["compiler", "shaders"]) copyFileSync(join(core, `${name}_bg.wasm`), join(folder, `${name}.wasm`));
copyFileSync(join(web, "package.json"), join(folder, "package.json"));
copyFileSync(join(root, "docs/web.md"), join(folder, "README.md"));
copyFileSync(join(root, "LICENSE"), join(folder, "LICENSE"));
if (values.release) checkSizes(scripts);

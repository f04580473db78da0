/** The packed package, installed in an empty folder, in each place where people use it. */

import assert from "node:assert/strict";
import { copyFileSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import { type BuildOptions, buildSync } from "esbuild";
import { build } from "vite";
import webpack from "webpack";

import { COLLATZ, LAYERS, SIZE, SUMS, layers, matrix, weights } from "./models.ts";
import * as onnx from "./onnx.ts";
import {
  ISOLATION,
  PACKAGE,
  fill,
  fixture,
  launchChromium,
  launchFirefox,
  logged,
  output,
  required,
  scratch,
  serve,
} from "./support.ts";

const folder = scratch();
const write = (name: string, content: string | Uint8Array) => {
  fill(folder, { [name]: content });
};
write("package.json", '{ "type": "module" }');
const tarball = output(folder, "npm", "pack", "--silent", PACKAGE).trim();
output(folder, "npm", "install", "--offline", "--no-audit", "--cache", scratch(), `./${tarball}`);

const [browser, firefox] = await Promise.all([launchChromium(), launchFirefox()]);
after(() => Promise.all([browser.close(), firefox.close()]));

const sum = layers(new Float32Array(SIZE * SIZE).fill(1)).reduce((total, value) => total + value);

/** A module that compiles, saves, loads and runs a model, and exports what happened. */
function script(compiler: string, runtime: string): string {
  return `
    import { compile } from "${compiler}";
    import { load } from "${runtime}";

    export async function report(compiler) {
      const weights = Uint8Array.from(atob("${Buffer.from(weights()).toString("base64")}"), (c) => c.charCodeAt(0));
      const compiled = await compile(${JSON.stringify(LAYERS)}, { weights, threads: 1, compiler });
      const model = await load(new Blob([await compiled.save()]), { threads: 2 });
      const [y] = await model.run([{ data: new Float32Array(${SIZE * SIZE}).fill(1) }]);
      const { target, threads, threadsReason: reason } = model;
      return JSON.stringify({ sum: y.data.reduce((total, value) => total + value), target, threads, reason });
    }`;
}

write("bare.js", script("davit", "davit/runtime"));
write("apart.js", script("davit/worker", "davit/worker"));
write("plain.js", script("./node_modules/davit/index.js", "./node_modules/davit/runtime.js"));

function page(name: string, code: string): void {
  write(name, `<!doctype html><link rel="icon" href="data:,"><script type="module">${code}</script>`);
}

const visit = (url: string) => logged(browser, url);

const THREADED = { sum, target: "wasm-relaxed", threads: 2 };

test("the first version's program runs, on its model and on its module", () => {
  write("program.js", readFileSync(fixture("program.js")));
  for (const file of ["model.mlir", "wasm.dvm"]) {
    assert.equal(output(folder, process.execPath, "program.js", fixture(file)), "sum 22,1.5,49,9\n");
  }
});

test("Node runs it, and exits though the model is not disposed of", () => {
  const oldest = required("DAVIT_OLDEST_NODE");
  assert.match(output(folder, oldest, "--version"), /^v20\./);
  for (const file of ["bare.js", "apart.js"]) {
    write("main.js", `import { report } from "./${file}"; console.log(await report());`);
    assert.deepEqual(JSON.parse(output(folder, process.execPath, "main.js")), THREADED);
    assert.deepEqual(JSON.parse(output(folder, oldest, "main.js")), { ...THREADED, target: "wasm-simd" });
  }
});

test("a plain module script runs it, and says why it has no threads", async () => {
  page("plain.html", 'import { report } from "./plain.js"; console.log(await report());');
  assert.deepEqual(await visit((await serve(folder, ISOLATION)) + "plain.html"), THREADED);
  const refusals: [Record<string, string>, RegExp][] = [
    [{}, /not cross-origin isolated/],
    [{ ...ISOLATION, "Content-Security-Policy": "worker-src 'none'" }, /a worker could not start/],
  ];
  for (const [headers, why] of refusals) {
    const { reason, ...rest } = await visit((await serve(folder, headers)) + "plain.html");
    assert.deepEqual(rest, { ...THREADED, threads: 1 });
    assert.match(String(reason), why);
  }
});

test("a page is told a model's dimensions, keeps a result, and is told not to pass a file's name", async () => {
  write("named.onnx", onnx.product(SIZE, ["batch size", SIZE], matrix(2)));
  page(
    "named.html",
    `import { compile } from "./node_modules/davit/index.js";
    const { help } = await compile("./named.onnx").catch((error) => error.diagnostic);
    const name = (await compile(new URL("named.onnx", location))).inputs[0].open[0].name;
    const x = { data: Int32Array.of(1, 2), shape: [2] };
    const results = await (await compile(${JSON.stringify(SUMS)})).run([x, x], { keep: [1] });
    console.log(JSON.stringify({ help, name, read: results.map((result) => "data" in result) }));`,
  );
  const { help, ...rest } = await visit((await serve(folder, ISOLATION)) + "named.html");
  assert.match(String(help), /pass the file's bytes/);
  assert.deepEqual(rest, { name: "batch size", read: [true, false] });
});

test("a Vite build runs it, on the page and in a worker", async () => {
  write("worker.js", 'import { report } from "./bare.js"; report().then((text) => postMessage(text));');
  page(
    "index.html",
    `import { report } from "./bare.js";
    const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    worker.onmessage = async ({ data }) => console.log(\`{ "worker": \${data}, "page": \${await report()} }\`);`,
  );
  await build({ root: folder, configFile: false, logLevel: "error" });
  assert.deepEqual(await visit(await serve(join(folder, "dist"), ISOLATION)), { worker: THREADED, page: THREADED });
});

test("a classic script runs it from addresses, on the page and in a worker, in Chromium and Firefox", async () => {
  fill(folder, { "layers.mlir": LAYERS, "layers.safetensors": weights(), "collatz.mlir": COLLATZ });
  write(
    "classic.html",
    `<!doctype html><link rel="icon" href="data:,"><script src="node_modules/davit/global.js"></script><script>
    async function report({ compile }) {
      const model = await compile(new URL("layers.mlir", location), { weights: "layers.safetensors", threads: 2 });
      const [y] = await model.run([{ data: new Float32Array(${SIZE * SIZE}).fill(1) }]);
      return { sum: y.data.reduce((total, value) => total + value), target: model.target, threads: model.threads };
    }
    async function endless() {
      const model = await davit.worker.compile(await fetch("collatz.mlir").then((answer) => answer.text()).then(
        (text) => text.replace("compare GT", "compare GE")));
      const call = model.run([{ data: BigInt64Array.of(1n) }]);
      setTimeout(() => model.dispose(), 50);
      return call.catch((error) => error.message);
    }
    (async () => console.log(JSON.stringify([await report(davit), await report(davit.worker), await endless()])))();
    </script>`,
  );
  const url = (await serve(folder, ISOLATION)) + "classic.html";
  for (const engine of [browser, firefox]) {
    assert.deepEqual(await logged(engine, url), [THREADED, THREADED, "the model has been disposed of"]);
  }
});

test("a webpack build runs it, on the page and in a worker", async () => {
  write(
    "both.js",
    `import * as page from "./bare.js"; import * as apart from "./apart.js";
    console.log(\`[\${await page.report()}, \${await apart.report()}]\`);`,
  );
  const config = { mode: "production", context: folder, entry: "./both.js", performance: false } as const;
  const stats = await new Promise<webpack.Stats | undefined>((resolve) => {
    webpack({ ...config, output: { path: join(folder, "packed") } }, (_, stats) => {
      resolve(stats);
    });
  });
  assert.equal(stats?.toString("errors-warnings"), "webpack compiled successfully");
  write("packed/index.html", '<!doctype html><link rel="icon" href="data:,"><script src="main.js"></script>');
  assert.deepEqual(await visit(await serve(join(folder, "packed"), ISOLATION)), [THREADED, THREADED]);
});

test("an esbuild bundle says how to point to the compiler, and then runs", async () => {
  const url = await serve(folder, ISOLATION);
  const forms: (BuildOptions & { outfile: string })[] = [
    { format: "esm", outfile: "module.js" },
    { format: "iife", outfile: "classic.js" },
    { format: "esm", platform: "node", outfile: "node.mjs" },
    { format: "cjs", platform: "node", outfile: "node.cjs" },
  ];
  copyFileSync(join(PACKAGE, "compiler.wasm"), join(folder, "moved.wasm"));
  for (const form of forms) {
    const contents = `import * as page from "./bare.js"; import * as apart from "./apart.js";
      const moved = "${form.platform ? "" : "/"}moved.wasm";
      Promise.all([page.report().catch(String), apart.report().catch(String), page.report(moved), apart.report(moved)])
        .then((reports) => console.log(JSON.stringify(reports)));`;
    const outfile = join(folder, "bundled", form.outfile);
    buildSync({ ...form, stdin: { contents, resolveDir: folder }, bundle: true, outfile, logLevel: "error" });
    const type = form.format === "esm" ? "module" : "";
    write(
      "bundled/index.html",
      `<link rel="icon" href="data:,"><script type="${type}" src="${form.outfile}"></script>`,
    );
    const reports = (
      form.platform ? JSON.parse(output(folder, process.execPath, outfile)) : await visit(url + "bundled/")
    ) as string[];
    for (const refused of reports.splice(0, 2))
      assert.match(refused, /cannot load compiler.wasm.*the option `compiler`/);
    assert.deepEqual(reports, Array(2).fill(JSON.stringify(THREADED)), form.outfile);
  }
});

test("a bundle of the runtime leaves the compiler out", async () => {
  page("runtime.html", 'import { load } from "davit/runtime"; console.log(load);');
  const options = { outDir: "small", rolldownOptions: { input: join(folder, "runtime.html") } };
  await build({ root: folder, configFile: false, logLevel: "error", build: options });
  const [only = "", ...others] = readdirSync(join(folder, "small/assets"));
  assert.deepEqual(others, []);
  assert.doesNotMatch(readFileSync(join(folder, "small/assets", only), "utf8"), /wbindgen|wbg/);
});

test("its types check strictly, without Node's", () => {
  write(
    "typed.ts",
    `import { compile } from "davit";
    import { InferenceSession, Tensor } from "davit/onnxruntime";
    import { compile as inWorker } from "davit/worker";
    import type { Model } from "davit/runtime";
    const model: Model = await compile("", { dims: { batch: 1 } });
    const [y] = await model.run({ x: { data: new Float32Array(1) } });
    export const floats: Float32Array | undefined = y?.dtype === "f32" ? y.data : undefined;
    let cache = model.upload({ dtype: "f32", shape: [1] });
    const [logits, next] = await model.run([{ data: Int32Array.of(1) }, cache], { keep: [1] });
    cache = next;
    export const first: number | bigint | undefined = logits.data[0];
    const session = await InferenceSession.create("model.onnx", { executionProviders: ["wasm"] });
    export const ids: BigInt64Array = new Tensor("int64", [1, 2]).data;
    await session.run({ x: new Tensor(new Float32Array(1)) });
    (await inWorker(new Blob())).dispose();
    // @ts-expect-error: there is no such target.
    await compile("", { target: "cpu" });`,
  );
  const tsc = join(import.meta.dirname, "../../node_modules/.bin/tsc");
  assert.equal(output(folder, tsc, "--strict", "--noEmit", "--module", "nodenext", "typed.ts"), "");
});

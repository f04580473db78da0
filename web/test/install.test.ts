/** The packed package, installed in an empty folder, in each place where people use it. */

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";

import { build } from "vite";

import { LAYERS, SIZE, layers, weights } from "./models.ts";
import { ISOLATION, PACKAGE, fixture, launchChromium, output, required, scratch, serve } from "./support.ts";

const folder = scratch();
const write = (name: string, content: string | Uint8Array) => {
  writeFileSync(join(folder, name), content);
};
write("package.json", '{ "type": "module" }');
const tarball = output(folder, "npm", "pack", "--silent", PACKAGE).trim();
output(folder, "npm", "install", "--offline", "--no-audit", "--cache", scratch(), `./${tarball}`);

const browser = await launchChromium();
after(() => browser.close());

const sum = layers(new Float32Array(SIZE * SIZE).fill(1)).reduce((total, value) => total + value);

/** A module that compiles, saves, loads and runs a model, and exports what happened. */
function script(compiler: string, runtime: string): string {
  return `
    import { compile } from "${compiler}";
    import { load } from "${runtime}";

    export async function report() {
      const weights = Uint8Array.from(atob("${Buffer.from(weights()).toString("base64")}"), (c) => c.charCodeAt(0));
      const compiled = await compile(${JSON.stringify(LAYERS)}, { weights, threads: 1 });
      const model = await load(compiled.save(), { threads: 2 });
      const [y] = await model.run([{ data: new Float32Array(${SIZE * SIZE}).fill(1) }]);
      const { target, threads, threadsReason: reason } = model;
      return JSON.stringify({ sum: y.data.reduce((total, value) => total + value), target, threads, reason });
    }`;
}

write("bare.js", script("davit", "davit/runtime"));
write("plain.js", script("./node_modules/davit/index.js", "./node_modules/davit/runtime.js"));

function page(name: string, code: string): void {
  write(name, `<!doctype html><link rel="icon" href="data:,"><script type="module">${code}</script>`);
}

/** What a page logs first. */
async function visit(url: string): Promise<Record<string, unknown>> {
  const tab = await browser.newPage();
  const logged = new Promise<string>((resolve, reject) => {
    tab.on("pageerror", reject).on("console", (message) => {
      if (message.type() === "log") resolve(message.text());
    });
  });
  await tab.goto(url);
  return JSON.parse(await logged.finally(() => tab.close())) as Record<string, unknown>;
}

const THREADED = { sum, target: "wasm-relaxed", threads: 2 };

test("the first version's program runs, on its model and on its module", () => {
  write("program.js", readFileSync(fixture("program.js")));
  for (const file of ["model.mlir", "wasm.dvm"]) {
    assert.equal(output(folder, process.execPath, "program.js", fixture(file)), "sum 22,1.5,49,9\n");
  }
});

test("Node runs it, and exits though the model is not disposed of", () => {
  write("main.js", 'import { report } from "./bare.js"; console.log(await report());');
  assert.deepEqual(JSON.parse(output(folder, process.execPath, "main.js")), THREADED);
  const oldest = required("DAVIT_OLDEST_NODE");
  assert.match(output(folder, oldest, "--version"), /^v20\./);
  assert.deepEqual(JSON.parse(output(folder, oldest, "main.js")), { ...THREADED, target: "wasm-simd" });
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
    import type { Model } from "davit/runtime";
    const model: Model = await compile("", { dims: { batch: 1 } });
    const [y] = await model.run({ x: { data: new Float32Array(1) } });
    export const floats: Float32Array | undefined = y?.dtype === "f32" ? y.data : undefined;
    // @ts-expect-error: there is no such target.
    await compile("", { target: "cpu" });`,
  );
  const tsc = join(import.meta.dirname, "../../node_modules/.bin/tsc");
  assert.equal(output(folder, tsc, "--strict", "--noEmit", "--module", "nodenext", "typed.ts"), "");
});

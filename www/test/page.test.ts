/** The playground with a person's own programs and files. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { COLLATZ, LAYERS, SIZE, SUMS, layers, matrix, unary, weights } from "../../web/test/models.ts";
import { output, required, scratch, serve } from "../../web/test/support.ts";
import { npy } from "./npy.ts";
import { SITE, drop, page, press, printed, ready, settled, starting, text, visit, write } from "./support.ts";

const x = matrix(5);
const X = npy("<f4", [SIZE, SIZE], x);
const expected = layers(x);
/** The part of the result that the page prints. */
const CORNER = Array.from({ length: 6 }, (_, row) => [...expected.subarray(row * SIZE, row * SIZE + 12)]);

async function dropLayers(name = "layers.mlir"): Promise<void> {
  await drop({ [name]: LAYERS, "layers.safetensors": weights(), "x.npy": X });
  await ready();
}

async function enter(input: string, values: string): Promise<number[][]> {
  await page.getByLabel(`Values of ${input}`).fill(values);
  await ready();
  return printed();
}

await visit("#example=attention");

test("a syntax error is shown in its place, and goes when it is mended", async () => {
  await write(unary("negate", "3xf32").replace("%x : tensor", "%x : oops"));
  assert.equal(await settled(), "failed");
  assert.match(await text("#source-problem"), /^Line 2, column 30.*oops/s);
  assert.equal(await text(".cm-lintRange-error"), "oops");

  await press("Line 2, column 30");
  for (let left = "oops".length; left > 0; left--) await page.keyboard.press("Delete");
  await page.keyboard.type("tensor");
  await ready();
  assert.equal(await page.locator(".cm-lintRange-error, #source-problem *").count(), 0);
  assert.deepEqual(await enter("x", "[1, -2, 3.5]"), [[-1, 2, -3.5]]);
});

test("a bad input says which, and why, and shows no result", async () => {
  await write(unary("negate", "3xi8"));
  await ready();
  await page.getByLabel("Values of x").fill("1 2 300");
  assert.equal(await settled(), "failed");
  assert.equal(await text("#run-problem"), "input `x`: 300 does not fit in i8");
  assert.ok(await page.locator(".results").isHidden());
  await drop({ "wide.npy": X });
  assert.equal(await settled(), "failed");
  assert.equal(await text("#run-problem"), "input `x`, from wide.npy: it is 192x192xf32, and the model takes 3xi8");
  assert.deepEqual(await enter("x", "7"), [[-7, -7, -7]]);
});

test("minifloats and complex numbers are typed and shown as numbers", async () => {
  await write(unary("negate", "3xf8E4M3FN"));
  await ready();
  assert.deepEqual(await enter("x", "1.5 -448 0.3"), [[-1.5, 448, -0.3125]]);
  await write(unary("negate", "2xcomplex<f32>"));
  await ready();
  await enter("x", "1 2 -3 -4");
  assert.deepEqual((await text(".results pre")).split(/ +/), ["-1-2i", "3+4i"]);
});

test("a dropped model runs with its weights and input, on one thread or two", async () => {
  await dropLayers();
  assert.deepEqual(await page.locator(".port .name").allInnerTexts(), ["x", "result0"]);
  for (const threads of ["1 thread", "2 threads"]) {
    await page.getByLabel("Threads").selectOption(threads);
    await ready();
    assert.ok((await text("#summary")).endsWith(` · ${threads}`));
    assert.deepEqual(await printed(), CORNER);
  }
  await press("Remove layers.safetensors");
  await ready();
  assert.deepEqual(await page.locator(".port .name").allInnerTexts(), ["w", "v", "x", "result0"]);
});

test("an open model runs with no options, at the sizes that are typed or that a file has", async () => {
  const types = () => page.locator(".port .type").allInnerTexts();
  const resize = (name: string, size: string) => page.getByRole("spinbutton", { name }).fill(size);
  await drop({ "sums.mlir": SUMS });
  await ready();
  assert.deepEqual(await types(), ["{a.0}xi32", "{b.0}xi32", "32xi32", "i32"]);
  assert.match(await page.getByLabel("The tensor stage").innerText(), /a\.0/);
  const summary = await text("#summary");

  await resize("b.0", "3");
  assert.equal(await settled(), "failed");
  assert.match(await text("#run-problem"), /`a` is a 32xi32 and `b` is a 3xi32/);
  await drop({ "a.npy": npy("<i4", [3], Int32Array.of(1, 2, 3)) });
  assert.deepEqual(await enter("b", "10"), [[11, 12, 13]]);
  await resize("b.0", "");
  assert.equal(await settled(), "failed");
  assert.equal(await text("#run-problem"), "input `b`: the size `b.0` must be a whole number");
  assert.equal(await text("#summary"), summary);

  await drop({ "negate.mlir": unary("negate", "?x2xf32") });
  await ready();
  await resize("x.0", "0");
  await ready();
  assert.deepEqual(await types(), ["{x.0}x2xf32", "0x2xf32"]);
  await starting(() => page.getByLabel("Options").fill("--dim x.0=2..5"));
  await ready();
  assert.deepEqual(await types(), ["{x.0}x2xf32", "5x2xf32"]);
});

test("picking an op marks it in every stage and the graph, and they lead back to it", async () => {
  await dropLayers();
  await page.locator("#editor .cm-line").nth(1).click();
  for (const stage of ["tensor", "flow", "kernel", "hal", "wat"]) {
    const pane = page.getByRole("region", { name: stage, exact: true });
    assert.match(await pane.locator(".tally").innerText(), /^[\d,]+ of [\d,]+ lines$/);
    await pane.locator(".picked").first().waitFor();
  }
  assert.match(await text(".dispatch.picked"), /^contract.*\d .?s$/s);
  assert.equal(await page.locator("#graph path").count(), 1);

  const picked = async () =>
    (await page.locator("#editor .picked").allInnerTexts()).map((line) => /%\w+/.exec(line)?.[0]);
  await page.locator(".dispatch.picked").press("ArrowDown");
  assert.deepEqual(await picked(), ["%1", "%2"]);
  await page.getByLabel("The tensor stage").locator(".cm-line", { hasText: "= max" }).click();
  assert.deepEqual(await picked(), ["%2"]);
});

test("markup in names stays text", async () => {
  const markup = "<img src=x onerror=alert(1)>";
  const named = unary("negate", "2xf32")
    .replace('loc("x")', `loc("${markup}")`)
    .replace("-> tensor<2xf32>", `-> (tensor<2xf32> {jax.result_info = "${markup}"})`);
  await drop({ [`${markup}.mlir`]: named });
  await ready();
  assert.deepEqual(await page.locator(".port .name").allInnerTexts(), [markup, markup]);
  assert.equal(await text("#file-name"), `${markup}.mlir`);
  await page.getByLabel(`Values of ${markup}`).fill("<img>");
  assert.equal(await settled(), "failed");
  assert.equal(await text("#run-problem"), `input \`${markup}\`: \`<img>\` is not a number`);
  await write(named.replace("stablehlo.negate %x :", `"${markup}"(%x) : (tensor<2xf32>) ->`));
  assert.equal(await settled(), "failed");
  assert.ok((await text("#source-problem")).includes(markup));
  assert.equal(await page.locator("img:not(h1 img)").count(), 0);
});

test("a loop that never ends can be stopped, or edited away", async () => {
  const endless = COLLATZ.replace("compare GT, %n, %one", "compare GE, %n, %one");
  await drop({ "collatz.mlir": endless, "start.npy": npy("<i8", [], BigInt64Array.of(27n)) });
  await page.getByText("Running", { exact: true }).waitFor();
  await press("Stop");
  assert.equal(await settled(), "stopped");
  await page.keyboard.press("ControlOrMeta+Enter");
  await page.getByText("Running", { exact: true }).waitFor();
  await write(COLLATZ);
  await ready();
  assert.deepEqual(await printed(), [[111]]);
});

test("the command finishes the downloaded IR, and its own module runs here", async () => {
  const folder = scratch();
  const davit = (...args: string[]) => output(folder, required("DAVIT_COMMAND"), ...args);
  await dropLayers("-my $(model).mlir");
  await press("Download");
  for (const name of ["my_model_.dvm", "my_model_.ir.dvm"]) {
    const [download] = await Promise.all([page.waitForEvent("download"), press(name)]);
    await download.saveAs(join(folder, download.suggestedFilename()));
  }
  await press("Copy the command");
  const command = await page.evaluate(() => navigator.clipboard.readText());
  assert.equal(command, "davit compile my_model_.ir.dvm --target cpu -o my_model_.cpu.dvm");
  await page.getByLabel("Target").selectOption("rocm-gfx942");
  assert.match(await text("#command"), / --target rocm-gfx942 /);
  await page.keyboard.press("Escape");

  davit(...command.split(" ").slice(1));
  for (const module of ["my_model_.cpu.dvm", "my_model_.dvm"]) {
    davit("run", module, "--input", `${SIZE}x${SIZE}xf32=${x.join()}`, "--output", "y.npz");
    // The archive's members are not compressed.
    assert.ok(readFileSync(join(folder, "y.npz")).includes(Buffer.from(expected.buffer)), module);
  }

  davit("compile", "my_model_.ir.dvm", "--target", "wasm", "-o", "web.dvm");
  await drop({ "web.dvm": readFileSync(join(folder, "web.dvm")), "x.npy": X });
  await ready();
  assert.match(await text("#summary"), /^Loaded/);
  assert.deepEqual(await printed(), CORNER);
  await drop({ "cpu.dvm": readFileSync(join(folder, "my_model_.cpu.dvm")) });
  assert.equal(await settled(), "failed");
  assert.match(await text("#source-problem"), /--target wasm/);
});

test("a link holds the program and its options, and a damaged one says so", async () => {
  await drop({ "two.mlir": `// größer\n${unary("negate", "2xf32", "minus")}\n${unary("abs", "2xf32", "size")}` });
  assert.equal(await settled(), "failed");
  await page.getByLabel("Options").fill("--entry size");
  await press("Share");
  await page.getByText("The link is copied.").waitFor();
  const link = await page.evaluate(() => navigator.clipboard.readText());
  await visit("", link);
  assert.match(await text("#editor .cm-content"), /^\/\/ größer/);
  assert.deepEqual(await enter("x", "-1 2"), [[1, 2]]);
  await starting(() => page.goto(link.slice(0, -20)));
  assert.match(await text("#toast"), /damaged or cut short/);
});

test("on a plain server it runs on one thread and says why", async () => {
  await visit("#example=attention", await serve(SITE));
  await page.getByLabel("Threads").selectOption("2 threads");
  await dropLayers();
  assert.match(await text("#summary"), /1 thread, as the page is not cross-origin isolated/);
  assert.deepEqual(await printed(), CORNER);
});

test("it fits a narrow screen, follows the theme, and Tab reaches every pane", async () => {
  await page.setViewportSize({ width: 360, height: 720 });
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await press("Switch between light and dark");
  assert.equal(await background(), light);

  const reached = new Set();
  for (let left = 40; left > 0; left--) {
    await page.keyboard.press("Tab");
    reached.add(await page.evaluate(() => document.activeElement?.closest(".pane")?.ariaLabel));
  }
  reached.delete(undefined);
  assert.deepEqual([...reached], ["Program", "Dispatches", "Result", "tensor", "flow", "kernel", "hal", "wat"]);
});

test("on WebGPU the last stage is WGSL, and a link keeps the target", async () => {
  await visit("#example=dense");
  await starting(() => page.getByLabel("Run on").selectOption("webgpu"));
  await ready();
  assert.match(await page.getByLabel("The wgsl stage").innerText(), /var<storage/);
  assert.ok((await page.getByLabel("The wat stage").isHidden()) && (await page.getByLabel("Threads").isHidden()));
  await press("Share");
  await page.waitForURL(/target=webgpu/);

  await write(unary("negate", "3xf64"));
  assert.equal(await settled(), "failed");
  assert.match(await text("#source-problem"), /^Line 2.*WebGPU has no f64/s);
});

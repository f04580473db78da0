/** What becomes of the files that a person opens, and of the results. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { LAYERS, SIZE, SUMS, layers, matrix, product, unary, weights } from "../../web/test/models.ts";
import * as onnx from "../../web/test/onnx.ts";
import { fill, scratch, serve } from "../../web/test/support.ts";
import { readNpy } from "../src/engine/npy.ts";
import { npy } from "./npy.ts";
import { drop, page, press, printed, ready, settled, starting, text, visit, write } from "./support.ts";

const X = npy("<f4", [SIZE, SIZE], matrix(5));
const W = new Uint8Array(matrix(2).buffer);
const vector = (...values: number[]) => npy("<i4", [values.length], Int32Array.from(values));
const notices = async () =>
  (await page.locator(".notice:visible").allInnerTexts()).map((line) => line.replace(/\s+/g, " "));

async function dropInTurn(files: Record<string, string | Uint8Array>): Promise<void> {
  for (const [name, content] of Object.entries(files)) {
    await drop({ [name]: content });
    await settled();
  }
}

async function shows(expected: Float32Array): Promise<void> {
  await ready();
  assert.deepEqual([(await printed())[0], await notices()], [[...expected.subarray(0, 12)], []]);
}

test("a model, its weights and an input may come in any order, and what is random says so", async () => {
  const [model, packed] = [{ "layers.mlir": LAYERS }, { "layers.safetensors": weights() }];
  await visit("#example=dense");
  await dropInTurn({ ...model, "x.npy": X });
  assert.deepEqual(await notices(), ["From random values of w, v"]);
  await dropInTurn(packed);
  await shows(layers(matrix(5)));
  for (const files of [
    { ...packed, "data.npy": X, ...model },
    { ...model, "data.npy": X, ...packed },
  ]) {
    await visit("#example=dense");
    await dropInTurn(files);
    await shows(layers(matrix(5)));
  }
  await dropInTurn({ "sums.mlir": SUMS });
  assert.equal(await text("#toast"), "Closed with layers.mlir: layers.safetensors, data.npy.");
});

test("each file stays bound, or the page says that it is not", async () => {
  await dropInTurn({ "one.npy": vector(1, 2), "two.npy": vector(10, 20), "three.npy": vector(0, 0) });
  assert.deepEqual([await printed(), await notices()], [[[11, 22]], ["Not bound, as no input is left: three.npy"]]);
  await press("Remove three.npy");
  await dropInTurn({ "b.npy": vector(30, 40) });
  assert.deepEqual([await printed(), await text("#toast")], [[[31, 42]], "b.npy replaces two.npy as b."]);

  await write(SUMS.replaceAll("?", "3"));
  assert.equal(await settled(), "failed");
  assert.match(await text("#run-problem"), /from one\.npy: it is 2xi32, and the model takes 3xi32/);
  await write(SUMS.replaceAll("?", "2"));
  await ready();
  assert.deepEqual([await printed(), await notices()], [[[31, 42]], []]);
});

test("an error in weights has the file's name", async () => {
  await drop({ "layers.mlir": LAYERS, "short.safetensors": weights().subarray(0, 999) });
  assert.equal(await settled(), "failed");
  assert.match(await text("#source-problem"), /^short\.safetensors: /);
  await press("Remove short.safetensors");
});

test("ONNX external data can be dropped, and a list of extents gives a menu of entry points", async () => {
  await dropInTurn({ "model.onnx": onnx.product(SIZE, ["batch size", SIZE], "model.onnx_data") });
  assert.match(await text("#source-problem"), /`model\.onnx_data`, which was not given/);
  await dropInTurn({ "model.onnx_data": W, "x.npy": X });
  await shows(product(matrix(5), matrix(2)));
  for (const options of [`--dim "batch size=2,${SIZE}"`, `--dim="batch size=3,${SIZE}"`]) {
    await starting(() => page.getByLabel("Options").fill(options));
    await settled();
    await page.getByLabel("Entry").selectOption(`main(${SIZE}x${SIZE}xf32)`);
    await shows(product(matrix(5), matrix(2)));
  }
});

test("a model is fetched by its URL when a person asks, and never for a link", async () => {
  const [folder, fetched]: [string, string[]] = [scratch(), []];
  fill(folder, { "remote.onnx": onnx.product(SIZE), "w.bin": W });
  const site = await serve(folder, { "Access-Control-Allow-Origin": "*" });
  page
    .context()
    .on("request", (request) => request.url().startsWith(site) && fetched.push(request.url().slice(site.length)));
  await visit(`#url=${site}remote.onnx&example=dense`);
  await write(`${site}remote.onnx`);
  assert.deepEqual([await settled(), fetched], ["failed", []]);

  await press("URL…");
  await page.getByLabel("The model's URL").fill(`${site}remote.onnx`);
  await starting(() => press("Fetch"));
  await dropInTurn({ "x.npy": X });
  await page.getByLabel("Threads").selectOption("1 thread");
  await shows(product(matrix(5), matrix(2)));
  assert.deepEqual([await text("#file-name"), fetched], ["remote.onnx", ["remote.onnx", "w.bin"]]);
});

test("every value of a result can be read, copied and saved, and the largest is named", async () => {
  const values = Float32Array.from({ length: 100 }, (_, n) => (n * 37) % 100);
  await drop({ "abs.mlir": unary("abs", "1x100xf32"), "x.npy": npy("<f4", [1, 100], values) });
  await ready();
  assert.equal(await text(".results .hint"), "Largest 99 at [0, 27], smallest 0 at [0, 0]");
  await page.getByText("All 100 values").click();
  assert.equal(
    await text(".results output:not(:empty)"),
    [...values].map((value, n) => `[0, ${n}]  ${value}`).join("\n"),
  );
  await press("Copy");
  await page.getByText("result0 is copied.").waitFor();
  assert.equal(await page.evaluate(() => navigator.clipboard.readText()), values.join("\t"));
  const [download] = await Promise.all([page.waitForEvent("download"), press("Save")]);
  const saved = readNpy(new Uint8Array(readFileSync(await download.path())));
  assert.deepEqual(saved, { dtype: "f32", shape: [1, 100], bytes: new Uint8Array(values.buffer) });
});

test("a photo that is dropped on the image filter is filtered", async () => {
  await visit("#example=filter");
  await press("Blur");
  await ready();
  const photo = await page.evaluate(async () => {
    const context = new OffscreenCanvas(3, 2).getContext("2d");
    Object.assign(context ?? {}, { fillStyle: "rgb(200 100 0)" });
    context?.fillRect(0, 0, 3, 2);
    return (await context?.canvas.convertToBlob())?.bytes();
  });
  await drop({ "photo.png": photo ?? "" });
  await ready();
  const middle = (canvas: HTMLCanvasElement) => [...(canvas.getContext("2d")?.getImageData(240, 160, 1, 1).data ?? [])];
  const pixel = await page.getByLabel("After the filter").evaluate(middle);
  assert.deepEqual(
    pixel.map((byte) => Math.round(byte / 5)),
    [40, 20, 0, 51],
  );
});

/** Named and open dimensions. */

import assert from "node:assert/strict";
import { test } from "node:test";

import type { Model } from "davit";

import { LAYERS, SIZE, matrix, product, unary, weights } from "./models.ts";
import * as onnx from "./onnx.ts";
import { davit, refusal } from "./support.ts";

const { Program, compile, load } = davit;
const x = matrix(5);
const rows = (data: Float32Array, count: number) => ({ data: data.slice(0, count * SIZE), shape: [count, SIZE] });
const external = () => ({ "w.bin": matrix(2) });

async function check(model: Model, whole: Float32Array, count: number): Promise<void> {
  const [y] = await model.run([rows(x, count)]);
  assert.deepEqual({ data: y?.data, shape: y?.shape }, rows(whole, count));
}

test("`dims` gives an entry point for each extent, over external data", async () => {
  const model = await compile(onnx.product(SIZE), { externalData: external(), dims: { rows: [2, 7] } });
  assert.deepEqual(
    model.entries.map(({ inputs }) => inputs[0]?.shape[0]),
    [2, 7],
  );
  for (const count of [7, 2]) await check(model, product(x, matrix(2)), count);
  assert.match((await refusal(model.run([rows(x, 3)]))).message, /has shape \[2, 192\], not \[3, 192\]/);
});

test("missing data and unknown dimensions are named", async () => {
  const source = onnx.product(SIZE);
  assert.match((await refusal(compile(source, { dims: { rows: 1 } }))).message, /`w.bin`, which was not given/);
  assert.match((await refusal(compile(source, { dims: { row: 1 } }))).message, /no dimension `row`/);
  assert.match((await refusal(Program.import(source, { externalData: external() }))).message, /free dimensions `rows`/);
});

test("an open model compiles each shape once, and packs its weights once", async (t) => {
  for (const threads of [1, 3]) {
    const [externalData, expected] = [external(), product(x, matrix(2))];
    const model = await compile(onnx.product(SIZE), { externalData, threads });
    assert.deepEqual(model.inputs, [{ name: "x", dtype: "f32", shape: [-1, SIZE] }]);
    const compilations = t.mock.method(WebAssembly, "compile");
    await check(model, expected, 24);
    // A second packing would now give zeros.
    externalData["w.bin"].fill(0);
    await Promise.all([100, 24, SIZE, 100].map((count) => check(model, expected, count)));
    await check(model, expected, SIZE);
    assert.deepEqual([compilations.mock.callCount(), model.threads], [3, threads]);
    compilations.mock.restore();
    model.dispose();
  }
});

test("an open model saves the shapes that it has seen", async () => {
  const open = `tensor<?x${SIZE}xf32>`;
  const source = LAYERS.replace(/%x: \S+/, `%x: ${open}`)
    .replace(/-> \S+/g, `-> ${open}`)
    .replace(/: \(tensor\S+/g, `: (${open},`)
    .replace(/%zero = [^]*/, `return %1 : ${open} }`);
  const model = await compile(source, { weights: weights() });
  assert.throws(() => model.save(), /nothing to save/);
  const expected = product(product(x, matrix(2)), matrix(3));
  for (const count of [1, 40]) await check(model, expected, count);
  const saved = model.save();
  assert.ok(saved.length < 1.5 * weights().length);
  for (const count of [40, 1]) await check(await load(saved), expected, count);
});

test("a first shape that does not fit in memory spoils nothing, though the workers are still starting", async () => {
  const [row, square] = ["tensor<?xf32>", "tensor<?x?xf32>"];
  const source = `func.func @main(%x: ${row}) -> (${square}, ${square}, ${square}) {
    %a = stablehlo.dot_general %x, %x, contracting_dims = [] x [] : (${row}, ${row}) -> ${square}
    %b = stablehlo.negate %a : ${square}
    %c = stablehlo.add %a, %a : ${square}
    return %a, %b, %c : ${square}, ${square}, ${square}
  }`;
  const model = await compile(source, { threads: 2 });
  const ones = (length: number) => [{ data: new Float32Array(length).fill(1), shape: [length] }];
  assert.equal((await refusal(model.run(ones(20_000)))).fault, "limit");
  const values = (await model.run(ones(1000))).map(({ data }) => [...new Set(data as Float32Array)]);
  assert.deepEqual([values, model.threads], [[[1], [-1], [2]], 2]);
  model.dispose();
});

test("a call that cannot be compiled spoils nothing, and its inputs are read at once", async () => {
  const model = await compile(unary("negate", "?x2xi32"));
  const data = Int32Array.of(1, 2);
  assert.match((await refusal(model.run([{ data }]))).message, /needs a `shape`/);
  assert.match((await refusal(model.run([{ data, shape: [2, 1] }]))).message, /has shape \[-1, 2\]/);
  assert.match((await refusal(model.run([{ data, shape: [-1, 2] }]))).message, /whole numbers/);
  const pending = model.run([{ data, shape: [1, 2] }]);
  data.fill(0);
  assert.deepEqual((await pending)[0]?.data, Int32Array.of(-1, -2));

  const pair = await compile(`func.func @main(%a: tensor<?xi32>, %b: tensor<?xi32>) -> tensor<?xi32> {
    %c = stablehlo.add %a, %b : tensor<?xi32>
    return %c : tensor<?xi32>
  }`);
  const ones = (length: number) => ({ data: new Int32Array(length).fill(1), shape: [length] });
  assert.equal((await refusal(pair.run([ones(1), ones(2)]))).location?.line, 2);
  assert.deepEqual((await pair.run([ones(2), ones(2)]))[0]?.data, Int32Array.of(2, 2));
});

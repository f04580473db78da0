/** Named and open dimensions. */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import type { Model } from "davit";

import { EITHER, LAYERS, SIZE, SUMS, matrix, ones, product, unary, weights } from "./models.ts";
import * as onnx from "./onnx.ts";
import { davit, output, refusal, required, scratch } from "./support.ts";

const { Program, STAGES, compile, load } = davit;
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
  for (const rows of [{ min: -1 }, { max: 1.5 }, { most: 4 } as object]) {
    assert.match((await refusal(compile(source, { dims: { rows } }))).message, /bounds of `rows` must be whole/);
  }
});

test("an open model is compiled once, for every size", async (t) => {
  const [compilations, expected] = [t.mock.method(WebAssembly, "compile"), product(x, matrix(2))];
  await compile(SUMS, { threads: 1 });
  for (const threads of [1, 3]) {
    compilations.mock.resetCalls();
    const externalData = external();
    const model = await compile(onnx.product(SIZE), { externalData, threads });
    const port = { dtype: "f32", shape: [-1, SIZE], open: [{ axis: 0, name: "rows", min: 0, max: 2 ** 31 - 1 }] };
    assert.deepEqual([model.inputs, model.outputs], [[{ name: "x", ...port }], [{ name: "y", ...port }]]);
    externalData["w.bin"].fill(0);
    for (const count of [24, 0, 1, SIZE, ...Array(20).keys(), 24]) await check(model, expected, count);
    assert.deepEqual([compilations.mock.callCount(), model.threads, model.notes], [1, threads, []]);
    model.dispose();
  }
});

test("sizes may be 0 and 1, and those that disagree are named", async () => {
  const model = await compile(SUMS);
  const { message, location } = await refusal(model.run([ones(3), ones(2)]));
  assert.match(message, /^the model cannot run when `a` is a 3xi32 and `b` is a 2xi32: .* must be equal$/);
  assert.equal(location?.line, 2);
  for (const length of [0, 1, 2, 100_003, 0]) {
    const [sums, total] = await model.run([ones(length), ones(length)], { keep: [0] });
    assert.deepEqual([sums.shape, total.data], [[length], Int32Array.of(7 + 2 * length)]);
  }
});

test("what a branch needs of the sizes counts only if it is taken", async () => {
  const model = await compile(EITHER);
  const run = (which: number, length: number) => model.run([{ data: Int32Array.of(which) }, ones(2), ones(length)]);
  assert.match((await refusal(run(1, 3))).message, /`a` is a 2xi32 and `b` is a 3xi32/);
  assert.deepEqual((await run(0, 3))[0]?.data, Int32Array.of(-1, -1));
  assert.deepEqual((await run(1, 2))[0]?.data, Int32Array.of(2, 2));
});

test("`dims` bounds a dimension", async () => {
  const model = await compile(onnx.product(SIZE), { externalData: external(), dims: { rows: { min: 2, max: 9 } } });
  assert.deepEqual(model.inputs[0]?.open, [{ axis: 0, name: "rows", min: 2, max: 9 }]);
  for (const count of [1, 10]) {
    const misfit = `input \`x\` is a {rows}x192xf32, and cannot be a ${count}x192xf32: \`rows\` must be from 2 to 9`;
    assert.equal((await refusal(model.run([rows(x, count)]))).message, misfit);
  }
  for (const count of [2, 9]) await check(model, product(x, matrix(2)), count);
});

test("the command's open module loads here, and both refuse a call in the same words", async () => {
  const folder = scratch();
  const command = (...args: string[]) => output(folder, required("DAVIT_COMMAND"), ...args);
  writeFileSync(join(folder, "sums.mlir"), SUMS);
  command("compile", "sums.mlir", "--target", "wasm", "--dim", "a.0=0..50", "-o", "sums.dvm");
  const model = await load(readFileSync(join(folder, "sums.dvm")));
  for (const length of [0, 1, 50]) {
    assert.deepEqual((await model.run([ones(length), ones(length)]))[1]?.data, Int32Array.of(7 + 2 * length));
  }
  for (const lengths of [
    [3, 2],
    [51, 51],
  ]) {
    const { message } = await refusal(model.run(lengths.map(ones)));
    const inputs = lengths.flatMap((length) => ["--input", `${length}xi32=1`]);
    assert.throws(
      () => command("run", "sums.dvm", ...inputs),
      (error: Error) => error.message.includes(message),
    );
  }
});

test("a thousand sizes take no more memory than the largest", async (t) => {
  const growths = t.mock.method(WebAssembly.Memory.prototype, "grow");
  const held = async (steps: number[]) => {
    const model = await compile(SUMS, { threads: 1 });
    for (const step of steps) await model.run([ones(300 * step), ones(300 * step)]);
    return (growths.mock.calls.at(-1)?.this as WebAssembly.Memory).buffer.byteLength;
  };
  assert.equal(await held(Array.from({ length: 1000 }, (_, n) => (n * 617) % 1000)), await held([999]));
});

test("the stages and the graph of an open program have its sizes by name", async () => {
  const program = await Program.import(onnx.product(SIZE), { externalData: external() });
  await program.prepare("webgpu");
  for (const stage of STAGES) assert.ok(program.stage(stage).length > 1, stage);
  for (const stage of ["tensor", "flow"] as const)
    assert.ok(program.stage(stage).some(({ text }) => text.includes("rows")));
  const profile = await (await program.load()).profile([rows(x, 5)]);
  assert.equal(program.dependencies().length, profile.length);
  await check(await compile(program.saveIr()), product(x, matrix(2)), 3);
});

test("a model that cannot stay open compiles each shape once, and packs its weights once", async (t) => {
  for (const threads of [1, 3]) {
    const [externalData, expected] = [external(), product(x, matrix(2))];
    const model = await compile(onnx.product(SIZE, null), { externalData, threads });
    assert.deepEqual(model.inputs, [{ name: "x", dtype: "f32", shape: [-1] }]);
    assert.match(model.notes.join(), /each new shape is compiled .* rank is unknown/);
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

test("such a model names the dimensions that it declares", async () => {
  const ports: Parameters<typeof onnx.model>[0] = [
    ["x", "f32", ["rows", 2]],
    ["any", "f32", null],
  ];
  const model = await compile(onnx.model(ports, [["Add", ["x", "any"], ["y"]]], [["y", "f32", null]]));
  assert.deepEqual(
    model.inputs.map(({ open }) => open?.map(({ name }) => name)),
    [["rows"], undefined],
  );
});

test("such a model saves the shapes that it has seen, and is no `Program`", async () => {
  const [source, options] = [onnx.product(SIZE, null), { externalData: external() }];
  assert.match((await refusal(Program.import(source, options))).help ?? "", /--shape/);
  const [model, expected] = [await compile(source, options), product(x, matrix(2))];
  assert.throws(() => model.save(), /nothing to save/);
  for (const count of [1, 40]) await check(model, expected, count);
  const saved = model.save();
  assert.ok(saved.length < 1.5 * matrix(2).byteLength);
  for (const count of [40, 1]) await check(await load(saved), expected, count);
});

test("an open model is saved open", async () => {
  const open = `tensor<?x${SIZE}xf32>`;
  const source = LAYERS.replace(/%x: \S+/, `%x: ${open}`)
    .replace(/-> \S+/g, `-> ${open}`)
    .replace(/: \(tensor\S+/g, `: (${open},`)
    .replace(/%zero = [^]*/, `return %1 : ${open} }`);
  const model = await compile(source, { weights: weights() });
  const [saved, expected] = [model.save(), product(product(x, matrix(2)), matrix(3))];
  assert.ok(saved.length < 1.5 * weights().length);
  const loaded = await load(saved);
  assert.deepEqual(loaded.entries, model.entries);
  for (const count of [40, 1, 0]) await check(loaded, expected, count);
});

test("sizes that overflow or do not fit in memory are named, and spoil nothing", async () => {
  const [row, square] = ["tensor<?xf32>", "tensor<?x?xf32>"];
  const source = `func.func @main(%x: ${row} loc("x")) -> (${square}, ${square}, ${square}) {
    %a = stablehlo.dot_general %x, %x, contracting_dims = [] x [] : (${row}, ${row}) -> ${square}
    %b = stablehlo.negate %a : ${square}
    %c = stablehlo.add %a, %a : ${square}
    return %a, %b, %c : ${square}, ${square}, ${square}
  }`;
  const model = await compile(source, { threads: 2 });
  const vector = (length: number) => [{ data: new Float32Array(length).fill(1), shape: [length] }];
  for (const [length, reason] of [
    [20_000, "out of memory"],
    [50_000, ""],
  ] as const) {
    const { fault, message } = await refusal(model.run(vector(length)));
    assert.ok(message.startsWith(`the model cannot run when \`x\` is a ${length}xf32: ${reason}`), message);
    if (reason) assert.equal(fault, "limit");
  }
  const values = (await model.run(vector(1000))).map(({ data }) => [...new Set(data as Float32Array)]);
  assert.deepEqual([values, model.threads], [[[1], [-1], [2]], 2]);
  model.dispose();
});

test("a wrong shape spoils nothing, and the inputs are read at once", async () => {
  const model = await compile(unary("negate", "?x2xi32"));
  const data = Int32Array.of(1, 2);
  assert.match((await refusal(model.run([{ data }]))).message, /needs a `shape`/);
  assert.match((await refusal(model.run([{ data, shape: [2, 1] }]))).message, /has shape \[-1, 2\]/);
  assert.match((await refusal(model.run([{ data, shape: [-1, 2] }]))).message, /whole numbers/);
  const pending = model.run([{ data, shape: [1, 2] }]);
  data.fill(0);
  assert.deepEqual((await pending)[0]?.data, Int32Array.of(-1, -2));

  const unranked = await compile(onnx.product(SIZE, null), { externalData: external() });
  assert.equal((await refusal(unranked.run([{ data: x.slice(0, 5), shape: [1, 5] }]))).fault, "invalid");
  const input = rows(x, 1);
  const compiling = unranked.run([input]);
  input.data.fill(0);
  assert.deepEqual((await compiling)[0]?.data, rows(product(x, matrix(2)), 1).data);
});

/** The package's API, in Node. */

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { crc32 } from "node:zlib";

import type { Inputs, Model } from "davit";

import { COLLATZ, LAYERS, SIZE, layers, matrix, unary, weights } from "./models.ts";
import { davit, output, refusal, required, scratch } from "./support.ts";

const { Program, STAGES, compile, load } = davit;
const x = { data: matrix(5), shape: [SIZE, SIZE] };
const expected = layers(x.data);

async function result(model: Model, inputs: Inputs): Promise<unknown> {
  return (await model.run(inputs))[0]?.data;
}

test("each target gives the same answer on any number of threads", async () => {
  for (const target of ["wasm-simd", "wasm-relaxed"] as const) {
    for (const threads of [1, 3]) {
      const model = await compile(LAYERS, { weights: weights(), target, threads });
      assert.deepEqual([model.target, model.threads, model.threadsReason], [target, threads, undefined]);
      for (let call = 0; call < 20; call++) assert.deepEqual(await result(model, [x]), expected);
      model.dispose();
    }
  }
});

test("inputs go by name or position, and results outlive later calls", async () => {
  const model = await compile(LAYERS, { weights: weights() });
  assert.deepEqual(model.inputs, [{ name: "x", dtype: "f32", shape: [SIZE, SIZE] }]);
  const first = await result(model, { x });
  assert.deepEqual(await result(model, { arg2: { data: matrix(4) } }), layers(matrix(4)));
  model.dispose();
  assert.deepEqual(first, expected);
  assert.match((await refusal(model.run([x]))).message, /disposed/);
});

test("loops and branches run", async () => {
  const model = await compile(COLLATZ, { threads: 2 });
  assert.deepEqual(await result(model, [{ data: BigInt64Array.of(27n), shape: [] }]), Int32Array.of(111));
  assert.match(model.threadsReason ?? "", /too small/);
});

test("each type has its array", async () => {
  const cases = [
    ["not", "3xi1", Uint8Array.of(0, 1, 2), Uint8Array.of(1, 0, 0)],
    ["negate", "2xbf16", Uint16Array.of(0x3f80, 0), Uint16Array.of(0xbf80, 0x8000)],
    ["not", "1xui64", BigUint64Array.of(1n), BigUint64Array.of(2n ** 64n - 2n)],
    ["sqrt", "2xf64", Float64Array.of(0, 4, 9).subarray(1), Float64Array.of(2, 3)],
    ["abs", "0xi8", Int8Array.of(), Int8Array.of()],
  ] as const;
  for (const [op, type, data, want] of cases) {
    assert.deepEqual(await result(await compile(unary(op, type)), [{ data }]), want);
  }
});

test("a module has several entry points", async () => {
  const model = await compile(unary("negate", "1xi32", "a") + unary("abs", "2xi32", "b"), { entries: ["a", "b"] });
  const [y] = await model.run([{ data: Int32Array.of(-1, 2) }], { entry: "b" });
  assert.deepEqual(y?.data, Int32Array.of(1, 2));
  assert.equal((await refusal(model.run([], { entry: "c" }))).help, "choose from a, b");
});

test("a wrong input is named, and spoils nothing", async () => {
  const model = await compile(unary("negate", "2x2xi32"));
  const data = Int32Array.of(1, 2, 3, 4);
  const wrong: [unknown, RegExp][] = [
    [[], /takes x, and the call has 0/],
    [{}, /`x` is missing/],
    [{ y: { data } }, /no input `y`/],
    [[data], /must be an object with `data`/],
    [null, /must be an array, or an object/],
    [[{ data, shape: [4] }], /has shape \[2, 2\], not \[4\]/],
    [[{ data: data.subarray(1) }], /its data has 3 elements/],
    [[{ data: new Float32Array(4) }], /Int32Array, not Float32Array/],
  ];
  for (const [inputs, message] of wrong) assert.match((await refusal(model.run(inputs as Inputs))).message, message);
  assert.deepEqual(await result(model, [{ data }]), Int32Array.of(-1, -2, -3, -4));
});

test("an error in the source has its place, and spoils nothing", async () => {
  const { message, location } = await refusal(compile(unary("frobnicate", "1xf32")));
  assert.match(message, /frobnicate/);
  assert.equal(location?.line, 2);
  assert.match((await refusal(compile(LAYERS, { weights: weights().subarray(0, 999) }))).message, /truncated/);
  assert.match((await refusal(compile(COLLATZ, { threads: 0 }))).message, /`threads` must be/);
  assert.match((await refusal(compile(COLLATZ, { target: "cpu" as "wasm" }))).message, /no target `cpu`/);
  assert.equal((await compile(COLLATZ)).outputs[0]?.dtype, "i32");
});

test("a model that cannot fit is refused", async () => {
  const type = "tensor<400000000xf32>";
  const source = `func.func @main(%a: ${type}, %b: ${type}) -> ${type} {
    %c = stablehlo.add %a, %b : ${type}
    return %c : ${type}
  }`;
  const { fault, message } = await refusal(compile(source));
  assert.equal(fault, "limit");
  assert.match(message, /out of memory/);
  assert.match((await refusal(compile(LAYERS, { weights: new Uint8Array(2 ** 32) }))).message, /under 4 GiB/);
});

test("a saved module loads again, unless it is damaged", async () => {
  const file = (await compile(LAYERS, { weights: weights() })).save();
  const model = await load(file, { target: "wasm-simd" });
  assert.deepEqual(await result(model, [x]), expected);
  assert.deepEqual(model.save(), file);
  assert.match((await refusal(load(file.subarray(0, -1)))).message, /truncated/);
  assert.match((await refusal(load(file.with(file.length >> 1, 0x55)))).message, /checksum/);
  assert.match((await refusal(load(Buffer.from(LAYERS)))).message, /not a Davit module/);
});

test("it writes version 2 of the format, and reads no later one", async () => {
  const file = (await compile(unary("negate", "2xf32"))).save();
  assert.equal(file[8], 2);
  const { fault, message } = await refusal(load(file.with(8, 3)));
  assert.deepEqual(
    [fault, message],
    ["unsupported", "the module has format version 3, and this Davit reads versions 1 to 2"],
  );
});

test("a host program and a variant that does not run are checked, and an unknown requirement is passed over", async () => {
  const file = Buffer.from((await compile(unary("negate", "2xf32"))).save());
  const start = file.length - 16 - Number(file.readBigUint64LE(file.length - 16));
  /** The module with another manifest, and the checksum of that. */
  const edited = (from: string, to: string) => {
    const json = Buffer.from(file.subarray(start, -16).toString().replaceAll(from, to));
    const trailer = Buffer.from(file.subarray(-16));
    trailer.writeUInt32LE(crc32(json), trailer.writeBigUint64LE(BigInt(json.length)));
    return Buffer.concat([file.subarray(0, start), json, trailer]);
  };
  assert.equal((await load(edited('"relaxed-simd"', '"relaxed-simd","fp16"'))).target, "wasm-simd");
  for (const word of ["{", "variants"]) assert.match((await refusal(load(edited(word, "")))).message, /cannot load/);
  for (const [from, to, reason] of [
    ['"kernel":0', '"kernel":7', /command 0 of main, there is no kernel 7/],
    ['{"input":0}', '{"input":1}', /does not exist/],
    ['{"output":0},"offset":0', '{"output":0},"offset":4', /outside their pool/],
    ['"commands":[{', '"commands":[{"jump":9},{', /no command 9/],
    ['"commands":[{', '"commands":[{"release":0},{', /only the initializer/],
  ] as const) {
    assert.match((await refusal(load(edited(from, to)))).message, reason);
  }
  for (const code of [file.indexOf("\0asm"), file.lastIndexOf("\0asm")]) {
    assert.match((await refusal(load(file.with(code, 1)))).message, /checksum/);
  }
});

test("saved shaders say that their loops are long, as the command's do", async () => {
  const program = await Program.import(`func.func @main(%x: tensor<100000xi32>) -> tensor<i32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %y = stablehlo.reduce(%x init: %zero) applies stablehlo.subtract across dimensions = [0]
      : (tensor<100000xi32>, tensor<i32>) -> tensor<i32>
    return %y : tensor<i32>
  }`);
  await program.prepare("webgpu");
  assert.ok(Buffer.from(program.save("webgpu")).includes('"requires":["webgpu","longLoops"]'));
});

test("every stage, the profile and the graph lead back to the source", async () => {
  const program = await Program.import(LAYERS, { weights: weights() });
  await program.prepare("webgpu");
  for (const stage of STAGES) {
    const lines = program.stage(stage);
    const explained = new Set(lines.flatMap(({ origins }) => origins.map(({ line }) => line)));
    assert.ok(
      [2, 3, 5].every((line) => explained.has(line)),
      stage,
    );
    assert.ok(
      lines.every(({ text }) => !text.includes(" loc(")),
      stage,
    );
  }
  const profile = await (await program.load()).profile([x], { iterations: 2 });
  assert.ok(profile.length > 0 && profile.every(({ count, origins }) => count === 1 && origins.length > 0));
  const before = profile.map((_, n) => (n > 0 ? [n - 1] : []));
  assert.deepEqual(program.dependencies(), before);
});

test("the command finishes saved IR, and its modules load here", async () => {
  const folder = scratch();
  const command = (...args: string[]) => output(folder, required("DAVIT_COMMAND"), ...args);
  const ir = (await Program.import(LAYERS, { weights: weights() })).saveIr();
  writeFileSync(join(folder, "ir.dvm"), ir);
  assert.match((await refusal(load(ir))).help ?? "", /--target wasm/);

  command("compile", "ir.dvm", "--target", "cpu", "--target", "wasm", "-o", "both.dvm");
  command("run", "both.dvm", "--target", "cpu", "--input", `${SIZE}x${SIZE}xf32=${x.data.join()}`, "--output", "y.npz");
  // The archive's members are not compressed.
  assert.ok(readFileSync(join(folder, "y.npz")).includes(Buffer.from(expected.buffer)));
  assert.deepEqual(await result(await load(readFileSync(join(folder, "both.dvm"))), [x]), expected);
});

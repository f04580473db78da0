/** Tensors that stay on the device. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { unary } from "./models.ts";
import { davit, refusal } from "./support.ts";

const { Resident, compile } = davit;

/** Writes `value` into the donated `log` at `at`, and sums `other`. */
const LOG = `func.func @main(%log: tensor<4096xi32> {tf.aliasing_output = 1 : i32} loc("log"), %other: tensor<4096xi32>,
    %at: tensor<i32>, %value: tensor<1xi32>) -> (tensor<i32> {jax.result_info = "sum"}, tensor<4096xi32>) {
  %next = stablehlo.dynamic_update_slice %log, %value, %at
    : (tensor<4096xi32>, tensor<1xi32>, tensor<i32>) -> tensor<4096xi32>
  %both = stablehlo.subtract %next, %other : tensor<4096xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %sum = stablehlo.reduce(%both init: %zero) applies stablehlo.add across dimensions = [0]
    : (tensor<4096xi32>, tensor<i32>) -> tensor<i32>
  return %sum, %next : tensor<i32>, tensor<4096xi32>
}`;
const BLANK = { dtype: "i32", shape: [4096] } as const;
const entry = (at: number, value: number) => [at, value].map((n) => ({ data: Int32Array.of(n) }));

test("a donated resident is updated in place", async (t) => {
  const model = await compile(LOG);
  const [first, zeros] = [model.upload(BLANK), model.upload(BLANK)];
  const copies = t.mock.method(Object.getPrototypeOf(Uint8Array.prototype) as Uint8Array, "copyWithin");
  let log = first;
  for (const step of [1, 2, 3]) {
    const [sum, next] = await model.run([log, zeros, ...entry(step, step)], { keep: [1] });
    assert.ok(next instanceof Resident);
    assert.deepEqual(sum.data, Int32Array.of((step * (step + 1)) / 2));
    log = next;
  }
  assert.equal(copies.mock.callCount(), 0);
  assert.deepEqual((await log.read()).data.subarray(0, 5), Int32Array.of(0, 1, 2, 3, 0));
  assert.match((await refusal(first.read())).message, /was donated/);
  assert.match((await refusal(model.run([first, zeros, ...entry(0, 0)]))).message, /input `log` was donated/);
});

test("a resident stays whole if its result is not kept, or if another input reads it", async () => {
  const model = await compile(LOG);
  const log = model.upload(BLANK);
  for (const keep of [["sum"], true] as const) {
    const [sum] = await model.run([log, log, ...entry(9, 5)], { keep });
    assert.deepEqual(sum instanceof Resident && (await sum.read()).data, Int32Array.of(5));
  }
  assert.match((await refusal(log.read())).message, /was donated/);
});

test("residents outlast the memory's growth, and freed memory is used again", async (t) => {
  const model = await compile(unary("negate", "?xi32"), { threads: 1 });
  const small = model.upload({ dtype: "i32", shape: [2], data: Int32Array.of(1, 2) });
  const large = { dtype: "i32", shape: [1 << 20] } as const;
  model.upload({ ...large, data: new Int32Array(1 << 20).fill(7) }).dispose();
  const growths = t.mock.method(WebAssembly.Memory.prototype, "grow");
  assert.deepEqual((await model.upload(large).read()).data, new Int32Array(1 << 20));
  assert.equal(growths.mock.callCount(), 0);
  const [negated] = await model.run([small], { keep: true });
  assert.deepEqual(await negated?.read(), { name: "result0", dtype: "i32", shape: [2], data: Int32Array.of(-1, -2) });
});

test("a resident that does not fit is named", async () => {
  const [model, other] = [await compile(unary("negate", "2xi32")), await compile(unary("negate", "2xi32"))];
  const type = { dtype: "i32", shape: [2] } as const;
  const gone = model.upload(type);
  gone.dispose();
  gone.dispose();
  for (const [input, message] of [
    [gone, /input `x` has been disposed of/],
    [other.upload(type), /another model/],
    [model.upload({ ...type, dtype: "f32" }), /is i32, not f32/],
    [model.upload({ ...type, shape: [3] }), /has shape \[2\], not \[3\]/],
  ] as const) {
    assert.match((await refusal(model.run([input]))).message, message);
  }
  const kept = model.upload(type);
  assert.match((await refusal(model.run([kept], { keep: ["y"] }))).message, /no result `y`/);
  assert.throws(() => model.upload({ ...type, data: Int32Array.of(1) }), /1 elements, not 2/);
  assert.throws(() => model.upload({ ...type, shape: [2 ** 31] }), /out of memory/);
  model.dispose();
  assert.match((await refusal(kept.read())).message, /disposed/);
});

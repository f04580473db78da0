/** The element types that are stored in others. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { unary } from "./models.ts";
import { davit, refusal } from "./support.ts";

const { compile, load } = davit;

test("complex numbers, minifloats and short integers keep their types in a saved module", async () => {
  for (const [dtype, data, negated] of [
    ["complex<f32>", Float32Array.of(1, 2, -3, 4), Float32Array.of(-1, -2, 3, -4)],
    ["f8E4M3FN", Uint8Array.of(0x38, 0xfe), Uint8Array.of(0xb8, 0x7e)],
    ["i4", Int8Array.of(7, -8), Int8Array.of(-7, -8)],
  ] as const) {
    const [open, input] = [await compile(unary("negate", `?x${dtype}`), { threads: 1 }), { data, shape: [2] }];
    const axis = { axis: 0, name: "x.0", min: 0, max: 2 ** 31 - 1 };
    assert.deepEqual(open.inputs, [{ name: "x", dtype, shape: [-1], open: [axis] }]);
    const saved = await load(open.save());
    assert.deepEqual(await saved.run([input]), [{ name: "result0", dtype, shape: [2], data: negated }]);
    assert.match((await refusal(saved.run([{ data: data.subarray(1), shape: [2] }]))).message, /its data has/);
  }
});

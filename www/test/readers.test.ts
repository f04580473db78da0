/** The readers of `.npy` files, of options and of minifloats, which need no browser. */

import assert from "node:assert/strict";
import { test } from "node:test";

import type { Tensor } from "davit";

import { davit } from "../../web/test/support.ts";
import { minifloatValues, nearestCode } from "../src/engine/minifloat.ts";
import { readNpy, writeNpy } from "../src/engine/npy.ts";
import { parseOptions } from "../src/engine/options.ts";
import { npy } from "./npy.ts";

test("a .npy file may be in either order of axes and of bytes", () => {
  const expected = { dtype: "ui16", shape: [2, 3], bytes: new Uint8Array(Uint16Array.of(1, 2, 3, 4, 5, 6).buffer) };
  assert.deepEqual(readNpy(npy("<u2", [2, 3], Uint16Array.of(1, 2, 3, 4, 5, 6))), expected);
  const swapped = Uint16Array.of(1, 4, 2, 5, 3, 6).map((value) => value << 8);
  assert.deepEqual(readNpy(npy(">u2", [2, 3], swapped, true)), expected);
  const complex = readNpy(npy(">c8", [1], Uint8Array.of(1, 2, 3, 4, 5, 6, 7, 8)));
  assert.deepEqual([complex.dtype, ...complex.bytes], ["complex<f32>", 4, 3, 2, 1, 8, 7, 6, 5]);
});

test("a result is written as a .npy file", async () => {
  for (const [dtype, shape, data] of [
    ["ui16", [2, 1], Uint16Array.of(1, 2)],
    ["bf16", [], Uint16Array.of(7)],
    ["complex<f32>", [1], Float32Array.of(1, 2)],
  ] as const) {
    const file = await writeNpy({ name: "y", dtype, shape, data } as Tensor).bytes();
    assert.deepEqual(readNpy(file), { dtype, shape, bytes: new Uint8Array(data.buffer) });
    assert.equal((file.length - data.byteLength) % 64, 0);
  }
});

test("a bad .npy file is refused with the reason", () => {
  assert.throws(() => readNpy(new Uint8Array(64)), /not a \.npy file/);
  assert.throws(() => readNpy(npy("<U2", [1], new Float32Array(2))), /array of numbers/);
  assert.throws(() => readNpy(npy("<f4", [3], new Float32Array(2))), /8 of 12 bytes/);
});

test("each minifloat has the values that the compiler gives it, and a number goes to the nearest", async () => {
  for (const dtype of Object.keys(davit.ARRAYS).filter((name) => /^f\dE/.test(name))) {
    const values = minifloatValues(dtype) ?? [];
    const [from, to] = [`tensor<${values.length}x${dtype}>`, `tensor<${values.length}xf64>`];
    const model = await davit.compile(`func.func @main(%x: ${from}) -> ${to} {
      %y = stablehlo.convert %x : (${from}) -> ${to}
      return %y : ${to}
    }`);
    const [wide] = await model.run([{ data: Uint8Array.from(values.keys()) }]);
    assert.deepEqual([...(wide?.data ?? [])], values, dtype);
  }
  const values = minifloatValues("f4E2M1FN") ?? [];
  const codes = [2.4, 2.5, 3.5, -0.7, 7, NaN].map((wanted) => nearestCode(values, wanted));
  assert.deepEqual(codes, [4, 4, 6, 9, undefined, undefined]);
});

test("options are spelled as on the command line", () => {
  const options = { entries: ["f"], dims: { batch: 4, seq: { min: 1, max: 8 } }, shapes: { x: [2, 3] } };
  assert.deepEqual(parseOptions(" --dim batch=4 --entry f --dim seq=1..8  --shape x=2x3"), options);
  const quoted = { entries: [], dims: { "batch size": 2, "a + 1": 3, "b c": 4, n: [2, 4] }, shapes: {} };
  assert.deepEqual(parseOptions(`--dim "batch size=2" --dim='a + 1'=3 --dim b\\ c=4 --dim=n=2,4`), quoted);
  assert.throws(() => parseOptions('--dim "a=1'), /not closed/);
  for (const bad of ["--dim batch=2x3", "--dim seq=1..", "--entry", "batch=4"])
    assert.throws(() => parseOptions(bad), /is not --entry/);
});

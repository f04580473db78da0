/** Relaxed SIMD lets an engine round a multiply-add twice, as V8 does on a processor without FMA. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { PACKAGE, output } from "./support.ts";

const SCRIPT = `
  const { compile } = await import(${JSON.stringify(pathToFileURL(join(PACKAGE, "index.js")).href)});
  const xs = Float32Array.from({ length: 4096 }, (_, n) => n / 460);
  const erfc = async (type, data) => {
    const ty = "tensor<4096x" + type + ">";
    const text = "func.func @main(%x: T) -> T { %y = chlo.erfc %x : T -> T\\n return %y : T }".replaceAll("T", ty);
    const model = await compile(text, { target: "wasm-relaxed", threads: 1 });
    return Float32Array.from((await model.run([{ data, shape: [4096] }]))[0].data);
  };
  const [got, want] = [await erfc("f32", xs), await erfc("f64", Float64Array.from(xs))].map((y) => new Int32Array(y.buffer));
  console.log(Math.max(...Array.from(got, (bits, n) => Math.abs(bits - want[n]))));`;

test("erfc keeps its bound of 12 units without fused multiply-adds", () => {
  const flags = process.arch === "x64" ? ["--no-enable-fma3"] : [];
  const error = Number.parseInt(output(".", process.execPath, ...flags, "--input-type=module", "--eval", SCRIPT));
  assert.ok(error <= 12, `it errs by ${error} units`);
});

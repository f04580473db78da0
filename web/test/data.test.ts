/** Sizes that depend on data, and random ops: the same calls on `wasm` and on `webgpu`, in Chromium. */

import assert from "node:assert/strict";
import { after, test } from "node:test";

import type { Input } from "davit";

import * as onnx from "./onnx.ts";
import { PACKAGE, SWIFTSHADER, davit, launchChromium, serve } from "./support.ts";

const [url, browser] = await Promise.all([serve(PACKAGE), launchChromium(SWIFTSHADER)]);
after(() => browser.close());
const page = await browser.newPage();
await page.route(url, (route) => route.fulfill({ contentType: "text/html", body: '<link rel="icon" href="data:,">' }));
await page.goto(url);

const floats = (values: number[]) => ({ data: Float32Array.from(values), shape: [values.length] });
const ramp = (length: number) => Array.from({ length }, (_, n) => ((n * 5) % 7) - 3);

/** `kept` has the positive elements of `x`, doubled. `all` is made before their count is known, and read after. */
const POSITIVES = onnx.model(
  [["x", "f32", ["n"]]],
  [
    ["Add", ["x", "x"], ["twice"]],
    ["Greater", ["twice", "x"], ["positive"]],
    ["Compress", ["twice", "positive"], ["kept"]],
    ["ReduceSum", ["kept"], ["sum"]],
    ["Add", ["twice", "sum"], ["all"]],
  ],
  [
    ["kept", "f32", ["count"]],
    ["all", "f32", ["n"]],
  ],
);

/** Doubles the length of `x`, by its negation, so many times. */
const DOUBLING = onnx.model(
  [
    ["turns", "i64", []],
    ["x", "f32", ["n"]],
  ],
  [
    [
      "Loop",
      ["turns", "", "x"],
      ["y"],
      {
        body: onnx.graph(
          [
            ["i", "i64", []],
            ["going", "bool", []],
            ["s", "f32", null],
          ],
          [
            ["Identity", ["going"], ["on"]],
            ["Neg", ["s"], ["minus"]],
            ["Concat", ["s", "minus"], ["next"], { axis: 0 }],
          ],
          [
            ["on", "bool", []],
            ["next", "f32", null],
          ],
        ),
      },
    ],
  ],
  [["y", "f32", ["m"]]],
);

const ZEROS = onnx.model([["shape", "i64", [2]]], [["ConstantOfShape", ["shape"], ["y"]]], [["y", "f32", ["a", "b"]]]);
const NOISE = onnx.model([["x", "f32", ["n"]]], [["RandomUniformLike", ["x"], ["y"]]], [["y", "f32", ["n"]]]);

for (const target of ["wasm", "webgpu"] as const) {
  /** The shape and the elements of each result of each call, or else its error. No call waits for another. */
  const run = (source: Uint8Array, calls: Input[][], seed?: number) =>
    page.evaluate(
      async ([entry, source, calls, options]) => {
        const model = await ((await import(entry)) as typeof import("davit")).compile(source, options);
        const answers = await Promise.allSettled(calls.map((inputs) => model.run(inputs)));
        model.dispose();
        return answers.map((answer) =>
          "value" in answer ? answer.value.map(({ shape, data }) => [shape, [...data]]) : String(answer.reason),
        );
      },
      [`${url}index.js`, source, calls, { target, seed }] as const,
    );

  test(`${target}: a result has as many elements as the data gives it, and none if so`, async () => {
    const inputs = [ramp(9), [-1, -2], [], ramp(3000), [1, 2, 3, 4, 5, 6, 7, 8, 9]];
    const expected = inputs.map((x) => {
      const kept = x.filter((value) => value > 0).map((value) => 2 * value);
      const sum = kept.reduce((a, b) => a + b, 0);
      return [
        [[kept.length], kept],
        [[x.length], x.map((value) => 2 * value + sum)],
      ];
    });
    assert.deepEqual(
      await run(
        POSITIVES,
        inputs.map((x) => [floats(x)]),
      ),
      expected,
    );
  });

  test(`${target}: a loop's state grows, and keeps its contents`, async () => {
    const doubled = (turns: number): number[] =>
      turns === 0 ? [1, 2, 3] : [1, -1].flatMap((sign) => doubled(turns - 1).map((x) => sign * x));
    const turns = [2, 0, 11, 1];
    assert.deepEqual(
      await run(
        DOUBLING,
        turns.map((count) => [{ data: BigInt64Array.of(BigInt(count)) }, floats([1, 2, 3])]),
      ),
      turns.map((count) => [[[3 << count], doubled(count)]]),
    );
  });

  test(`${target}: a size that cannot be fails its own call alone`, async () => {
    const calls = [-2n, 1n << 40n, 1n].map((rows) => [{ data: BigInt64Array.of(rows, 2n) }]);
    const [negative, huge, fine] = await run(ZEROS, calls);
    assert.match(String(negative), /cannot run on this data: .*negative/);
    assert.match(String(huge), /cannot run on this data: .*too (large|many)/);
    assert.deepEqual(fine, [
      [
        [1, 2],
        [0, 0],
      ],
    ]);
  });

  test(`${target}: each call draws anew, and a seed repeats the series`, async () => {
    const [seed, calls] = [2 ** 40 + 5, [[floats([0, 0, 0])], [floats([0, 0, 0])]]];
    const [here, expected] = [await davit.compile(NOISE, { seed }), [] as unknown[]];
    for (const inputs of calls) expected.push((await here.run(inputs)).map(({ shape, data }) => [shape, [...data]]));
    assert.notDeepEqual(expected[0], expected[1]);
    assert.deepEqual(await run(NOISE, calls, seed), expected);
    assert.notDeepEqual(await run(NOISE, calls), expected);
  });
}

test("a result whose shape comes from data can be kept, in a saved module too", async () => {
  const model = await davit.load((await davit.compile(POSITIVES)).save());
  assert.deepEqual(model.outputs[0]?.shape, [-1]);
  const [kept] = await model.run([floats([1, -1, 2])], { keep: [0] });
  const [again] = await model.run([kept]);
  assert.deepEqual([kept.shape, again?.data], [[2], Float32Array.of(4, 8)]);
  assert.ok((await model.profile([kept])).every(({ count }) => count === 1));
});

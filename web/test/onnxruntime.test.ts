/** `davit/onnxruntime`, on its own and under transformers.js. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { build } from "vite";

import { SIZE, matrix, product } from "./models.ts";
import * as onnx from "./onnx.ts";
import {
  PACKAGE,
  SWIFTSHADER,
  fill,
  launchChromium,
  launchFirefox,
  logged,
  onnxruntime,
  output,
  refusal,
  scratch,
  serve,
} from "./support.ts";

const { InferenceSession, Tensor, env } = onnxruntime;
const x = new Tensor("float32", matrix(5), [SIZE, SIZE]);

test("a tensor takes its type and shape from its data, and refuses what does not fit", async () => {
  const ids = new Tensor("int64", [1, 2, 3, 4], [2, 2]);
  assert.deepEqual([ids.data, ids.size, ids.location], [BigInt64Array.of(1n, 2n, 3n, 4n), 4, "cpu"]);
  assert.deepEqual([ids.reshape([4]).dims, await ids.getData()], [[4], ids.data]);
  const types = [new BigUint64Array(1), new Uint8ClampedArray(1), [true], ["a"]].map((data) => new Tensor(data).type);
  assert.deepEqual(types, ["uint64", "uint8", "bool", "string"]);
  assert.throws(() => new Tensor("int32", new Float32Array(1)), /must be a Int32Array, not Float32Array/);
  assert.throws(() => new Tensor("float32", [1, 2], [3]), /shape \[3\] cannot have 2 elements/);
  assert.throws(() => new Tensor("float128" as "float32", [1]), /no type of tensor `float128`/);
  ids.dispose();
  assert.throws(() => ids.data, /disposed/);
});

test("a session finds its external data, and describes its ports", async () => {
  const [folder, w] = [scratch(), new Uint8Array(matrix(2).buffer)];
  fill(folder, { "model.onnx": onnx.product(SIZE), "w.bin": w });
  const listed = { externalData: [{ path: "./w.bin", data: w }], freeDimensionOverrides: { rows: SIZE, unused: 1 } };
  for (const proxy of [true, false]) {
    env.wasm.proxy = proxy;
    const beside = await InferenceSession.create(join(folder, "model.onnx"), {
      executionProviders: ["cuda", "webgpu", "cpu"],
    });
    const fixed = await InferenceSession.create(onnx.product(SIZE).buffer, 0, undefined, listed);
    assert.deepEqual(beside.inputMetadata, [{ name: "x", isTensor: true, type: "float32", shape: ["rows", SIZE] }]);
    assert.deepEqual([fixed.outputNames, fixed.outputMetadata[0]?.shape], [["y"], [SIZE, SIZE]]);
    for (const session of [beside, fixed]) {
      const { y } = await session.run({ x });
      assert.ok(y instanceof Tensor);
      assert.deepEqual([y.type, y.dims, y.data], ["float32", [SIZE, SIZE], product(matrix(5), matrix(2))]);
      await session.release();
      assert.match((await refusal(session.run({ x }))).message, /disposed/);
    }
  }
});

test("a run gives the results that are fetched, in their types, and names what is wrong", async () => {
  const source = onnx.model(
    [["x", "i4", [3]]],
    [
      ["Identity", ["x"], ["same"]],
      ["Cast", ["x"], ["half"], { to: 10 }],
    ],
    [
      ["same", "i4", [3]],
      ["half", "f16", [3]],
    ],
  );
  const session = await InferenceSession.create(source);
  const feeds = { x: new Tensor("int4", Uint8Array.of(0xe1, 7), [3]) };
  const { same, half } = await session.run(feeds, { logSeverityLevel: 3 });
  assert.deepEqual([same?.data, half?.data], [Uint8Array.of(0xe1, 7), Float16Array.of(1, -2, 7)]);
  assert.deepEqual(Object.keys(await session.run(feeds, ["half"])), ["half"]);
  const room = new Tensor("float16", new Uint16Array(3));
  assert.equal((await session.run(feeds, { half: room })).half, room);
  assert.deepEqual(room.data, half?.data);

  assert.match((await refusal(session.run(feeds, ["other"]))).message, /no result `other`/);
  assert.match((await refusal(session.run({ x }))).message, /`x` is int4, not float32/);
  assert.match((await refusal(session.run({}))).message, /`x` is missing/);
  assert.match(
    (await refusal(InferenceSession.create(source, { executionProviders: ["cuda"] }))).message,
    /provider cuda/,
  );
});

test("an index that is out of range fails its run", async () => {
  const table = onnx.floats("table", [3], Float32Array.of(5, 6, 7));
  const source = onnx.model(
    [["at", "i64", ["n"]]],
    [["Gather", ["table", "at"], ["y"]]],
    [["y", "f32", ["n"]]],
    [table],
  );
  const session = await InferenceSession.create(source);
  assert.match((await refusal(session.run({ at: new Tensor("int64", [0, 3]) }))).message, /out of range/);
  assert.deepEqual((await session.run({ at: new Tensor("int64", [-1, 0]) })).y?.data, Float32Array.of(7, 5));
});

test("transformers.js runs on it by an override in Node, and by an alias in Chromium, Firefox and WebGPU", async () => {
  const [folder, words] = [scratch(), ["[UNK]", "[MASK]", "sea", "ship", "sail"]];
  const davit = `file:${output(folder, "npm", "pack", "--silent", PACKAGE).trim()}`;
  const overrides = {
    "onnxruntime-node": join(folder, davit.slice(5)),
    "onnxruntime-web": join(folder, davit.slice(5)),
  };
  const scores = Float32Array.from({ length: 25 }, (_, n) =>
    Math.log(n < 5 || n > 9 ? 1 : ([1, 2, 4, 8, 5][n - 5] ?? 0)),
  );
  const ids = ["batch", "length"];
  fill(folder, {
    "package.json": JSON.stringify({
      type: "module",
      dependencies: { davit, "@huggingface/transformers": "4.3.2", "onnxruntime-common": "1.30.0" },
      overrides,
    }),
    "public/models/tiny/config.json": JSON.stringify({ model_type: "bert" }),
    "public/models/tiny/tokenizer_config.json": JSON.stringify({ mask_token: "[MASK]", unk_token: "[UNK]" }),
    "public/models/tiny/tokenizer.json": JSON.stringify({
      added_tokens: [{ id: 1, content: "[MASK]", special: true }],
      normalizer: null,
      pre_tokenizer: { type: "WhitespaceSplit" },
      post_processor: null,
      decoder: null,
      model: { type: "WordPiece", unk_token: "[UNK]", vocab: Object.fromEntries(words.map((word, n) => [word, n])) },
    }),
    "public/models/tiny/onnx/model.onnx": onnx.model(
      [
        ["input_ids", "i64", ids],
        ["attention_mask", "i64", ids],
      ],
      [["Gather", ["scores", "input_ids"], ["logits"]]],
      [["logits", "f32", [...ids, 5]]],
      [onnx.floats("scores", [5, 5], scores)],
    ),
    "index.html": '<!doctype html><link rel="icon" href="data:,"><script type="module" src="main.js"></script>',
    "main.js": `import { Tensor, env, interpolate_4d, pipeline, slice } from "@huggingface/transformers";
      const device = globalThis.location?.hash.slice(1);
      const localModelPath = device ? "/models/" : "public/models/";
      Object.assign(env, { allowRemoteModels: false, allowLocalModels: true, useBrowserCache: false, localModelPath });
      const pipe = await pipeline("fill-mask", "tiny", { device, dtype: "fp32" });
      const guesses = [await pipe("sea [MASK]", { top_k: 2 }), await pipe("sea sail [MASK] sea", { top_k: 3 })];
      const square = new Tensor("float32", [1, 2, 3, 4], [1, 1, 2, 2]);
      console.log(JSON.stringify({
        guesses: guesses.map((best) => best.map(({ token_str, score }) => token_str + " " + score.toFixed(3)).join()),
        resized: (await interpolate_4d(square, { size: [1, 4], mode: "bilinear" })).tolist(),
        sliced: (await slice(square, [1], [2], [3], [1])).tolist(),
      }));`,
  });
  output(folder, "npm", "install", "--ignore-scripts", "--no-audit", "--prefer-offline");
  const guesses = ["ship 0.400,sail 0.250", "ship 0.400,sail 0.250,sea 0.200"];
  const expected = { guesses, resized: [[[[2, 2.25, 2.75, 3]]]], sliced: [[[[2], [4]]]] };
  assert.deepEqual(JSON.parse(output(folder, process.execPath, "main.js")), expected);

  const alias = [{ find: /^onnxruntime-web(\/.*)?$/, replacement: "davit/onnxruntime" }];
  await build({ root: folder, configFile: false, logLevel: "error", resolve: { alias } });
  const url = await serve(join(folder, "dist"));
  for (const [launch, devices] of [
    [() => launchChromium(SWIFTSHADER), ["wasm", "webgpu"]],
    [launchFirefox, ["wasm"]],
  ] as const) {
    const browser = await launch();
    try {
      for (const device of devices) assert.deepEqual(await logged(browser, `${url}#${device}`), expected, device);
    } finally {
      await browser.close();
    }
  }
});

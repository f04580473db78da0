/** Models that come from addresses, responses and blobs, and models in a worker. */

import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import type { Input, Progress, Tensor } from "davit";

import { LAYERS, SIZE, SUMS, layers, matrix, ones, product, weights } from "./models.ts";
import * as onnx from "./onnx.ts";
import { PACKAGE, davit, fill, launchChromium, refusal, scratch, serve } from "./support.ts";

const worker = (await import(pathToFileURL(join(PACKAGE, "worker.js")).href)) as typeof import("davit/worker");
const bytes = (data: Float32Array) => new Uint8Array(data.buffer);

/** Its weights span several of the pieces that a file is streamed in. `x w` turns each row around. */
const LARGE = 900;
const reversal = Float32Array.from({ length: LARGE ** 2 }, (_, n) =>
  Number(Math.floor(n / LARGE) + (n % LARGE) === LARGE - 1),
);
const row = { data: Float32Array.from({ length: LARGE }, (_, n) => n), shape: [1, LARGE] };
const large = onnx.product(LARGE, ["rows", LARGE], reversal);
const saved = (await davit.compile(large)).save();

const folder = scratch();
fill(folder, {
  "large.onnx": large,
  "large.dvm": saved,
  "layers.safetensors": weights(),
  "short.safetensors": weights().subarray(0, 999),
  "a/model.onnx": onnx.product(SIZE),
  "a/unranked.onnx": onnx.product(SIZE, null),
  "a/w.bin": bytes(matrix(2)),
  "b/up.onnx": onnx.product(SIZE, null, "../a/w.bin"),
  "b/linked.onnx": onnx.product(SIZE),
});
symlinkSync("../a/w.bin", join(folder, "b/w.bin"));
const [site, disk] = [await serve(folder), pathToFileURL(`${folder}/`)];
const x = { data: matrix(5), shape: [SIZE, SIZE] };

async function result(made: Promise<{ run(inputs: Input[]): Promise<Tensor[]>; dispose(): void }>, input: Input) {
  const model = await made;
  const [y] = await model.run([input]);
  model.dispose();
  return y?.data;
}

for (const [where, { compile, load }] of Object.entries({ "the caller's thread": davit, "a worker": worker })) {
  test(`on ${where}, a model comes from a URL, a response or a blob`, async () => {
    const stream = (data: Uint8Array<ArrayBuffer>) =>
      new Response(new Blob([data]).stream().pipeThrough(new TransformStream()));
    for (const [open, name, content] of [
      [compile, "large.onnx", large],
      [load, "large.dvm", saved],
    ] as const) {
      for (const file of [
        new URL(name, site),
        new URL(name, disk),
        await fetch(site + name),
        stream(content),
        new Blob([content]),
      ]) {
        assert.deepEqual(await result(open(file, { threads: 1 }), row), row.data.toReversed());
      }
    }
    assert.deepEqual(await result(load(join(folder, "large.dvm")), row), row.data.toReversed());
    assert.deepEqual(await result(compile(LAYERS, { weights: `${site}layers.safetensors` }), x), layers(x.data));
  });

  test(`on ${where}, external data is read from beside the model, and from nowhere else`, async () => {
    for (const base of [site, disk]) {
      for (const name of ["a/model.onnx", "a/unranked.onnx"]) {
        assert.deepEqual(await result(compile(new URL(name, base)), x), product(x.data, matrix(2)));
      }
      assert.match((await refusal(compile(new URL("b/up.onnx", base)))).message, /outside the model's folder/);
    }
    assert.match((await refusal(compile(new URL("b/linked.onnx", disk)))).message, /outside the model's folder/);
  });

  test(`on ${where}, loading tells its progress, and can be aborted`, async () => {
    const told: Progress[] = [];
    (await compile(new URL("large.onnx", site), { onProgress: (progress) => told.push(progress) })).dispose();
    const at = (loaded: number) => ({ file: "large.onnx", loaded, total: large.length });
    assert.deepEqual([told[0], told.at(-1), told.length > 3], [at(0), at(large.length), true]);

    const [midway, stalled, reason] = [new AbortController(), new AbortController(), new Error("enough")];
    const onProgress = ({ loaded }: Progress) => {
      if (loaded > 0) midway.abort(reason);
    };
    await assert.rejects(load(`${site}large.dvm`, { signal: midway.signal, onProgress }), reason);
    await assert.rejects(compile(large, { signal: midway.signal }), reason);
    const waiting = compile(new Response(new ReadableStream()), { signal: stalled.signal });
    setTimeout(stalled.abort.bind(stalled, reason), 20);
    await assert.rejects(waiting, reason);
  });

  test(`on ${where}, a file that cannot be had is named`, async () => {
    const { message, help } = await refusal(compile(new URL("none.onnx", site)));
    assert.equal(message, `cannot read the source from ${site}none.onnx: the server answers with status 404`);
    assert.match(help ?? "", /check the address/);
    assert.match((await refusal(load(await fetch(`${site}none.dvm`)))).message, /none\.dvm: .*404/);
    assert.match((await refusal(load(new URL("none.dvm", disk)))).message, /none\.dvm: ENOENT/);
    assert.match(
      (await refusal(compile(LAYERS, { weights: `${site}short.safetensors` }))).message,
      /^short\.safetensors: /,
    );
    assert.match((await refusal(compile("./model.onnx"))).help ?? "", /bytes.*new URL\("\.\/model\.onnx"/);
    assert.match((await refusal(compile(SUMS, { compiler: large }))).message, /^cannot load compiler\.wasm/);
  });
}

test("in Chromium, a blob is read to its end though garbage is collected all the while", async (t) => {
  const [url, browser] = await Promise.all([serve(PACKAGE), launchChromium(["--js-flags=--expose-gc"])]);
  t.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(`${url}package.json`);
  const loaded = await page.evaluate(async (entry) => {
    const { load } = (await import(entry)) as typeof import("davit");
    setInterval(() => globalThis.gc?.());
    const counts = [0, 0, 0];
    for (const n of counts.keys()) {
      // It is no module, which shows only when all of it has been read. A read that is lost never settles.
      const read = load(new Blob([new Uint8Array(3e6)]), { onProgress: ({ loaded }) => (counts[n] = loaded) });
      await Promise.race([read.catch(() => undefined), new Promise((resolve) => setTimeout(resolve, 30_000))]);
    }
    return counts;
  }, `${url}index.js`);
  assert.deepEqual(loaded, [3e6, 3e6, 3e6]);
});

test("a streamed file is given back as its weights are placed, and so only a `Program` saves it", async (t) => {
  const freed = t.mock.method(ArrayBuffer.prototype as unknown as { resize(): void }, "resize");
  const model = await davit.compile(new URL("large.onnx", site));
  assert.equal(freed.mock.callCount(), Math.ceil(large.length / 2 ** 20));
  assert.throws(() => model.save(), /streamed into place.*Program\.import/);
  assert.deepEqual((await davit.Program.import(new URL("large.onnx", site))).save(), saved);
});

test("a model in a worker has residents, a profile and errors, and is saved", async () => {
  const [model, other] = await Promise.all([worker.compile(SUMS), worker.compile(SUMS)]);
  const a = await model.upload({ dtype: "i32", ...ones(3) });
  const [sums] = await model.run([a, a], { keep: [0] });
  const [, total] = await model.run({ a: sums, b: ones(3) });
  assert.deepEqual([(await sums.read()).data, total?.data], [Int32Array.of(2, 2, 2), Int32Array.of(16)]);
  assert.ok((await model.profile([a, a])).every(({ count }) => count === 1));
  assert.equal((await refusal(model.run([a, ones(2)]))).location?.line, 2);
  assert.match((await refusal(other.run([a, a]))).message, /another model/);
  a.dispose();
  assert.match((await refusal(model.run([a, a]))).message, /disposed/);
  assert.deepEqual((await davit.load(await model.save())).entries, model.entries);
  for (const each of [model, other]) each.dispose();
  assert.match((await refusal(sums.read())).message, /disposed/);
});

/** The target `webgpu` in Chromium, on SwiftShader. It logs a validation error as a warning, and none may appear. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, afterEach, test } from "node:test";

import type { Diagnostic, Input } from "davit";

import { COLLATZ, EITHER, LAYERS, SIZE, SUMS, layers, matrix, ones, product, unary, weights } from "./models.ts";
import * as onnx from "./onnx.ts";
import { PACKAGE, SWIFTSHADER, davit, fixture, launchChromium, refusal, serve } from "./support.ts";

/** What the page has. */
declare const inPage: {
  davit: typeof import("davit");
  /** How often each of these has been called. */
  calls: Record<"submit" | "createBuffer" | "writeBuffer", number>;
  devices: GPUDevice[];
  /** Those that have not been destroyed. */
  buffers: Set<GPUBuffer>;
  refusal: (work: Promise<unknown>) => Promise<Diagnostic | undefined>;
};

const [url, browser] = await Promise.all([serve(PACKAGE), launchChromium(SWIFTSHADER)]);
after(() => browser.close());
const page = await browser.newPage();
await page.route(url, (route) => route.fulfill({ contentType: "text/html", body: '<link rel="icon" href="data:,">' }));
await page.goto(url);

const [complaints, fetched]: [string[], string[]] = [[], []];
page
  .on("console", (message) => complaints.push(message.text()))
  .on("pageerror", (error) => complaints.push(error.message));
page.on("request", (request) => fetched.push(request.url().slice(url.length)));
afterEach(() => {
  assert.deepEqual(complaints.splice(0), []);
});

await page.evaluate(async (entry) => {
  const page: typeof inPage = {
    davit: (await import(entry)) as typeof import("davit"),
    calls: { submit: 0, createBuffer: 0, writeBuffer: 0 },
    devices: [],
    buffers: new Set(),
    refusal: (work) =>
      work.then(
        () => undefined,
        (error: unknown) => (error as { diagnostic: Diagnostic }).diagnostic,
      ),
  };
  const methods = [
    [GPUQueue, "submit"],
    [GPUQueue, "writeBuffer"],
    [GPUDevice, "createBuffer"],
  ] as const;
  for (const [{ prototype }, name] of methods) {
    const real = Reflect.get(prototype, name) as (...args: unknown[]) => unknown;
    Reflect.set(prototype, name, function (this: unknown, ...args: unknown[]) {
      page.calls[name]++;
      if (this instanceof GPUDevice && !page.devices.includes(this)) page.devices.push(this);
      const result = real.apply(this, args);
      if (result instanceof GPUBuffer) {
        page.buffers.add(result);
        result.destroy = () => {
          page.buffers.delete(result);
          GPUBuffer.prototype.destroy.call(result);
        };
      }
      return result;
    });
  }
  Object.assign(globalThis, { inPage: page });
}, `${url}index.js`);

/** The elements of each result, on a target in the page. */
function run(source: string, inputs: Input[], target: "wasm" | "webgpu" = "webgpu"): Promise<(number | bigint)[][]> {
  return page.evaluate(
    async ([source, inputs, target]) => {
      const model = await inPage.davit.compile(source, { target, threads: 1 });
      const results = await model.run(inputs);
      model.dispose();
      return results.map(({ data }) => [...data]);
    },
    [source, inputs, target] as const,
  );
}

test("the shader emitter is fetched only for webgpu", async () => {
  const [source, inputs] = [unary("negate", "2xi32"), [{ data: Int32Array.of(1, -2) }]];
  assert.deepEqual(await run(source, inputs, "wasm"), [[-1, 2]]);
  assert.ok(fetched.includes("compiler.wasm") && !fetched.includes("shaders.wasm"));
  assert.deepEqual(await run(source, inputs), [[-1, 2]]);
  assert.ok(fetched.includes("shaders.wasm"));
});

test("a saved module loads, and a repeated call is one upload and one submission", async () => {
  const program = await davit.Program.import(LAYERS, { weights: weights() });
  assert.throws(() => program.save("webgpu"), /prepare/);
  await program.prepare("webgpu");
  const outcome = await page.evaluate(
    async ([module, data]) => {
      const model = await inPage.davit.load(module);
      await model.run([{ data }]);
      Object.assign(inPage.calls, { submit: 0, createBuffer: 0, writeBuffer: 0 });
      const [y] = await model.run([{ data }]);
      const [calls, profile] = [{ ...inPage.calls }, await model.profile([{ data }])];
      model.dispose();
      return { target: model.target, y: y?.data, calls, counts: profile.map(({ count }) => count) };
    },
    [program.save("webgpu"), matrix(5)] as const,
  );
  const calls = { submit: 1, createBuffer: 0, writeBuffer: 1 };
  assert.deepEqual(outcome, { target: "webgpu", y: layers(matrix(5)), calls, counts: [1, 1] });
});

/** A function with a result for each op, of two vectors of this type. */
function each(type: string, unaryOps: string[], binaryOps: string[]): string {
  const ops = [...unaryOps.map((op) => `${op} %x`), ...binaryOps.map((op) => `${op} %x, %y`)];
  const [names, types] = [ops.map((_, n) => `%r${n}`), ops.map(() => `tensor<${type}>`).join(", ")];
  const body = ops.map((op, n) => `%r${n} = stablehlo.${op} : tensor<${type}>\n`).join("");
  return `func.func @main(%x: tensor<${type}>, %y: tensor<${type}>) -> (${types}) {
    ${body} return ${names.join(", ")} : ${types}
  }`;
}

test("narrow and 64-bit integers are exact", async () => {
  const shifts = ["shift_left", "shift_right_logical", "shift_right_arithmetic"];
  const binaryOps = ["add", "subtract", "multiply", "divide", "remainder", "minimum", ...shifts];
  const values = [
    0n,
    -1n,
    3n,
    37n,
    -128n,
    40_000n,
    1n << 31n,
    (1n << 32n) + 5n,
    -(1n << 63n),
    0x1234_5678_9abc_def1n,
    -7n,
  ];
  const pairs = [values.flatMap((x) => values.map(() => x)), values.flatMap(() => values)];
  const low = (numbers: bigint[]) => numbers.map((x) => Number(BigInt.asIntN(32, x)));
  const arrays = {
    i8: (numbers: bigint[]) => Int8Array.from(low(numbers)),
    ui16: (numbers: bigint[]) => Uint16Array.from(low(numbers)),
    i64: (numbers: bigint[]) => BigInt64Array.from(numbers),
    ui64: (numbers: bigint[]) => BigUint64Array.from(numbers),
  };
  for (const [dtype, array] of Object.entries(arrays)) {
    const source = each(`${values.length ** 2}x${dtype}`, ["popcnt", "count_leading_zeros"], binaryOps);
    const inputs = pairs.map((numbers) => ({ data: array(numbers) }));
    assert.deepEqual(await run(source, inputs), await run(source, inputs, "wasm"), dtype);
  }
});

test("math holds up at large arguments", async () => {
  const x = Float32Array.of(0.5, -2, 50, 88, -80, 1e4, 3e20, -1e30, 1.0001);
  const y = Float32Array.of(100, 101, 20, -3, 3, 9.5, 1.5, 1, 500_000);
  const functions = { tanh: Math.tanh, exponential: Math.exp, sine: Math.sin, cosine: Math.cos, power: Math.pow };
  const results = await run(each("9xf32", Object.keys(functions).slice(0, -1), ["power"]), [{ data: x }, { data: y }]);
  for (const [op, [name, exact]] of Object.entries(functions).entries()) {
    for (const [n, got] of (results[op] as number[]).entries()) {
      const wanted = Math.fround(exact(x[n] ?? NaN, y[n] ?? NaN));
      assert.ok(got === wanted || Math.abs(got / wanted - 1) < 1e-6, `${name} of ${x[n] ?? ""}: ${got}, not ${wanted}`);
    }
  }
});

test("loops and branches are followed", async () => {
  assert.deepEqual(await run(COLLATZ, [{ data: BigInt64Array.of(3n << 40n) }]), [[47]]);
});

test("a loop of a fixed length is one submission", async () => {
  const source = `func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %end:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<2xi32> cond {
      %more = stablehlo.compare LT, %i, %ten : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %twice = stablehlo.add %y, %y : tensor<2xi32>
      stablehlo.return %next, %twice : tensor<i32>, tensor<2xi32>
    }
    return %end#1 : tensor<2xi32>
  }`;
  const before = await page.evaluate(() => inPage.calls.submit);
  assert.deepEqual(await run(source, [{ data: Int32Array.of(1, -3) }]), [[1024, -3072]]);
  assert.equal(await page.evaluate(() => inPage.calls.submit), before + 1);
});

test("a tensor may exceed a binding, and its grid a dimension", async () => {
  const wrong = await page.evaluate(
    async (source) => {
      const model = await inPage.davit.compile(source, { target: "webgpu" });
      const data = new Int32Array(34_000_001).map((_, n) => n);
      const [y] = await model.run([{ data }]);
      model.dispose();
      return data.findIndex((x, n) => y?.data[n] !== ~x);
    },
    unary("not", "34000001xi32"),
  );
  assert.equal(wrong, -1);
});

test("an open model compiles the shapes that exceed a binding, and stays open for the others", async () => {
  const outcome = await page.evaluate(
    async ([source, table]) => {
      const model = await inPage.davit.compile(source, { target: "webgpu" });
      const wrong = [];
      for (const rows of [3, 530_000, 5]) {
        const data = new Int32Array(rows).map((_, n) => (7 * n) % 4);
        const [y] = await model.run([{ data, shape: [rows] }]);
        wrong.push(
          y?.shape,
          (y?.data as Float32Array).findIndex((x, n) => x !== table[64 * (data[n >> 6] ?? 0) + (n & 63)]),
        );
      }
      const saved = await inPage.davit.load(model.save());
      const refused = await inPage.refusal(saved.run([{ data: new Int32Array(530_000), shape: [530_000] }]));
      for (const each of [model, saved]) each.dispose();
      return { wrong, entries: saved.entries.length, refused: refused?.message };
    },
    [
      onnx.model(
        [["ids", "i32", ["rows"]]],
        [["Gather", ["table", "ids"], ["y"]]],
        [["y", "f32", ["rows", 64]]],
        [onnx.floats("table", [4, 64], matrix(5).slice(0, 256))],
      ),
      matrix(5),
    ] as const,
  );
  assert.deepEqual([outcome.wrong, outcome.entries], [[[3, 64], -1, [530_000, 64], -1, [5, 64], -1], 1]);
  assert.match(outcome.refused ?? "", /too many elements for this target/);
});

test("a session's results stay on the GPU, and go into it or another", async () => {
  const outcome = await page.evaluate(
    async ([entry, source]) => {
      const { InferenceSession, Tensor, env } = (await import(entry)) as typeof import("davit/onnxruntime");
      const options = { executionProviders: ["webgpu"], preferredOutputLocation: { y: "gpu-buffer" } };
      const found = [];
      for (const proxy of [false, true]) {
        env.wasm.proxy = proxy;
        const [session, other] = [
          await InferenceSession.create(source, options),
          await InferenceSession.create(source),
        ];
        let x: InstanceType<typeof Tensor> = new Tensor("float32", [1, 2]);
        const writes = inPage.calls.writeBuffer;
        for (let left = 3; left > 0; left--) x = (await session.run({ x })).y ?? x;
        found.push(inPage.calls.writeBuffer - writes, x.location, [...((await other.run({ x })).y?.data ?? [])]);
        await Promise.all([session.release(), other.release()]);
      }
      return found;
    },
    [
      `${url}onnxruntime.js`,
      onnx.model([["x", "f32", [2]]], [["Add", ["x", "x"], ["y"]]], [["y", "f32", [2]]]),
    ] as const,
  );
  assert.deepEqual(outcome, [1, "gpu-buffer", [16, 32], 0, "gpu-buffer", [16, 32]]);
});

test("a resident is updated in place, by calls that are not awaited in turn", async () => {
  const source = `func.func @main(%total: tensor<3xi8> {tf.aliasing_output = 0 : i32}, %x: tensor<3xi8>) -> tensor<3xi8> {
    %sum = stablehlo.add %total, %x : tensor<3xi8>
    return %sum : tensor<3xi8>
  }`;
  const outcome = await page.evaluate(async (source) => {
    const model = await inPage.davit.compile(source, { target: "webgpu" });
    const step = model.upload({ dtype: "i8", shape: [3], data: Int8Array.of(1, 2, -3) });
    let total = model.upload({ dtype: "i8", shape: [3] });
    const writes = inPage.calls.writeBuffer;
    for (let left = 4; left > 0; left--) total = (await model.run([total, step], { keep: true }))[0] ?? total;
    const uploads = inPage.calls.writeBuffer - writes;
    const calls = [10, 20, 30].map((n) => model.run([total, { data: Int8Array.of(n, n, n) }]));
    const tensors = [...(await Promise.all(calls)).flat(), await total.read()];
    model.dispose();
    return { uploads, values: tensors.map(({ data }) => [...data].join()) };
  }, source);
  assert.deepEqual(outcome, { uploads: 0, values: ["14,18,-2", "24,28,8", "34,38,18", "4,8,-12"] });
});

test("a model packs its weights once for all shapes, whether or not it can stay open", async () => {
  const [counts, whole] = [[24, 100, 1, 0, 24], product(matrix(5), matrix(2))];
  for (const source of [onnx.product(SIZE), onnx.product(SIZE, null)]) {
    const results = await page.evaluate(
      async ([source, w, x, size, counts]) => {
        const model = await inPage.davit.compile(source, { target: "webgpu", externalData: { "w.bin": w } });
        const results = [];
        for (const rows of counts) {
          results.push((await model.run([{ data: x.slice(0, rows * size), shape: [rows, size] }]))[0]?.data);
          // A second packing would now give zeros.
          w.fill(0);
        }
        model.dispose();
        return results;
      },
      [new Uint8Array(source), matrix(2), matrix(5), SIZE, counts] as const,
    );
    assert.deepEqual(
      results,
      counts.map((rows) => whole.slice(0, rows * SIZE)),
    );
  }
});

/** The last result of each of these calls, none of which waits for another, or else its error. */
function atOnce(source: string, calls: Input[][]): Promise<unknown[]> {
  return page.evaluate(
    async ([source, calls]) => {
      const model = await inPage.davit.compile(source, { target: "webgpu" });
      const answers = await Promise.allSettled(calls.map((inputs) => model.run(inputs)));
      model.dispose();
      return answers.map((answer) =>
        "value" in answer ? [...(answer.value.at(-1)?.data ?? [])] : String(answer.reason),
      );
    },
    [source, calls] as const,
  );
}

test("calls of different sizes, 0 and 1 among them, may be under way together", async () => {
  const lengths = [5, 0, 1, 3000, 2, 70_001, 5];
  const totals = await atOnce(
    SUMS,
    lengths.map((length) => [ones(length), ones(length)]),
  );
  assert.deepEqual(
    totals,
    lengths.map((length) => [7 + 2 * length]),
  );
});

test("a branch whose sizes disagree fails only its own call", async () => {
  const call = (which: number, length: number) => [{ data: Int32Array.of(which) }, ones(2), ones(length)];
  const [refused, ...others] = await atOnce(EITHER, [call(1, 3), call(0, 3), call(1, 2)]);
  assert.match(String(refused), /`a` is a 2xi32 and `b` is a 3xi32/);
  assert.deepEqual(others, [
    [-1, -1],
    [2, 2],
  ]);
});

test("many sizes hold no more memory than the largest, and a repeated one makes no buffer", async () => {
  const outcome = await page.evaluate(async (source) => {
    const held = async (steps: number[]) => {
      const model = await inPage.davit.compile(source, { target: "webgpu" });
      inPage.buffers.clear();
      let made = 0;
      for (const step of steps) {
        const input = { data: new Int32Array(100 * step), shape: [100 * step] };
        made = inPage.calls.createBuffer;
        await model.run([input, input]);
      }
      model.dispose();
      return {
        bytes: [...inPage.buffers].reduce((sum, { size }) => sum + size, 0),
        made: inPage.calls.createBuffer - made,
      };
    };
    return [await held([...Array.from({ length: 200 }, (_, n) => (n * 73) % 200), 7, 7]), await held([199])] as const;
  }, SUMS);
  assert.ok(outcome[0].bytes <= 1.1 * outcome[1].bytes, JSON.stringify(outcome));
  assert.equal(outcome[0].made, 0);
});

test("under Firefox's name, a result that waits for another submission arrives", async () => {
  await page.evaluate(() => {
    Object.defineProperty(navigator, "userAgent", { value: "Firefox/153.0", configurable: true });
    const real = Reflect.get(GPUBuffer.prototype, "mapAsync");
    GPUBuffer.prototype.mapAsync = async function (mode) {
      GPUBuffer.prototype.mapAsync = real;
      for (const { submit } = inPage.calls; inPage.calls.submit === submit;) await new Promise((go) => setTimeout(go));
      return real.call(this, mode);
    };
  });
  assert.deepEqual(await run(unary("negate", "2xi32"), [{ data: Int32Array.of(1, -2) }]), [[-1, 2]]);
  await page.evaluate(() => Reflect.deleteProperty(navigator, "userAgent"));
});

test("the first version's module runs", async () => {
  const sum = await page.evaluate(
    async (file) => {
      const model = await inPage.davit.load(file);
      const [, sum] = await model.run([
        { data: Float32Array.of(1, 2, 3, 4, 5, 6) },
        { data: new Float32Array(4).fill(1) },
      ]);
      model.dispose();
      return sum?.data;
    },
    new Uint8Array(readFileSync(fixture("webgpu.dvm"))),
  );
  assert.deepEqual(sum, Float32Array.of(12, 1.75, 25.5, 5.5));
});

test("exhausted memory spoils one call, and a lost device says so", async () => {
  const outcome = await page.evaluate(
    async (source) => {
      const model = await inPage.davit.compile(source, { target: "webgpu" });
      const [inputs, device] = [[{ data: Int32Array.of(1, 2) }], inPage.devices.at(-1)];
      if (!device) throw new Error("no device made a buffer");
      // SwiftShader would take all of the machine's memory before it refused any.
      device.popErrorScope = async () => {
        Reflect.deleteProperty(device, "popErrorScope");
        await device.popErrorScope();
        return new GPUOutOfMemoryError("no room");
      };
      const exhausted = await inPage.refusal(model.run(inputs));
      const [y] = await model.run(inputs);
      device.destroy();
      return { exhausted, y: y?.data, lost: await inPage.refusal(model.run(inputs)) };
    },
    unary("negate", "2xi32"),
  );
  assert.deepEqual([outcome.exhausted?.fault, outcome.y], ["limit", Int32Array.of(-1, -2)]);
  assert.match(outcome.exhausted?.message ?? "", /^out of GPU memory/);
  assert.match(outcome.lost?.message ?? "", /^the GPU was lost/);
});

test("f64, a missing adapter and a missing API are refused by name", async () => {
  const doubles = await refusal(davit.compile(unary("negate", "2xf64"), { target: "webgpu" }));
  assert.deepEqual([doubles.message, doubles.location?.line], ["WebGPU has no f64, and this model uses it", 2]);
  const source = unary("negate", "2xf32");
  assert.match((await refusal(davit.compile(source, { target: "webgpu" }))).message, /this engine has no WebGPU/);
  const missing = await page.evaluate((source) => {
    navigator.gpu.requestAdapter = () => Promise.resolve(null);
    return inPage.refusal(inPage.davit.compile(source, { target: "webgpu" }));
  }, source);
  assert.match(missing?.message ?? "", /finds no adapter/);
});

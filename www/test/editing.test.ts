/** Editing and picking in the source, the browser's history, and Firefox. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { unary } from "../../web/test/models.ts";
import { launchFirefox } from "../../web/test/support.ts";
import { ADDRESS, page, press, printed, ready, settled, starting, text, visit, write } from "./support.ts";

const source = () => text("#editor .cm-content");

async function after(action: () => Promise<unknown>): Promise<void> {
  await starting(action);
  await ready();
}

test("an edit outlasts a reload, and a look at another example", async () => {
  await visit("#example=dense");
  await write(unary("negate", "7xf32"));
  await page.reload();
  await ready();
  assert.match(await source(), /negate/);
  await write(unary("abs", "7xf32"));
  await page.getByRole("link", { name: "Attention" }).click();
  await page.getByLabel(/^A sentence/).waitFor();
  await ready();
  await after(() => page.goBack());
  assert.match(await source(), /stablehlo\.abs/);
  await after(() => page.getByRole("link", { name: "Dense layer" }).click());
  assert.match(await source(), /%product/);
});

test("a link for the CPU leaves WebGPU", async () => {
  await visit("#example=attention&target=webgpu");
  assert.match(await text("#summary"), /for webgpu/);
  await after(() => page.goto(`${ADDRESS}#example=dense`));
  assert.match(await text("#summary"), /for wasm/);
});

test("an op with no code of its own, and an op's second line, say what became of them", async () => {
  await write(`func.func @main(%x: tensor<4x8xf32>, %s: tensor<f32>) -> tensor<4x8xf32> {
  %i = stablehlo.iota dim = 1 : tensor<4x8xf32>
  %b = stablehlo.broadcast_in_dim %s, dims = [] : (tensor<f32>) -> tensor<4x8xf32>
  %unused = stablehlo.abs %x : tensor<4x8xf32>
  %y = stablehlo.multiply %i, %b
    : tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}`);
  await ready();
  for (const [line, fate, marked] of [
    [2, /^(Folded into line 5|Following this op)$/, 1],
    [3, /^Folded into line 5$/, 1],
    [4, /^Needs no code$/, 0],
    [6, /^Part of line 5$/, 1],
  ] as const) {
    await page
      .locator("#editor .cm-line")
      .nth(line - 1)
      .click();
    assert.match(await text("#fate"), fate);
    assert.equal(await page.locator(".dispatch.picked").count(), marked);
  }
});

test("an error after an emoji is underlined in its place", async () => {
  await write('func.func @main(%x: tensor<f32> loc("🙂🙂"), %y: oops) {}');
  assert.equal(await settled(), "failed");
  assert.equal(await text(".cm-lintRange-error"), "oops");
});

test("a very quick benchmark has a time", async () => {
  await write(unary("negate", "1xf32"));
  await ready();
  await press("Benchmark");
  await ready();
  const times = /^Median ([\d.]+) µs, best ([\d.]+) µs/.exec(await text("#timing"))?.slice(1);
  assert.ok(times?.every((time) => Number(time) > 0));
});

test("the Tensors tab has the numbers of the picture", async () => {
  await visit("#example=mandelbrot");
  const corner = (canvas: HTMLCanvasElement) => [...(canvas.getContext("2d")?.getImageData(0, 0, 6, 1).data ?? [])];
  const colours = (await page.getByRole("application").evaluate(corner)).filter((_, n) => n % 4 < 3);
  await press("Tensors");
  await ready();
  assert.ok(colours.some((colour) => colour > 0));
  assert.deepEqual([(await printed()).flat(), await page.locator(".random").count()], [colours, 0]);
  assert.equal(await page.getByLabel("Values of steps").getAttribute("placeholder"), "200, as in the picture");
});

test("on a phone, the line that is typed and its error are in view", async () => {
  await page.setViewportSize({ width: 375, height: 700 });
  await visit("#example=mandelbrot");
  await page.locator("#editor .cm-line", { hasText: "%imaginary =" }).click();
  await page.keyboard.press("End");
  await starting(() => page.keyboard.type(" oops"));
  assert.equal(await settled(), "failed");
  await page.waitForFunction(() => {
    const line = [...document.querySelectorAll("#editor .cm-line")].find((line) => line.textContent.includes("oops"));
    return [line, document.querySelector("#source-problem")].every((part) => {
      const { top = NaN, bottom = NaN } = part?.getBoundingClientRect() ?? {};
      return [top + 2, bottom - 2].every((y) => part?.contains(document.elementFromPoint(200, y)));
    });
  });
});

test("Firefox compiles and runs an example, on two threads", async () => {
  const firefox = await launchFirefox();
  try {
    const tab = await firefox.newPage();
    await tab.goto(`${ADDRESS}#example=digits`);
    await tab.select("#threads", "2");
    await tab.locator('[aria-label="Try a handwritten 4"]').click();
    await tab.waitForFunction(() => document.querySelector("[data-state=ready] .verdict")?.textContent === "4");
    assert.match(await tab.$eval("#summary", (summary) => summary.textContent), /^Compiled .* 2 threads$/);
  } finally {
    await firefox.close();
  }
});

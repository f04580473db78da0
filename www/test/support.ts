/** Opens the built site in Chromium, served as `./x www` serves it, and does there what a person would. */

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, afterEach } from "node:test";

import type { Page } from "playwright-core";
import { preview } from "vite";

import { SWIFTSHADER, launchChromium, required } from "../../web/test/support.ts";

export const SITE = required("DAVIT_SITE");

const server = await preview({ root: join(import.meta.dirname, ".."), build: { outDir: SITE }, preview: { port: 0 } });
const browser = await launchChromium(SWIFTSHADER);
after(() => Promise.all([browser.close(), server.close()]));

const context = await browser.newContext({ viewport: { width: 1440, height: 900 } });
await context.grantPermissions(["clipboard-read", "clipboard-write"]);
context.setDefaultTimeout(90_000);

/** No test may log an error or a warning, send anything, or fetch from elsewhere. */
const faults: string[] = [];
context.on("weberror", (error) => faults.push(error.error().message));
// WebGPU logs its validation errors as warnings.
context.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
context.on("request", (request) => {
  const isLocal = /^(blob:)?http:\/\/127\.0\.0\.1:/.test(request.url());
  if (!isLocal || request.method() !== "GET") faults.push(`${request.method()} ${request.url()}`);
});
afterEach(() => {
  assert.deepEqual(faults.splice(0), []);
});

export const page: Page = await context.newPage();

/** Waits until the page has done all that it was asked, and gives the state that it is in. */
export function settled(): Promise<string | null> {
  return page.locator("body:not([data-state=busy])").getAttribute("data-state");
}

export async function ready(): Promise<void> {
  assert.equal(await settled(), "ready", (await page.locator(".problem").allInnerTexts()).join(""));
}

export const ADDRESS = server.resolvedUrls?.local[0] ?? "";

export async function visit(fragment: string, url = ADDRESS): Promise<void> {
  await page.goto("about:blank");
  await page.goto(url + fragment);
  await ready();
}

export async function press(name: string): Promise<void> {
  await page.getByRole("button", { name, exact: true }).click();
}

export function text(selector: string): Promise<string> {
  return page.locator(selector).innerText();
}

/** Does something that the page acts on a moment later, and waits until it has begun to. */
export async function starting(action: () => Promise<unknown>): Promise<void> {
  const watch = await page.evaluateHandle(() => ({
    begun: new Promise((resolve) => {
      new MutationObserver(resolve).observe(document.body, { attributes: true });
    }),
  }));
  await action();
  await watch.evaluate(({ begun }) => begun.then(() => true));
}

/** Drops files on the editor. */
export async function drop(files: Record<string, string | Uint8Array>): Promise<void> {
  const encoded = Object.entries(files).map(([name, content]) => [name, Buffer.from(content).toString("base64")]);
  const dataTransfer = await page.evaluateHandle((encoded) => {
    const transfer = new DataTransfer();
    for (const [name = "", content = ""] of encoded) {
      transfer.items.add(new File([Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0))], name));
    }
    return transfer;
  }, encoded);
  await starting(() => page.dispatchEvent("#editor .cm-content", "drop", { dataTransfer }));
}

export async function write(source: string): Promise<void> {
  await page.getByRole("textbox", { name: "Source" }).press("ControlOrMeta+a");
  await starting(() => page.keyboard.insertText(source));
}

/** The numbers that are printed for the first result, row by row. */
export async function printed(): Promise<number[][]> {
  const lines = (await page.locator(".results pre").first().innerText()).split("\n");
  return lines.filter((line) => line !== "…").map((line) => line.match(/[^\s…]+/g)?.map(Number) ?? []);
}

/**
 * `node web/test/memory.bench.ts MODEL` prints by how much the memory of a page in Chromium rises, at its peak, while
 * it loads a model from a URL. It needs Linux, and the package's folder in `DAVIT_PACKAGE`.
 */

import { createReadStream, readFileSync, statSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { basename, join } from "node:path";
import { setTimeout } from "node:timers/promises";

import { ISOLATION, PACKAGE, launchChromium } from "./support.ts";

const model = process.argv[2];
if (model === undefined) throw new Error("usage: node web/test/memory.bench.ts MODEL");

const server = createServer(({ url = "/" }, response) => {
  const name = basename(url);
  const type = name.endsWith(".js") ? "text/javascript" : name.endsWith(".wasm") ? "application/wasm" : "text/html";
  response.writeHead(200, { ...ISOLATION, "Content-Type": type });
  if (name === "") response.end('<link rel="icon" href="data:,">');
  else createReadStream(name === "model" ? model : join(PACKAGE, name)).pipe(response);
});
await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
const browser = await launchChromium();
const page = await browser.newPage();
await page.goto(`http://127.0.0.1:${(server.address() as AddressInfo).port}/`);

// The browser has renderers of its own too, and they go on starting for a while. The page's is the one that this busies.
await setTimeout(5000);
const session = await browser.newBrowserCDPSession();
const processes = async () => (await session.send("SystemInfo.getProcessInfo")).processInfo;
const idle = new Map((await processes()).map(({ id, cpuTime }) => [id, cpuTime]));
await page.evaluate("for (let n = 0; n < 1e9; n++);");
const rises = (await processes()).map(({ id, cpuTime }) => ({ id, rise: cpuTime - (idle.get(id) ?? Infinity) }));
const folder = `/proc/${rises.sort((a, b) => b.rise - a.rise)[0]?.id}`;

/** A count of the renderer's resident bytes, less those of the browser's own code, which all of its processes share. */
function resident(field: string): number {
  const status = readFileSync(`${folder}/status`, "utf8");
  const bytes = (name: string) => 1024 * Number(new RegExp(`${name}:\\s*(\\d+)`).exec(status)?.[1]);
  return bytes(field) - bytes("RssFile");
}

// This starts the record of the peak afresh.
writeFileSync(`${folder}/clear_refs`, "5");
const before = resident("VmRSS");
await page.evaluate(
  async ([entry, isModule]) => {
    const davit = (await import(entry)) as typeof import("davit");
    Object.assign(globalThis, {
      kept: await (isModule ? davit.load : davit.compile)(new URL("/model", location.href)),
    });
  },
  ["/index.js", model.endsWith(".dvm")] as const,
);
const [{ size }, peak] = [statSync(model), resident("VmHWM") - before];
console.log(
  `${(peak / 1e6).toFixed(0)} MB for a file of ${(size / 1e6).toFixed(0)} MB: ${(peak / size).toFixed(2)} times`,
);
await browser.close();
server.close();

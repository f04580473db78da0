/** What the tests share. `./x test` builds the package and the command, and names them in the environment. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, extname, join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import type { Diagnostic } from "davit";
import { type Browser, chromium } from "playwright-core";
import puppeteer, { type Browser as Firefox } from "puppeteer-core";

export function required(variable: string): string {
  const value = process.env[variable];
  if (!value) throw new Error(`${variable} is not set: run the tests with ./x test`);
  return value;
}

export const PACKAGE = required("DAVIT_PACKAGE");

export const davit = (await import(pathToFileURL(join(PACKAGE, "index.js")).href)) as typeof import("davit");

export const onnxruntime = (await import(
  pathToFileURL(join(PACKAGE, "onnxruntime.js")).href
)) as typeof import("davit/onnxruntime");

export async function refusal(work: Promise<unknown>): Promise<Diagnostic> {
  const error = await work.then(undefined, (thrown: unknown) => thrown);
  assert.ok(error instanceof davit.DavitError, `got ${String(error)}`);
  return error.diagnostic;
}

/** The path of a file that the first version wrote or ran. */
export function fixture(name: string): string {
  return join(import.meta.dirname, "../../tests/fixtures/v1", name);
}

/** A folder that is removed after the tests. */
export function scratch(): string {
  const folder = mkdtempSync(join(tmpdir(), "davit-"));
  after(() => {
    rmSync(folder, { recursive: true });
  });
  return folder;
}

/** Writes files into a folder, and the folders that they lie in. */
export function fill(folder: string, files: Record<string, string | Uint8Array>): void {
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
}

/** What Playwright's pages and Puppeteer's have in common. */
interface Tab {
  on(event: "pageerror", listener: (error: unknown) => void): unknown;
  on(event: "console", listener: (message: { type(): string; text(): string }) => void): unknown;
  goto(url: string): Promise<unknown>;
  close(): Promise<void>;
}

/** What a page logs first, as JSON. */
export async function logged(browser: Browser | Firefox, url: string): Promise<Record<string, unknown>> {
  const tab = (await browser.newPage()) as Tab;
  const first = new Promise<string>((resolve, reject) => {
    tab.on("pageerror", reject);
    tab.on("console", (message) => {
      if (message.type() === "log") resolve(message.text());
    });
  });
  const [text] = await Promise.all([first, tab.goto(url)]).finally(() => tab.close());
  return JSON.parse(text) as Record<string, unknown>;
}

/** Runs a program in `folder`, and gives what it printed. */
export function output(folder: string, program: string, ...args: string[]): string {
  return execFileSync(program, args, { cwd: folder, encoding: "utf8", stdio: "pipe", timeout: 120_000 });
}

/** Gives Chromium a WebGPU adapter that runs on the CPU. */
export const SWIFTSHADER = [
  "--enable-unsafe-webgpu",
  "--use-webgpu-adapter=swiftshader",
  "--enable-unsafe-swiftshader",
];

function installed(...names: string[]): string {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const found = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!found) throw new Error(`the tests need one of ${names.join(", ")} on the PATH`);
  return found;
}

export function launchChromium(args: string[] = []): Promise<Browser> {
  return chromium.launch({ executablePath: installed("chromium", "chromium-browser", "google-chrome"), args });
}

/** Playwright drives only its own build of Firefox. This one looks up no name, so it reaches only the tests' servers. */
export function launchFirefox(): Promise<Firefox> {
  const [executablePath, extraPrefsFirefox] = [installed("firefox-esr", "firefox"), { "network.dns.disabled": true }];
  return puppeteer.launch({ browser: "firefox", executablePath, extraPrefsFirefox });
}

export const ISOLATION = {
  "Cross-Origin-Opener-Policy": "same-origin",
  "Cross-Origin-Embedder-Policy": "require-corp",
};

const TYPES: Record<string, string> = {
  ".css": "text/css",
  ".html": "text/html",
  ".js": "text/javascript",
  ".svg": "image/svg+xml",
  ".wasm": "application/wasm",
};

/** Serves a folder on the loopback address until the test ends, and gives its URL. */
export async function serve(folder: string, headers: Record<string, string> = {}): Promise<string> {
  const server = createServer((request, response) => {
    const file = join(folder, new URL(request.url ?? "/", "http://x").pathname.replace(/\/$/, "/index.html"));
    if (!existsSync(file)) return void response.writeHead(404).end();
    const content = readFileSync(file);
    const facts = { "Content-Type": TYPES[extname(file)] ?? "", "Content-Length": content.length };
    response.writeHead(200, { ...headers, ...facts }).end(content);
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  after(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}

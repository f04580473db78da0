/** What the tests share. `./x test` builds the package and the command, and names them in the environment. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, extname, join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";

import type { Diagnostic } from "davit";
import { type Browser, chromium } from "playwright-core";

export function required(variable: string): string {
  const value = process.env[variable];
  if (!value) throw new Error(`${variable} is not set: run the tests with ./x test`);
  return value;
}

export const PACKAGE = required("DAVIT_PACKAGE");

export const davit = (await import(pathToFileURL(join(PACKAGE, "index.js")).href)) as typeof import("davit");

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

export function launchChromium(args: string[] = []): Promise<Browser> {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const executablePath = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!executablePath) throw new Error("the tests need Chromium (Debian: chromium)");
  return chromium.launch({ executablePath, args });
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
    if (!existsSync(file)) response.writeHead(404).end();
    else response.writeHead(200, { ...headers, "Content-Type": TYPES[extname(file)] ?? "" }).end(readFileSync(file));
  });
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  after(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
}

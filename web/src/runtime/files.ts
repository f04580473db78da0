/** Reads a file from wherever the caller has it: in memory, at an address, in a response or in a blob. */

import { DavitError, ensure, messageOf } from "./error.js";
import { builtin } from "./platform.js";
import { PIECE_BYTES, Store } from "./store.js";
import { type Bytes, asBytes, kindOf } from "./tensor.js";

/** A string is an address, relative to the page. In Node it may be a path, and a URL may be of a file. */
export type Loadable = Bytes | URL | string | Response | Blob;

export interface Progress {
  /** Its name, or else what it is for. */
  readonly file: string;
  readonly loaded: number;
  /** In bytes, if the server tells it. */
  readonly total: number | undefined;
}

export interface ReadOptions {
  /** Ends the loading, which then fails with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Called as each file arrives, unless it is given as bytes. */
  onProgress?: ((progress: Progress) => void) | undefined;
}

const UNREACHABLE = "check the address, and that a server of another origin allows this page by CORS";

/** Chromium collects a blob's stream that only its own pending read refers to, and the read then never ends. */
const inUse = new Set<ReadableStreamGenericReader>();

/** Where a file is, if it is given by its address. */
export function addressOf(file: unknown): URL | undefined {
  if (typeof file !== "string") return file instanceof URL ? file : undefined;
  const { document, location } = globalThis as Partial<typeof globalThis>;
  const path = /^[a-z][a-z\d+.-]+:/i.test(file) ? undefined : builtin("node:url")?.pathToFileURL(file);
  try {
    return new URL(path ?? file, document?.baseURI ?? location?.href);
  } catch {
    throw new DavitError("invalid", `\`${file}\` is not a URL`);
  }
}

/** The answer from an address, or the one that is given, if it is a success. */
export async function respond(file: URL | Response, signal?: AbortSignal): Promise<Response> {
  const response = file instanceof URL ? await fetch(file, { signal: signal ?? null }) : file;
  if (response.ok) return response;
  await response.body?.cancel();
  throw new Error(`the server answers with status ${response.status}`);
}

async function open(file: URL | Response | Blob, signal?: AbortSignal): Promise<[ReadableStream<Uint8Array>, number?]> {
  if ("stream" in file) return [file.stream(), file.size];
  const disk = file instanceof URL && file.protocol === "file:" && builtin("node:fs");
  if (disk) {
    if (!(await disk.promises.stat(file)).isFile()) throw new Error("it is not a regular file");
    return open(await disk.openAsBlob(file));
  }
  const { body, headers } = await respond(file, signal);
  const length = !headers.has("content-encoding") && headers.get("content-length");
  return body && length ? [body, Number(length)] : [body ?? new Blob().stream()];
}

/** A stream of bytes fills one buffer again and again, and so leaves no garbage as large as the file. */
function readerOf(stream: ReadableStream<Uint8Array>) {
  try {
    const reader = stream.getReader({ mode: "byob" });
    const next = (last?: Uint8Array) => reader.read(new Uint8Array(last?.buffer ?? new ArrayBuffer(PIECE_BYTES)));
    return { reader, next };
  } catch {
    const reader = stream.getReader();
    return { reader, next: () => reader.read() };
  }
}

/** Errors call the file `what`, unless it has a name of its own and `keepsName` is false. */
export async function read(file: Loadable, what: string, options: ReadOptions = {}, keepsName = false): Promise<Store> {
  const address = addressOf(file);
  if (!address && !["Response", "Blob", "File"].includes(kindOf(file))) {
    const bytes = asBytes(file as Bytes, what);
    checkLength(what, bytes.length);
    return new Store(what, bytes);
  }
  const own = file as Partial<File & Response>;
  const [place, { signal, onProgress }] = [address?.href ?? own.url, options];
  const name = own.name ?? /([^/]+)$/.exec(place?.startsWith("data:") ? "" : (place?.split(/[?#]/)[0] ?? ""))?.[1];
  const store = new Store(keepsName ? what : (name ?? what));
  const failing = (error: unknown): never => {
    signal?.throwIfAborted();
    const help = address && !address.protocol.startsWith("file") ? UNREACHABLE : undefined;
    const where = place ? `${what} from ${place.slice(0, 300)}` : store.name;
    throw new DavitError("invalid", `cannot read ${where}: ${messageOf(error)}`, { help });
  };
  const [stream, total] = await open(address ?? (file as Response | Blob), signal).catch(failing);
  const { reader, next } = await Promise.resolve(stream).then(readerOf).catch(failing);
  const cancel = () => void reader.cancel().catch(() => undefined);
  signal?.addEventListener("abort", cancel);
  inUse.add(reader);
  try {
    for (let bytes: Uint8Array | undefined; ;) {
      checkLength(what, Math.max(total ?? 0, store.length));
      onProgress?.({ file: store.name, loaded: store.length, total });
      signal?.throwIfAborted();
      const { done, value } = await next(bytes).catch(failing);
      if (done) break;
      store.append((bytes = value));
    }
    signal?.throwIfAborted();
    return store;
  } catch (error) {
    cancel();
    store.close();
    throw error;
  } finally {
    inUse.delete(reader);
    signal?.removeEventListener("abort", cancel);
  }
}

/** The core reads a file through 32-bit offsets. */
function checkLength(what: string, bytes: number): void {
  if (bytes >= 2 ** 32) throw new DavitError("limit", `${what} has ${bytes} bytes, and must be under 4 GiB`);
}

/** The address of a file that a model names. A model may come from anywhere, so it may name only those in its folder. */
export async function beside(model: URL, name: string): Promise<URL> {
  const [steps, outside] = [name.split(/[\\/]/), `the external data \`${name}\` lies outside the model's folder`];
  ensure(steps[0] !== "" && !steps.includes(".."), outside);
  const address = new URL(steps.map(encodeURIComponent).join("/"), model);
  const [disk, paths] = [builtin("node:fs")?.promises, builtin("node:path")];
  if (!disk || !paths || address.protocol !== "file:") return address;
  // A hub's cache keeps a model and its data as links into one folder of blobs.
  const [file, folder, blob] = await Promise.all(
    [address, new URL(".", model), model].map((place) => disk.realpath(place).catch(() => "")),
  );
  if (!file) return address;
  ensure(file.startsWith(paths.join(folder ?? "", "/")) || paths.dirname(file) === paths.dirname(blob ?? ""), outside);
  return address;
}

/** Fails as soon as the signal is raised, though the work itself goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => {
      reject(signal?.reason as Error);
    };
    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    void work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

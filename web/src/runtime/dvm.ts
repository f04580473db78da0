/** Opens a `.dvm`: a header, sections, the manifest, and a trailer that locates it. */

import { checksum } from "./checksum.js";
import { DavitError, ensure } from "./error.js";
import { type Contents, type Manifest, type Part, type Section, item } from "./manifest.js";
import { runnableTargets } from "./platform.js";

const MAGIC = [0x89, 0x44, 0x56, 0x4d, 0x0d, 0x0a, 0x1a, 0x0a];
const VERSION = 2;
const END = 0x2e4d5644; // "DVM."
const HEADER_BYTES = 12;
const TRAILER_BYTES = 16;

/** What a variant may require of an engine that takes its target. Any other word rules the variant out. */
const KNOWN = ["wasm32", "simd128", "relaxed-simd", "webgpu", "longLoops"];

export function openModule(file: Uint8Array, wanted: string | undefined): Contents {
  const { signatures, constants, tensor_program, variants } = readManifest(file);
  const data = constants.map(({ section }) => verified(file, section));
  const held = variants.map((variant) => ({ ...variant, executable: verified(file, variant.executable) }));
  if (tensor_program) verified(file, tensor_program);
  const variant = choose(held, wanted);
  const code: Part = {
    signatures,
    variant,
    constantBytes: data.map((bytes) => bytes.length),
    readConstant: (number, into) => {
      into.set(item(data, number));
    },
  };
  return { target: variant.target, signatures, code, notes: [], save: () => file.slice() };
}

function choose(variants: Part["variant"][], wanted: string | undefined): Part["variant"] {
  const usable = variants.filter(({ requires }) => requires.every((word) => KNOWN.includes(word)));
  const holds = (family: string) => usable.some((found) => found.target.startsWith(family));
  const target = wanted ?? (holds("webgpu") && !holds("wasm") ? "webgpu" : "wasm");
  const [variant] = runnableTargets(target).flatMap((name) => usable.filter((found) => found.target === name));
  if (variant) return variant;
  const held = variants.map((found) => found.target).join(", ") || "no target";
  const help = `compile the model with \`--target ${target === "webgpu" ? target : "wasm"}\``;
  throw new DavitError("invalid", `the module has code for ${held}, and none that runs here`, { help });
}

function readManifest(file: Uint8Array): Manifest {
  const isModule = MAGIC.every((byte, n) => file[n] === byte);
  ensure(isModule, "this is not a Davit module: a model's source goes to `compile`");
  ensure(file.length >= HEADER_BYTES + TRAILER_BYTES, `the module is truncated: it has only ${file.length} bytes`);
  const view = new DataView(file.buffer, file.byteOffset, file.length);
  const version = view.getUint32(MAGIC.length, true);
  if (version < 1 || version > VERSION) {
    throw new DavitError(
      "unsupported",
      `the module has format version ${version}, and this Davit reads versions 1 to ${VERSION}`,
    );
  }
  const trailer = file.length - TRAILER_BYTES;
  ensure(view.getUint32(trailer + 12, true) === END, "the module is truncated or damaged: its end is missing");
  const bytes = Number(view.getBigUint64(trailer, true));
  const json = verified(file, { offset: trailer - bytes, bytes, crc32: view.getUint32(trailer + 8, true) });
  // A text decoder refuses shared memory, which a slice is not.
  return JSON.parse(new TextDecoder().decode(json.slice())) as Manifest;
}

function verified(file: Uint8Array, { offset, bytes, crc32 }: Section): Uint8Array {
  const section = file.subarray(offset, offset + bytes);
  const sound = offset >= 0 && section.length === bytes && checksum(section) === crc32;
  ensure(sound, `the module is damaged: the ${bytes} bytes at ${offset} fail their checksum`);
  return section;
}

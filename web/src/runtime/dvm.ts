/** Opens a `.dvm`: a header, sections, the manifest, and a trailer that locates it. */

import { checksum } from "./checksum.js";
import { DavitError, ensure } from "./error.js";
import { type Contents, type Manifest, type Part, type Section, type Variant, item } from "./manifest.js";
import { runnableTargets } from "./platform.js";
import type { Store } from "./store.js";
import { verifyProgram } from "./verify.js";

const MAGIC = [0x89, 0x44, 0x56, 0x4d, 0x0d, 0x0a, 0x1a, 0x0a];
const VERSION = 2;
const END = 0x2e4d5644; // "DVM."
const HEADER_BYTES = 12;
const TRAILER_BYTES = 16;

/** What a variant may require of an engine that takes its target. Any other word rules the variant out. */
const KNOWN = ["wasm32", "simd128", "relaxed-simd", "webgpu", "longLoops"];

export function openModule(file: Store, wanted: string | undefined): Contents {
  const { signatures, constants, tensor_program, variants } = readManifest(file);
  const data = constants.map(({ section }) => section);
  for (const section of [...data, ...variants.map(({ executable }) => executable)]) verify(file, section);
  if (tensor_program) verify(file, tensor_program);
  const variant = choose(variants, wanted);
  const part: Part = {
    signatures,
    variant: { ...variant, executable: file.copy(variant.executable.offset, variant.executable.bytes) },
    constantBytes: data.map(({ bytes }) => bytes),
    readConstant: (number, into) => {
      file.read(item(data, number).offset, into);
    },
  };
  verifyProgram(part);
  if (file.isStreamed) for (const { offset, bytes } of data) file.expect(offset, bytes);
  const save = () => file.copy(0, file.length);
  return { target: variant.target, signatures, part, specialize: undefined, notes: [], save };
}

function choose(variants: Variant<Section>[], wanted: string | undefined): Variant<Section> {
  const usable = variants.filter(({ requires }) => requires.every((word) => KNOWN.includes(word)));
  const holds = (family: string) => usable.some((found) => found.target.startsWith(family));
  const target = wanted ?? (holds("webgpu") && !holds("wasm") ? "webgpu" : "wasm");
  const [variant] = runnableTargets(target).flatMap((name) => usable.filter((found) => found.target === name));
  if (variant) return variant;
  const held = variants.map((found) => found.target).join(", ") || "no target";
  const help = `compile the model with \`--target ${target === "webgpu" ? target : "wasm"}\``;
  throw new DavitError("invalid", `the module has code for ${held}, and none that runs here`, { help });
}

function readManifest(file: Store): Manifest {
  const header = file.copy(0, Math.min(HEADER_BYTES, file.length));
  const isModule = MAGIC.every((byte, n) => header[n] === byte);
  ensure(isModule, "this is not a Davit module: a model's source goes to `compile`");
  ensure(file.length >= HEADER_BYTES + TRAILER_BYTES, `the module is truncated: it has only ${file.length} bytes`);
  const version = new DataView(header.buffer).getUint32(MAGIC.length, true);
  if (version < 1 || version > VERSION) {
    throw new DavitError(
      "unsupported",
      `the module has format version ${version}, and this Davit reads versions 1 to ${VERSION}`,
    );
  }
  const end = file.length - TRAILER_BYTES;
  const trailer = new DataView(file.copy(end, TRAILER_BYTES).buffer);
  ensure(trailer.getUint32(12, true) === END, "the module is truncated or damaged: its end is missing");
  const bytes = Number(trailer.getBigUint64(0, true));
  verify(file, { offset: end - bytes, bytes, crc32: trailer.getUint32(8, true) });
  return JSON.parse(new TextDecoder().decode(file.copy(end - bytes, bytes))) as Manifest;
}

function verify(file: Store, { offset, bytes, crc32 }: Section): void {
  const isWithin = [offset, bytes, file.length - offset - bytes].every((n) => Number.isInteger(n) && n >= 0);
  let found = 0;
  if (isWithin) file.each(offset, bytes, (part) => (found = checksum(part, found)));
  ensure(isWithin && found === crc32, `the module is damaged: the ${bytes} bytes at ${offset} fail their checksum`);
}

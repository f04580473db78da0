/** Products of bytes are exact, whatever the engine makes of relaxed SIMD's instruction for them. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";

import { PACKAGE, output } from "./support.ts";

/** Prints, for each kind of left side, the wrong sums when compiled and when saved, and who uses the instruction. */
const SCRIPT = `
  const { Program, load } = await import(${JSON.stringify(pathToFileURL(join(PACKAGE, "index.js")).href)});
  const [rows, depth, columns] = [13, 24, 20];
  const byte = (n) => [0x80, 0x80, 0x7f, 0xff, 0x80, 0xff, 0xff, n * 37][(n + (n >> 5)) % 8];
  const weights = Int8Array.from({ length: depth * columns }, (_, n) => (n % columns < 4 ? -128 : byte(n)));
  const found = [];
  for (const [type, Bytes] of [["i8", Int8Array], ["ui8", Uint8Array]]) {
    const [x, w, y] = ["13x24x" + type, "24x20xi8", "13x20xi32"].map((shape) => "tensor<" + shape + ">");
    const program = await Program.import(\`func.func @main(%x: \${x}) -> \${y} {
      %w = stablehlo.constant dense<"0x\${Buffer.from(weights.buffer).toString("hex")}"> : \${w}
      %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (\${x}, \${w}) -> \${y}
      return %y : \${y} }\`);
    const data = Bytes.from({ length: rows * depth }, (_, n) => [0x80, 0x7f, 0xff][Math.floor(n / depth)] ?? byte(n));
    const sum = (n) => data.subarray(Math.floor(n / columns) * depth).subarray(0, depth)
      .reduce((total, factor, k) => total + factor * weights[k * columns + (n % columns)], 0);
    const errors = async (model) =>
      (await model.run([{ data, shape: [rows, depth] }]))[0].data.filter((got, n) => got !== sum(n)).length;
    const saved = program.save();
    found.push({
      wrong: [await errors(await program.load({ threads: 1 })), await errors(await load(saved, { threads: 1 }))],
      compiled: program.stage("wat").some(({ text }) => text.includes("relaxed_dot_i8x16_i7x16_add_s")),
      saved: Buffer.from(saved).includes(Buffer.of(0xfd, 0x93, 0x02)),
    });
  }
  console.log(JSON.stringify(found));`;

function outcome(...flags: string[]): { compiled: boolean }[] {
  return JSON.parse(output(".", process.execPath, ...flags, "--input-type=module", "--eval", SCRIPT)) as [];
}

const twice = (compiled: unknown) => Array<unknown>(2).fill({ wrong: [0, 0], compiled, saved: false });

test("bytes are multiplied in fours where the processor can, but never in a saved module", () => {
  const [found, hasVnni] = [outcome(), readFileSync("/proc/cpuinfo", "utf8").includes("avx_vnni")];
  assert.deepEqual(found, twice(hasVnni || found[0]?.compiled));
});

test("an engine whose instruction overflows multiplies them in pairs", () => {
  assert.deepEqual(outcome("--no-enable-avx-vnni", "--no-enable-avx-vnni-int8"), twice(false));
});

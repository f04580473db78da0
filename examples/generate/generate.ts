/** `node generate.ts PROMPT [COUNT]` continues a prompt, always with the likeliest token. */

import { readFileSync } from "node:fs";

import { Tokenizer } from "@huggingface/tokenizers";
import { compile } from "davit";

const END_OF_TEXT = 50256;

const [prompt, count = "40"] = process.argv.slice(2);
if (!prompt || !/^\d+$/.test(count)) {
  console.error("usage: node generate.ts PROMPT [COUNT]");
  process.exit(2);
}

const read = (name: string) => readFileSync(new URL(`model/${name}`, import.meta.url));
const tokenizer = new Tokenizer(JSON.parse(read("tokenizer.json").toString()) as object, {});
// The number of tokens is open, so the same code takes the whole prompt and then one token at a time.
const model = await compile(read("step.mlir"), { weights: read("model.safetensors") });

let cache = model.inputs.slice(2).map((port) => model.upload(port));
const tokens = tokenizer.encode(prompt).ids;
const end = Math.min(tokens.length + Number(count), cache[0]?.shape[1] ?? 0);
const times: number[] = [];

for (let start = 0; tokens.length < end;) {
  const before = performance.now();
  const fresh = { data: Int32Array.from(tokens.slice(start)), shape: [tokens.length - start] };
  // The cache is donated and its results are kept, so it is updated where it lies.
  const [kept, ...updated] = await model.run([fresh, { data: Int32Array.of(start) }, ...cache], { keep: true });
  const logits = await kept?.read();
  kept?.dispose();
  if (logits?.dtype !== "f32") throw new Error("the model does not give f32 logits");
  const token = logits.data.indexOf(logits.data.reduce((most, logit) => Math.max(most, logit)));
  times.push(performance.now() - before);
  if (token === END_OF_TEXT) break;
  [cache, start] = [updated, tokens.length];
  tokens.push(token);
}

console.log(tokenizer.decode(tokens, { clean_up_tokenization_spaces: false }));
const median = times.toSorted((a, b) => a - b)[times.length >> 1];
console.error(
  median ? `${times.length} steps, with a median of ${median.toFixed(1)} ms` : "there is no room for a token",
);
model.dispose();

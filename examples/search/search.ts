/** `node search.ts QUERY [FILE]` prints the lines of a file that are closest in meaning to the query. */

import { readFileSync } from "node:fs";

import { Tokenizer } from "@huggingface/tokenizers";
import { compile } from "davit";

/** The model was trained on no more. */
const MOST_TOKENS = 256;
const SHOWN = 3;

const here = (path: string) => new URL(path, import.meta.url);
const [query, file = here("sentences.txt")] = process.argv.slice(2);
if (query === undefined) {
  console.error("usage: node search.ts QUERY [FILE]");
  process.exit(2);
}

const tokenizer = new Tokenizer(JSON.parse(readFileSync(here("model/tokenizer.json"), "utf8")) as object, {});
// No dimension is fixed, so this one compilation serves sentences of every length.
const model = await compile(readFileSync(here("model/model.onnx")));

/** A unit vector: the direction of the mean of the tokens' states. */
async function embed(sentence: string): Promise<number[]> {
  const { ids } = tokenizer.encode(sentence);
  // The last token closes the sentence, so it stays.
  ids.splice(MOST_TOKENS - 1, ids.length - MOST_TOKENS);
  const row = (values: number[]) => ({ data: BigInt64Array.from(values, BigInt), shape: [1, ids.length] });
  const [states] = await model.run({
    input_ids: row(ids),
    attention_mask: row(ids.map(() => 1)),
    token_type_ids: row(ids.map(() => 0)),
  });
  if (states?.dtype !== "f32") throw new Error("the model does not give f32 states");
  const width = states.data.length / ids.length;
  const sum = Array.from({ length: width }, (_, n) =>
    ids.reduce((total, _id, token) => total + (states.data[token * width + n] ?? 0), 0),
  );
  const size = Math.hypot(...sum);
  return sum.map((value) => value / size);
}

const wanted = await embed(query);
const found: { line: string; score: number }[] = [];
for (const line of readFileSync(file, "utf8").split(/\r?\n/).filter(Boolean)) {
  const score = (await embed(line)).reduce((total, value, n) => total + value * (wanted[n] ?? 0), 0);
  found.push({ line, score });
}
found.sort((a, b) => b.score - a.score);
for (const { line, score } of found.slice(0, SHOWN)) console.log(`${score.toFixed(3)}  ${line}`);
model.dispose();

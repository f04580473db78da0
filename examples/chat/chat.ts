/** A conversation with a language model, whose cache stays in the model's own memory. */

import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";
import { type Model, type Resident, compile } from "davit";

/** A long message is read in pieces of this many tokens, since a call gives scores for each of its own. */
const PIECE = 128;

interface Config {
  context_length: number;
  eos_token_id: number | number[];
  decoder: { filename: string; num_key_value_heads: number; head_size: number };
}

export class Chat {
  readonly #messages: { role: string; content: string }[] = [];
  /** The tokens whose keys and values are in the cache. */
  readonly #held: number[] = [];
  #cache: Record<string, Resident> = {};

  private constructor(
    readonly model: Model,
    readonly capacity: number,
    private readonly tokenizer: Tokenizer,
    private readonly render: (messages: object[]) => string,
    private readonly ends: number[],
  ) {}

  /** `files` are those of the model's folder. */
  static async open(files: File[], capacity: number): Promise<Chat> {
    const file = (name: string) => {
      const found = files.find((file) => file.name === name);
      if (!found) throw new Error(`the folder has no ${name}`);
      return found;
    };
    const json = async <T>(name: string) => JSON.parse(await file(name).text()) as T;
    const bytes = async (name: string) => new Uint8Array(await file(name).arrayBuffer());
    const { model: config } = await json<{ model: Config }>("genai_config.json");
    const words = await json<{ chat_template?: string }>("tokenizer_config.json");
    const tokenizer = new Tokenizer(await json<object>("tokenizer.json"), words);
    const template = new Template(words.chat_template ?? (await file("chat_template.jinja").text()));
    const render = (messages: object[]) => template.render({ ...words, messages, add_generation_prompt: true });

    const { filename, num_key_value_heads: heads, head_size: width } = config.decoder;
    const externalData = { [`${filename}.data`]: await bytes(`${filename}.data`) };
    const model = await compile(await bytes(filename), { externalData });
    const chat = new Chat(
      model,
      Math.min(capacity, config.context_length),
      tokenizer,
      render,
      [config.eos_token_id].flat(),
    );
    for (const { name, dtype } of model.inputs.filter(({ name }) => name.startsWith("past_key_values."))) {
      chat.#cache[name] = model.upload({ dtype, shape: [1, heads, chat.capacity, width] });
    }
    return chat;
  }

  /** Adds some tokens to the cache, and gives the likeliest to follow. */
  async #read(tokens: number[]): Promise<number> {
    if (this.#held.length + tokens.length > this.capacity) {
      throw new Error(`the conversation is longer than its capacity of ${this.capacity} tokens`);
    }
    const piece = tokens.slice(0, PIECE);
    const total = this.#held.push(...piece);
    const inputs = {
      input_ids: { data: BigInt64Array.from(piece, BigInt), shape: [1, piece.length] },
      attention_mask: { data: new BigInt64Array(total).fill(1n), shape: [1, total] },
      ...this.#cache,
    };
    // The cache has room and its results are kept, so a step writes only its own row.
    const [kept, ...presents] = await this.model.run(inputs, { keep: true });
    const names = this.model.outputs.slice(1).map(({ name }) => name.replace("present.", "past_key_values."));
    this.#cache = Object.fromEntries(presents.map((present, n) => [names[n] ?? "", present]));
    const logits = await kept?.read();
    kept?.dispose();
    if (logits?.dtype !== "f32") throw new Error("the model does not give f32 logits");
    if (tokens.length > PIECE) return this.#read(tokens.slice(PIECE));
    const scores = logits.data.subarray(-logits.data.length / piece.length);
    return scores.indexOf(scores.reduce((most, score) => Math.max(most, score)));
  }

  /** The answer so far, after each of its tokens. */
  async *answer(message: string, most: number): AsyncGenerator<string> {
    this.#messages.push({ role: "user", content: message });
    const tokens = this.tokenizer.encode(this.render(this.#messages), { add_special_tokens: false }).ids;
    const differs = this.#held.findIndex((token, n) => token !== tokens[n] || n === tokens.length - 1);
    if (differs >= 0) this.#held.length = differs;
    let token = await this.#read(tokens.slice(this.#held.length));
    const [answer, written] = [{ role: "assistant", content: "" }, [] as number[]];
    this.#messages.push(answer);
    while (written.length < most && !this.ends.includes(token)) {
      written.push(token);
      yield (answer.content = this.tokenizer.decode(written, { clean_up_tokenization_spaces: false }));
      token = await this.#read([token]);
    }
  }
}

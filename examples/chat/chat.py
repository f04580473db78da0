"""Chats with a language model in the terminal. Each line of the input is a message."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

import davit
from davit import onnxruntime

#: A long message is read in pieces of this many tokens, since a call gives scores for each of its own.
PIECE = 256


class ContextFullError(Exception):
    pass


class Chat:
    def __init__(self, folder: Path, capacity: int) -> None:
        config = json.loads((folder / "genai_config.json").read_text())["model"]
        decoder, words = config["decoder"], json.loads((folder / "tokenizer_config.json").read_text())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
        template = words.get("chat_template") or (folder / "chat_template.jinja").read_text()
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self.template = environment.from_string(template, {key: words.get(key) for key in ("bos_token", "eos_token")})
        self.ends, self.capacity = np.ravel(config["eos_token_id"]), min(capacity, config["context_length"])
        self.messages: list[dict[str, str]] = []
        #: The tokens whose keys and values are in the cache.
        self.held: list[int] = []

        self.session = onnxruntime.InferenceSession(folder / decoder["filename"])
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        shape = (1, decoder["num_key_value_heads"], self.capacity, decoder["head_size"])
        for port in self.session.get_inputs():
            if port.name.startswith("past_key_values."):
                # One value is both the past and the present, so a step writes only its own row.
                dtype = np.float16 if port.type == "tensor(float16)" else np.float32
                cache = onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, dtype)
                self.binding.bind_ortvalue_input(port.name, cache)
                self.binding.bind_ortvalue_output(port.name.replace("past_key_values.", "present."), cache)

    def read(self, tokens: list[int]) -> int:
        """Adds some tokens to the cache, and gives the likeliest to follow."""
        if len(self.held) + len(tokens) > self.capacity:
            raise ContextFullError(f"the conversation is longer than its capacity of {self.capacity} tokens")
        for start in range(0, len(tokens), PIECE):
            self.held += (piece := tokens[start : start + PIECE])
            self.binding.bind_cpu_input("input_ids", np.array([piece], np.int64))
            self.binding.bind_cpu_input("attention_mask", np.ones((1, len(self.held)), np.int64))
            self.session.run_with_iobinding(self.binding)
        return int(self.binding.get_outputs()[0].numpy()[0, -1].argmax())

    def answer(self, message: str, most: int) -> Iterator[str]:
        """The text of each token of the answer."""
        self.messages.append({"role": "user", "content": message})
        prompt = self.template.render(messages=self.messages, add_generation_prompt=True)
        tokens = list(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        while self.held != tokens[: min(len(self.held), len(tokens) - 1)]:
            self.held.pop()
        token, stream = self.read(tokens[len(self.held) :]), self.tokenizer.decode_stream()
        self.messages.append(answer := {"role": "assistant", "content": ""})
        for _ in range(most):
            if token in self.ends:
                return
            answer["content"] += (text := stream.step(token) or "")
            yield text
            token = self.read([token])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has genai_config.json, the model and its tokenizer")
    parser.add_argument("--capacity", type=int, default=2048, help="the most tokens in the conversation")
    parser.add_argument("--answer", type=int, default=400, help="the most tokens in one answer")
    args = parser.parse_args()
    chat = Chat(args.folder, max(args.capacity, 0))
    print("Write a message. Ctrl-D ends the chat.", file=sys.stderr)
    for line in sys.stdin:
        times = []
        for text in chat.answer(line.strip(), args.answer):
            times.append(time.perf_counter())
            print(text, end="", flush=True)
        print(flush=True)
        if len(times) > 1:
            print(f"[{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second]", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except (ContextFullError, OSError, davit.Error) as error:
        sys.exit(f"\nerror: {error}")

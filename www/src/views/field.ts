/** The controls of one input. */

import type { Input, Port } from "davit";

import { button, element, filePicker } from "../dom.ts";
import { reader } from "../engine/elements.ts";
import type { Given } from "../engine/inputs.ts";
import { heading, spelled } from "./values.ts";

export class Field {
  readonly element: HTMLElement;
  /** It stays the input's through any change of the model that leaves the input's name. */
  file: File | undefined;
  readonly #text: HTMLInputElement;
  readonly #heading = element("div");
  #port: Port;
  /** What was typed when the input had each type. */
  readonly #typed = new Map<string, string>();
  #seed: number | undefined;

  constructor(
    port: Port,
    readonly position: number,
    events: { changed(): void; chosen(file: File): void },
  ) {
    const oninput = () => {
      this.file = undefined;
      events.changed();
    };
    this.#text = element("input", { type: "text", ariaLabel: `Values of ${port.name}`, oninput });
    const random = button("Random", () => {
      [this.#seed, this.#text.value] = [Math.floor(Math.random() * 2 ** 30), ""];
      oninput();
    });
    const npy = filePicker(".npy…", ".npy", ([file]) => {
      events.chosen(file);
    });
    const controls = element("div", { className: "controls" }, this.#text, random, npy);
    this.element = element("div", { className: "port", role: "group", ariaLabel: port.name }, this.#heading, controls);
    this.port = this.#port = port;
  }

  get port(): Port {
    return this.#port;
  }

  set port(port: Port) {
    const type = ({ dtype, shape }: Port) => [dtype, ...shape].join();
    this.#typed.set(type(this.#port), this.#text.value);
    [this.#port, this.#text.value] = [port, this.file ? "" : (this.#typed.get(type(port)) ?? "")];
    this.#heading.replaceChildren(heading(port));
  }

  get isTyped(): boolean {
    return this.#text.value.trim() !== "";
  }

  bind(file: File): void {
    [this.file, this.#text.value] = [file, ""];
  }

  /** What the input is now, which the field then shows. A picture's `preset` serves until the person gives another. */
  take(preset: Input | undefined): Given {
    const [given, placeholder] = this.#untyped(preset);
    this.#text.placeholder = placeholder;
    return this.isTyped ? { text: this.#text.value } : given;
  }

  #untyped(preset: Input | undefined): [Given, string] {
    if (this.file) return [{ npy: this.file }, this.file.name];
    if (!preset || this.#seed !== undefined) return [{ seed: this.#seed ?? this.position }, "random, or type values"];
    const { dtype, shape } = this.#port;
    const value = shape.length === 0 ? `${spelled(dtype, reader({ dtype, data: preset.data as never })(0))}, ` : "";
    return [preset, `${value}as in the picture`];
  }
}

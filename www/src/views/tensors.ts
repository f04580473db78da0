/** A form for any model's inputs, which knows the file of each, and the results beneath it. */

import type { Entry, Input, Tensor } from "davit";

import { element, labelled, removable } from "../dom.ts";
import type { Call } from "../engine/engine.ts";
import { typeName } from "../format.ts";
import { Field } from "./field.ts";
import { SizeForm } from "./sizes.ts";
import { toast } from "./status.ts";
import { resultView } from "./values.ts";

export class Tensors {
  readonly #form = element("div");
  readonly #waiting = element("p", { className: "notice controls unbound", role: "status" });
  readonly #results = element("div", { className: "results" });
  readonly element = element("div", { className: "tensors" }, this.#form, this.#waiting, this.#results);
  readonly #sizes: SizeForm;
  readonly #menu = element("select");
  #entries: readonly Entry[] = [];
  /** Of every input that the model has had, by name. */
  readonly #known = new Map<string, Field>();
  #fields: Field[] = [];
  /** The files that no input has. */
  #unbound: File[] = [];

  constructor(readonly changed: () => void) {
    this.#sizes = new SizeForm(changed);
    this.#menu.onchange = () => {
      this.#showPorts();
      changed();
    };
  }

  get files(): File[] {
    return [...this.#fields.flatMap(({ file }) => file ?? []), ...this.#unbound];
  }

  get unbound(): readonly File[] {
    return this.#unbound;
  }

  /** Forgets all that was given. */
  clear(): void {
    this.#known.clear();
    [this.#fields, this.#unbound] = [[], []];
    this.setEntries([], 0);
  }

  /** The entry point that was chosen stays so, if the model still has as many. */
  setEntries(entries: readonly Entry[], usual: number): void {
    const chosen = entries.length === this.#entries.length ? this.#menu.selectedIndex : usual;
    const label = ({ name, inputs }: Entry) => `${name}(${inputs.map(typeName).join(", ")})`;
    this.#menu.replaceChildren(...entries.map((entry) => new Option(label(entry))));
    [this.#entries, this.#menu.selectedIndex] = [entries, chosen];
    this.#showPorts();
  }

  /** A file replaces one of its name. If the model has one input, it replaces any. */
  attach(files: readonly File[]): void {
    const isReplaced = (old: File | undefined) => files.some(({ name }) => name === old?.name);
    this.#unbound = this.#unbound.filter((old) => !isReplaced(old));
    for (const file of files) {
      const fields = this.#fields;
      const field =
        fields.find((field) => field.file?.name === file.name) ??
        this.#placeFor(file, files) ??
        fields.find((field) => !field.file) ??
        (fields.length === 1 && files.length === 1 ? fields[0] : undefined);
      if (field) this.#bind(field, file);
      else this.#unbound.push(file);
    }
    this.#place();
  }

  /** The call as it is now, and what shows its results. */
  request(presets: readonly Input[]): { call: Call; show: (results: readonly Tensor[]) => void } {
    const inputs = this.#fields.map((field, n) => field.take(presets[n]));
    const random = this.#fields.filter((_, n) => "seed" in (inputs[n] ?? {})).map(({ port }) => port.name);
    const show = (results: readonly Tensor[]) => {
      const notice = element("p", { className: "notice random" }, `From random values of ${random.join(", ")}`);
      this.#results.replaceChildren(...(random.length > 0 ? [notice] : []), ...results.map(resultView));
    };
    return { call: { entry: this.#menu.selectedIndex, inputs, sizes: this.#sizes.values() }, show };
  }

  #showPorts(): void {
    const [old, ports] = [this.#fields, this.#entries[this.#menu.selectedIndex]?.inputs ?? []];
    const taken = new Set<Field>();
    this.#fields = ports.map((port, n) => {
      const chosen = (file: File) => {
        this.#bind(field, file);
        this.changed();
      };
      // Two inputs may have one name.
      const known = this.#known.get(port.name);
      const field = known && !taken.has(known) ? known : new Field(port, n, { changed: this.changed, chosen });
      field.port = port;
      taken.add(field);
      this.#known.set(port.name, known ?? field);
      return field;
    });
    for (const gone of old.filter((field) => !taken.has(field))) {
      if (gone.file) this.#unbound.push(gone.file);
      gone.file = undefined;
    }
    this.#place();
    this.#sizes.setPorts(ports);
    const menu = this.#entries.length > 1 ? [element("div", { className: "port" }, labelled("Entry", this.#menu))] : [];
    this.#form.replaceChildren(...menu, this.#sizes.element, ...this.#fields.map((field) => field.element));
    this.#results.replaceChildren();
  }

  /** The input of the file's name, or else the first that has nothing and that none of the `others` names. */
  #placeFor(file: File, others: readonly File[]): Field | undefined {
    const names = ({ name }: File, { port }: Field) => name === `${port.name}.npy`;
    const isFree = (field: Field) => !field.file && !field.isTyped && !others.some((other) => names(other, field));
    return this.#fields.find((field) => names(file, field)) ?? this.#fields.find(isFree);
  }

  #bind(field: Field, file: File): void {
    const old = field.file;
    if (old && old.name !== file.name) toast(`${file.name} replaces ${old.name} as ${field.port.name}.`);
    field.bind(file);
  }

  /** Gives the files that wait an input if there is one, and names the rest. */
  #place(): void {
    const waiting = this.#unbound;
    this.#unbound = waiting.filter((file) => {
      const field = this.#placeFor(file, waiting);
      if (field) this.#bind(field, file);
      return !field;
    });
    const chips = this.#unbound.map((file) =>
      removable(file.name, () => {
        this.#unbound = this.#unbound.filter((other) => other !== file);
        this.#place();
      }),
    );
    this.#waiting.replaceChildren(...(chips.length > 0 ? ["Not bound, as no input is left:", ...chips] : []));
  }
}

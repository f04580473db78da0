/** What is open: an example, a shared program or a person's own files, with its weights and options. */

import { find, removable } from "./dom.ts";
import type { Attachment, Job } from "./engine/engine.ts";
import { EXAMPLES, type Example } from "./examples/index.ts";
import { isWeights, sortFiles } from "./files.ts";
import { type Shared, decodeLink, encodeLink } from "./share.ts";
import { toast } from "./views/status.ts";
import { Workbench } from "./workbench.ts";

interface Opened {
  readonly name: string;
  readonly example?: Example | undefined;
  /** The example's own text. */
  readonly original?: string | undefined;
  /** A model that the editor cannot show. */
  readonly file?: Job["model"] & object;
  /** Whether it came from a file or an address of the person's own. */
  readonly isOwn?: boolean;
}

/** What an entry of the browser's history keeps, so that edits outlast a reload and a step back. */
type Draft = Shared & { readonly name?: string };

/** In milliseconds. Browsers refuse a page that changes its history at every key. */
const DRAFT_INTERVAL = 400;

let attachments = 0;
const attach = (file: File): Attachment => ({ id: attachments++, file });

export class Project {
  readonly workbench = new Workbench(
    () => this.#job(),
    () => {
      this.remember();
    },
  );
  readonly #options = find("options", HTMLInputElement);
  readonly #target = find("target", HTMLSelectElement);
  #opened: Opened = { name: "model.mlir" };
  #attached: readonly Attachment[] = [];
  /** Stands for an entry of the history while that is being opened. */
  #opening: object | undefined;
  #remembering: { isDue: boolean } | undefined;

  get name(): string {
    return this.#opened.name;
  }

  get #shared(): Shared {
    const [{ example, original }, { text }] = [this.#opened, this.workbench.editor];
    const source = text === original ? undefined : text;
    return { example: example?.id, source, options: this.#options.value, onGpu: this.#target.value === "webgpu" };
  }

  /** Opens the history's draft, or what the fragment of the URL holds, or else the first example. */
  async openLocation(): Promise<void> {
    const opening = (this.#opening = {});
    const draft: Draft | undefined =
      (history.state as Draft | null) ??
      (await decodeLink(location.hash).catch((error: unknown) => {
        toast((error as Error).message);
        return undefined;
      }));
    const named = EXAMPLES.find(({ id }) => id === draft?.example);
    if (draft?.example && !named) toast(`There is no example called ${draft.example}.`);
    const example = named ?? (draft?.source === undefined ? EXAMPLES[0] : undefined);
    const original = (await example?.source())?.default;
    if (opening !== this.#opening) return;
    this.#opening = undefined;
    const name = draft?.name ?? `${example?.id ?? "shared"}.mlir`;
    this.#open({ name, example, original }, draft?.source ?? original ?? "");
    [this.#options.value, this.#target.value] = [draft?.options ?? "", draft?.onGpu ? "webgpu" : "wasm"];
    this.#setAttached([]);
  }

  /** Unlike a link, it keeps the target. */
  openExample({ id }: Example): Promise<void> {
    this.#leave(`#example=${id}${this.#shared.onGpu ? "&target=webgpu" : ""}`);
    return this.openLocation();
  }

  /** Only a person's own request leads here: no link or draft holds an address. */
  openAddress(address: URL): void {
    const name = address.pathname.split("/").findLast(Boolean) ?? address.host;
    this.#openOwn({ name, file: { address: address.href } }, `// The model is read from ${address.host}.`, []);
  }

  /** Takes at most one model, with any weights and inputs. Without a model, they go to the one that is open. */
  async openFiles(files: readonly File[]): Promise<void> {
    const { model, photo, inputs, attached } = await sortFiles(files, this.name);
    if (model) {
      const { file, text } = model;
      const opened = text === undefined ? { name: file.name, file: attach(file) } : { name: file.name };
      this.#openOwn(opened, text ?? "// This file is binary, or too long to show.", files);
    }
    if (inputs.length > 0) this.workbench.result.attach(inputs);
    if (attached.length > 0) {
      const kept = this.#attached.filter(({ file }) => !attached.some(({ name }) => name === file.name));
      this.#setAttached([...kept, ...attached.map(attach)]);
    } else if (inputs.length > 0) this.workbench.run();
    if (photo) await this.workbench.result.takePhoto(photo);
  }

  /** Puts the program in the address bar, and on the clipboard. */
  async share(): Promise<void> {
    if (this.#opened.file) throw new Error("A link can hold only a program that the editor shows.");
    history.replaceState(null, "", await encodeLink(this.#shared));
    const caveat = this.#attached.length > 0 ? " It leaves out the weights." : "";
    try {
      await navigator.clipboard.writeText(location.href);
      toast(`The link is copied.${caveat}`);
    } catch {
      toast(`The link is in the address bar.${caveat}`);
    }
  }

  /** Keeps the program in the history: at once, or soon if it has just done so. */
  remember(): void {
    if (this.#remembering) {
      this.#remembering.isDue = true;
      return;
    }
    const pause = { isDue: false };
    this.#remembering = pause;
    this.writeDraft();
    setTimeout(() => {
      this.#remembering = undefined;
      if (pause.isDue) this.remember();
    }, DRAFT_INTERVAL);
  }

  writeDraft(): void {
    if (this.#opening || this.#opened.file) return;
    history.replaceState({ ...this.#shared, name: this.name } satisfies Draft, "");
  }

  /** Starts a new entry of the history. */
  #leave(address: string): void {
    this.writeDraft();
    history.pushState(null, "", address);
  }

  /**
   * The files that are open pass to the new model, unless another of the person's own was using them. Those are closed,
   * and named unless some of the files that `came` with it take their place.
   */
  #openOwn(opened: Opened, text: string, came: readonly File[]): void {
    const { result, summary } = this.workbench;
    const isOther = this.#opened.isOwn && opened.name !== this.name;
    const [inputs, attached] = [isOther ? result.unbound : result.files, isOther && summary ? [] : this.#attached];
    const open = [...this.#attached.map(({ file }) => file), ...result.files];
    const kept = [...attached.map(({ file }) => file), ...inputs, ...came];
    const closed = open.map(({ name }) => name).filter((name) => !kept.some((file) => file.name === name));
    if (closed.length > 0) toast(`Closed with ${this.name}: ${closed.join(", ")}.`);
    this.#leave(location.pathname);
    this.#opening = undefined;
    this.#open({ ...opened, isOwn: true }, text);
    result.attach(inputs);
    this.#setAttached(attached);
    this.writeDraft();
  }

  #open(opened: Opened, text: string): void {
    this.#opened = opened;
    this.#options.value = "";
    find("file-name").textContent = opened.name;
    for (const link of find("examples").querySelectorAll("a")) {
      link.ariaCurrent = link.hash === `#example=${opened.example?.id ?? ""}` ? "page" : null;
    }
    this.workbench.clear();
    this.workbench.editor.open(text, { highlight: opened.example?.highlight ?? "", readOnly: !!opened.file });
    this.workbench.result.open(opened.example?.picture);
  }

  #setAttached(attached: readonly Attachment[]): void {
    this.#attached = attached;
    const chips = attached.map((attachment) =>
      removable(attachment.file.name, () => {
        this.#setAttached(attached.filter((other) => other !== attachment));
      }),
    );
    find("weights").replaceChildren(...chips);
    this.workbench.compile();
  }

  #job(): Job {
    return {
      model: this.#opened.file ?? this.workbench.editor.text,
      weights: this.#attached.filter(({ file }) => isWeights(file)),
      externalData: this.#attached.filter(({ file }) => !isWeights(file)),
      options: this.#options.value,
      target: this.#target.value === "webgpu" ? "webgpu" : "wasm",
      threads: Number(find("threads", HTMLSelectElement).value),
    };
  }
}

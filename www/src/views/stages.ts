/** The stages of compiling, side by side. Each marks what became of the picked source ops. */

import { standardKeymap } from "@codemirror/commands";
import { EditorState } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import type { Stage } from "davit";

import { element } from "../dom.ts";
import type { Listing } from "../engine/engine.ts";
import { count } from "../format.ts";
import { codeView, cursorLine, markLines, reveal } from "./code.ts";

const PURPOSES: Record<Stage, string> = {
  tensor: "simplified",
  flow: "fused",
  kernel: "tiled",
  hal: "allocated",
  wat: "emitted",
  wgsl: "emitted",
};

type Picked = (lines: readonly number[], from: StageView) => void;

export class StageView {
  readonly element: HTMLElement;
  readonly #view = new EditorView();
  readonly #tally = element("span", { className: "tally" });
  readonly #picked: Picked;
  #spans: Listing["spans"] = [];

  /** One for each stage, in order. */
  static all(picked: Picked): StageView[] {
    return (Object.keys(PURPOSES) as Stage[]).map((stage) => new StageView(stage, picked));
  }

  private constructor(
    readonly stage: Stage,
    picked: Picked,
  ) {
    this.#picked = picked;
    const name = element("button", { type: "button", title: "Widen this stage", ariaPressed: "false" }, stage);
    name.onclick = () => (name.ariaPressed = `${this.element.classList.toggle("wide")}`);
    const purpose = element("span", { className: "hint" }, PURPOSES[stage]);
    const header = element("header", {}, element("h2", {}, name), purpose, this.#tally);
    this.element = element("section", { className: "pane stage", ariaLabel: stage }, header, this.#view.dom);
    this.follow("wasm");
  }

  /** Shows itself only if the target passes through its stage. */
  follow(target: string): void {
    this.element.hidden = this.stage === (target === "webgpu" ? "wat" : "wgsl");
  }

  show({ text, spans }: Listing): void {
    this.#spans = spans;
    const extensions = [
      codeView(`The ${this.stage} stage`),
      keymap.of(standardKeymap),
      EditorState.readOnly.of(true),
      EditorView.contentAttributes.of({ inputmode: "none" }),
      EditorView.updateListener.of((update) => {
        if (!update.selectionSet) return;
        const line = cursorLine(update);
        this.#picked(spans.find(({ first, last }) => first <= line && line <= last)?.origins ?? [], this);
      }),
    ];
    this.#view.setState(EditorState.create({ doc: text, extensions }));
  }

  /** The lines of source that some of its lines came from. */
  get origins(): Set<number> {
    return new Set(this.#spans.flatMap((span) => span.origins));
  }

  /** Marks the lines that came from these lines of source. It scrolls to the longest run, which does the most work. */
  mark(origins: readonly number[], scroll: boolean): void {
    const spans = this.#spans.filter((span) => span.origins.some((line) => origins.includes(line)));
    const lines = spans.flatMap(({ first, last }) => Array.from({ length: last - first + 1 }, (_, n) => first + n));
    markLines(this.#view, lines);
    const total = this.#spans.length > 0 ? count(this.#view.state.doc.lines, "line") : "";
    this.#tally.textContent = lines.length > 0 ? `${lines.length.toLocaleString("en")} of ${total}` : total;
    const [longest] = spans.sort((a, b) => b.last - b.first - (a.last - a.first));
    if (scroll && longest) reveal(this.#view, longest.first, 2);
  }
}

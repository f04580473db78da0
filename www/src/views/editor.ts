/** The editor of the source, with errors in place. */

import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { EditorState, type Text } from "@codemirror/state";
import { Decoration, type DecorationSet, EditorView, WidgetType, keymap, lineNumbers } from "@codemirror/view";
import type { Diagnostic, Location } from "davit";

import { element } from "../dom.ts";
import { count } from "../format.ts";
import { codeView, cursorLine, markLines, reveal } from "./code.ts";

class Elision extends WidgetType {
  constructor(readonly bytes: number) {
    super();
  }

  override eq(other: Elision): boolean {
    return other.bytes === this.bytes;
  }

  toDOM(): HTMLElement {
    return element("span", { className: "elision" }, count(this.bytes, "byte"));
  }
}

/** Hides the digits of long hexadecimal constants. */
function elisions(doc: Text): DecorationSet {
  const ranges = [];
  let start = 0;
  for (const line of doc.iterLines()) {
    for (const { 0: digits, index } of line.matchAll(/(?<="0x)[\dA-F]{128}[\dA-F]*/gi)) {
      const widget = new Elision(digits.length >> 1);
      ranges.push(Decoration.replace({ widget }).range(start + index, start + index + digits.length));
    }
    start += line.length + 1;
  }
  return Decoration.set(ranges);
}

export interface EditorEvents {
  edited(): void;
  /** The cursor is on this line. */
  picked(line: number): void;
}

export class Editor {
  readonly #view: EditorView;
  readonly #events: EditorEvents;

  constructor(parent: HTMLElement, events: EditorEvents) {
    this.#view = new EditorView({ parent });
    this.#events = events;
  }

  get text(): string {
    return this.#view.state.doc.toString();
  }

  /** Starts afresh, with the cursor at the first `highlight`. */
  open(text: string, { highlight = "", readOnly = false } = {}): void {
    const extensions = [
      codeView("Source"),
      lineNumbers(),
      history(),
      bracketMatching(),
      // The page runs the model on Mod-Enter.
      keymap.of([...defaultKeymap.filter(({ key }) => key !== "Mod-Enter"), ...historyKeymap]),
      EditorState.readOnly.of(readOnly),
      EditorView.decorations.compute(["doc"], ({ doc }) => elisions(doc)),
      EditorView.updateListener.of((update) => {
        if (update.docChanged) this.#events.edited();
        if (update.selectionSet) this.#events.picked(cursorLine(update));
      }),
    ];
    this.#view.setState(EditorState.create({ doc: text, extensions }));
    this.#view.dispatch({ selection: { anchor: Math.max(this.text.indexOf(highlight), 0) } });
    this.reveal(cursorLine(this.#view));
  }

  get lines(): string[] {
    return this.#view.state.doc.toJSON();
  }

  /** While a person types, scrolls so that the cursor and all of `pane` are in view. */
  keepInView(pane: HTMLElement): void {
    if (!this.#view.hasFocus) return;
    pane.scrollIntoView({ block: "nearest" });
    this.#view.dispatch({ effects: EditorView.scrollIntoView(this.#view.state.selection.main.head) });
  }

  mark(lines: readonly number[]): void {
    markLines(this.#view, lines);
  }

  reveal(line: number): void {
    reveal(this.#view, line, 10);
  }

  /** Underlines the token at the problem's place, or with no problem, nothing. */
  underline(problem?: Diagnostic): void {
    const found = problem?.location && { ...this.#token(problem.location), message: problem.message };
    this.#view.dispatch(setDiagnostics(this.#view.state, found ? [{ ...found, severity: "error" }] : []));
  }

  goTo(location: Location): void {
    this.#view.dispatch({ selection: { anchor: this.#token(location).from }, scrollIntoView: true });
    this.#view.focus();
  }

  #token({ line, column }: Location): { from: number; to: number } {
    const { doc } = this.#view.state;
    const whole = doc.line(Math.min(line, doc.lines));
    // The compiler counts characters, and the editor counts UTF-16 units.
    const before = Array.from(whole.text.slice(0, 2 * column)).slice(0, Math.max(column - 1, 0));
    const from = whole.from + before.join("").length;
    return { from, to: from + (/^.?[\w.#]*/u.exec(doc.sliceString(from, whole.to))?.[0].length ?? 0) };
  }
}

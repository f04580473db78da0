/** Compiles and runs the program as it changes, and keeps the panes in step with it and with each other. */

import type { Diagnostic } from "davit";

import { find } from "./dom.ts";
import type { Engine, Job, Listing, Summary } from "./engine/engine.ts";
import { Abandoned, Problem, Remote } from "./engine/remote.ts";
import { count, duration } from "./format.ts";
import { INVITATION, follow } from "./ops.ts";
import { Editor } from "./views/editor.ts";
import { Graph } from "./views/graph.ts";
import { ResultPane } from "./views/result.ts";
import { StageView } from "./views/stages.ts";
import { showProblem, showState, showSummary } from "./views/status.ts";

/** In milliseconds: the lull in typing that starts a compilation, and how long outdated work may delay it. */
export const PAUSE = 250;
const PATIENCE = 1000;

const NO_LISTING: Listing = { text: "", spans: [] };
const COMPILED_ELSEWHERE: Listing = { text: "// The module holds only\n// compiled code.", spans: [] };

/** One version of the program. Answers for any but the latest are dropped. */
interface Version {
  summary?: Summary;
  /** What is still to do. */
  readonly wanted: Set<"run" | "benchmark" | "stages" | "profile">;
  working: boolean;
}

export class Workbench {
  readonly editor = new Editor(find("editor"), {
    edited: () => {
      this.edited();
      this.compile(PAUSE);
    },
    picked: (line) => {
      this.#follow(line);
    },
  });
  readonly result = new ResultPane(() => {
    this.#rerun();
  });
  readonly #graph: Graph = new Graph(find("graph"), find("graph-tally"), (lines) => {
    this.#pick(lines, this.#graph);
  });
  readonly #stages = StageView.all((lines, from) => {
    this.#pick(lines, from);
  });
  readonly #remote = new Remote((activity, done) => {
    showState("busy", activity, done);
  });
  readonly #download = find("download", HTMLButtonElement);
  #version: Version | undefined;
  #picked: readonly number[] = [];
  /** The cursor's line, while that is what is picked. */
  #followed: number | undefined;

  constructor(
    readonly job: () => Job,
    readonly edited: () => void,
  ) {
    find("stages").append(...this.#stages.map((view) => view.element));
  }

  get summary(): Summary | undefined {
    return this.#version?.summary;
  }

  /** Empties the panes of what belonged to another program. */
  clear(): void {
    this.#version = undefined;
    this.#graph.show([]);
    for (const view of this.#stages) view.show(NO_LISTING);
    find("timing").textContent = "";
    showProblem(find("run-problem"));
  }

  compile(delay = 0): void {
    const version: Version = (this.#version = { wanted: new Set(["run", "stages"]), working: true });
    this.#download.disabled = true;
    showState("busy", "Compiling");
    setTimeout(() => void this.#compile(version), delay);
  }

  run(benchmark = false): void {
    if (!this.#version) this.compile();
    if (benchmark) this.#version?.wanted.add("benchmark");
    this.#rerun();
  }

  stop(): void {
    this.#version = undefined;
    this.#remote.stop();
    this.#showCompiled(undefined);
    showState("stopped", "Stopped");
  }

  save(form: "module" | "ir"): Promise<Blob> {
    return this.#remote.call("save", form);
  }

  async #compile(version: Version): Promise<void> {
    const finished = await this.#remote.finishes(PATIENCE);
    if (version !== this.#version) return;
    if (!finished) this.#remote.stop();
    try {
      version.summary = await this.#ask(version, "compile", this.job());
      this.#showCompiled(version.summary);
      this.result.compiled(version.summary);
      await this.#work(version);
    } catch (error) {
      if (version !== this.#version) return;
      this.#version = undefined;
      const problem = diagnose(error);
      this.#showCompiled(undefined, problem);
      showState("failed", problem.fault === "unsupported" ? "Not supported" : "Does not compile");
    }
  }

  #showCompiled(summary: Summary | undefined, problem?: Diagnostic): void {
    showSummary(summary);
    this.#download.disabled = !summary;
    this.editor.underline(problem);
    showProblem(find("source-problem"), problem, (location) => {
      this.editor.goTo(location);
    });
    if (problem) this.editor.keepInView(find("source-pane"));
  }

  #rerun(): void {
    const version = this.#version;
    version?.wanted.add("run");
    if (version?.working === false) void this.#work(version);
  }

  /** Does what is wanted, a run first, so that a burst of changes costs one run at a time. */
  async #work(version: Version): Promise<void> {
    const { wanted } = version;
    let problem: Diagnostic | undefined;
    version.working = true;
    while (wanted.size > 0) {
      try {
        if (wanted.delete("run")) {
          await this.#run(version);
          problem = undefined;
        } else if (wanted.delete("benchmark")) await this.#benchmark(version);
        else if (wanted.delete("stages")) await this.#list(version);
        else if (wanted.delete("profile")) await this.#profile(version);
      } catch (error) {
        if (version !== this.#version) return;
        problem = diagnose(error);
        wanted.delete("benchmark");
        wanted.delete("profile");
      }
      showProblem(find("run-problem"), problem);
    }
    version.working = false;
    showState(problem ? "failed" : "ready", problem ? "Cannot run" : "Ready");
  }

  async #run(version: Version): Promise<void> {
    showState("busy", "Running");
    const { call, show } = this.result.request();
    const { results, milliseconds } = await this.#ask(version, "run", call);
    show(results);
    find("timing").textContent = milliseconds > 0 ? `Ran in ${duration(milliseconds)}` : "Too quick to time in one run";
    version.wanted.add("profile");
  }

  async #benchmark(version: Version): Promise<void> {
    showState("busy", "Benchmarking");
    const { median, fastest, calls } = await this.#ask(version, "benchmark");
    find("timing").textContent = `Median ${duration(median)}, best ${duration(fastest)}, of ${count(calls, "call")}`;
  }

  async #list(version: Version): Promise<void> {
    for (const view of this.#stages) view.follow(version.summary?.target ?? "");
    const shown = this.#stages.filter((view) => !view.element.hidden);
    for (const [n, view] of shown.entries()) {
      showState("busy", "Printing the stages", n / shown.length);
      view.show(version.summary?.hasProgram ? await this.#ask(version, "stage", view.stage) : COMPILED_ELSEWHERE);
      view.mark(this.#picked, true);
    }
    if (this.#followed !== undefined) this.#follow(this.#followed);
  }

  async #profile(version: Version): Promise<void> {
    showState("busy", "Timing the dispatches");
    this.#graph.show(await this.#ask(version, "profile"));
    this.#graph.mark(this.#picked, false);
  }

  async #ask<Method extends keyof Engine>(version: Version, method: Method, ...args: Parameters<Engine[Method]>) {
    const answer = await this.#remote.call(method, ...args);
    if (version !== this.#version) throw new Abandoned();
    return answer;
  }

  /** Marks what became of the op on a line of the source, and says so. An op has code if the flow level names it. */
  #follow(line: number): void {
    const coded = this.#stages.find(({ stage }) => stage === "flow")?.origins ?? new Set();
    const { origins, fate } = follow(this.editor.lines, line, (line) => coded.size === 0 || coded.has(line));
    this.#pick(origins, this.editor);
    this.#followed = line;
    if (coded.size > 0) find("fate").textContent = fate;
  }

  /** Marks these lines of source, and what became of them. Every pane but `from` scrolls to its marks. */
  #pick(lines: readonly number[], from: unknown): void {
    [this.#picked, this.#followed] = [lines, undefined];
    find("fate").textContent = INVITATION;
    this.editor.mark(lines);
    if (from !== this.editor && lines.length > 0) this.editor.reveal(Math.min(...lines));
    for (const view of [this.#graph, ...this.#stages]) view.mark(lines, view !== from);
  }
}

function diagnose(error: unknown): Diagnostic {
  return error instanceof Problem ? error.diagnostic : { fault: "invalid", message: (error as Error).message };
}

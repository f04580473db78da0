/** Connects the page's controls to the project, and opens what the address names. */

import "@fontsource-variable/inter/wght.css";
import "@fontsource-variable/jetbrains-mono/wght.css";
import "./styles/base.css";
import "./styles/page.css";
import "./styles/code.css";
import "./styles/results.css";

import { chooseFiles, element, find } from "./dom.ts";
import { EXAMPLES } from "./examples/index.ts";
import { count } from "./format.ts";
import { Project } from "./project.ts";
import { showDownloads } from "./views/downloads.ts";
import { toast } from "./views/status.ts";
import { PAUSE } from "./workbench.ts";

const project = new Project();
const { workbench } = project;

function offerExamples(): void {
  const links = EXAMPLES.map((example) => {
    const onclick = (event: MouseEvent) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      void project.openExample(example);
    };
    return element("a", { href: `#example=${example.id}`, onclick }, example.title);
  });
  find("examples").append(...links);
  onpopstate = () => project.openLocation();
  onbeforeunload = () => {
    project.writeDraft();
  };
}

function offerAddresses(): void {
  const [dialog, field] = [find("addresses", HTMLDialogElement), find("address", HTMLInputElement)];
  find("open-address").onclick = () => {
    dialog.showModal();
  };
  find("address-form").onsubmit = () => {
    project.openAddress(new URL(field.value));
  };
}

function offerProcessors(): void {
  const [menu, cores] = [find("threads", HTMLSelectElement), navigator.hardwareConcurrency];
  const choices = new Set([1, 2, ...[4, 8, 16].filter((threads) => threads < cores), Math.min(cores, 32)]);
  menu.append(...[...choices].map((threads) => new Option(count(threads, "thread"), `${threads}`)));
  menu.value = `${Math.min(cores, 8)}`;
  menu.onchange = find("target").onchange = () => {
    project.remember();
    workbench.compile();
  };
}

function offerThemes(): void {
  const { dataset } = document.documentElement;
  find("theme").onclick = () => {
    const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    dataset.theme = dark ? "light" : "dark";
  };
}

/** The listeners capture, so that the editor does not paste a dropped file as text. */
function acceptFiles(): void {
  find("open").onclick = () => {
    chooseFiles({ multiple: true }, (files) => void project.openFiles(files));
  };
  const handle = (event: DragEvent) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    event.stopPropagation();
    find("drop").hidden = event.type === "drop" || (event.type === "dragleave" && !event.relatedTarget);
    if (event.type === "drop") void project.openFiles([...event.dataTransfer.files]);
  };
  for (const type of ["dragover", "dragleave", "drop"] as const) addEventListener(type, handle, { capture: true });
}

function connectCommands(): void {
  find("run").onclick = () => {
    workbench.run();
  };
  find("benchmark").onclick = () => {
    workbench.run(true);
  };
  find("stop").onclick = () => {
    workbench.stop();
  };
  find("options").oninput = () => {
    project.remember();
    workbench.compile(PAUSE);
  };
  find("share").onclick = () => project.share();
  find("download").onclick = () => {
    const hasProgram = workbench.summary?.hasProgram ?? false;
    showDownloads({ name: project.name, hasProgram, save: (form) => workbench.save(form) });
  };
  onkeydown = ({ key, ctrlKey, metaKey, shiftKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) workbench.run(shiftKey);
  };
  // A command that fails says why here.
  onunhandledrejection = (event) => {
    event.preventDefault();
    toast((event.reason as Error).message);
  };
}

offerExamples();
offerAddresses();
offerProcessors();
offerThemes();
acceptFiles();
connectCommands();
void project.openLocation();

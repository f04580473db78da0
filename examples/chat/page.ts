/** The page: a folder is chosen, and then each answer appears as it is written. */

import { Chat } from "./chat.ts";

const CAPACITY = 2048;
const ANSWER = 400;
/** A call occupies the thread, so the page gets a turn to paint this often, in milliseconds. */
const PAINT = 50;

function element<T extends Element>(selector: string, kind: new () => T): T {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page has no ${selector}`);
  return found;
}

const [folder, message] = [element("#folder", HTMLInputElement), element("#message", HTMLInputElement)];
const [log, status] = [element("#log", HTMLElement), element("output", HTMLOutputElement)];
let chat: Chat | undefined;

const paint = () => new Promise((resolve) => setTimeout(resolve));

async function busy(doing: string, work: () => Promise<void>) {
  [folder.disabled, message.disabled, status.value] = [true, true, doing];
  await paint();
  await work().catch((error: unknown) => (status.value = String(error)));
  [folder.disabled, message.disabled] = [false, !chat];
  message.focus();
}

async function open() {
  chat?.model.dispose();
  chat = undefined;
  log.replaceChildren();
  chat = await Chat.open([...(folder.files ?? [])], CAPACITY);
  status.value = `Ready, on ${chat.model.target}. Threads: ${chat.model.threads}.`;
}

async function answer(text: string) {
  const [asked, answered] = [document.createElement("h2"), document.createElement("p")];
  asked.textContent = text;
  log.append(asked, answered);
  let [count, first, painted] = [0, 0, 0];
  for await (const written of chat?.answer(text, ANSWER) ?? []) {
    const now = performance.now();
    if (count === 0) first = now;
    else status.value = `${((1000 * count) / (now - first)).toFixed(0)} tokens a second`;
    [answered.textContent, count] = [written, count + 1];
    if (now - painted > PAINT) {
      painted = now;
      await paint();
    }
  }
}

folder.addEventListener("change", () => void busy("Compiling…", open));
element("form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const text = message.value;
  message.value = "";
  void busy("Reading…", () => answer(text));
});

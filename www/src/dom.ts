/** Makes and finds elements. A string always becomes text, never markup. */

type Properties<Element> = Partial<Omit<Element, "innerHTML" | "outerHTML">>;

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  properties: Properties<HTMLElementTagNameMap[Tag]> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  made.append(...children);
  return Object.assign(made, properties);
}

/** The element of `index.html` with this id. */
export function find(id: string): HTMLElement;
export function find<Kind extends HTMLElement>(id: string, kind: new () => Kind): Kind;
export function find(id: string, kind = HTMLElement): HTMLElement {
  const found = document.getElementById(id);
  if (!(found instanceof kind)) throw new Error(`the page has no ${kind.name} #${id}`);
  return found;
}

export function button(label: string, onclick: () => void): HTMLButtonElement {
  return element("button", { type: "button", onclick }, label);
}

export function labelled(label: string, control: HTMLElement): HTMLLabelElement {
  return element("label", {}, label, control);
}

type Chosen = (files: [File, ...File[]]) => void;

export function chooseFiles(properties: Properties<HTMLInputElement>, chosen: Chosen): void {
  const input = element("input", { ...properties, type: "file" });
  input.onchange = () => {
    const [first, ...others] = input.files ?? [];
    if (first) chosen([first, ...others]);
  };
  input.click();
}

/** A button that asks for one file. */
export function filePicker(label: string, accept: string, chosen: Chosen): HTMLButtonElement {
  return button(label, () => {
    chooseFiles({ accept }, chosen);
  });
}

/** A file's name, as a button that removes it. */
export function removable(name: string, remove: () => void): HTMLButtonElement {
  return Object.assign(button(name, remove), {
    className: "removable",
    title: `Remove ${name}`,
    ariaLabel: `Remove ${name}`,
  });
}

export function saveFile(download: string, content: Blob): void {
  const href = URL.createObjectURL(content);
  element("a", { href, download }).click();
  // Nothing tells a page when a download has begun.
  setTimeout(() => {
    URL.revokeObjectURL(href);
  }, 60_000);
}

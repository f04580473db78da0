/** The dialog that saves a module, or the IR with the command that finishes it. */

import { find, saveFile } from "../dom.ts";
import { toast } from "./status.ts";

export interface Downloadable {
  readonly name: string;
  readonly hasProgram: boolean;
  save(form: "module" | "ir"): Promise<Blob>;
}

/** A name that means only itself to a shell and to `davit`. */
function plain(name: string): string {
  return (
    name
      .replace(/(\.ir)?\.\w+$/, "")
      .replace(/[^\w.-]+/g, "_")
      .replace(/^[-._]+/, "") || "model"
  );
}

export function showDownloads(model: Downloadable): void {
  const stem = plain(model.name);
  const offer = (form: "module" | "ir", download: string) => {
    const control = find(`save-${form}`);
    control.textContent = download;
    control.onclick = async () => {
      saveFile(download, await model.save(form));
    };
  };
  offer("module", `${stem}.dvm`);
  offer("ir", `${stem}.ir.dvm`);

  const [target, command] = [find("native-target", HTMLSelectElement), find("command")];
  const spell = () => {
    command.textContent = `davit compile ${stem}.ir.dvm --target ${target.value} -o ${stem}.${target.value}.dvm`;
  };
  spell();
  target.onchange = spell;
  find("copy-command").onclick = async () => {
    await navigator.clipboard.writeText(command.textContent);
    toast("The command is copied.");
  };
  find("native").hidden = !model.hasProgram;
  find("downloads", HTMLDialogElement).showModal();
}

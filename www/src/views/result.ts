/** The pane that gives a run its inputs and shows its results: as the example's picture, or as tensors. */

import type { Tensor } from "davit";

import { find } from "../dom.ts";
import type { Call, Summary } from "../engine/engine.ts";
import type { Picture, PictureKind } from "../examples/picture.ts";
import { typeName } from "../format.ts";
import { Tensors } from "./tensors.ts";

export class ResultPane {
  readonly #tabs = { picture: find("as-picture"), tensors: find("as-tensors") };
  readonly #tensors: Tensors;
  #example: (PictureKind & { picture: Picture }) | undefined;
  #signature: string | undefined;
  #prefersPicture = true;

  constructor(readonly changed: () => void) {
    this.#tensors = new Tensors(changed);
    for (const tab of Object.values(this.#tabs)) {
      tab.onclick = () => {
        this.#prefersPicture = tab === this.#tabs.picture;
        this.#render();
        changed();
      };
    }
  }

  /** The `.npy` files that are open. */
  get files(): readonly File[] {
    return this.#tensors.files;
  }

  /** Those of them that no input has. */
  get unbound(): readonly File[] {
    return this.#tensors.unbound;
  }

  /** Starts afresh for another program. */
  open(kind: PictureKind | undefined): void {
    this.#example = kind && { ...kind, picture: kind.create(this.changed) };
    [this.#signature, this.#prefersPicture] = [kind?.signature, true];
    this.#tensors.clear();
    this.#render();
  }

  compiled({ inputs, outputs, entries }: Summary): void {
    this.#signature = [inputs, outputs].map((ports) => ports.map(typeName).join(", ")).join(" -> ");
    this.#tensors.setEntries(
      entries,
      entries.findIndex((entry) => entry.inputs === inputs),
    );
    this.#render();
  }

  /** Takes `.npy` files as inputs. */
  attach(files: readonly File[]): void {
    this.#tensors.attach(files);
    this.#prefersPicture &&= files.length === 0;
    this.#render();
  }

  async takePhoto(file: File): Promise<void> {
    const picture = this.#fitting();
    if (!picture?.takePhoto)
      throw new Error(`${file.name} is a picture. The image filter takes one; this model takes .npy files.`);
    await picture.takePhoto(file);
  }

  /** The call as it is now, and what shows its results. */
  request(): { call: Call; show: (results: readonly Tensor[]) => void } {
    const picture = this.#fitting();
    if (!picture || !this.#prefersPicture) return this.#tensors.request(picture?.inputs() ?? []);
    const show = ([first]: readonly Tensor[]) => {
      if (first) picture.show(first);
    };
    return { call: { entry: 0, inputs: picture.inputs(), sizes: new Map() }, show };
  }

  #fitting(): Picture | undefined {
    return this.#example?.signature === this.#signature ? this.#example?.picture : undefined;
  }

  #render(): void {
    const [body, picture] = [find("result"), this.#prefersPicture ? this.#fitting() : undefined];
    const shown = (picture ?? this.#tensors).element;
    if (body.firstChild !== shown) body.replaceChildren(shown);
    find("caption").textContent = (picture && this.#example?.caption) ?? "";
    find("result-tabs").hidden = !this.#fitting();
    this.#tabs.picture.ariaPressed = `${!!picture}`;
    this.#tabs.tensors.ariaPressed = `${!picture}`;
  }
}

/** The pane that gives a run its inputs and shows its results: as the example's picture, or as tensors. */

import type { Tensor } from "davit";

import { find } from "../dom.ts";
import type { Summary } from "../engine/engine.ts";
import type { Given, Sizes } from "../engine/inputs.ts";
import type { Picture, PictureKind } from "../examples/picture.ts";
import { typeName } from "../format.ts";
import { Tensors } from "./tensors.ts";

export class ResultPane {
  readonly #tabs = { picture: find("as-picture"), tensors: find("as-tensors") };
  readonly #tensors: Tensors;
  #example: (PictureKind & { picture: Picture }) | undefined;
  #signature: string | undefined;
  #prefersPicture = true;
  /** Files that wait for a model to have inputs. */
  #files: readonly File[] = [];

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

  /** Starts afresh for another program. */
  open(kind: PictureKind | undefined): void {
    this.#example = kind && { ...kind, picture: kind.create(this.changed) };
    [this.#signature, this.#prefersPicture, this.#files] = [kind?.signature, true, []];
    this.#tensors.setPorts([]);
    this.#render();
  }

  compiled({ inputs, outputs }: Summary): void {
    this.#signature = [inputs, outputs].map((ports) => ports.map(typeName).join(", ")).join(" -> ");
    this.#tensors.setPorts(inputs);
    this.#render();
  }

  /** Takes `.npy` files as the inputs of the next run. */
  attach(files: readonly File[]): void {
    [this.#files, this.#prefersPicture] = [files, false];
    this.#render();
  }

  /** The inputs as they are now, and what shows their results. */
  request(): { inputs: Given[]; sizes: Sizes; show: (results: readonly Tensor[]) => void } {
    const [picture, files] = [this.#prefersPicture && this.#fitting(), this.#files];
    if (picture) {
      const show = ([first]: readonly Tensor[]) => {
        if (first) picture.show(first);
      };
      return { inputs: picture.inputs(), sizes: new Map(), show };
    }
    this.#files = [];
    this.#tensors.attach(files);
    return {
      inputs: this.#tensors.inputs(),
      sizes: this.#tensors.sizes.values(),
      show: (results) => {
        this.#tensors.show(results);
      },
    };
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

/** What the examples' pictures have in common. */

import type { Input, Tensor } from "davit";

import { element } from "../dom.ts";

export interface Picture {
  readonly element: HTMLElement;
  inputs(): Input[];
  show(result: Tensor): void;
  takePhoto?(file: File): Promise<void>;
}

export interface PictureKind {
  /** The picture is used for as long as edits leave the program with this signature. */
  readonly signature: string;
  readonly caption: string;
  /** `changed` asks for a run. */
  create(changed: () => void): Picture;
}

export function slider(min: number, max: number, value: number, oninput: () => void): HTMLInputElement {
  return element("input", { type: "range", min: `${min}`, max: `${max}`, value: `${value}`, oninput });
}

export function scalar(value: number): Input {
  return { data: Float32Array.of(value) };
}

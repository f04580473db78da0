/** A pad to draw a digit on, and what the classifier makes of it. */

import samples from "../../../tests/models/digits_samples.npy?inline";
import { pixels, pointAt, surface } from "../canvas.ts";
import { button, element } from "../dom.ts";
import { readNpy } from "../engine/npy.ts";
import type { PictureKind } from "./picture.ts";

/** The network sees `SIDE` pixels a side. As in MNIST, the digit fills `BOX` of them, around its centre of mass. */
const [PAD, SIDE, BOX] = [280, 28, 20];

/** Ink is opacity, so that the page's style chooses the colour of the paper. */
function ink(context: CanvasRenderingContext2D): Float32Array {
  const bytes = pixels(context);
  return Float32Array.from({ length: bytes.length / 4 }, (_, n) => (bytes[4 * n + 3] ?? 0) / 255);
}

function normalized(pad: CanvasRenderingContext2D): Float32Array {
  let [left, top, right, bottom, mass, sumX, sumY] = [PAD, PAD, 0, 0, 0, 0, 0];
  ink(pad).forEach((amount, n) => {
    if (amount < 0.2) return;
    const [x, y] = [n % PAD, Math.floor(n / PAD)];
    [left, top, right, bottom] = [Math.min(left, x), Math.min(top, y), Math.max(right, x), Math.max(bottom, y)];
    [mass, sumX, sumY] = [mass + amount, sumX + amount * x, sumY + amount * y];
  });
  const small = surface(SIDE, SIDE);
  if (mass > 0) {
    const scale = BOX / (Math.max(right - left, bottom - top) + 1);
    const [x, y] = [SIDE / 2 - (scale * sumX) / mass, SIDE / 2 - (scale * sumY) / mass];
    small.imageSmoothingQuality = "high";
    small.drawImage(pad.canvas, x, y, PAD * scale, PAD * scale);
  }
  return ink(small);
}

/** A picture of this digit that the network was not trained on. */
function sample(digit: number): HTMLCanvasElement {
  const file = Uint8Array.from(atob(samples.slice(samples.indexOf(",") + 1)), (letter) => letter.charCodeAt(0));
  const small = surface(SIDE, SIDE);
  const image = small.createImageData(SIDE, SIDE);
  image.data.fill(255);
  const bytes = readNpy(file).bytes.subarray(digit * SIDE * SIDE, (digit + 1) * SIDE * SIDE);
  bytes.forEach((byte, n) => (image.data[4 * n + 3] = byte));
  small.putImageData(image, 0, 0);
  return small.canvas;
}

function drawingPad(changed: () => void): { pad: CanvasRenderingContext2D; reset: (digit?: number) => void } {
  const pad = surface(PAD, PAD, "A pad to draw a digit on");
  Object.assign(pad, { lineWidth: 22, lineCap: "round", strokeStyle: "white", imageSmoothingQuality: "high" });
  let last: [number, number] = [0, 0];
  let showsSample = false;
  const reset = (digit?: number) => {
    pad.clearRect(0, 0, PAD, PAD);
    if (digit !== undefined) pad.drawImage(sample(digit), 0, 0, PAD, PAD);
    showsSample = digit !== undefined;
    changed();
  };
  const stroke = (event: PointerEvent) => {
    if (!pad.canvas.hasPointerCapture(event.pointerId)) return;
    pad.beginPath();
    pad.moveTo(...last);
    pad.lineTo(...(last = pointAt(pad, event)));
    pad.stroke();
    changed();
  };
  pad.canvas.onpointermove = stroke;
  pad.canvas.onpointerdown = (event) => {
    if (showsSample) reset();
    pad.canvas.setPointerCapture(event.pointerId);
    last = pointAt(pad, event);
    stroke(event);
  };
  return { pad, reset };
}

export const digits: PictureKind = {
  signature: "1x28x28xf32 -> 1x10xf32",
  caption: "A trained network",
  create(changed) {
    const { pad, reset } = drawingPad(changed);
    const verdict = element("output", { className: "verdict", ariaLabel: "The digit" });
    const rows = Array.from({ length: 10 }, (_, digit) => {
      const choose = button(`${digit}`, () => {
        reset(digit);
      });
      choose.title = choose.ariaLabel = `Try a handwritten ${digit}`;
      return { choose, bar: element("span", { className: "bar" }), share: element("span", { className: "figure" }) };
    });
    const odds = element(
      "div",
      { className: "odds" },
      ...rows.flatMap(({ choose, bar, share }) => [choose, bar, share]),
    );
    const hint = element("span", { className: "hint" }, "Draw on the pad, or press a digit for a sample from MNIST.");
    const board = element("div", { className: "board" }, element("div", {}, pad.canvas, verdict), odds);
    const controls = element(
      "div",
      { className: "controls" },
      button("Clear", () => {
        reset();
      }),
      hint,
    );
    let blank = false;
    reset(2);
    return {
      element: element("div", { className: "picture" }, board, controls),
      inputs() {
        const data = normalized(pad);
        blank = data.every((amount) => amount === 0);
        return [{ data }];
      },
      show({ data }) {
        const chances = (data as Float32Array).map((chance) => (blank ? 0 : chance));
        verdict.value = blank ? "" : `${chances.indexOf(Math.max(...chances))}`;
        rows.forEach(({ bar, share }, digit) => {
          const chance = chances[digit] ?? 0;
          bar.style.setProperty("--share", `${chance}`);
          share.textContent = `${Math.round(100 * chance)}%`;
        });
      },
    };
  },
};

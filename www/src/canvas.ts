/** Makes canvases, and moves pixels in and out of them. */

import { element } from "./dom.ts";

export function surface(width: number, height: number, label = ""): CanvasRenderingContext2D {
  const canvas = element("canvas", { width, height, role: "img", ariaLabel: label });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context) throw new Error("this browser cannot draw on a canvas");
  return context;
}

/** Fills a canvas from three bytes a pixel. */
export function paint(context: CanvasRenderingContext2D, rgb: Uint8Array): void {
  const image = context.createImageData(context.canvas.width, context.canvas.height);
  image.data.fill(255);
  rgb.forEach((byte, n) => (image.data[n + Math.floor(n / 3)] = byte));
  context.putImageData(image, 0, 0);
}

/** Four bytes for each pixel of a canvas. */
export function pixels(context: CanvasRenderingContext2D): Uint8ClampedArray {
  return context.getImageData(0, 0, context.canvas.width, context.canvas.height).data;
}

/** Where an event happened, in the canvas's own pixels. The style scales a canvas to cover its box. */
export function pointAt({ canvas }: CanvasRenderingContext2D, { offsetX, offsetY }: MouseEvent): [number, number] {
  const { width, height, clientWidth, clientHeight } = canvas;
  const scale = Math.min(width / clientWidth, height / clientHeight);
  return [width / 2 + (offsetX - clientWidth / 2) * scale, height / 2 + (offsetY - clientHeight / 2) * scale];
}

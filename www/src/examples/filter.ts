/** A picture before and after a 3x3 kernel, which can be edited. */

import { paint, pixels, surface } from "../canvas.ts";
import { button, element, filePicker, labelled } from "../dom.ts";
import { paintLandscape } from "./landscape.ts";
import { type PictureKind, slider } from "./picture.ts";

const [WIDTH, HEIGHT] = [480, 320];

const KERNELS = {
  Edges: [-2, -2, -2, -2, 16, -2, -2, -2, -2],
  Emboss: [-2, -1, 0, -1, 1, 1, 0, 1, 2],
  Sharpen: [0, -1, 0, -1, 5, -1, 0, -1, 0],
  Blur: [0.1, 0.1, 0.1, 0.1, 0.2, 0.1, 0.1, 0.1, 0.1],
};

/** Covers the canvas with the middle of a photo. */
async function paintPhoto(context: CanvasRenderingContext2D, file: File): Promise<void> {
  const photo = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} is not a picture that this browser can read`);
  });
  const scale = Math.max(WIDTH / photo.width, HEIGHT / photo.height);
  const [width, height] = [photo.width * scale, photo.height * scale];
  context.clearRect(0, 0, WIDTH, HEIGHT);
  context.drawImage(photo, (WIDTH - width) / 2, (HEIGHT - height) / 2, width, height);
}

export const filter: PictureKind = {
  signature: "320x480x3xui8, 3x3xf32 -> 320x480x3xui8",
  caption: "Before, and after",
  create(changed) {
    const [before, after] = [surface(WIDTH, HEIGHT, "Before the filter"), surface(WIDTH, HEIGHT, "After the filter")];
    paintLandscape(before);
    const split = slider(0, 100, 50, () => {
      after.canvas.style.setProperty("--split", `${split.value}%`);
    });

    const cells = KERNELS.Edges.map((weight, n) =>
      element("input", {
        type: "number",
        step: "any",
        value: `${weight}`,
        ariaLabel: `Weight ${n + 1}`,
        oninput: changed,
      }),
    );
    const presets = Object.entries(KERNELS).map(([name, weights]) =>
      button(name, () => {
        cells.forEach((cell, n) => (cell.value = `${weights[n] ?? 0}`));
        changed();
      }),
    );
    const takePhoto = (file: File) => paintPhoto(before, file).then(changed);
    const photo = filePicker("Your photo…", "image/*", ([file]) => void takePhoto(file));

    const comparison = element("div", { className: "comparison" }, before.canvas, after.canvas);
    const controls = element("div", { className: "controls" }, ...presets, photo, labelled("Split", split));
    const tools = element("div", { className: "tools" }, element("div", { className: "kernel" }, ...cells), controls);
    return {
      element: element("div", { className: "picture" }, comparison, tools),
      inputs: () => [
        { data: pixels(before).filter((_, n) => n % 4 < 3) },
        { data: Float32Array.from(cells, (cell) => cell.valueAsNumber || 0) },
      ],
      takePhoto,
      show: ({ data }) => {
        paint(after, data as Uint8Array);
      },
    };
  },
};

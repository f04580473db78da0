/** A window on the Mandelbrot set, which pans and zooms. */

import { paint, pointAt, surface } from "../canvas.ts";
import { button, element, labelled } from "../dom.ts";
import { type PictureKind, scalar, slider } from "./picture.ts";

const [WIDTH, HEIGHT] = [480, 320];
/** The size of a pixel: from where f32 runs out of digits, to where the set is a speck. */
const [FINEST, COARSEST] = [1e-7, 0.03];

const PLACES = {
  Whole: { x: -0.7, y: 0, pixel: 0.0075 },
  Seahorses: { x: -0.7635, y: -0.1, pixel: 0.00006 },
  Star: { x: -0.5582, y: -0.6352, pixel: 0.00011 },
};

/** Pixels across, pixels down, and magnification. */
const KEYS: Record<string, [number, number, number] | undefined> = {
  ArrowLeft: [-40, 0, 1],
  ArrowRight: [40, 0, 1],
  ArrowUp: [0, -40, 1],
  ArrowDown: [0, 40, 1],
  "+": [0, 0, 2],
  "=": [0, 0, 2],
  "-": [0, 0, 0.5],
};

export const mandelbrot: PictureKind = {
  signature: "f32, f32, f32, i32 -> 320x480x3xui8",
  caption: "Click to zoom in",
  create(changed) {
    let view = PLACES.Star;
    const go = (place: typeof view) => {
      view = place;
      changed();
    };
    const move = (across: number, down: number, zoom: number) => {
      const pixel = Math.min(Math.max(view.pixel / zoom, FINEST), COARSEST);
      go({ x: view.x + across * view.pixel, y: view.y + down * view.pixel, pixel });
    };

    const screen = surface(WIDTH, HEIGHT, "The Mandelbrot set. Arrow keys move it, and plus and minus zoom.");
    Object.assign(screen.canvas, { tabIndex: 0, role: "application", className: "zoomable" });
    screen.canvas.onclick = (event) => {
      const [x, y] = pointAt(screen, event);
      move(x - WIDTH / 2, y - HEIGHT / 2, event.shiftKey ? 0.5 : 2);
    };
    screen.canvas.onkeydown = (event) => {
      const motion = KEYS[event.key];
      if (!motion || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      move(...motion);
    };

    const steps = slider(16, 1000, 200, changed);
    const places = Object.entries(PLACES).map(([name, place]) =>
      button(name, () => {
        go(place);
      }),
    );
    const out = button("Zoom out", () => {
      move(0, 0, 0.5);
    });
    const controls = element("div", { className: "controls" }, ...places, out, labelled("Steps", steps));
    return {
      element: element("div", { className: "picture" }, screen.canvas, controls),
      inputs: () => [
        scalar(view.x - (WIDTH / 2) * view.pixel),
        scalar(view.y - (HEIGHT / 2) * view.pixel),
        scalar(view.pixel),
        { data: Int32Array.of(steps.valueAsNumber) },
      ],
      show: ({ data }) => {
        paint(screen, data as Uint8Array);
      },
    };
  },
};

/** Tells what each of the files that a person opens is for. */

import { MOST_TEXT } from "./share.ts";

export interface Sorted {
  model?: { file: File; text: string | undefined };
  photo?: File;
  readonly inputs: File[];
  /** Weights, and an ONNX model's external data. */
  readonly attached: File[];
}

/** A file's text, if it is text and the editor can take it. */
async function editable(file: File): Promise<string | undefined> {
  if (file.size > MOST_TEXT || /\.onnx$/i.test(file.name)) return undefined;
  const text = await file.text();
  return text.includes("\0") || text.includes("\ufffd") ? undefined : text;
}

export function isWeights({ name }: File): boolean {
  return /\.safetensors$/i.test(name);
}

/** External data may have any name. So beside an ONNX model, it is any binary file that nothing else claims. */
export async function sortFiles(files: readonly File[], openName: string): Promise<Sorted> {
  const sorted: Sorted = { inputs: [], attached: [] };
  const hasOnnx = [openName, ...files.map(({ name }) => name)].some((name) => /\.onnx$/i.test(name));
  for (const file of files) {
    const is = (endings: string) => new RegExp(`\\.(${endings})$`, "i").test(file.name);
    if (is("npz")) throw new Error(`${file.name}: give weights as .safetensors, and inputs as .npy.`);
    if (is("npy")) sorted.inputs.push(file);
    else if (file.type.startsWith("image/") || is("png|jpe?g|gif|webp|avif|bmp")) sorted.photo = file;
    else if (isWeights(file) || is("(onnx_)?data(_\\d+)?|bin|weights")) sorted.attached.push(file);
    else {
      const text = await editable(file);
      if (hasOnnx && text === undefined && !is("onnx|dvm|mlir")) sorted.attached.push(file);
      else if (!sorted.model) sorted.model = { file, text };
      else throw new Error(`Open one model at a time, not both ${sorted.model.file.name} and ${file.name}.`);
    }
  }
  return sorted;
}

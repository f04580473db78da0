/** What a classic script tag gives a page, as the variable `davit`. */

export * from "./index.js";
export * as onnxruntime from "./onnxruntime/index.js";
export * as worker from "./worker/index.js";

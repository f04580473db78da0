/** The interface of onnxruntime-web and onnxruntime-node, so that an alias is the only change that a program needs. */

import { env } from "./env.js";
import { InferenceSession } from "./session.js";
import { Tensor } from "./tensor.js";

export type { Env } from "./env.js";
export type { SessionOptions, ValueMetadata } from "./session.js";
export type { TensorType } from "./tensor.js";
export { InferenceSession, Tensor, env };
export default { InferenceSession, Tensor, env };

/**
 * Checks the host program of a stored module by the rules of `ir/src/hal/verify.rs`, so that a malformed one is refused
 * when it loads. A slot or a pool whose size is a formula is bounded only by the model's own memory.
 */

import { ensure } from "./error.js";
import { type Part, type Signature, type Slot, type Template, slotsOf } from "./manifest.js";
import { byteLength } from "./tensor.js";

type Stored = Template["commands"][number];

export function verifyProgram(part: Part): void {
  const [{ signatures }, { initializer, entries }] = [part, part.variant.program];
  const counts = `it has ${entries.length} entries for ${signatures.length} signatures`;
  ensure(entries.length === signatures.length, `the host program is malformed: ${counts}`);
  const constants: (number | undefined)[] = [...part.constantBytes];
  for (const [number, template] of [initializer, ...entries].entries()) {
    const signature = signatures[number - 1];
    for (const [n, command] of template.commands.entries()) {
      const sizes = (pool: Slot["pool"]) => poolBytes(pool, part, template, signature, constants);
      const fault = slotFault(command, sizes) ?? commandFault(command, part, template, !signature);
      const place = `command ${n} of ${signature?.name ?? "the initializer"}`;
      ensure(!fault, `the host program is malformed: in ${place}, ${fault ?? ""}`);
      if ("release" in command) constants[command.release] = undefined;
    }
  }
}

/** A pool that is missing has no size, and one that each call sizes has no limit. */
function poolBytes(
  pool: Slot["pool"],
  part: Part,
  { arena_bytes }: Template,
  signature: Signature | undefined,
  constants: (number | undefined)[],
): number | undefined {
  if (pool === "arena") return arena_bytes < 0 ? Infinity : arena_bytes;
  if (pool === "state") return part.variant.program.state_bytes;
  if ("constant" in pool) return constants[pool.constant];
  const port = "input" in pool ? signature?.inputs[pool.input] : signature?.outputs[pool.output];
  return port && (port.type.shape.includes(-1) ? Infinity : byteLength(port.type));
}

function slotFault(command: Stored, sizes: (pool: Slot["pool"]) => number | undefined): string | undefined {
  for (const { pool, offset, bytes } of slotsOf(command)) {
    const size = sizes(pool);
    if (size === undefined) return `${JSON.stringify(pool)} does not exist, or was released`;
    if (offset >= 0 && bytes >= 0 && offset + bytes > size) return `${bytes} bytes at ${offset} lie outside their pool`;
  }
  return undefined;
}

function commandFault(command: Stored, part: Part, { commands }: Template, atLoad: boolean): string | undefined {
  const missing = (targets: number[]) => {
    const target = targets.find((target) => !(target >= 0 && target <= commands.length));
    return target === undefined ? undefined : `there is no command ${target}`;
  };
  if ("dispatch" in command) {
    const { kernel } = command.dispatch;
    return part.variant.program.kernels[kernel] ? undefined : `there is no kernel ${kernel}`;
  }
  if ("copy" in command) {
    const { pool } = command.copy.to;
    const isWritable = typeof pool === "string" ? pool === "arena" || atLoad : "output" in pool;
    return isWritable ? undefined : "it writes what is read-only";
  }
  if ("branch" in command) {
    const { on, targets } = command.branch;
    return [1, 4].includes(on.bytes) && targets.length > 0
      ? missing(targets)
      : "a branch needs 1 or 4 bytes, and a target";
  }
  if ("jump" in command) return missing([command.jump]);
  return "release" in command && !atLoad ? "only the initializer may release a constant" : undefined;
}

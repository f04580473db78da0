/** One call of an entry point: where its inputs and results lie, and what becomes of them. */

import type { Allocation, Device, Observer } from "./device.js";
import type { Argument } from "./entries.js";
import { ensure } from "./error.js";
import { type Signature, isLate, item } from "./manifest.js";
import { type Home, Resident } from "./resident.js";
import type { Instance } from "./template.js";
import { type Tensor, byteLength, viewTensor } from "./tensor.js";

/** The results that stay on the device: all, or those of these names or positions. */
export type Keep = true | readonly (string | number)[];

/** The results of a call that keeps those at the positions `Asked`, where `Kept` is the class of residents. */
export type Results<Asked, Kept> = (Tensor | Kept)[] & {
  [Place in 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7]: number extends Asked ? Tensor | Kept : Place extends Asked ? Kept : Tensor;
};

export interface Call {
  entry: number;
  instance: Instance;
  arguments: Argument[];
  keep?: Keep | undefined;
  observe?: Observer | undefined;
}

export async function perform(home: Home, device: Device, call: Call): Promise<(Tensor | Resident)[]> {
  const { signature } = call.instance;
  const kept = keptOutputs(signature, call.keep ?? []);
  /** What is freed when the call has been issued. */
  const passing = new Set<Allocation>();
  const allocate = (bytes: number, fill?: Uint8Array) => {
    const allocation = device.allocate(bytes, fill);
    passing.add(allocation);
    return allocation;
  };
  let pending: [unknown, ...Promise<Tensor | Resident>[]];
  try {
    const inputs = call.arguments.map(({ data }, n) =>
      data instanceof Resident
        ? data.allocation(home, `input \`${item(signature.inputs, n).name}\``)
        : allocate(data.length, data),
    );
    // A resident is donated only to a result that is kept. If another input is the same tensor, it must stay whole.
    const shape = (ports: Signature["inputs"], n: number) => item(ports, n).type.shape.join();
    const aliases = signature.aliases.filter(
      ([from, to]) => shape(signature.inputs, from) === shape(signature.outputs, to),
    );
    const donors = new Map(aliases.map(([input, output]) => [output, input]));
    const donated = new Map<Resident, Allocation>();
    const outputs = signature.outputs.map((port, n) => {
      if (isLate(port)) return allocate(0);
      const { type } = port;
      const [donor, data] = [inputs[donors.get(n) ?? -1], call.arguments[donors.get(n) ?? -1]?.data];
      if (!donor || (data instanceof Resident && !kept.has(n))) return allocate(byteLength(type));
      if (data instanceof Resident) donated.set(data, donor);
      return inputs.indexOf(donor) === inputs.lastIndexOf(donor) ? donor : allocate(byteLength(type));
    });
    for (const [resident, allocation] of donated) {
      resident.surrender("was donated to an earlier call, whose result took its place");
      passing.add(allocation);
    }
    const done = device.call(call.entry, call.instance, inputs, outputs, call.observe);
    const lateResult = async (n: number) => {
      const { instance, late } = await done;
      const { name, type } = item(instance.signature.outputs, n);
      const output = item(late, signature.outputs.slice(0, n).filter(isLate).length);
      const result = new Resident(home, output, name, type);
      if (kept.has(n)) return result;
      return result.read().finally(() => {
        result.dispose();
      });
    };
    const results = signature.outputs.map(async (port, n) => {
      if (isLate(port)) return lateResult(n);
      const { name, type } = port;
      const output = item(outputs, n);
      if (!kept.has(n)) return viewTensor(name, type, await device.read(output));
      passing.delete(output);
      return new Resident(home, output, name, type);
    });
    pending = [done, ...results];
  } finally {
    for (const allocation of passing) device.free(allocation);
  }
  const [, ...results] = await Promise.all(pending);
  return results;
}

function keptOutputs({ outputs }: Signature, keep: Keep): Set<number> {
  if (keep === true) return new Set(outputs.keys());
  ensure(Array.isArray(keep), "`keep` must be `true`, or a list of the names or positions of results");
  const names = outputs.map(({ name }) => name);
  const position = (key: string | number) => {
    const found = typeof key === "number" ? key : names.indexOf(key);
    ensure(found in names, `there is no result \`${key}\` to keep: the model gives ${names.join(", ")}`);
    return found;
  };
  return new Set(keep.map(position));
}

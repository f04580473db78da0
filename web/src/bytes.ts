/**
 * Relaxed SIMD sums four products of bytes in one instruction, but promises the result only if one side has seven bits.
 * Beyond that an engine does what its processor does, so it can be asked. V8 on Arm is exact only once it has optimized
 * a function, so the question goes to a new one, which runs in the tier that kernels start in.
 */

const splat = (byte: number) => [0xfd, 0x0c, ...Array<number>(16).fill(byte)];

/** The instruction's sum of four products of -128 by this byte. */
function sum(byte: number): number | undefined {
  // i32x4.relaxed_dot_i8x16_i7x16_add_s, and i32x4.extract_lane
  const body = [0, ...splat(0x80), ...splat(byte), ...splat(0), 0xfd, 0x93, 0x02, 0xfd, 0x1b, 0, 0x0b];
  const declared = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0, 1, 5, 1, 0x60, 0, 1, 0x7f, 3, 2, 1, 0, 7, 5, 1, 1, 0x66, 0, 0];
  const module = new Uint8Array([...declared, 10, body.length + 2, 1, body.length, ...body]);
  if (!WebAssembly.validate(module)) return undefined;
  return (new WebAssembly.Instance(new WebAssembly.Module(module)).exports.f as () => number)();
}

/**
 * Whether that side's bytes are signed, as with Arm's `sdot`, or unsigned, as with VNNI. It is neither if pairs of
 * products are first summed in 16 bits, which the greatest of either kind overflow. @internal
 */
export function signedBytes(): boolean | undefined {
  if (sum(0xff) === 4 * -128 * 255) return false;
  return sum(0x80) === 4 * -128 * -128 ? true : undefined;
}

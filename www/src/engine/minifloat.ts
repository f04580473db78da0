/** Floats of 8 bits or fewer, whose layout is in their names. */

/** The value of each code of such a type, as `f8E4M3FN` is. Any other type has none. */
export function minifloatValues(dtype: string): number[] | undefined {
  const [name, bits, exponent, mantissa, ownBias, kind] = /^f(\d)E(\d)M(\d)(?:B(\d+))?(\w*)$/.exec(dtype) ?? [];
  if (!name) return undefined;
  const [exponents, steps] = [2 ** Number(exponent), 2 ** Number(mantissa)];
  const [sign, bias] = [exponents * steps, Number(ownBias ?? exponents / 2 - (kind === "FNUZ" ? 0 : 1))];
  const magnitude = (code: number) => {
    const [power, fraction] = [Math.floor(code / steps), (code % steps) / steps];
    if (kind === "" && power === exponents - 1) return fraction === 0 ? Infinity : NaN;
    if (kind !== "FNUZ" && bits === "8" && code === sign - 1) return NaN;
    return (power > 0 || kind === "FNU" ? 1 + fraction : 2 * fraction) * 2 ** (power - bias);
  };
  return Array.from({ length: 2 ** Number(bits) }, (_, code) => {
    if (kind === "FNUZ" && code === sign) return NaN;
    return code < sign ? magnitude(code) : -magnitude(code - sign);
  });
}

/** The code whose value is nearest, and of two such the even one. */
export function nearestCode(values: readonly number[], wanted: number): number | undefined {
  const exact = values.findIndex((value) => Object.is(value, wanted));
  if (exact >= 0) return exact;
  let [nearest, least] = [0, Infinity];
  values.forEach((value, code) => {
    const distance = Math.abs(value - wanted);
    if (distance < least || (distance === least && nearest % 2 > code % 2)) [nearest, least] = [code, distance];
  });
  const largest = Math.max(...values.filter(Number.isFinite));
  return Math.abs(wanted) <= largest ? nearest : undefined;
}

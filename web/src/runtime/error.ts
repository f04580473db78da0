/** The one kind of error that Davit throws. */

/** A place in the model's text. Lines and columns count from 1. */
export interface Location {
  readonly line: number;
  readonly column: number;
}

/** The model or the call is wrong; Davit cannot do it; it exceeds a limit, such as memory; or Davit is at fault. */
export type Fault = "invalid" | "unsupported" | "limit" | "bug";

/** An error as plain data, which survives `postMessage` and JSON. */
export interface Diagnostic {
  readonly fault: Fault;
  /** Without the place or the help. */
  readonly message: string;
  readonly location?: Location | undefined;
  /** What to try. */
  readonly help?: string | undefined;
}

export class DavitError extends Error {
  override readonly name = "DavitError";
  readonly diagnostic: Diagnostic;

  constructor(fault: Fault, message: string, details: Pick<Diagnostic, "location" | "help"> = {}) {
    const location = details.location?.line ? details.location : undefined;
    const help = details.help ?? undefined;
    const place = location ? `line ${location.line}, column ${location.column}: ` : "";
    super(place + message + (help ? ` (${help})` : ""));
    this.diagnostic = { fault, message, location, help };
  }
}

export function ensure(condition: unknown, message: string): asserts condition {
  if (!condition) throw new DavitError("invalid", message);
}

/** Any other error on the way to a loaded model comes from a malformed module, or from the engine. */
export function loadError(thrown: unknown): DavitError {
  if (thrown instanceof DavitError) return thrown;
  return new DavitError("invalid", `cannot load the module: ${messageOf(thrown)}`);
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

import { guarded, isError, toError } from "../support/errors.js";

/** The failure that a checker's return value stands for, if any. */
export function failureIn(value: unknown): Error | undefined {
  if (value === false) return new Error("check returned false");
  if (typeof value !== "object" || value === null) return undefined;
  try {
    if (isError(value)) return value;
    return isResponse(value) ? failureInResponse(value) : undefined;
  } catch (error) {
    return toError(error);
  }
}

// By its tag: `instanceof` would load Node's fetch, and miss the Response of any other.
function isResponse(value: object): value is Response {
  return (value as Record<symbol, unknown>)[Symbol.toStringTag] === "Response";
}

function failureInResponse(response: Response): Error | undefined {
  // An unread body holds its connection until the next garbage collection.
  void guarded(() => response.body?.cancel());
  return response.ok ? undefined : new Error(`check returned HTTP status ${response.status}`);
}

import { isError, toError } from "../log/errors.js";
import { guarded } from "../support/events.js";
import { failureIn } from "./failed-results.js";
import { VERDICT } from "./marks.js";
import type { Status } from "./types.js";

/** What a checker returns to say more than pass or fail. Make one with {@link verdict}. */
export interface Verdict {
  readonly status: Status;
  readonly error?: Error;
  readonly details?: unknown;
}

const PASSED: Verdict = { status: "pass" };

/**
 * Results that a checker can return. `details` is JSON data, up to 8 KiB.
 *
 * @example
 * const replica = async () => {
 *   const lagSeconds = await readLag();
 *   return lagSeconds > 10 ? verdict.warn("the replica lags", { lagSeconds }) : verdict.pass({ lagSeconds });
 * };
 */
export const verdict = {
  pass: (details?: unknown): Verdict => marked(PASSED, details),
  /** Degrades the endpoint, and passes at the check's own path. */
  warn: (message: string, details?: unknown): Verdict =>
    marked({ status: "warn", error: toError(message) }, details),
  fail: (message: string, details?: unknown): Verdict => marked(failure(message), details),
};

function marked(plain: Verdict, details: unknown): Verdict {
  return Object.assign(
    { [VERDICT]: true },
    plain,
    details !== undefined && { details: copyOfDetails(details) },
  );
}

export function failure(thrown: unknown): Verdict {
  return { status: "fail", error: toError(thrown) };
}

/** What a checker's return value stands for. */
export function judge(value: unknown): Verdict {
  if (value === undefined || value === true) return PASSED;
  try {
    if (isError(value)) return failure(value);
    if ((value as Record<symbol, unknown> | null)?.[VERDICT] === true) return value as Verdict;
    const reason = failureIn(value);
    return reason === undefined ? PASSED : failure(`check returned ${reason}`);
  } catch (error) {
    return failure(error);
  }
}

const MAX_BYTES = 8 * 1024;

/** A copy of a verdict's details as JSON data, or a note that says why they were left out. */
function copyOfDetails(details: unknown): unknown {
  // Never more than the JSON will take, so that only what is surely too large is given up early.
  let leastBytes = 0;
  const count = (_key: string, value: unknown) => {
    if (value !== undefined) leastBytes += 1 + lengthOf(value);
    // A Buffer's `toJSON` would make a list of all its bytes before this function saw it, so look one level ahead.
    if (leastBytes <= MAX_BYTES && typeof value === "object" && value !== null)
      for (const part of Object.values(value)) if (ArrayBuffer.isView(part)) leastBytes += lengthOf(part);
    if (leastBytes > MAX_BYTES) throw new RangeError("too large");
    return value;
  };
  const json = guarded(() => JSON.stringify({ details }, count)) ?? "{}";
  if (leastBytes > MAX_BYTES || Buffer.byteLength(json) > MAX_BYTES + '{"details":}'.length)
    return { note: "the details were left out: over 8 KiB" };
  if (json === "{}") return { note: "the details were left out: they cannot be serialised as JSON" };
  return JSON.parse(json).details;
}

/** A list's items are counted again, one by one, so here each counts for half. */
function lengthOf(value: unknown): number {
  const isList = Array.isArray(value) || ArrayBuffer.isView(value);
  if (isList) return ((value as { length?: number }).length ?? 0) / 2;
  return typeof value === "string" ? value.length : 0;
}

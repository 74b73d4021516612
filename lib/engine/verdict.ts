import { isError, toError } from "../log/errors.js";
import { copyOfDetails } from "./details.js";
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

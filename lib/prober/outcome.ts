import { send } from "../outbound/client.js";
import { isTimeout, withDeadline } from "../support/deadline.js";
import { describeError } from "../support/errors.js";
import type { Settings } from "./options.js";

/**
 * The rows of Nacos's outcome table: `busy` and `error` count towards failure and `down` fails at
 * once. `local` is our own want of sockets or memory, which says nothing of the target.
 */
export type Kind = "ok" | "busy" | "error" | "down" | "local";

export interface Outcome {
  readonly kind: Kind;
  readonly reason: string;
  readonly elapsedMs: number;
}

const LOCAL_SHORTAGES = new Set(["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM"]);

/** Never rejects. */
export async function probe(
  url: URL,
  { headers, timeoutMs }: Settings,
  abort: AbortSignal,
): Promise<Outcome> {
  const startedAt = performance.now();
  const verdict = await withDeadline(timeoutMs, (signal) => send(url, { headers, signal }), {
    signal: abort,
  }).then(
    ({ status }) => ({ kind: kindOfStatus(status), reason: `HTTP status ${status}` }),
    (error: Error) => ({ kind: kindOfError(error), reason: describeError(error) }),
  );
  return { ...verdict, elapsedMs: performance.now() - startedAt };
}

function kindOfStatus(status: number): Kind {
  if (status === 200) return "ok";
  return status === 503 || status === 302 ? "busy" : "down";
}

function kindOfError(error: Error): Kind {
  // A name with several addresses gives an error for each.
  const codes = (error instanceof AggregateError ? error.errors : [error]).map((each) => each.code);
  if (isTimeout(error) || codes.includes("ETIMEDOUT")) return "busy";
  if (codes.some((code) => LOCAL_SHORTAGES.has(code))) return "local";
  return codes.includes("ECONNREFUSED") ? "down" : "error";
}

import { describeError } from "../log/errors.js";
import { send } from "../outbound/client.js";
import { answersSoon, asLookupOption, lookUp, type Name } from "../outbound/lookups.js";
import { isTimeout, setDeadline, timeoutError } from "../support/deadline.js";
import type { Settings } from "./options.js";

/**
 * The rows of Nacos's outcome table: `busy` and `error` count towards failure and `down` fails at
 * once. `local` means that we ran out of sockets or memory, which says nothing of the target.
 */
export type Kind = "ok" | "busy" | "error" | "down" | "local";

export interface Outcome {
  readonly kind: Kind;
  readonly reason: string;
  readonly elapsedMs: number;
}

/** The probe did not go out, because its host has no address yet. */
export class Unresolved extends Error {
  readonly known: Name;

  constructor(known: Name) {
    super(`the lookup of ${known.hostname} has not returned`);
    this.known = known;
  }
}

const LOCAL_SHORTAGES = new Set(["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM"]);

/** Never rejects. The deadline does not run while the probe waits for a name, as that queue is ours. */
export async function probe(
  url: URL,
  { headers, timeoutMs, agent }: Settings,
  stopped: AbortSignal,
): Promise<Outcome | Unresolved> {
  const attempt = new AbortController();
  const stop = () => attempt.abort(stopped.reason);
  let startedAt = 0;
  let cancelDeadline = () => {};
  const startDeadline = () => {
    startedAt = performance.now();
    cancelDeadline = setDeadline(timeoutMs, () => attempt.abort(timeoutError(timeoutMs)));
  };
  // Inside the request and not before it, since behind a proxy there is no lookup at all.
  const lookup = asLookupOption(async (hostname) => {
    cancelDeadline();
    const known = lookUp(hostname, { signal: stopped });
    const isAnswered = await answersSoon(known);
    attempt.signal.throwIfAborted();
    // Waiting longer would hold a place among the probes in flight, which other targets need.
    if (!known.addresses) throw isAnswered ? known.last?.error : new Unresolved(known);
    startDeadline();
    return known.addresses;
  });

  stopped.addEventListener("abort", stop);
  startDeadline();
  try {
    const { status } = await send(url, { headers, agent, signal: attempt.signal, connection: { lookup } });
    return {
      kind: kindOfStatus(status),
      reason: `HTTP status ${status}`,
      elapsedMs: performance.now() - startedAt,
    };
  } catch (error) {
    return error instanceof Unresolved ? error : outcomeOfError(error as Error);
  } finally {
    cancelDeadline();
    stopped.removeEventListener("abort", stop);
  }
}

export function outcomeOfError(error: Error): Outcome {
  return { kind: kindOfError(error), reason: describeError(error), elapsedMs: 0 };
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

import type { IncomingMessage } from "node:http";
import { Call } from "./call.js";
import type { Check } from "./check.js";
import type { CheckResult } from "./types.js";

export interface RunOptions {
  readonly exclude: ReadonlySet<string> | undefined;
  readonly req: IncomingMessage | undefined;
  /** Whether the results should hold durations. */
  readonly timed: boolean;
}

const resolved = Promise.resolve();

/**
 * Asks some checks side by side, and gives `done` their results in the same order.
 *
 * If it has to wait for I/O, it gives `onSlow` a function that ends the run early. A check whose
 * call is still out then shows its last state.
 */
export function run(
  checks: readonly Check[],
  { exclude, req, timed }: RunOptions,
  done: (results: CheckResult[]) => void,
  onSlow?: (cutShort: () => void) => void,
): void {
  const results: CheckResult[] = Array(checks.length);
  const calls: Call[] = [];
  let callsOut = 0;
  const finish = () => {
    // Each gap in the results belongs to the next of the calls.
    for (let slot = 0, next = 0; next < calls.length; slot++)
      results[slot] ??= (calls[next++] as Call).result ?? lastState(checks[slot] as Check);
    calls.length = callsOut = 0;
    done(results);
  };
  const callEnded = () => --callsOut === 0 && finish();

  for (let slot = 0; slot < checks.length; slot++) {
    const check = checks[slot] as Check;
    const answer = exclude?.has(check.name) ? excluded(check) : check.ask(req, timed);
    if (answer instanceof Call) {
      callsOut = calls.push(answer);
      answer.onEnd(callEnded);
    } else {
      results[slot] = answer;
    }
  }
  if (callsOut === 0) {
    done(results);
    return;
  }

  const startDeadlines = () => {
    for (const call of calls) call.startDeadline();
    if (callsOut > 0) onSlow?.(finish);
  };
  // Most checks settle within the microtasks. Wait for those, so that only slow ones need a timer.
  void resolved.then(() => callsOut > 0 && process.nextTick(startDeadlines));
}

function excluded({ name }: Check): CheckResult {
  return { name, status: "excluded" };
}

function lastState(check: Check): CheckResult {
  return check.state ?? excluded(check);
}

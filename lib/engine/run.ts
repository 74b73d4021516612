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
 * Asks some checks side by side, and resolves to their results in the same order.
 *
 * If it has to wait for I/O, it gives `onSlow` a function that ends the run early. A check whose
 * call is still out then shows its last state.
 */
export function run(
  checks: readonly Check[],
  { exclude, req, timed }: RunOptions,
  onSlow: (cutShort: () => void) => void,
): Promise<CheckResult[]> {
  return new Promise((resolve) => {
    const answers = checks.map((check) =>
      exclude?.has(check.name) ? excluded(check) : check.ask(req, timed),
    );
    const resultOf = (answer: CheckResult | Call, index: number) =>
      answer instanceof Call ? (answer.result ?? lastState(checks[index] as Check)) : answer;
    const finish = () => resolve(answers.map(resultOf));

    let callsOut = 0;
    const callEnded = () => --callsOut === 0 && finish();
    for (const answer of answers) {
      if (!(answer instanceof Call)) continue;
      callsOut++;
      answer.onEnd(callEnded);
    }
    if (callsOut === 0) return finish();

    const startDeadlines = () => {
      if (callsOut === 0) return;
      for (const answer of answers) if (answer instanceof Call) answer.startDeadline();
      onSlow(finish);
    };
    // Most checks settle within the microtasks. Wait for those, so that only slow ones need a timer.
    void resolved.then(() => callsOut > 0 && process.nextTick(startDeadlines));
  });
}

function excluded({ name }: Check): CheckResult {
  return { name, status: "excluded" };
}

function lastState(check: Check): CheckResult {
  return check.state ?? excluded(check);
}

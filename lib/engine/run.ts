import type { IncomingMessage } from "node:http";
import type { Runner, State, Waiter } from "./check.js";
import type { CheckResult, Report, Status } from "./types.js";

/** What an asker wants of a run. */
export interface RunRequest {
  readonly exclude: ReadonlySet<string> | undefined;
  readonly req: IncomingMessage | undefined;
  /** Whether the report should hold durations. */
  readonly timed: boolean;
  done(report: Report): void;
}

export interface RunHost {
  /** Whether every call is to be timed. */
  readonly isMetered: boolean;
  /** The run is waiting for I/O. */
  slowRunBegan(run: Run): void;
  slowRunEnded(run: Run): void;
}

const resolved = Promise.resolve();

/** One evaluation of some checks, in parallel. Callbacks spare each check a promise of its own. */
export class Run implements Waiter {
  readonly req: IncomingMessage | undefined;
  readonly timed: boolean;
  readonly #runners: readonly Runner[];
  readonly #request: RunRequest;
  readonly #host: RunHost;
  readonly #results: (CheckResult | undefined)[];
  #phase: "quick" | "slow" | "done" = "quick";
  #pending = 0;

  constructor(runners: readonly Runner[], request: RunRequest, host: RunHost) {
    this.req = request.req;
    this.timed = request.timed || host.isMetered;
    this.#runners = runners;
    this.#request = request;
    this.#host = host;
    this.#results = Array(runners.length);
  }

  start(): void {
    const { exclude } = this.#request;
    for (let slot = 0; slot < this.#runners.length; slot++) {
      const runner = this.#runners[slot] as Runner;
      const known = exclude?.has(runner.name) ? excluded(runner) : runner.known();
      if (known) {
        this.#results[slot] = known;
      } else {
        this.#pending++;
        runner.call(this, slot);
      }
    }
    if (this.#pending === 0) this.#finish();
    // A tick that is queued from a microtask runs after all of them, when only calls that wait for I/O are left.
    else void resolved.then(() => this.#pending > 0 && process.nextTick(() => this.#turnSlow()));
  }

  receive(state: State, slot: number): void {
    if (this.#phase === "done") return;
    this.#results[slot] = state;
    if (--this.#pending === 0) this.#finish();
  }

  /** Ends the run with this failure, unless it leaves that check out. Calls still out give their check's last state. */
  cutShort(failure: CheckResult): void {
    if (this.#request.exclude?.has(failure.name) || !this.#runners.some(({ name }) => name === failure.name))
      return;
    for (const [slot, runner] of this.#runners.entries()) {
      if (runner.name === failure.name) this.#results[slot] = failure;
      else this.#results[slot] ??= runner.state ?? excluded(runner);
    }
    this.#finish();
  }

  #turnSlow(): void {
    if (this.#phase === "done") return;
    for (const runner of this.#runners) runner.armDeadline();
    this.#phase = "slow";
    this.#host.slowRunBegan(this);
  }

  #finish(): void {
    if (this.#phase === "slow") this.#host.slowRunEnded(this);
    this.#phase = "done";
    const checks = this.#results as CheckResult[];
    this.#request.done({ status: worstOf(checks), checks });
  }
}

function excluded({ name }: Runner): CheckResult {
  return { name, status: "excluded" };
}

function worstOf(results: readonly CheckResult[]): Status {
  let worst: Status = "pass";
  for (const { status } of results) {
    if (status === "fail") return status;
    if (status === "warn") worst = status;
  }
  return worst;
}

import type { IncomingMessage } from "node:http";
import { setDeadline, timeoutError } from "../support/deadline.js";
import { guarded } from "../support/events.js";
import type { CheckContext, Checker } from "./types.js";
import { failure, judge, type Verdict } from "./verdict.js";

/** Makes its AbortController only when asked, since that costs more than all the rest of a call. */
class Context implements CheckContext {
  declare readonly signal: AbortSignal;
  declare readonly req?: IncomingMessage;
  #controller: AbortController | undefined;
  #hasReadSignal = false;

  // Each context has this as a property of its own, since `{ ...context }` copies no other.
  static readonly #SIGNAL = {
    enumerable: true,
    get(this: Context): AbortSignal {
      this.#hasReadSignal = true;
      return Context.controllerOf(this).signal;
    },
  };

  constructor(req: IncomingMessage | undefined) {
    Object.defineProperty(this, "signal", Context.#SIGNAL);
    if (req) this.req = req;
  }

  // Static, so that a checker does not find these two on its context.
  static controllerOf(context: Context): AbortController {
    context.#controller ??= new AbortController();
    return context.#controller;
  }

  static hasReadSignal(context: Context): boolean {
    return context.#hasReadSignal;
  }
}

/** The check that a call belongs to. */
export interface CallOwner {
  /** Once for each call, and never synchronously. A call that is abandoned has timed out, and is still running. */
  ended(verdict: Verdict, call: Call, isAbandoned: boolean): void;
  /** An abandoned call has answered after all. */
  answeredLate(verdict: Verdict, call: Call): void;
}

/** One call of a checker: a race between its answer and its deadline. */
export class Call {
  readonly startedAt = performance.now();
  readonly timeoutMs: number;

  readonly #owner: CallOwner;
  readonly #context: Context;
  #state: "running" | "aborting" | "ended" = "running";
  #answerToAbort: Verdict | undefined;
  #leaveTimer: (() => void) | undefined;

  /** Calls that began together share one timer for each `timeoutMs`, since a timer costs as much as a call. */
  static startDeadlines(calls: readonly Call[], options?: { unref: boolean }): void {
    for (const first of calls) {
      if (first.#leaveTimer) continue;
      const sharing = calls.filter(({ timeoutMs }) => timeoutMs === first.timeoutMs);
      const abortAll = () => {
        for (const call of sharing) if (call.#state === "running") call.#abort();
      };
      const cancel = setDeadline(first.timeoutMs, abortAll, options);
      let running = sharing.length;
      const leave = () => --running === 0 && cancel();
      for (const call of sharing) call.#leaveTimer = leave;
    }
  }

  constructor(owner: CallOwner, timeoutMs: number, req: IncomingMessage | undefined) {
    this.timeoutMs = timeoutMs;
    this.#owner = owner;
    this.#context = new Context(req);
  }

  get hasReadSignal(): boolean {
    return Context.hasReadSignal(this.#context);
  }

  start(checker: Checker): void {
    const threw = (thrown: unknown) => this.#answered(failure(thrown));
    try {
      Promise.resolve(checker(this.#context)).then((value) => this.#answered(judge(value)), threw);
    } catch (thrown) {
      queueMicrotask(() => threw(thrown));
    }
  }

  #answered(verdict: Verdict): void {
    if (this.#state === "running") this.#end(verdict, false);
    else if (this.#state === "aborting") this.#answerToAbort = verdict;
    else this.#owner.answeredLate(verdict, this);
  }

  #abort(): void {
    const timeout = timeoutError(this.timeoutMs);
    this.#state = "aborting";
    Context.controllerOf(this.#context).abort(timeout);
    // The checker has until the microtasks have run to answer with a warning, or with an error that explains the time-out.
    const end = () => {
      const answer = this.#answerToAbort;
      const counts = answer?.status === "warn" || guarded(() => answer?.error?.cause) === timeout;
      this.#end(answer && counts ? answer : failure(timeout), !answer);
    };
    queueMicrotask(() => process.nextTick(end));
  }

  #end(verdict: Verdict, isAbandoned: boolean): void {
    this.#state = "ended";
    this.#leaveTimer?.();
    this.#owner.ended(verdict, this, isAbandoned);
  }
}

import type { IncomingMessage } from "node:http";
import { setDeadline, timeoutError } from "../support/deadline.js";
import type { Check } from "./check.js";
import type { CheckContext, State } from "./types.js";
import { failure, judge, type Verdict } from "./verdict.js";

/** Makes its AbortController only when asked: that costs more than all the rest of a call. */
class Context implements CheckContext {
  declare readonly req?: IncomingMessage;
  #controller: AbortController | undefined;

  constructor(req: IncomingMessage | undefined) {
    if (req) this.req = req;
  }

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  // Static, so that a checker does not find it on its context.
  static abort(context: Context, reason: Error): void {
    context.#controller ??= new AbortController();
    context.#controller.abort(reason);
  }
}

/** One call of a checker. It ends when the checker settles or at its deadline, and never synchronously. */
export class Call {
  /** The state in which the call left its check. Undefined until it ends. */
  result: State | undefined;

  readonly #check: Check;
  readonly #context: Context;
  #startedAt: number | undefined;
  #cancelDeadline: (() => void) | undefined;
  #timedOut = false;
  // Callbacks, because a promise for each call doubles the cost of a probe. Most calls have one waiter.
  #firstWaiter: (() => void) | undefined;
  #otherWaiters: (() => void)[] | undefined;

  /** Reading the clock twice costs as much as a trivial check, so a quick call is timed only on request. */
  constructor(check: Check, req: IncomingMessage | undefined, timed: boolean) {
    this.#check = check;
    this.#context = new Context(req);
    if (timed) this.#startedAt = performance.now();
  }

  start(): void {
    const checker = this.#check.definition.check;
    try {
      Promise.resolve(checker(this.#context)).then(this.#returned.bind(this), this.#threw.bind(this));
    } catch (thrown) {
      queueMicrotask(() => this.#threw(thrown));
    }
  }

  onEnd(waiter: () => void): void {
    if (!this.#firstWaiter) this.#firstWaiter = waiter;
    else if (this.#otherWaiters) this.#otherWaiters.push(waiter);
    else this.#otherWaiters = [waiter];
  }

  /** Separate from `start`, so that a call which settles straight away never pays for a timer. */
  startDeadline(): void {
    if (this.result || this.#cancelDeadline) return;
    const { timeoutMs, isInBackground } = this.#check;
    this.#startedAt ??= performance.now();
    this.#cancelDeadline = setDeadline(timeoutMs, () => this.#timeOut(timeoutMs), { unref: isInBackground });
  }

  #returned(value: unknown): void {
    this.#settled(judge(value));
  }

  #threw(thrown: unknown): void {
    this.#settled(failure(thrown));
  }

  #settled(verdict: Verdict): void {
    this.#cancelDeadline?.();
    if (this.#timedOut) this.#check.abandonedCallSettled();
    else this.#end(verdict);
  }

  #timeOut(timeoutMs: number): void {
    const error = timeoutError(timeoutMs);
    this.#timedOut = true;
    Context.abort(this.#context, error);
    this.#end(failure(error));
  }

  #end(verdict: Verdict): void {
    const durationMs = this.#startedAt === undefined ? undefined : performance.now() - this.#startedAt;
    this.result = this.#check.callEnded(verdict, durationMs, this.#timedOut);
    this.#firstWaiter?.();
    if (this.#otherWaiters) for (const waiter of this.#otherWaiters) waiter();
    // A hung checker keeps this object alive, and must not keep the probes with it.
    this.#firstWaiter = this.#otherWaiters = undefined;
  }
}

import type { IncomingMessage } from "node:http";
import { setDeadline, timeoutError } from "../support/deadline.js";
import { guarded } from "../support/errors.js";
import { StuckCalls } from "./policies.js";
import type { CheckContext, Checker } from "./types.js";
import { failure, judge, type Verdict } from "./verdict.js";

/** Makes its AbortController only when asked: that costs more than all the rest of a call. */
class Context implements CheckContext {
  declare readonly req?: IncomingMessage;
  #controller: AbortController | undefined;

  constructor(req: IncomingMessage | undefined, mayBeCopied: boolean) {
    if (req) this.req = req;
    if (mayBeCopied) Object.defineProperty(this, "signal", OWN_SIGNAL);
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

/** `{ ...context }` copies only own properties. */
const OWN_SIGNAL = { ...Object.getOwnPropertyDescriptor(Context.prototype, "signal"), enumerable: true };

const EMPTY_PARAMETERS = /^[\w\s$*]*\(\s*\)/;

/** An own getter costs more than the rest of a trivial call. `length` would not tell: it misses `(...args)` and defaults. */
function maySeeContext(checker: Checker): boolean {
  const source = Function.prototype.toString.call(checker);
  return !EMPTY_PARAMETERS.test(source) || /\barguments\b|\[native code\]/.test(source);
}

export type OnVerdict = (verdict: Verdict, durationMs: number | undefined) => void;

/** Calls one checker, one call at a time. A call ends when it settles or at its deadline, and never synchronously. */
export class Calls {
  readonly #checker: Checker;
  readonly #seesContext: boolean;
  readonly #onVerdict: OnVerdict;
  /** Of the call that is out, if there is one. */
  #context: Context | undefined;
  #startedAt: number | undefined;
  #cancelDeadline: (() => void) | undefined;
  /** From the deadline until the call has ended, a moment later. */
  #isOverdue = false;
  /** What the checker gave in that moment, if it gave anything. */
  #answerToAbort: Verdict | undefined;
  #stuck: StuckCalls | undefined;
  #outcomes = this.#newOutcomes();
  // Callbacks, because a promise for each call doubles the cost of a probe. Most calls have one waiter.
  #firstWaiter: (() => void) | undefined;
  #otherWaiters: (() => void)[] | undefined;

  constructor(checker: Checker, onVerdict: OnVerdict) {
    this.#checker = checker;
    this.#seesContext = maySeeContext(checker);
    this.#onVerdict = onVerdict;
  }

  get isStuck(): boolean {
    return this.#stuck?.turnsAway(this.#context !== undefined) ?? false;
  }

  /** Starts a call, or joins the one that is out. Reading the clock costs as much as a trivial check, hence `timed`. */
  join(req: IncomingMessage | undefined, timed: boolean, waiter?: () => void): void {
    if (!this.#firstWaiter) this.#firstWaiter = waiter;
    else if (waiter && this.#otherWaiters) this.#otherWaiters.push(waiter);
    else if (waiter) this.#otherWaiters = [waiter];
    if (this.#context) return;

    const checker = this.#checker;
    const { returned, threw } = this.#outcomes;
    this.#context = new Context(req, this.#seesContext);
    this.#startedAt = timed ? performance.now() : undefined;
    try {
      Promise.resolve(checker(this.#context)).then(returned, threw);
    } catch (thrown) {
      queueMicrotask(() => threw(thrown));
    }
  }

  /** Separate from `join`, so that a call which settles straight away never pays for a timer. */
  startDeadline(timeoutMs: number, unref: boolean): void {
    const context = this.#context;
    if (!context || this.#cancelDeadline) return;
    const abandon = (error: Error) => {
      if (this.#context !== context) return;
      this.#outcomes = this.#newOutcomes();
      this.#stuck ??= new StuckCalls();
      this.#stuck.timedOut();
      if (this.#answerToAbort) this.#stuck.settled(true);
      // A checker may wrap the time-out in an error that says more.
      const explained = this.#answerToAbort?.error;
      this.#end(failure(explained && guarded(() => explained.cause) === error ? explained : error));
    };
    const expire = () => {
      const error = timeoutError(timeoutMs);
      this.#isOverdue = true;
      this.#answerToAbort = undefined;
      Context.abort(context, error);
      // After the microtasks, in which the checker may answer the abort with a warning.
      queueMicrotask(() => process.nextTick(abandon, error));
    };
    this.#startedAt ??= performance.now();
    this.#cancelDeadline = setDeadline(timeoutMs, expire, { unref });
  }

  /**
   * The two callbacks for a call's promise. They are reused, since new ones for each call would slow a probe. At a
   * time-out we make new ones, so a result that comes through the old ones is known to be late.
   */
  #newOutcomes() {
    const settled = (verdict: Verdict) => {
      const wasAbandoned = this.#outcomes !== outcomes;
      if (!wasAbandoned && this.#isOverdue && verdict.status !== "warn") {
        this.#answerToAbort = verdict;
        return;
      }
      this.#stuck?.settled(wasAbandoned);
      if (!wasAbandoned) this.#end(verdict);
    };
    const outcomes = {
      returned: (value: unknown): void => settled(judge(value)),
      threw: (thrown: unknown): void => settled(failure(thrown)),
    };
    return outcomes;
  }

  #end(verdict: Verdict): void {
    const first = this.#firstWaiter;
    const others = this.#otherWaiters;
    this.#cancelDeadline?.();
    this.#isOverdue = false;
    // Before anyone hears, since a listener may start the next call.
    this.#context = this.#cancelDeadline = this.#firstWaiter = this.#otherWaiters = undefined;
    this.#onVerdict(verdict, this.#startedAt === undefined ? undefined : performance.now() - this.#startedAt);
    first?.();
    if (others) for (const waiter of others) waiter();
  }
}

import type { IncomingMessage } from "node:http";
import { setDeadline, timeoutError } from "../support/deadline.js";
import { Call, type CallOwner } from "./call.js";
import type { Definition } from "./definition.js";
import { damping, repeatInBackground, StuckCalls } from "./policies.js";
import type { CheckResult, State } from "./types.js";
import { failure, judge, type Verdict } from "./verdict.js";

/** The endpoint that a check belongs to. It is read at each use, since a Handler may join a `createHealth` later. */
interface CheckOwner {
  readonly settings: { readonly timeoutMs: number };
  readonly role: { readonly passesForGood?: boolean };
}

/** `durationMs` is undefined if no call was made. */
type OnResult = (verdict: Verdict, durationMs: number | undefined) => void;

/** One registered check: decides when it is called, and holds its state. Every report and event reads it from here. */
export class Check implements CallOwner {
  readonly name: string;
  readonly definition: Definition;
  /** When its last call ended, by `performance.now()`. */
  calledAt: number | undefined;

  readonly #owner: CheckOwner;
  readonly #onResult: OnResult;
  readonly #damp: ((verdict: Verdict) => Verdict) | undefined;
  readonly #stuck = new StuckCalls();
  #stopRepeating: (() => void) | undefined;
  #isCallOut = false;
  /** Callbacks, since a promise for each would double the cost of a probe. */
  #waiters: (() => void)[] = [];
  #state: State | undefined;
  #cachedUntil = 0;

  constructor(name: string, definition: Definition, owner: CheckOwner, onResult: OnResult) {
    const { intervalMs, failureThreshold, successThreshold } = definition;
    this.name = name;
    this.definition = definition;
    this.#owner = owner;
    this.#onResult = onResult;
    if (failureThreshold > 1 || successThreshold > 1)
      this.#damp = damping(failureThreshold, successThreshold);
    if (intervalMs) this.#stopRepeating = repeatInBackground(intervalMs, () => this.#callInBackground());
  }

  /** Undefined until the first result. The lifecycle is read each time, so no older result can hide a drain. */
  get state(): State | undefined {
    const error = this.definition.lifecycleError?.();
    return error ? { ...this.#state, name: this.name, status: "fail", error } : this.#state;
  }

  /** What a run shows. Only a run that was cut short can find an ordinary check with no result. */
  get result(): CheckResult {
    const { state } = this;
    if (state) return state;
    if (this.definition.intervalMs) return this.#stateFor(failure("no result yet"), undefined);
    return { name: this.name, status: "excluded" };
  }

  /**
   * Returns whether there is a result to wait for, and then calls `waiter` once. Otherwise the state stands.
   * A call that this starts goes into `started`, to be given its deadline.
   */
  ask(req: IncomingMessage | undefined, waiter: () => void, started: Call[]): boolean {
    const { intervalMs, lifecycleError } = this.definition;
    if (intervalMs) return this.#waitForFirstResult(waiter);
    // `paused` and `shutdown` only read a variable, so they need no deadline.
    if (lifecycleError) {
      this.#record(judge(lifecycleError()), performance.now());
      return false;
    }
    if (this.#cachedUntil > 0 && performance.now() < this.#cachedUntil) return false;
    if (this.#failsAsStuck()) return false;
    this.#waiters.push(waiter);
    if (!this.#isCallOut) started.push(this.#call(req));
    return true;
  }

  ended(verdict: Verdict, { startedAt }: Call, isAbandoned: boolean): void {
    if (isAbandoned) this.#stuck.timedOut();
    else this.#stuck.answered({ wasAbandoned: false });
    // Before anyone hears, since a listener may start the next call.
    this.#isCallOut = false;
    this.#record(verdict, startedAt);
  }

  answeredLate(verdict: Verdict, call: Call): void {
    this.#stuck.answered({ wasAbandoned: true });
    // A call that has read its signal was told to stop, and may have returned with its work half done.
    if (this.#owner.role.passesForGood && verdict.status === "pass" && !call.hasReadSignal)
      this.#record(verdict, call.startedAt);
  }

  /** For a check that has been removed. */
  releaseWaiters(): void {
    for (const waiter of this.#waiters.splice(0)) waiter();
  }

  stopBackground(): void {
    this.#stopRepeating?.();
    this.#stopRepeating = undefined;
  }

  get #timeoutMs(): number {
    return this.definition.timeoutMs ?? this.#owner.settings.timeoutMs;
  }

  #call(req: IncomingMessage | undefined): Call {
    const call = new Call(this, this.#timeoutMs, req);
    this.#isCallOut = true;
    call.start(this.definition.check);
    return call;
  }

  #callInBackground(): void {
    if (!this.#failsAsStuck() && !this.#isCallOut)
      Call.startDeadlines([this.#call(undefined)], { unref: true });
  }

  /** For the endpoint's `timeoutMs` at most. A background check's own may be far longer than a probe can wait. */
  #waitForFirstResult(waiter: () => void): boolean {
    if (this.#state || !this.#stopRepeating) return false;
    const cancel = setDeadline(this.#owner.settings.timeoutMs, () => {
      this.#waiters = this.#waiters.filter((each) => each !== hear);
      waiter();
    });
    const hear = () => {
      cancel();
      waiter();
    };
    this.#waiters.push(hear);
    return true;
  }

  /** Not calling a hung check counts as a failure, or a high threshold would keep it passing for minutes. */
  #failsAsStuck(): boolean {
    if (!this.#stuck.turnsAway(this.#isCallOut)) return false;
    const verdict = failure(this.#state?.error ?? timeoutError(this.#timeoutMs));
    this.#state = this.#stateFor(this.#damp?.(verdict) ?? verdict, this.#state?.durationMs);
    this.#onResult(verdict, undefined);
    return true;
  }

  #record(verdict: Verdict, startedAt: number): void {
    // A call that was still out must not undo the late pass of an earlier one.
    if (this.#cachedUntil === Infinity) return;
    const [now, waiters] = [performance.now(), this.#waiters];
    this.#waiters = [];
    this.calledAt = now;
    this.#state = this.#stateFor(this.#damp?.(verdict) ?? verdict, now - startedAt);
    if (this.#owner.role.passesForGood && this.#state.status === "pass") {
      this.#cachedUntil = Infinity;
      this.stopBackground();
    } else if (this.definition.cacheMs > 0) {
      this.#cachedUntil = now + this.definition.cacheMs;
    }
    this.#onResult(verdict, now - startedAt);
    for (const waiter of waiters) waiter();
  }

  #stateFor({ status, error, details }: Verdict, durationMs: number | undefined): State {
    const { name } = this;
    const state: State = durationMs === undefined ? { name, status } : { name, status, durationMs };
    if (error) Object.assign(state, { error });
    if (details !== undefined) Object.assign(state, { details });
    if (status === "fail" && this.definition.optional)
      Object.assign(state, { status: "warn", optional: true });
    return state;
  }
}

import type { IncomingMessage } from "node:http";
import { timeoutError } from "../support/deadline.js";
import { Call } from "./call.js";
import type { CheckSet } from "./check-set.js";
import type { Definition } from "./definition.js";
import { repeatInBackground } from "./policies/background.js";
import { Cache } from "./policies/cache.js";
import { Damping } from "./policies/damping.js";
import { StuckCalls } from "./policies/stuck-calls.js";
import type { State } from "./types.js";
import { failure, PASSED_BY_MISTAKE, type Verdict } from "./verdict.js";

/** One registered check: decides when it is called, shares the call in flight, and holds its state. */
export class Check {
  readonly name: string;
  readonly definition: Definition;
  readonly timeoutMs: number;
  readonly isInBackground: boolean;
  readonly stopBackground: () => void = () => {};

  readonly #set: CheckSet;
  readonly #passing: State;
  #state: State | undefined;
  #call: Call | undefined;
  #wasWarnedOf = false;
  // A policy is made only for a check that uses it, which keeps a probe of many checks cheap.
  readonly #damping: Damping | undefined;
  #cache: Cache | undefined;
  #stuckCalls: StuckCalls | undefined;

  constructor(name: string, definition: Definition, set: CheckSet) {
    const { timeoutMs, cacheMs, intervalMs, failureThreshold, successThreshold } = definition;
    this.name = name;
    this.definition = definition;
    this.timeoutMs = timeoutMs ?? set.settings.timeoutMs;
    this.isInBackground = intervalMs !== undefined;
    this.#set = set;
    this.#passing = { name, status: "pass" };
    if (cacheMs > 0) this.#cache = new Cache(cacheMs);
    if (failureThreshold > 1 || successThreshold > 1)
      this.#damping = new Damping(failureThreshold, successThreshold);
    if (intervalMs) this.stopBackground = repeatInBackground(intervalMs, () => this.#tick());
  }

  /** Undefined until the first result. */
  get state(): State | undefined {
    return this.#state;
  }

  /** Answers a probe with a state if a policy allows that. Otherwise gives the call to wait for. */
  ask(req: IncomingMessage | undefined, timed: boolean): State | Call {
    if (this.isInBackground) return this.#state ?? this.#stateFor(failure("no result yet"));
    if (this.#cache?.isFresh) return this.#state as State;
    return this.#turnAwayIfStuck() ?? this.#call ?? this.#startCall(req, timed);
  }

  /** Fails the check with no call. */
  fail(error: Error): State {
    return this.#moveTo(this.#stateFor(failure(error)));
  }

  callEnded(verdict: Verdict, durationMs: number | undefined, timedOut: boolean): State {
    this.#call = undefined;
    if (timedOut) this.#stuckCalls ??= new StuckCalls();
    this.#stuckCalls?.callEnded(timedOut);
    if (verdict === PASSED_BY_MISTAKE && !this.#wasWarnedOf) {
      this.#wasWarnedOf = true;
      this.#set.passedByMistake(this);
    }

    const state = this.#count(verdict);
    if (state.status === "pass" && this.#set.settings.passesForGood) {
      this.#cache = new Cache(Infinity);
      this.stopBackground();
    }
    this.#cache?.renew();
    if (durationMs === undefined) return this.#moveTo(state);
    const timedState = this.#moveTo({ ...state, durationMs });
    this.#set.called(this, verdict.status === "pass", durationMs);
    return timedState;
  }

  abandonedCallSettled(): void {
    this.#stuckCalls?.abandonedCallSettled();
  }

  #tick(): void {
    if (!this.#turnAwayIfStuck() && !this.#call) this.#startCall(undefined, true).startDeadline();
  }

  #startCall(req: IncomingMessage | undefined, timed: boolean): Call {
    const call = new Call(this, req, timed);
    this.#call = call;
    call.start();
    return call;
  }

  /** Not calling a hung check counts as a failure, or a high threshold would keep it passing for minutes. */
  #turnAwayIfStuck(): State | undefined {
    // While a retry is out, only the probe that started it waits for it.
    const isStuck = this.#call ? this.#stuckCalls?.isStuck : this.#stuckCalls?.isPaused;
    if (!isStuck) return undefined;
    const last = this.#state as State;
    return this.#moveTo({ ...last, ...this.#count(failure(last.error ?? timeoutError(this.timeoutMs))) });
  }

  /** Counts a verdict towards the thresholds, and gives the state that results. */
  #count(verdict: Verdict): State {
    return this.#stateFor(this.#damping?.apply(verdict) ?? verdict);
  }

  #stateFor({ status, error, details }: Verdict): State {
    const state: State = error
      ? { name: this.name, status: this.definition.optional ? "warn" : status, error }
      : this.#passing;
    return details === undefined ? state : { ...state, details };
  }

  #moveTo(state: State): State {
    const previous = this.#state?.status;
    this.#state = state;
    if (state.status !== previous) this.#set.changed(this, state, previous);
    return state;
  }
}

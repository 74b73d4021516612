import type { IncomingMessage } from "node:http";
import { timeoutError } from "../support/deadline.js";
import { Calls, type OnVerdict } from "./calls.js";
import type { Definition } from "./definition.js";
import { damping, repeatInBackground } from "./policies.js";
import type { CheckResult, State } from "./types.js";
import { failure, PASSED, type Verdict } from "./verdict.js";

interface CheckDefaults {
  readonly timeoutMs: number;
  /** A check that has passed once is never called again. */
  readonly passesForGood?: boolean;
}

/** One registered check: decides when it is called, and holds its state. Every report and event reads it from here. */
export class Check {
  readonly name: string;
  readonly definition: Definition;
  readonly stopBackground: () => void = () => {};

  readonly #timeoutMs: number;
  readonly #passesForGood: boolean;
  readonly #calls: Calls;
  readonly #onNews: OnVerdict;
  readonly #damp: ((verdict: Verdict) => Verdict) | undefined;
  readonly #passing: State;
  #state: State | undefined;
  #cachedUntil = 0;

  /** `onNews` hears of each result, apart from one more plain pass that nobody timed. */
  constructor(name: string, definition: Definition, defaults: CheckDefaults, onNews: OnVerdict) {
    const { check, timeoutMs, intervalMs, failureThreshold, successThreshold } = definition;
    this.name = name;
    this.definition = definition;
    this.#timeoutMs = timeoutMs ?? defaults.timeoutMs;
    this.#passesForGood = defaults.passesForGood ?? false;
    this.#calls = new Calls(check, (verdict, durationMs) => this.#callEnded(verdict, durationMs));
    this.#onNews = onNews;
    this.#passing = { name, status: "pass" };
    if (failureThreshold > 1 || successThreshold > 1)
      this.#damp = damping(failureThreshold, successThreshold);
    if (intervalMs)
      this.stopBackground = repeatInBackground(
        intervalMs,
        () => this.#call(undefined, true) && this.startDeadline(),
      );
  }

  /** Undefined until the first result. The lifecycle is read each time, so no older result can hide a drain. */
  get state(): State | undefined {
    const error = this.definition.refusal?.();
    return error ? { ...this.#state, name: this.name, status: "fail", error } : this.#state;
  }

  /** What a run shows. Only a run that was cut short can find an ordinary check with no result. */
  get result(): CheckResult {
    const { state } = this;
    if (state) return state;
    if (this.definition.intervalMs) return this.#stateFor(failure("no result yet"));
    return { name: this.name, status: "excluded" };
  }

  /** Returns whether there is a call to wait for, and then calls `waiter` at its end. Otherwise the state stands. */
  ask(req: IncomingMessage | undefined, timed: boolean, waiter: () => void): boolean {
    if (this.definition.intervalMs) return false;
    if (this.#cachedUntil > 0 && performance.now() < this.#cachedUntil) return false;
    return this.#call(req, timed, waiter);
  }

  startDeadline(): void {
    this.#calls.startDeadline(this.#timeoutMs, this.definition.intervalMs !== undefined);
  }

  #call(req: IncomingMessage | undefined, timed: boolean, waiter?: () => void): boolean {
    if (!this.#calls.isStuck) {
      this.#calls.join(req, timed, waiter);
      return true;
    }
    // Not calling a hung check counts as a failure, or a high threshold would keep it passing for minutes.
    const verdict = failure(this.#state?.error ?? timeoutError(this.#timeoutMs));
    this.#state = { ...this.#state, ...this.#stateFor(this.#damp?.(verdict) ?? verdict) };
    this.#onNews(verdict, undefined);
    return false;
  }

  #callEnded(verdict: Verdict, durationMs: number | undefined): void {
    const previous = this.#state;
    const state = this.#stateFor(this.#damp?.(verdict) ?? verdict);
    this.#state = durationMs === undefined ? state : { ...state, durationMs };
    if (this.#passesForGood && state.status === "pass") {
      this.#cachedUntil = Infinity;
      this.stopBackground();
    } else if (this.definition.cacheMs > 0) {
      this.#cachedUntil = performance.now() + this.definition.cacheMs;
    }
    if (this.#state !== previous || verdict !== PASSED) this.#onNews(verdict, durationMs);
  }

  #stateFor({ status, error, details }: Verdict): State {
    const state: State = error
      ? { name: this.name, status: this.definition.optional ? "warn" : status, error }
      : this.#passing;
    return details === undefined ? state : { ...state, details };
  }
}

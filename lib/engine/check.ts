import type { IncomingMessage } from "node:http";
import { Thresholds } from "../support/thresholds.js";
import { Caller, type CallerOwner } from "./call.js";
import type { Definition } from "./definition.js";
import { repeatInBackground } from "./policies/background.js";
import { Cache } from "./policies/cache.js";
import { StuckCalls } from "./policies/stuck-calls.js";
import type { CheckResult, Status } from "./types.js";

/** The result of a check that was not excluded. */
export type State = CheckResult & { readonly status: Status };

/** Something that waits for a call to end. */
export interface Waiter {
  readonly req: IncomingMessage | undefined;
  /** Whether it wants to know how long the call took. */
  readonly timed: boolean;
  receive(state: State, slot: number): void;
}

export interface RunnerHost {
  readonly timeoutMs: number;
  /** True for start-up checks. */
  readonly stopsOncePassed: boolean;
  called(runner: Runner, passed: boolean, durationMs: number): void;
  changed(runner: Runner, state: State, previous: Status | undefined): void;
}

/** One registered check: decides when it is called, shares the call in flight, and holds its state. */
export class Runner implements CallerOwner {
  readonly name: string;
  readonly definition: Definition;
  /** Undefined until the first call ends. */
  state: State | undefined;
  readonly stopBackground: () => void = () => {};

  readonly #host: RunnerHost;
  readonly #passed: State;
  readonly #failingStatus: Status;
  readonly #inBackground: boolean;
  // A check holds only the policies that it uses: each object that a probe touches is a miss in the CPU's cache.
  readonly #thresholds: Thresholds | undefined;
  #cache: Cache | undefined;
  #stuckCalls: StuckCalls | undefined;
  #caller: Caller;
  // Most calls have one waiter, which then needs no list.
  #starter: Waiter | undefined;
  #starterSlot = 0;
  #joiners: [Waiter, number][] | undefined;

  constructor(name: string, definition: Definition, host: RunnerHost) {
    const { check, cacheMs, intervalMs, failureThreshold, successThreshold, optional } = definition;
    this.name = name;
    this.definition = definition;
    this.#host = host;
    this.#passed = { name, status: "pass" };
    this.#failingStatus = optional ? "warn" : "fail";
    this.#inBackground = intervalMs !== undefined;
    if (cacheMs > 0) this.#cache = new Cache(cacheMs);
    if (failureThreshold > 1 || successThreshold > 1)
      this.#thresholds = new Thresholds(failureThreshold, successThreshold);
    this.#caller = new Caller(check, this);
    if (intervalMs) this.stopBackground = repeatInBackground(intervalMs, () => this.#callInBackground());
  }

  /** The state to answer with now, or undefined if the asker has to wait for a call. */
  known(): State | undefined {
    if (this.#inBackground) return this.state ?? this.#failed(new Error("no result yet"));
    // Only the probe that starts a stuck check's retry waits for it.
    const isRetrying = this.#stuckCalls?.isStuck && this.#caller.isBusy;
    return isRetrying || this.#isResting() ? this.state : undefined;
  }

  /** Joins the call in flight, or starts one. The waiter must see to `armDeadline`. */
  call(waiter: Waiter, slot: number): void {
    if (this.#caller.isBusy) {
      this.#joiners ??= [];
      this.#joiners.push([waiter, slot]);
    } else {
      this.#starter = waiter;
      this.#starterSlot = slot;
      this.#caller.start(waiter.req, waiter.timed);
    }
  }

  armDeadline(): void {
    this.#caller.armDeadline(this.definition.timeoutMs ?? this.#host.timeoutMs, !this.#inBackground);
  }

  callEnded(error: Error | undefined, durationMs: number | undefined, abandoned: boolean): void {
    if (abandoned) {
      this.#caller = new Caller(this.definition.check, this);
      this.#stuckCalls ??= new StuckCalls();
      this.#stuckCalls.abandoned();
    } else {
      this.#stuckCalls?.settled(false);
    }

    // Taken first, as a listener may start the next call.
    const starter = this.#starter;
    const starterSlot = this.#starterSlot;
    const joiners = this.#joiners;
    this.#starter = this.#joiners = undefined;

    const previous = this.state?.status;
    const state = this.#record(error, durationMs);
    if (durationMs !== undefined) this.#host.called(this, error === undefined, durationMs);
    if (state.status !== previous) this.#host.changed(this, state, previous);
    starter?.receive(state, starterSlot);
    if (joiners) for (const [waiter, slot] of joiners) waiter.receive(state, slot);
  }

  lateCallSettled(): void {
    this.#stuckCalls?.settled(true);
  }

  #isResting(): boolean {
    return this.#cache?.isFresh === true || this.#stuckCalls?.isPaused === true;
  }

  #callInBackground(): void {
    if (this.#caller.isBusy || this.#isResting()) return;
    this.#caller.start(undefined, true);
    this.armDeadline();
  }

  #failed(error: Error): State {
    return { name: this.name, status: this.#failingStatus, error };
  }

  #record(error: Error | undefined, durationMs: number | undefined): State {
    const passed = error === undefined;
    const passing = this.#thresholds?.record(passed) ?? passed;
    // Short of its success threshold, a check is still failing for its last reason.
    const reason = passing ? undefined : (error ?? this.state?.error);
    const state = reason ? this.#failed(reason) : this.#passed;
    this.state = durationMs === undefined ? state : { ...state, durationMs };

    if (passing && this.#host.stopsOncePassed) {
      this.#cache = new Cache(Infinity);
      this.stopBackground();
    }
    this.#cache?.renew();
    return this.state;
  }
}

import type { IncomingMessage } from "node:http";
import type { Milliseconds } from "../support/options.js";

/** What a {@link Checker} is called with. */
export interface CheckContext {
  /** Aborts at the call's deadline. */
  readonly signal: AbortSignal;
  /** The probe that started this call. Absent in background, programmatic and fetch runs. */
  readonly req?: IncomingMessage;
}

/**
 * One health check, sync or async. It fails by throwing, rejecting, timing out, or giving `false`,
 * an `Error`, `verdict.fail()`, a fetch `Response` that is not ok, or a result that says so, such as
 * `{ status: "down" }`. Anything else passes.
 */
export type Checker = (context: CheckContext) => unknown;

/** How often a check is called, and how its results count. */
export interface CheckPolicy {
  /** Deadline of one call. Default: the Handler's. */
  timeoutMs?: Milliseconds;
  /** Reuse the last result, pass or fail, for this long. Default 0. */
  cacheMs?: Milliseconds;
  /** Call in the background at this interval; probes read the last result, and wait only for the first. */
  intervalMs?: Milliseconds;
  /** Consecutive failed calls that turn a passing check to failing. Default 1. */
  failureThreshold?: number | undefined;
  /** Consecutive passed calls that turn a failing check to passing. Default 1. */
  successThreshold?: number | undefined;
  /** A failure degrades the endpoint but does not fail it. Default false. */
  optional?: boolean | undefined;
}

/** A checker, alone or with a policy. */
export type Check = Checker | ({ check: Checker } & CheckPolicy);

/** Checks by name. */
export type Checks = Readonly<Record<string, Check>> | ReadonlyMap<string, Check>;

/** `"warn"` is the failure of an optional check, or a `verdict.warn()`. */
export type Status = "pass" | "warn" | "fail";

/** One check's part of a {@link Report}. */
export interface CheckResult {
  readonly name: string;
  readonly status: Status | "excluded";
  /** Why the check is failing, as it was thrown: nothing in it is masked. */
  readonly error?: Error;
  /** Set if the check is optional and has failed, which tells its `"warn"` from that of a `verdict.warn()`. */
  readonly optional?: true;
  /** How long the last call took. */
  readonly durationMs?: number;
  /** What the last call gave to its `verdict`. Nothing in it is masked. */
  readonly details?: unknown;
}

/** The result of a check that was not excluded. */
export type State = CheckResult & { readonly status: Status };

/** The state of an endpoint, with its checks sorted by name. */
export interface Report {
  readonly status: Status;
  readonly checks: readonly CheckResult[];
}

/** A check's state was first set, or flipped. */
export interface CheckChange {
  readonly name: string;
  readonly status: Status;
  /** Undefined for the first result. */
  readonly previous: Status | undefined;
  readonly error?: Error;
}

/** What the listeners of each of a Handler's events are given. */
export interface HandlerEvents {
  /** A check's state was first set, or flipped. */
  change: CheckChange;
  /** The status of `snapshot()` became known, or changed. `previous` is undefined the first time. */
  status: { readonly status: Status; readonly previous: Status | undefined };
  /** A call of a checker ended. A `verdict.warn()` counts as passed. */
  call: { readonly name: string; readonly passed: boolean; readonly durationMs: number };
  add: { readonly name: string };
  remove: { readonly name: string };
}

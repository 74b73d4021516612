import type { IncomingMessage } from "node:http";

/** What a {@link Checker} is called with. */
export interface CheckContext {
  /** Aborts at the call's deadline. It is a getter, so spreading the context leaves it behind. */
  readonly signal: AbortSignal;
  /** The probe that started this call. Absent in background, programmatic and fetch runs. */
  readonly req?: IncomingMessage;
}

/**
 * One health check, sync or async. It fails by throwing, rejecting, timing out, or giving `false`,
 * an `Error` or a fetch `Response` that is not ok. Anything else passes.
 */
export type Checker = (context: CheckContext) => unknown;

/** How often a check is called, and how its results count. */
export interface CheckPolicy {
  /** Deadline of one call. Default: the Handler's. */
  timeoutMs?: number;
  /** Reuse the last result, pass or fail, for this long. Default 0. */
  cacheMs?: number;
  /** Call in the background at this interval; probes read the last result and never wait. */
  intervalMs?: number;
  /** Consecutive failed calls that turn a passing check to failing. Default 1. */
  failureThreshold?: number;
  /** Consecutive passed calls that turn a failing check to passing. Default 1. */
  successThreshold?: number;
  /** A failure degrades the endpoint but does not fail it. Default false. */
  optional?: boolean;
}

/** A checker, alone or with a policy. */
export type Check = Checker | ({ check: Checker } & CheckPolicy);

/** Checks by name. */
export type Checks = Readonly<Record<string, Check>> | ReadonlyMap<string, Check>;

/** `"warn"` is the failure of an optional check. */
export type Status = "pass" | "warn" | "fail";

/** One check's part of a {@link Report}. */
export interface CheckResult {
  readonly name: string;
  readonly status: Status | "excluded";
  /** Why the check is failing, as it was thrown: nothing in it is masked. */
  readonly error?: Error;
  /** How long the last call took. */
  readonly durationMs?: number;
}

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

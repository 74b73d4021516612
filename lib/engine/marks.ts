// What the entry points, which are bundled apart, and the two copies of the package must agree on.
import { sharedOn } from "../support/process.js";

/** Marks a verdict, so that every entry point and every copy of the package can make one. */
export const VERDICT = Symbol.for("kube-healthz.verdict");

export const CHECKER = Symbol.for("kube-healthz.checker");

/** Marks a check of ours, so that a check which returns it, and does not call it, can be told so. An async one needs no mark. */
export const asChecker = <Fn extends object>(check: Fn): Fn =>
  Object.defineProperty(check, CHECKER, { value: true });

/** The Eureka clients that have registered a health. A health is known by its `drainSignal`, which a copy of it shares. */
export const registrationsOf = (drainSignal: AbortSignal) =>
  sharedOn(drainSignal, "registrations", () => new Set<object>());

/** A key of `run()`'s options, by which the gRPC entry point says who asked. It is not for users. */
export const ASKED_BY = Symbol.for("kube-healthz.asked-by");

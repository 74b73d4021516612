/** Marks a verdict, so that every entry point and every copy of the package can make one. */
export const VERDICT = Symbol.for("kube-healthz.verdict");

export const CHECKER = Symbol.for("kube-healthz.checker");

/** Marks a check of ours, so that a check which returns it, and does not call it, can be told so. An async one needs no mark. */
export const asChecker = <Fn extends object>(check: Fn): Fn =>
  Object.defineProperty(check, CHECKER, { value: true });

/** Marks the socket of a request that we have made up, which no drain should follow. */
export const MADE_UP = Symbol.for("kube-healthz.made-up");

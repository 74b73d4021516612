/** Marks a verdict, so that every entry point and every copy of the package can make one. */
export const VERDICT = Symbol.for("kube-healthz.verdict");

/** Marks the socket of a request that we have made up, which no drain should follow. */
export const MADE_UP = Symbol.for("kube-healthz.made-up");

/** Marks a verdict, so that every entry point and every copy of the package can make one. */
export const VERDICT = Symbol.for("kube-healthz.verdict");

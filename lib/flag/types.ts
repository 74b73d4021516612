import type { Children } from "../shutdown/flag-seat.js";

/** The key by which `kube-healthz/register` asks `createHealth` for the flag's health. It is not for users. */
export const AS_FLAG = Symbol.for("kube-healthz.as-flag");

export interface FlagSettings {
  /** False with `KUBE_HEALTHZ=off`. */
  readonly readsEnvironment: boolean;
  /** Undefined if the flag does nothing here: it is off, or this is a worker thread. */
  readonly children: Children | undefined;
}

import type { Children } from "./activation.js";

/** The key by which a preload asks `createHealth` for the flag's health. It is not for users. */
export const AS_FLAG = Symbol.for("kube-healthz.as-flag");

export interface FlagSettings {
  /** False with `KUBE_HEALTHZ=off`. */
  readonly readsEnvironment: boolean;
  /** True for `kube-healthz/drain`, which has no default paths and needs no pino. */
  readonly onlyDrains: boolean;
  /** Undefined if the flag does nothing here: it is off, or this is a worker thread. */
  readonly children: (() => Children) | undefined;
}

// Two versions of this package in one process share no object, and cannot both hold the signal: each would wrap the
// other's listeners without end. They know each other only by the names of their keys on `process`, and by the
// public API of a preload's health. So the names "process-owner", "register" and "drain" must never change.

import type { AdoptOptions, ShutdownController } from "../shutdown/types.js";
import { ownKey } from "../support/process.js";

/** The part of a preload's health that every version has. */
export interface PreloadedHealth {
  readonly paths: Readonly<Record<string, readonly string[]>>;
  adopt(options: AdoptOptions): ShutdownController;
}

const PASSIVE: AdoptOptions = { signals: [], drainDelayMs: 0 };

export const TWO_VERSIONS =
  "two versions of kube-healthz have each installed a shutdown, and only one can have the signal; install one version, as `npm dedupe` does, or make one call";

/** What each version keeps on `process` under this name. */
function keptBy(whom: "this version" | "other versions", name: string): unknown[] {
  const isOfName = ({ description = "" }: symbol) => description.split("@")[0] === `kube-healthz.${name}`;
  return Object.getOwnPropertySymbols(process)
    .filter((key) => isOfName(key) && (key === ownKey(name)) === (whom === "this version"))
    .map((key) => Reflect.get(process, key));
}

export const preloadsOf = (whom: "this version" | "other versions") =>
  ["register", "drain"].flatMap((name) => keptBy(whom, name) as PreloadedHealth[]);

export const hasOtherVersion = (): boolean => keptBy("other versions", "process-owner").length > 0;

/** Each gate of any version puts one listener for "removeListener" ahead of Node's own, which is how we count them. */
export function isSignalHeldElsewhere(ownGates: number): boolean {
  const emitter: NodeJS.EventEmitter = process;
  const isNodesOwn = (listener: unknown) => /multipleResolves|stopListeningIfSignal/.test(String(listener));
  return hasOtherVersion() && emitter.listeners("removeListener").findIndex(isNodesOwn) > ownGates;
}

/** Ends a preload's own adoption. Throws if the service has called `adopt` on it. */
export function standDown(health: PreloadedHealth): void {
  health.adopt(PASSIVE).uninstall();
}

/** Ends a preload's shutdown, but leaves its probes, without which the kubelet might restart the pod. */
export function leaveOnlyProbes(health: PreloadedHealth): void {
  standDown(health);
  if (Object.values(health.paths).flat().length > 0) health.adopt(PASSIVE);
}

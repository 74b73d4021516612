// `node --import kube-healthz/register server.js`
import { isMainThread } from "node:worker_threads";
import { FlagChildren } from "./flag/children.js";
import { AS_FLAG, type FlagSettings } from "./flag/types.js";
import { createHealth, type Health } from "./index.js";
import { isFlagOn } from "./support/environment.js";
import { sharedOn } from "./support/process.js";

/** The path of this file, which the build fills in for each module format. A service's own bundler may lose it. */
declare const OWN_FILE: string | undefined;

/**
 * A default `createHealth()` that adopts the process as soon as that has an HTTP server. It is the
 * same object in every copy of this module.
 *
 * @example
 * import { health } from "kube-healthz/register";
 * health.readiness.add("db", postgresCheck(pool));
 */
export const health: Health = sharedOn(process, "register", () => {
  const isOn = isFlagOn();
  const children = isOn && isMainThread ? new FlagChildren(OWN_FILE ?? "") : undefined;
  const options: object = { [AS_FLAG]: { readsEnvironment: isOn, children } satisfies FlagSettings };
  return createHealth(options);
});

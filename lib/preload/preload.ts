// What `kube-healthz/register` and `kube-healthz/drain` both do.
import { isMainThread } from "node:worker_threads";
import { isFlagOn } from "../environment.js";
import { createHealth, type Health } from "../index.js";
import { ownKey, sharedOn } from "../support/process.js";
import { AS_FLAG, type FlagSettings } from "./activation.js";
import type { FlagFiles } from "./arguments.js";
import { FlagChildren } from "./children.js";
import { standDown } from "./other-versions.js";

/** Makes the preload's health, once for each version in a process. */
export function preload(name: "register" | "drain", files: FlagFiles): Health {
  return sharedOn(process, name, () => {
    const isOn = isFlagOn();
    // `register` does all that `drain` does, so with both it is the one that acts.
    const isNeeded = name === "register" || !Object.hasOwn(process, ownKey("register"));
    const drain: Health | undefined = Reflect.get(process, ownKey("drain"));
    if (drain) standDown(drain);

    const settings: FlagSettings = {
      readsEnvironment: isOn,
      onlyDrains: name === "drain",
      children:
        isOn && isNeeded && isMainThread ? () => new FlagChildren(`kube-healthz/${name}`, files) : undefined,
    };
    const options: object = { [AS_FLAG]: settings };
    return createHealth(options);
  });
}

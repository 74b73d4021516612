// What `kube-healthz/register` and `kube-healthz/drain` both do.
import { isMainThread } from "node:worker_threads";
import { isPreloadOn } from "../environment.js";
import { createHealth, type Health } from "../index.js";
import { ownKey, sharedOn } from "../support/process.js";
import { AS_PRELOAD, type PreloadSettings } from "./activation.js";
import type { PreloadFiles } from "./arguments.js";
import { PreloadChildren } from "./children.js";
import { standDown } from "./other-versions.js";

/** Makes the preload's health, once for each version in a process. */
export function preload(name: "register" | "drain", files: PreloadFiles): Health {
  return sharedOn(process, name, () => {
    const isOn = isPreloadOn();
    // `register` does all that `drain` does, so with both it is the one that acts.
    const isNeeded = name === "register" || !Object.hasOwn(process, ownKey("register"));
    const drain: Health | undefined = Reflect.get(process, ownKey("drain"));
    if (drain) standDown(drain);

    const settings: PreloadSettings = {
      readsEnvironment: isOn,
      onlyDrains: name === "drain",
      children:
        isOn && isNeeded && isMainThread
          ? () => new PreloadChildren(`kube-healthz/${name}`, files)
          : undefined,
    };
    const options: object = { [AS_PRELOAD]: settings };
    return createHealth(options);
  });
}

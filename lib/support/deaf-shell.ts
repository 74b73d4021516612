// The kubelet signals only a container's first process. If that is a shell, the signal may never reach us.
import { guarded } from "./errors.js";
import type { Log } from "./log.js";
import { isUnderKubernetes, sharedOn } from "./process.js";

const SHELL = /^(a|ba|da|z|k)?sh$/;
/** SIGTERM's bit in the mask of the signals that a process catches. */
const CATCHES_SIGTERM = 1 << 14;

/** Looks once in a process, when that installs a shutdown. */
export function warnOfDeafShell(log: Log): void {
  const message =
    "a shell above this process will not pass SIGTERM on, so nothing can drain; start node directly, or put exec before it";
  sharedOn(process, "deaf-shell", () => {
    const shell = isUnderKubernetes() && deafShellAbove();
    if (shell) log.warn({ shell }, message);
  });
}

/** The name of a shell above this process that has no trap for SIGTERM, and so will not pass that on. Only Linux tells. */
function deafShellAbove(pid = process.ppid): string | undefined {
  const status = guarded(() =>
    process.getBuiltinModule("node:fs").readFileSync(`/proc/${pid}/status`, "utf8"),
  );
  const [, name = "", parent, caught] =
    /^Name:\t(\S+).*PPid:\t(\d+).*SigCgt:\t\w*(\w{4})/s.exec(status ?? "") ?? [];
  if (!caught) return undefined;
  return SHELL.test(name) && !(Number(`0x${caught}`) & CATCHES_SIGTERM)
    ? name
    : deafShellAbove(Number(parent));
}

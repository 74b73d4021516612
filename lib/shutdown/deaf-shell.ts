// The kubelet signals only a container's first process. If that is a shell, the signal may never reach us.

import { isUnderKubernetes } from "../environment.js";
import type { Log } from "../log/log.js";
import { guarded } from "../support/events.js";
import { sharedOn } from "../support/process.js";

/** The program of a command line. For a script that was started by its `#!` line, only that names the shell. */
const SHELL = /^(?:[^\0]*\/)?-?((?:a|ba|da|z|k)?sh)\0/;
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
  const read = (file: string) =>
    guarded(() => process.getBuiltinModule("node:fs").readFileSync(`/proc/${pid}/${file}`, "utf8")) ?? "";
  const [, parent, caught] = /PPid:\t(\d+).*SigCgt:\t\w*(\w{4})/s.exec(read("status")) ?? [];
  if (!caught) return undefined;
  const shell = SHELL.exec(read("cmdline"))?.[1];
  return shell && !(Number(`0x${caught}`) & CATCHES_SIGTERM) ? shell : deafShellAbove(Number(parent));
}

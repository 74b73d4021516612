import { guarded } from "./errors.js";

const SHELL = /^(a|ba|da|z|k)?sh$/;
/** SIGTERM's bit in the mask of the signals that a process catches. */
const CATCHES_SIGTERM = 1 << 14;

/** The name of a shell above this process that has no trap for SIGTERM, and so will not pass that on. Only Linux tells. */
export function deafShellAbove(pid = process.ppid): string | undefined {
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

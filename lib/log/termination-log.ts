// The file whose text `kubectl describe pod` shows for a container that has ended.

import { guarded } from "../support/events.js";
import { sharedOn } from "../support/process.js";
import { cutToBytes, withoutControls, withoutNumbers } from "../support/text.js";
import { redactError } from "./errors.js";

const PREFIX = "kube-healthz: ";
// As much as the kubelet keeps.
const MAX_BYTES = 4096;
const CRASHES = new RegExp(`^${PREFIX}crashed: .*\\n?(?:  .*\\n?)*`, "gm");
const HANDLED_ERROR_IS_CAUSE_FOR_MS = 5000;
const STACK_FRAMES = 8;

/**
 * The causes that one thread has written. Others may write to the same file: the watchdog's worker,
 * the workers of a cluster, the application. So each write replaces only this thread's own lines.
 */
export class TerminationLog {
  readonly #path: string;
  /** In the order in which they began. */
  readonly #causes = new Map<object, string>();
  #written = "";

  constructor(path: string) {
    this.#path = path;
  }

  /** Writes at once, since SIGKILL gives no warning. `text` must be masked already. */
  begin(cause: object, text: string): void {
    const known = this.#causes.get(cause);
    this.#causes.set(cause, text);
    if (known === undefined || withoutNumbers(known) !== withoutNumbers(text)) this.#write();
  }

  drop(cause: object): void {
    if (this.#causes.delete(cause)) this.#write();
  }

  /** For a process that is about to end. Another writer may have pushed our lines out. */
  settle(): void {
    if (this.#causes.size > 0) this.#write();
  }

  #write(): void {
    const fs = process.getBuiltinModule("node:fs");
    guarded(() => {
      // "r+" creates no file.
      const file = fs.openSync(this.#path, "r+");
      try {
        const bytes = Buffer.alloc(MAX_BYTES);
        const found = bytes.toString("utf8", 0, fs.readSync(file, bytes, 0, MAX_BYTES, 0));
        if (found !== "" && !found.startsWith(PREFIX)) return;
        const at = this.#written ? found.indexOf(this.#written) : -1;
        const others = at < 0 ? [found, ""] : [found.slice(0, at), found.slice(at + this.#written.length)];
        // The crash of another process, such as a child, goes last and gets the room that is left.
        const crashes = others.flatMap((text) => text.match(CRASHES) ?? []).join("");
        const [before = "", after = ""] = others.map((text) => text.replace(CRASHES, ""));
        const gap = before === "" || before.endsWith("\n") ? "" : "\n";
        const own = this.#text(MAX_BYTES - Buffer.byteLength(before + gap + after));
        this.#written = own && gap + own;
        const text = Buffer.from(cutToBytes(before + this.#written + after + crashes, MAX_BYTES));
        if (text.toString() === found) return;
        fs.writeSync(file, text, 0, text.length, 0);
        fs.ftruncateSync(file, text.length);
      } finally {
        fs.closeSync(file);
      }
    });
  }

  #text(roomBytes: number): string {
    // A line that begins with the prefix is a cause, so a cause's further lines are indented.
    const plain = (text: string) => withoutControls(text).replace(/\n */g, "\n  ");
    const lines = Array.from(this.#causes.values(), (text) => PREFIX + plain(text));
    return lines.length > 0 && roomBytes > PREFIX.length
      ? `${cutToBytes(lines.join("\n"), roomBytes - 1)}\n`
      : "";
  }
}

/** The main thread's log for this file. There is one for the process, however many `createHealth` it has. */
export function terminationLogAt(path: string): TerminationLog {
  const logs = sharedOn(process, "termination-logs", () => new Map<string, TerminationLog>());
  // A worker thread's crash does not end the process.
  if (logs.size === 0 && process.getBuiltinModule("node:worker_threads").isMainThread) watchForCrash(logs);
  const log = logs.get(path) ?? new TerminationLog(path);
  logs.set(path, log);
  return log;
}

/** A cause for the first crash only. Those that follow are usually its echoes. */
export function noteCrash(log: TerminationLog, thrown: unknown): void {
  const crash = sharedOn(log, "crash", () => ({ isNoted: false }));
  if (crash.isNoted) return;
  crash.isNoted = true;
  const { name, message, stack = "" } = redactError(thrown);
  const frames = stack.slice(stack.indexOf(message) + message.length).match(/^ +at .*/gm) ?? [];
  log.begin(crash, [`crashed: ${name}: ${message}`, ...frames.slice(0, STACK_FRAMES)].join("\n"));
}

/** Neither listener changes what a crash does, as one for "uncaughtException" would. */
function watchForCrash(logs: ReadonlyMap<string, TerminationLog>): void {
  let handled: { error: unknown; at: number } | undefined;
  process.on("uncaughtExceptionMonitor", (error) => {
    const isHandled =
      process.listenerCount("uncaughtException") > 0 || process.hasUncaughtExceptionCaptureCallback();
    if (isHandled) handled = { error, at: performance.now() };
    else for (const log of logs.values()) noteCrash(log, error);
  });
  process.on("exit", (code) => {
    for (const log of logs.values()) {
      const isRecent = handled && performance.now() - handled.at <= HANDLED_ERROR_IS_CAUSE_FOR_MS;
      if (isRecent && Number(code) !== 0) noteCrash(log, handled?.error);
      log.settle();
    }
  });
}

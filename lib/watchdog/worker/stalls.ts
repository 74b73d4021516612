import type { Debugger, Session } from "node:inspector";
import { plainLogger } from "../../log/loggers.js";
import { maskSecrets } from "../../log/mask.js";
import { TerminationLog } from "../../log/termination-log.js";
import { guarded } from "../../support/events.js";
import { BEATS, HEARTBEAT_MS, LATE_BEATS, SHUTDOWN_BEAT, type WorkerSettings } from "../messages.js";

export const TICK_MS = 50;
const STALL_MS = 500;
// If our own timer is this late, the whole process was frozen.
const FROZEN_MS = 300;
// The kubelet leaves this long between SIGTERM and SIGKILL, so no shorter stall is the death of a process.
const DANGEROUS_MS = 2000;
const FRAMES_IN_CAUSE = 8;

interface Stall {
  readonly atBeat: number;
  isTraced: boolean;
  stack?: string | undefined;
  /** Whether it is in the termination log. */
  isCause: boolean;
  failedLiveness: boolean;
}

/** Follows the main thread's heartbeats, and tells of a stall on standard error and in the termination log. */
export class Stalls {
  readonly #settings: WorkerSettings;
  readonly #terminationLog: TerminationLog | undefined;
  #lastBeat = 0;
  #lookedAt = performance.now();
  #silentMs = 0;
  #current: Stall | undefined;
  /** The last stall that failed a liveness probe. The kubelet may restart us for it even after it has ended. */
  #unforgiven: Stall | undefined;

  constructor(settings: WorkerSettings) {
    this.#settings = settings;
    if (settings.terminationLog) this.#terminationLog = new TerminationLog(settings.terminationLog);
  }

  get isTooLong(): boolean {
    return this.#silentMs > this.#settings.maxStallMs;
  }

  /** A number that changes when the loop has been blocked, however briefly. */
  get blockCount(): number {
    return Atomics.load(this.#settings.counters, LATE_BEATS);
  }

  get isBlocked(): boolean {
    return this.#silentMs >= 2 * HEARTBEAT_MS;
  }

  /** Looks at the heartbeats, and returns whether the main thread has stalled. */
  look(): boolean {
    const { counters, traceAfterMs } = this.#settings;
    const now = performance.now();
    const beat = Atomics.load(counters, BEATS);
    if (beat !== this.#lastBeat) this.#ended();
    else this.#silentMs += now - this.#lookedAt > FROZEN_MS ? TICK_MS : now - this.#lookedAt;
    this.#lookedAt = now;
    this.#lastBeat = beat;
    if (this.#silentMs < STALL_MS) return false;

    this.#current ??= { atBeat: beat, isTraced: false, isCause: false, failedLiveness: false };
    const stall = this.#current;
    if (!stall.isTraced && traceAfterMs !== false && this.#silentMs >= traceAfterMs) this.#trace(stall);
    if (!stall.isCause && (stall.isTraced || this.isTooLong || this.#silentMs >= DANGEROUS_MS))
      this.#note(stall);
    return true;
  }

  livenessAnswered(hasPassed: boolean): void {
    if (hasPassed && this.#unforgiven && Atomics.load(this.#settings.counters, SHUTDOWN_BEAT) === 0) {
      this.#terminationLog?.drop(this.#unforgiven);
      this.#unforgiven = undefined;
    } else if (!hasPassed && this.isTooLong && this.#current && !this.#current.failedLiveness) {
      if (this.#unforgiven) this.#terminationLog?.drop(this.#unforgiven);
      this.#unforgiven = Object.assign(this.#current, { failedLiveness: true });
      this.#note(this.#current);
    }
  }

  #ended(): void {
    const stall = this.#current;
    this.#silentMs = 0;
    this.#current = undefined;
    const shutdownBeat = Atomics.load(this.#settings.counters, SHUTDOWN_BEAT);
    const wasInShutdown = shutdownBeat > 0 && (stall?.atBeat ?? 0) >= shutdownBeat;
    if (stall && !stall.failedLiveness && !wasInShutdown) this.#terminationLog?.drop(stall);
  }

  #note(stall: Stall): void {
    stall.isCause = true;
    const headline = `the event loop was blocked${stall.failedLiveness ? ", and liveness failed for it" : ""}`;
    const frames = stall.stack?.split("\n").slice(0, FRAMES_IN_CAUSE) ?? [];
    this.#terminationLog?.begin(stall, maskSecrets([headline, ...frames].join("\n")));
  }

  #trace(stall: Stall): void {
    const stalledMs = Math.round(this.#silentMs);
    stall.isTraced = true;
    traceMainThread((stack) => {
      stall.stack = stack;
      if (stall === this.#current || stall === this.#unforgiven) this.#note(stall);
      // A worker's `process.stderr` goes through the main thread, as the application's logger does.
      const write = (line: string) =>
        void guarded(() => process.getBuiltinModule("node:fs").writeSync(2, line));
      plainLogger(write).error({ stalledMs, stack }, "the event loop is blocked");
    });
  }
}

// In a native call, such as `execSync`, the main thread never pauses.
const PAUSE_WAIT_MS = 1000;
const MAX_FRAMES = 20;

/** Gives `done` the main thread's stack, or nothing if that cannot be had. It opens no port. */
function traceMainThread(done: (stack: string | undefined) => void): void {
  let session: Session | undefined;
  const report = (stack?: string) => {
    clearTimeout(timer);
    // This also resumes the main thread, and withdraws a pause that has not happened yet.
    session?.disconnect();
    done(stack);
  };
  const timer = setTimeout(report, PAUSE_WAIT_MS);

  const scriptUrls = new Map<string, string>();
  const describe = ({
    functionName,
    location: { scriptId, lineNumber, columnNumber = 0 },
  }: Debugger.CallFrame) =>
    `at ${functionName || "<anonymous>"} (${scriptUrls.get(scriptId)}:${lineNumber + 1}:${columnNumber + 1})`;
  try {
    session = new (process.getBuiltinModule("node:inspector").Session)();
    session.connectToMainThread();
    session.on("Debugger.scriptParsed", ({ params }) => scriptUrls.set(params.scriptId, params.url));
    session.once("Debugger.paused", ({ params }) => {
      session?.post("Debugger.resume");
      report(params.callFrames.slice(0, MAX_FRAMES).map(describe).join("\n"));
    });
    session.post("Debugger.enable");
    session.post("Debugger.pause");
  } catch {
    // This build of Node has no inspector, or its permission model forbids it.
    report();
  }
}

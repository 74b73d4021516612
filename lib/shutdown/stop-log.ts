// What a stop says of itself. A loss that it knows of makes it unclean; what it only suspects is a warning.

import type { AbandonedHandler } from "../connections/server-state.js";
import type { Unfinished } from "../connections/unfinished.js";
import { DELAY, GRACE } from "../environment.js";
import { describeError } from "../log/errors.js";
import type { Log } from "../log/log.js";
import { noteCrash, type TerminationLog } from "../log/termination-log.js";
import { loggablePath, type RequestLike } from "../serve/callers.js";
import type { Plan } from "./plan.js";
import type { Moments } from "./times.js";

const OLDEST_SHOWN = 5;
const OTHER_CODE_EXITED = "other code called process.exit, or crashed, during the shutdown";

interface Exit {
  readonly unfinished: readonly Unfinished[];
  readonly exitCode: number;
  readonly wasInDelay: boolean;
  readonly abandonedHooks: readonly string[];
}

/** Why a stop began. With neither field, someone called `shutdown()`. */
export interface Cause {
  readonly signal?: string;
  readonly crash?: string;
}

/** The lines of one health about its stop. */
export class StopLog {
  readonly #log: Log;
  readonly #terminationLog: TerminationLog | undefined;
  readonly #losses: string[] = [];
  #startedAt = 0;
  #hasSkippedOnClose = false;

  constructor(log: Log, terminationLog: TerminationLog | undefined) {
    this.#log = log;
    this.#terminationLog = terminationLog;
  }

  get hasLoss(): boolean {
    return this.#losses.length > 0;
  }

  get isClean(): boolean {
    return !this.hasLoss && !this.#hasSkippedOnClose;
  }

  started(cause: Cause, { drainDelayMs, maxDrainDelayMs, timeoutMs, delayFrom, timeoutFrom }: Plan): void {
    this.#startedAt = performance.now();
    const times = { drainDelayMs, maxDrainDelayMs, timeoutMs, delayFrom, timeoutFrom };
    this.#log.info({ ...cause, ...times }, "shutdown started");
  }

  finished(moments: Moments): void {
    const clean = this.isClean;
    const msUntil = (at: number) => Math.max(0, Math.round(at - this.#startedAt));
    const momentsMs = Object.fromEntries(Array.from(moments, ([moment, at]) => [moment, msUntil(at)]));
    this.#log[clean ? "info" : "warn"](
      { clean, durationMs: msUntil(performance.now()), momentsMs },
      "shutdown finished",
    );
  }

  flush(): Promise<void> {
    return this.#log.flush();
  }

  /** For a process that is exiting, and will run no more callbacks. */
  flushNow(): void {
    this.#log.flushNow();
  }

  crashed(origin: string, err: unknown): void {
    this.#log.error({ err, origin }, "process crashed");
    if (this.#terminationLog) noteCrash(this.#terminationLog, err);
  }

  hookFailed(hook: string, hookName: string, err: unknown): void {
    const fields = { hook, hookName: hookName || undefined, err };
    this.#loss("error", fields, "shutdown hook failed", `${hook}: ${describeError(err)}`);
  }

  closeFailed(err: unknown): void {
    this.#loss("error", { err }, "a server failed to close", describeError(err));
  }

  closedInDelay(): void {
    const message =
      "a server was closed during the drain delay, so requests may have been refused; close it in onStopListening, not in onDrain";
    this.#loss("warn", {}, message);
  }

  stillArriving(lastCallerMsAgo: number, maxDrainDelayMs: number): void {
    this.#log.warn(
      { lastCallerMsAgo: Math.round(lastCallerMsAgo), maxDrainDelayMs },
      `requests were still arriving as the delay ended, so some were probably refused; raise ${DELAY} and ${GRACE}, or maxDrainDelayMs, or make the readiness probe quicker`,
    );
  }

  waiting(unfinished: readonly Unfinished[], hooks: readonly string[]): void {
    const work = workIn(unfinished);
    const eventStreams = countOf(unfinished, "eventStream");
    const idleConnections = countOf(unfinished, "idle");
    if (work?.requests || work?.otherConnections || work?.grpcServers) {
      this.#log.warn(
        { ...work, hooks },
        "shutdown is waiting for open work; end endless replies in onStopListening",
      );
    } else if (work || hooks.length > 0) {
      this.#log.warn(
        { ...work, hooks },
        `shutdown is waiting for tracked work or a hook; take no new job once drainSignal aborts, and for a long job raise the grace period and ${GRACE}`,
      );
    } else if (eventStreams > 0) {
      this.#log.info(
        { eventStreams },
        "shutdown is waiting for event streams, which may yet finish; end them in onStopListening to stop sooner",
      );
    } else if (idleConnections > 0) {
      this.#log.info(
        { idleConnections },
        "shutdown is waiting for idle connections, which may still be used once; lower idleGraceMs to stop sooner",
      );
    }
  }

  cutOff(unfinished: readonly Unfinished[]): void {
    const work = workIn(unfinished);
    this.#warnOfBrokenStreams(unfinished);
    if (work) this.#loss("warn", work, "shutdown cut off open connections", JSON.stringify(work));
  }

  cutByListeners(requests: readonly Unfinished[]): void {
    const work = workIn(requests);
    if (work)
      this.#loss("warn", work, "other code closed connections with open requests", JSON.stringify(work));
  }

  /** The process is exiting, and not by our choice. If nothing was open and no caller could still come, nothing is lost. */
  exited({ unfinished, exitCode, wasInDelay, abandonedHooks }: Exit): void {
    const work = workIn(unfinished);
    const lost = abandonedHooks.length > 0 ? { ...work, hooks: abandonedHooks } : work;
    this.#warnOfBrokenStreams(unfinished);
    if (lost || wasInDelay)
      this.#loss("warn", { ...lost, exitCode }, OTHER_CODE_EXITED, lost && JSON.stringify(lost));
  }

  /** No loss, since such a handler may have given up by itself. */
  gaveUpOnHandlers(handlers: readonly AbandonedHandler[]): void {
    const requests = handlers.flatMap(({ req }) => req ?? []);
    if (requests.length === 0) return;
    this.#log[handlers.some(({ mayBeWriting }) => mayBeWriting) ? "warn" : "info"](
      { handlers: requests.length, oldest: requests.slice(0, OLDEST_SHOWN).map(describeRequest) },
      "shutdown gave up on handlers whose callers had hung up",
    );
  }

  /** The stop is unclean. But no request was cut, so the exit code stays the listener's. */
  skippedOnClose(exitCode: number): void {
    this.#hasSkippedOnClose = true;
    this.#log.warn(
      { exitCode },
      `onClose did not run, because ${OTHER_CODE_EXITED}; use adopt, which runs onClose first`,
    );
  }

  workersFailed(workers: number): void {
    this.#loss("warn", { workers }, "a worker of the cluster exited with 1");
  }

  workersOutlasted(): void {
    this.#loss("warn", {}, "a worker of the cluster was still running at timeoutMs");
  }

  interrupted(): void {
    this.#loss("warn", { signal: "SIGINT" }, "shutdown cut short by a second signal");
  }

  outlasted(timeoutMs: number, isEnding: boolean): void {
    const message = "the process was still running at timeoutMs, after its own listeners got the signal";
    if (isEnding) this.#loss("warn", { timeoutMs }, `${message}; have them close what they opened, or exit`);
    else this.#log.warn({ timeoutMs }, `${message}; if its grace period is longer, set ${GRACE}`);
  }

  /** This is no loss, since most streams are endless, and their callers connect again. */
  #warnOfBrokenStreams(unfinished: readonly Unfinished[]): void {
    const eventStreams = countOf(unfinished, "eventStream");
    if (eventStreams > 0)
      this.#log.warn(
        { eventStreams },
        "shutdown broke off event streams, which may have been finite; end them in onStopListening",
      );
  }

  #loss(level: "warn" | "error", fields: object, message: string, detail?: string): void {
    this.#log[level](fields, message);
    this.#losses.push(detail ? `${message}: ${detail}` : message);
    this.#terminationLog?.begin(this, `the shutdown was unclean:\n${this.#losses.join("\n")}`);
  }
}

const describeRequest = (req: RequestLike) => ({ method: req.method?.slice(0, 32), path: loggablePath(req) });

function countOf(unfinished: readonly Unfinished[], ...kinds: Unfinished["kind"][]): number {
  return unfinished.filter(({ kind }) => kinds.includes(kind)).length;
}

/** What would be lost if the process ended now, as fields of a log line. Undefined if nothing would. */
function workIn(unfinished: readonly Unfinished[]) {
  const counts = {
    requests: countOf(unfinished, "request"),
    otherConnections: countOf(unfinished, "partialRequest", "tunnel"),
    grpcServers: countOf(unfinished, "grpcServer"),
    tracked: countOf(unfinished, "tracked"),
  };
  if (!Object.values(counts).some(Boolean)) return undefined;
  const oldest = unfinished
    .flatMap(({ kind, req, since = 0 }) => (kind === "request" && req ? { req, since } : []))
    .sort((a, b) => a.since - b.since)
    .slice(0, OLDEST_SHOWN)
    .map(({ req, since }) => ({
      ...describeRequest(req),
      ageMs: Math.round(performance.now() - since),
    }));
  return { ...counts, oldest };
}

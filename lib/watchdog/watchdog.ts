import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { Handler, Health, Logger, NestLogger } from "../index.js";
import { Log, loggerRule } from "../log/log.js";
import {
  hostToBind,
  type Milliseconds,
  milliseconds,
  optional,
  portToBind,
  type Rule,
  shape,
  withMethods,
} from "../support/options.js";
import { detached, ownKey } from "../support/process.js";
import type { RelayedRequest, WorkerSettings } from "./messages.js";
import { answerRelayed, sendCheckNews, sendHeartbeats } from "./relay.js";
import { WORKER_SOURCE } from "./worker-source.generated.js";

/** Options of `startWatchdog()`. */
export interface WatchdogOptions {
  /** 0 takes a free one. */
  port: number | string;
  /** Default: every interface. */
  host?: string | undefined;
  /** How long the main thread may be blocked before liveness fails. Default 30000. */
  maxStallMs?: Milliseconds;
  /** How long it may be blocked before its stack goes to standard error, or false for never. Default 2000. */
  traceAfterMs?: Milliseconds | false;
  logger?: Logger | NestLogger | false | undefined;
}

/** A running watchdog. */
export interface Watchdog {
  readonly port: number;
  /** Ends the worker, and with it the port. */
  readonly close: () => Promise<void>;
}

const healthRule = withMethods<Health>("the result of createHealth()", "middleware", "gracefulShutdown");
const traceRule: Rule<number | false> = (value, label) => value !== false && milliseconds()(value, label);
const optionsRule = shape({
  port: portToBind,
  host: hostToBind,
  maxStallMs: optional(milliseconds(), 30_000),
  traceAfterMs: optional(traceRule, 2000),
  logger: loggerRule,
});

/**
 * Serves the probes from a worker thread, which can tell a busy event loop from a dead one.
 *
 * @example
 * await startWatchdog(health, { port: 9000 });
 */
export async function startWatchdog(health: Health, options: WatchdogOptions): Promise<Watchdog> {
  const { liveness, readiness, startup, paths, terminationLog, drainSignal } = healthRule(
    health,
    "startWatchdog health",
  );
  const { logger, ...given } = optionsRule(options, "startWatchdog options");
  const log = new Log(logger);
  const probes = health.middleware();
  const counters = new Int32Array(new SharedArrayBuffer(3 * Int32Array.BYTES_PER_ELEMENT));
  const names = { liveness: liveness.name, readiness: readiness.name, startup: startup.name };
  const failureStatusOf = (handler: Handler): number =>
    Reflect.get(handler, ownKey("handler"))?.failureStatus() ?? 500;
  const failureStatuses = {
    liveness: failureStatusOf(liveness),
    readiness: failureStatusOf(readiness),
    startup: failureStatusOf(startup),
  };
  const workerData: WorkerSettings = { ...given, paths, names, failureStatuses, terminationLog, counters };

  // From a string that our build makes, and not from a file, so that a user's bundler neither misses nor rewrites it.
  // With no flags and no environment, the worker loads none of the application's preloaded modules.
  const worker = detached(() => new Worker(WORKER_SOURCE, { eval: true, workerData, execArgv: [], env: {} }));
  const stopHeartbeats = sendHeartbeats(counters, drainSignal);
  const stopNews = sendCheckNews(health, (news) => worker.postMessage(news));
  worker.on("message", (message: RelayedRequest | number) => {
    if (typeof message !== "number") answerRelayed(probes, message, (reply) => worker.postMessage(reply));
  });
  worker.once("exit", () => {
    stopHeartbeats();
    stopNews();
  });
  // Its first message is its port. If it cannot listen, its error rejects this.
  const [port] = (await once(worker, "message")) as [number];

  let cause: unknown;
  const logDeath = (exitCode: number) =>
    log.error({ port, exitCode, err: cause ?? "the worker exited" }, "watchdog died, and its port is closed");
  worker.on("error", (error) => {
    cause = error;
  });
  worker.once("exit", logDeath).unref();
  return {
    port,
    async close() {
      worker.off("exit", logDeath);
      await worker.terminate();
    },
  };
}

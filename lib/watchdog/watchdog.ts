import { once } from "node:events";
import { Worker } from "node:worker_threads";
import type { Health, Logger } from "../index.js";
import { Log, loggerRule } from "../support/log.js";
import {
  hostToBind,
  milliseconds,
  optional,
  portToBind,
  type Rule,
  shape,
  withMethods,
} from "../support/options.js";
import { detached } from "../support/process.js";
import type { RelayedRequest, WorkerSettings } from "./messages.js";
import { answerRelayed, sendCheckNews } from "./relay.js";
import { replyInStall } from "./worker-replies.js";
import { serveProbes } from "./worker-server.js";
import { traceStall } from "./worker-trace.js";

/** Options of `startWatchdog()`. */
export interface WatchdogOptions {
  /** 0 takes a free one. */
  port: number;
  /** Default: every interface. */
  host?: string | undefined;
  /** How long the main thread may be blocked before liveness fails. Default 30000. */
  maxStallMs?: number;
  /** How long it may be blocked before its stack goes to standard error, or false for never. Default 2000. */
  traceAfterMs?: number | false;
  logger?: Logger | false;
}

/** A running watchdog. */
export interface Watchdog {
  readonly port: number;
  /** Ends the worker, and with it the port. */
  readonly close: () => Promise<void>;
}

const HEARTBEAT_MS = 100;

const healthRule = withMethods<Health>("the result of createHealth()", "middleware", "gracefulShutdown");
const traceRule: Rule<number | false> = (value, label) => value !== false && milliseconds()(value, label);
const optionsRule = shape({
  port: portToBind,
  host: hostToBind,
  maxStallMs: optional(milliseconds(), 30_000),
  traceAfterMs: optional(traceRule, 2000),
  logger: loggerRule,
});

// The worker is started from the text of these functions, not from a file, so that it survives bundling.
// So they can use nothing outside themselves. `__name` is a helper that esbuild and tsx put into functions.
const WORKER_SOURCE = `const __name = (value) => value; (${String(serveProbes)})(${String(replyInStall)}, ${String(traceStall)});`;

/**
 * Serves the probes from a worker thread, which can tell a busy event loop from a dead one.
 *
 * @example
 * await startWatchdog(health, { port: 9000 });
 */
export async function startWatchdog(health: Health, options: WatchdogOptions): Promise<Watchdog> {
  const { liveness, readiness, startup, paths } = healthRule(health, "startWatchdog health");
  const { logger, ...given } = optionsRule(options, "startWatchdog options");
  const log = new Log(logger);
  const heartbeats = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  const names = { liveness: liveness.name, readiness: readiness.name, startup: startup.name };
  const workerData: WorkerSettings = { ...given, paths, names, heartbeats };

  // With no flags and no environment, the worker loads none of the application's preloaded modules.
  const worker = detached(() => new Worker(WORKER_SOURCE, { eval: true, workerData, execArgv: [], env: {} }));
  const timer = detached(() => setInterval(() => Atomics.add(heartbeats, 0, 1), HEARTBEAT_MS).unref());
  const stopNews = sendCheckNews(health, (news) => worker.postMessage(news));
  const probes = health.middleware();
  worker.on("message", (message: RelayedRequest | number) => {
    if (typeof message !== "number") answerRelayed(probes, message, (reply) => worker.postMessage(reply));
  });
  worker.once("exit", () => {
    clearInterval(timer);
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

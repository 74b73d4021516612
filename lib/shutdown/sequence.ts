import { withDeadline } from "../support/deadline.js";
import type { Log } from "../support/log.js";
import type { CutOff, Drain } from "./drains/drain.js";
import type { Plan } from "./plan.js";
import type { ShutdownHook } from "./types.js";
import type { Work } from "./work.js";

const MAX_RESERVE_PER_HOOK_MS = 1000;
// The kubelet's SIGKILL comes on time however busy we are.
const BY_THE_CLOCK = { countsStalls: true };

/** What the shutdown needs of the probes. */
export interface Probes {
  readonly isProbeServer: (server: unknown) => boolean;
  failReadiness(): void;
  stopBackgroundChecks(): void;
  close(): Promise<void>;
}

interface Parts {
  readonly plan: Plan;
  readonly drains: readonly Drain[];
  readonly work: Work;
  readonly probes: Probes;
  readonly draining: AbortController;
  readonly log: Log;
}

/** Runs the shutdown, and resolves to whether it was clean. It never rejects. */
export async function runSequence(
  { plan, drains, work, probes, draining, log }: Parts,
  cause: object,
): Promise<boolean> {
  const startedAt = performance.now();
  const elapsedMs = () => performance.now() - startedAt;
  let clean = true;
  const spoil = (level: "warn" | "error", fields: object, message: string) => {
    clean = false;
    log[level](fields, message);
  };
  const runHook = (hook: ShutdownHook, label: string, ms: number) =>
    withDeadline(ms, (signal) => hook({ signal }), BY_THE_CLOCK).catch((err: unknown) =>
      spoil("error", { hook: label, hookName: hook.name || undefined, err }, "shutdown hook failed"),
    );
  const startHooks = (name: "onDrain" | "onStopListening") =>
    Promise.all(
      plan[name].map((hook, index) => runHook(hook, `${name}[${index}]`, plan.cutOffMs - elapsedMs())),
    );

  // 1. Tell routers, clients and workers that this instance is going.
  log.info({ ...cause, drainDelayMs: plan.drainDelayMs, timeoutMs: plan.timeoutMs }, "shutdown started");
  const listening = drains.filter((drain) => drain.isListening?.());
  for (const drain of drains) drain.begin?.();
  probes.failReadiness();
  draining.abort();
  // So that no hook runs inside the call that asked for the shutdown.
  await Promise.resolve();
  const drainHooks = startHooks("onDrain");

  // 2. Go on serving until they have heard.
  await new Promise((resolve) => setTimeout(resolve, Math.max(0, plan.drainDelayMs - elapsedMs())));
  if (plan.drainDelayMs > 0 && listening.some((drain) => !drain.isListening?.())) {
    const advice = "close it in onStopListening, not in onDrain, or pass it to gracefulShutdown";
    spoil(
      "warn",
      {},
      `a server was closed during the drain delay, so requests may have been refused; ${advice}`,
    );
  }

  // 3. Stop listening, and wait for what is in flight.
  const closed = drains.map((drain) =>
    drain
      .close(plan.idleGraceMs)
      .catch((err: unknown) => spoil("error", { err }, "a server failed to close")),
  );
  const hooks = Promise.all([drainHooks, startHooks("onStopListening")]);
  const emptied = () => Promise.all([...closed, hooks]).then(() => work.finished());
  await withDeadline(plan.cutOffMs - elapsedMs(), emptied, BY_THE_CLOCK).catch(() => {
    const count: CutOff = { requests: 0, otherConnections: 0, grpcServers: 0, tracked: work.trackedCount };
    // In reverse, so that a WebSocket is gone before the HTTP server beneath it counts its own connections.
    for (const drain of drains.toReversed()) drain.cutOff(count);
    if (Object.values(count).some((each) => each > 0))
      spoil("warn", count, "shutdown cut off open connections");
  });
  await hooks;

  // 4. Release what the requests used. Background checks would find their pools closed, and fail liveness.
  probes.stopBackgroundChecks();
  for (const [index, hook] of plan.onClose.entries()) {
    const budgetMs = hookBudget(plan.timeoutMs - elapsedMs(), plan.onClose.length - index);
    await runHook(hook, `onClose[${index}]`, budgetMs);
  }

  await probes.close();
  log[clean ? "info" : "warn"]({ clean, durationMs: Math.round(elapsedMs()) }, "shutdown finished");
  await log.flush();
  return clean;
}

/** A hook may take nearly all the time that is left, but one that hangs must leave some to those after it. */
function hookBudget(remainingMs: number, hooksLeft: number): number {
  const reserveEachMs = Math.min(MAX_RESERVE_PER_HOOK_MS, remainingMs / hooksLeft);
  return Math.max(0, remainingMs - reserveEachMs * (hooksLeft - 1));
}

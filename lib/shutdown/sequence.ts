import { withDeadline } from "../support/deadline.js";
import type { Log } from "../support/log.js";
import type { CutOff, Drain } from "./drains/http.js";
import type { Plan } from "./plan.js";
import type { ShutdownHook } from "./types.js";

const MAX_RESERVE_PER_HOOK_MS = 1000;

/** What the sequence does to the probes. */
export interface Probes {
  failReadiness(): void;
  stopBackgroundChecks(): void;
  close(): Promise<void>;
}

/** Runs the shutdown, and resolves to whether it was clean. */
export async function runSequence(
  plan: Plan,
  drains: Drain[],
  probes: Probes,
  log: Log,
  signal?: string,
): Promise<boolean> {
  const startedAt = performance.now();
  const elapsedMs = () => performance.now() - startedAt;
  let clean = true;

  const runHook = (hook: ShutdownHook, label: string, ms: number) =>
    withDeadline(ms, (abort) => hook({ signal: abort })).catch((err: unknown) => {
      clean = false;
      log.error({ hook: label, hookName: hook.name || undefined, err }, "shutdown hook failed");
    });

  log.info({ signal, drainDelayMs: plan.drainDelayMs, timeoutMs: plan.timeoutMs }, "shutdown started");
  for (const drain of drains) drain.begin();
  probes.failReadiness();
  // A hook may itself ask for the shutdown, so our caller must first have noted that it is under way.
  await Promise.resolve();
  const drainHooks = plan.onDrain.map((hook, index) => runHook(hook, `onDrain[${index}]`, plan.cutOffMs));

  await new Promise((resolve) => setTimeout(resolve, plan.drainDelayMs));

  const closed = () => Promise.all(drains.map((drain) => drain.close(plan.idleGraceMs)));
  await withDeadline(plan.cutOffMs - elapsedMs(), closed).catch(() => {
    const count: CutOff = { requests: 0, otherConnections: 0 };
    for (const drain of drains) drain.cutOff(count);
    if (count.requests + count.otherConnections === 0) return;
    clean = false;
    log.warn(count, "shutdown cut off open connections");
  });
  await Promise.all(drainHooks);

  // Or they would find their pools closed, and fail liveness.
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

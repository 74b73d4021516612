import type { Traffic } from "../connections/traffic.js";
import { STALL_MS } from "../support/deadline.js";
import type { Plan } from "./plan.js";

/** The delay of a stop. It starts again with each request that is no probe, until `maxDrainDelayMs`. */
export async function waitForQuiet(
  traffic: Traffic,
  { drainDelayMs, maxDrainDelayMs }: Plan,
  startedAt: number,
): Promise<void> {
  /** Sleeps, and resolves to how much longer the delay must last. */
  const sleep = async (ms: number) => {
    const dueAt = performance.now() + ms;
    await new Promise((resolve) => setTimeout(resolve, ms));
    const now = performance.now();
    // After a block, the requests that came meanwhile have not been read yet.
    const unreadMs = drainDelayMs > 0 && now - dueAt > STALL_MS ? STALL_MS : 0;
    const quietInMs = traffic.lastCallerAt + drainDelayMs - now;
    return Math.min(Math.max(quietInMs, unreadMs), startedAt + maxDrainDelayMs - now);
  };

  let leftMs = await sleep(Math.max(0, startedAt + drainDelayMs - performance.now()));
  // The callers of HTTP/2 and gRPC now either leave, or show that they are still sent here.
  if (drainDelayMs > 0) traffic.sendGoAway();
  while (leftMs >= 1) leftMs = await sleep(leftMs);
}

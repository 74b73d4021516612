import type { Server } from "node:http";
import type { Log } from "../support/log.js";
import { Drain } from "./drains/http.js";
import { planShutdown } from "./plan.js";
import { type Probes, runSequence } from "./sequence.js";
import { exitOnSignals } from "./signals.js";
import type { ShutdownController } from "./types.js";

export function installShutdown(
  servers: readonly Server[],
  options: unknown,
  probes: Probes,
  log: Log,
  onUninstall: () => void,
): ShutdownController {
  const plan = planShutdown(options);
  const drains = Array.from(new Set(servers), (server) => new Drain(server));
  let outcome: Promise<boolean> | undefined;

  const runOnce = (signal?: string) => {
    outcome ??= runSequence(plan, drains, probes, log, signal).finally(uninstall);
    return outcome;
  };
  const stopListening = exitOnSignals(plan.signals, runOnce, log);

  function uninstall(): void {
    stopListening();
    for (const drain of drains) drain.uninstall();
    onUninstall();
  }

  const shutdown = async () => {
    await runOnce();
  };
  return { shutdown, uninstall };
}

import type { Log } from "../support/log.js";
import { withMethods } from "../support/options.js";
import { prepareDrains } from "./drains/prepare.js";
import { planShutdown } from "./plan.js";
import { type Probes, runSequence } from "./sequence.js";
import { exitOnSignals } from "./signals.js";
import type { ShutdownController } from "./types.js";
import { Work } from "./work.js";

const promiseRule = withMethods<PromiseLike<never>>("a promise, such as the result of runJob()", "then");

/** The shutdown of one `createHealth`: what exists before `gracefulShutdown` is called, and that call. */
export class Shutdown {
  readonly #log: Log;
  readonly #probes: Probes;
  readonly #work = new Work();
  readonly #draining = new AbortController();
  #installed: ShutdownController | undefined;

  constructor(log: Log, probes: Probes) {
    this.#log = log;
    this.#probes = probes;
    // Each of a service's workers may listen, so many listeners are no sign of a leak.
    process.getBuiltinModule("node:events").setMaxListeners(Number.MAX_SAFE_INTEGER, this.#draining.signal);
  }

  get drainSignal(): AbortSignal {
    return this.#draining.signal;
  }

  track<T>(work: PromiseLike<T>): Promise<T> {
    return this.#work.track<T>(promiseRule(work, "track(): the work"));
  }

  install(servers: unknown, options: unknown): ShutdownController {
    if (this.#installed)
      throw new Error("gracefulShutdown is already installed; pass all the servers in one call");
    const [log, probes, work] = [this.#log, this.#probes, this.#work];
    const plan = planShutdown(options);
    const drains = prepareDrains(servers, probes.isProbeServer, work);

    let announce: (result: { clean: boolean }) => void;
    const finished = new Promise<{ clean: boolean }>((resolve) => {
      announce = resolve;
    });
    let hasBegun = false;
    const run = (cause: object) => {
      if (hasBegun) return finished;
      hasBegun = true;
      trigger.noteRunning(finished);
      void runSequence({ plan, drains, work, probes, log, draining: this.#draining }, cause).then((clean) => {
        // Until the process is gone, its servers must stay closed and a repeated signal must stay caught.
        if (!trigger.isExiting()) uninstall();
        announce({ clean });
      });
      return finished;
    };
    const trigger = exitOnSignals(plan, run, log);

    const uninstall = () => {
      trigger.uninstall();
      for (const drain of drains) drain.uninstall?.();
      if (this.#installed === controller) this.#installed = undefined;
    };
    const shutdown = async () => {
      await run({});
    };
    const controller = { shutdown, finished, uninstall };
    this.#installed = controller;
    return controller;
  }
}

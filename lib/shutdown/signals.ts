import { setDeadline } from "../support/deadline.js";
import type { Log } from "../support/log.js";
import { sharedOn } from "../support/process.js";
import type { Plan } from "./plan.js";

// npm, shells and init programs pass a signal on, and the process gets the original too.
const REPEAT_WINDOW_MS = 1000;

type Outcome = Promise<{ clean: boolean }>;
/** Starts a sequence if it has not begun. `cause` goes into its first line of log. */
type Run = (cause: object) => Outcome;

/** A process can hold several shutdowns, and may exit only when the last has ended. */
const inThisProcess = () =>
  sharedOn(process, "shutdowns", () => ({
    installed: new Set<Run>(),
    running: new Set<Outcome>(),
    isExiting: false,
    exitCode: 0,
  }));

/** Runs the sequence and exits: on the plan's signals, and on a crash if the plan asks for that. */
export function exitOnSignals(plan: Plan, run: Run, log: Log) {
  const shutdowns = inThisProcess();
  let signals: "none yet" | "may repeat" | "next one exits" = "none yet";

  const onSignal = (signal: string) => {
    if (signals === "next one exits") {
      log.warn({ signal }, "shutdown cut short by a second signal");
      void log.flush().then(() => process.exit(1));
    } else if (signals === "none yet") {
      signals = "may repeat";
      // Not by the clock: if a hook blocks, the repeat is handled late, but before a deadline expires.
      const closeWindow = () => {
        signals = "next one exits";
      };
      setDeadline(REPEAT_WINDOW_MS, closeWindow, { countsStalls: true, unref: true });
      void exitAfter(() => run({ signal }));
    }
  };
  const onCrash = (origin: string) => (err: unknown) => {
    log.error({ err, origin }, "process crashed");
    shutdowns.exitCode = 1;
    // The process is going, so every server in it must drain.
    void exitAfter(() => Promise.all(Array.from(shutdowns.installed, (each) => each({ crash: origin }))));
  };

  const listeners = new Map<string, (cause: never) => void>(plan.signals.map((signal) => [signal, onSignal]));
  if (plan.drainOnCrash) {
    for (const origin of ["uncaughtException", "unhandledRejection"]) listeners.set(origin, onCrash(origin));
  }
  for (const [event, listener] of listeners) process.on(event, listener as () => void);
  shutdowns.installed.add(run);

  return {
    isExiting: () => shutdowns.isExiting,
    noteRunning(outcome: Outcome): void {
      shutdowns.running.add(outcome);
      void outcome.then(({ clean }) => {
        shutdowns.running.delete(outcome);
        if (!clean && shutdowns.isExiting) shutdowns.exitCode = 1;
      });
    },
    uninstall(): void {
      for (const [event, listener] of listeners) process.off(event, listener as () => void);
      shutdowns.installed.delete(run);
    },
  };
}

async function exitAfter(begin: () => Promise<unknown>): Promise<void> {
  const shutdowns = inThisProcess();
  shutdowns.isExiting = true;
  await begin();
  do {
    await Promise.all(shutdowns.running);
    // Gives whoever awaits `finished` a turn to log it, or to begin another shutdown.
    await new Promise((resolve) => setImmediate(resolve));
  } while (shutdowns.running.size > 0);
  process.exit(shutdowns.exitCode);
}

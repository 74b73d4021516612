import { withDeadline } from "../support/deadline.js";
import type { Options } from "./options.js";
import type { StopLog } from "./stop-log.js";
import type { ShutdownHook } from "./types.js";

const MAX_RESERVE_PER_HOOK_MS = 1000;

/** The hooks of one health. Each runs once, even if a signal comes during that health's `shutdown()`. */
export class Hooks {
  /** Labels such as `onDrain[0]`. */
  readonly running = new Set<string>();

  readonly #options: Options;
  readonly #log: StopLog;
  readonly #runs = new Map<string, Promise<unknown>>();

  constructor(options: Options, log: StopLog) {
    this.#options = options;
    this.#log = log;
  }

  get skipsOnClose(): boolean {
    return this.#options.onClose.length > 0 && !this.#runs.has("onClose");
  }

  /** Starts them together. `deadline` is a reading of `performance.now()`. Never rejects. */
  start(name: "onDrain" | "onStopListening", deadline: number): Promise<unknown> {
    const startOne = (hook: ShutdownHook, index: number) =>
      this.#run(hook, `${name}[${index}]`, deadline - performance.now());
    return this.#once(name, () => Promise.all(this.#options[name].map(startOne)));
  }

  /** Runs `onClose` in order. A hook may take nearly all the time, but one that hangs must leave some to each later step. */
  close(deadline: number, stepsAfter: number): Promise<unknown> {
    const { onClose } = this.#options;
    return this.#once("onClose", async () => {
      for (const [index, hook] of onClose.entries()) {
        const [leftMs, stepsLeft] = [deadline - performance.now(), onClose.length - index + stepsAfter];
        const reserveEachMs = Math.min(MAX_RESERVE_PER_HOOK_MS, leftMs / stepsLeft);
        await this.#run(hook, `onClose[${index}]`, Math.max(0, leftMs - reserveEachMs * (stepsLeft - 1)));
      }
    });
  }

  #once(name: string, start: () => Promise<unknown>): Promise<unknown> {
    const run = this.#runs.get(name) ?? start();
    this.#runs.set(name, run);
    return run;
  }

  async #run(hook: ShutdownHook, label: string, ms: number): Promise<void> {
    this.running.add(label);
    // By the clock, since the kubelet's SIGKILL comes on time however busy we are.
    await withDeadline(ms, (signal) => hook({ signal }), { countsStalls: true }).catch((err: unknown) =>
      this.#log.hookFailed(label, hook.name, err),
    );
    this.running.delete(label);
  }
}

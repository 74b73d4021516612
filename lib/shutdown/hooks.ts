import { withDeadline } from "../support/deadline.js";
import type { Options } from "./options.js";
import type { StopLog } from "./stop-log.js";
import { MAX_RESERVE_PER_HOOK_MS } from "./times.js";
import type { ShutdownHook } from "./types.js";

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

  /** Whether there are `onClose` hooks that have yet to start. */
  get owesOnClose(): boolean {
    return this.#options.onClose.length > 0 && !this.#runs.has("onClose");
  }

  /** The hooks that an exit by other code cuts short. If no listener has had the signal, the last hook is what exits. */
  abandonedByExit({ mayBeListeners }: { mayBeListeners: boolean }): string[] {
    const last = `onClose[${this.#options.onClose.length - 1}]`;
    return [...this.running].filter((label) => mayBeListeners || label !== last);
  }

  /** Starts them together. `deadline` is a reading of `performance.now()`. Never rejects. */
  start(name: "onDrain" | "onStopListening", deadline: number): Promise<unknown> {
    const startOne = (hook: ShutdownHook, index: number) =>
      this.#run(hook, `${name}[${index}]`, deadline - performance.now());
    return this.#once(name, () => Promise.all(this.#options[name].map(startOne)));
  }

  /** Resolves when each hook that has been started has ended, or has run out of time. */
  settled(): Promise<unknown> {
    return Promise.all(this.#runs.values());
  }

  /**
   * Runs `onClose` in order, after the earlier hooks. A hook may take nearly all the time, but one that hangs must
   * leave some to each later hook, and to the listeners if they follow.
   */
  async close(deadline: number, { listenersFollow }: { listenersFollow: boolean }): Promise<unknown> {
    const { onClose } = this.#options;
    await this.settled();
    return this.#once("onClose", async () => {
      for (const [index, hook] of onClose.entries()) {
        const leftMs = deadline - performance.now();
        const stepsLeft = onClose.length - index + Number(listenersFollow);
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

import { asChecker } from "../engine/marks.js";
import type { Checker } from "../index.js";
import { Log } from "../log/log.js";
import { Events } from "../support/events.js";
import { boolean, integer, optional, shape } from "../support/options.js";
import { optionsRule, type TargetSettings, targetsRule } from "./options.js";
import { Pacer } from "./pacer.js";
import type { HttpProberOptions, Target, TargetChange, TargetState } from "./types.js";
import { Watch, type WatchHost } from "./watch.js";

const checkerRule = shape({ minHealthy: optional(integer(1), 1) });

/**
 * Watches upstream instances over HTTP, by the rules of Nacos's health check.
 *
 * @example
 * const prober = new HttpProber({ targets: [{ host: "billing-1", port: 8080 }], path: "/readyz" });
 * prober.start();
 * health.readiness.add("billing", prober.checker());
 */
export class HttpProber extends Events<{ change: TargetChange }> {
  readonly #host: WatchHost;
  #watches = new Map<string, Watch>();
  #enabled = true;
  #running = false;

  constructor(options: HttpProberOptions) {
    const settings = optionsRule(options, "HttpProber options");
    const log = new Log(settings.logger);
    super(["change"], log);
    const changed = (change: TargetChange) => {
      const { host, port, healthy, reason, previous } = change;
      log.change("upstream", { host, port }, healthy ? undefined : reason, previous === undefined);
      this.emit("change", change);
    };
    this.#host = { settings, pacer: new Pacer(), isEnabled: () => this.#enabled, changed };
    this.#watch(settings.targets);
  }

  /** While false, nothing is probed and the states are frozen. */
  get enabled(): boolean {
    return this.#enabled;
  }

  set enabled(value: boolean) {
    this.#enabled = boolean(value, "HttpProber enabled");
  }

  /** Probes every target at once, and keeps the process alive until `stop`. */
  start(): void {
    this.#running = true;
    for (const watch of this.#watches.values()) watch.start();
  }

  /** Leaves no socket or timer. The states stay, and `start` resumes. */
  stop(): void {
    this.#running = false;
    for (const watch of this.#watches.values()) watch.stop();
  }

  /** Replaces the targets. Those that stay keep their state, and take the new `marked` and `protocol`. */
  setTargets(targets: readonly Target[]): void {
    this.#watch(targetsRule(targets, "setTargets targets"));
  }

  /** In the order of the targets. */
  states(): TargetState[] {
    return Array.from(this.#watches.values(), (watch) => watch.state);
  }

  /** A check that passes while enough targets are healthy. It does no I/O. */
  checker(options?: { minHealthy?: number | undefined }): Checker {
    const { minHealthy } = checkerRule(options, "checker options");
    return asChecker(() => {
      const healthy = this.states().filter((state) => state.healthy).length;
      if (healthy < minHealthy) {
        throw new Error(
          `${healthy} of ${this.#watches.size} targets are healthy; the minimum is ${minHealthy}`,
        );
      }
    });
  }

  #watch(targets: ReadonlyMap<string, TargetSettings>): void {
    const previous = this.#watches;
    this.#watches = new Map();
    for (const [key, target] of targets) {
      const watch = previous.get(key) ?? new Watch(target, this.#host);
      watch.target = target;
      this.#watches.set(key, watch);
    }
    for (const [key, watch] of previous) if (!targets.has(key)) watch.stop();
    if (this.#running) this.start();
  }
}

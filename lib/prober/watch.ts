import { hostAndPort } from "../outbound/options.js";
import { Thresholds } from "../support/thresholds.js";
import type { IntervalBounds, Settings, TargetSettings } from "./options.js";
import { type Kind, type Outcome, outcomeOfError, probe, Unresolved } from "./outcome.js";
import type { Pacer } from "./pacer.js";
import type { TargetChange, TargetState } from "./types.js";

export interface WatchHost {
  readonly settings: Settings;
  readonly pacer: Pacer;
  isEnabled(): boolean;
  changed(change: TargetChange): void;
}

/** One target: its state, its interval and its timer. */
export class Watch {
  /** It may be replaced by new settings for the same address. */
  target: TargetSettings;

  readonly #host: WatchHost;
  readonly #interval: Interval;
  readonly #thresholds: Thresholds;
  #healthy: boolean | undefined;
  #reason = "not probed yet";
  #timer: NodeJS.Timeout | undefined;
  /** Set while the watch runs. */
  #running: AbortController | undefined;
  #isProbing = false;
  /** Set while the target waits for its name's first address. */
  #waiting: { readonly unresolved: Unresolved; slowRounds: number } | undefined;

  constructor(target: TargetSettings, host: WatchHost) {
    const { interval, checkTimes } = host.settings;
    this.target = target;
    this.#host = host;
    this.#interval = new Interval(interval);
    this.#thresholds = new Thresholds(checkTimes, checkTimes, target.healthy);
    this.#healthy = target.healthy;
  }

  get state(): TargetState {
    const { host, port, marked } = this.target;
    const healthy = this.#healthy ?? false;
    return { host, port, healthy, marked, reason: this.#reason, intervalMs: this.#interval.ms };
  }

  start(): void {
    if (this.#running) return;
    this.#running = new AbortController();
    this.#host.pacer.add(this.#round);
  }

  stop(): void {
    this.#host.pacer.remove(this.#round);
    clearTimeout(this.#timer);
    this.#running?.abort();
    this.#running = undefined;
    this.#isProbing = false;
    this.#waiting = undefined;
  }

  get #url(): URL {
    const { protocol, checkPort, path } = this.#host.settings;
    // A management port often speaks plain HTTP beside a secure one.
    const scheme = (checkPort === undefined && this.target.protocol) || protocol;
    return new URL(`${scheme}://${hostAndPort(this.target.host, checkPort ?? this.target.port)}${path}`);
  }

  get #isFrozen(): boolean {
    return this.target.marked || !this.#host.isEnabled();
  }

  readonly #round = async (): Promise<void> => {
    const { signal } = this.#running as AbortController;
    // As in Nacos, the next round is booked now, so a result changes the gap after the next probe.
    this.#timer = setTimeout(() => this.#host.pacer.add(this.#round), this.#interval.ms);
    if (this.#isFrozen) return;
    if (this.#waiting) return this.#blameSlowLookup(this.#waiting);
    if (this.#isProbing) {
      this.#interval.adapt("busy");
      return;
    }
    this.#isProbing = true;
    const outcome = await probe(this.#url, this.#host.settings, signal);
    if (signal.aborted) return;
    this.#isProbing = false;
    if (outcome instanceof Unresolved) void this.#waitForName(outcome, signal);
    else if (!this.#isFrozen) this.#record(outcome);
  };

  async #waitForName(unresolved: Unresolved, stopped: AbortSignal): Promise<void> {
    const { known } = unresolved;
    this.#waiting = { unresolved, slowRounds: 0 };
    await known.pending?.done;
    if (stopped.aborted) return;
    this.#waiting = undefined;
    if (known.addresses) {
      clearTimeout(this.#timer);
      this.#host.pacer.add(this.#round);
    } else if (known.last?.error && !this.#isFrozen) {
      this.#record(outcomeOfError(known.last.error));
    }
  }

  /** Time behind other names never counts. The target's own lookup fails it after `checkTimes` rounds. */
  #blameSlowLookup(waiting: { readonly unresolved: Unresolved; slowRounds: number }): void {
    const { timeoutMs, checkTimes } = this.#host.settings;
    const { known, message } = waiting.unresolved;
    const runningMs = performance.now() - (known.pending?.startedAt ?? Infinity);
    if (runningMs > timeoutMs && ++waiting.slowRounds >= checkTimes)
      this.#record({ kind: "down", reason: message, elapsedMs: runningMs });
  }

  #record({ kind, reason, elapsedMs }: Outcome): void {
    this.#reason = reason;
    if (kind === "local") return;
    this.#interval.adapt(kind, elapsedMs);
    const previous = this.#healthy;
    this.#healthy = this.#thresholds.record(kind === "ok", kind === "down");
    if (this.#healthy !== previous) this.#host.changed({ ...this.state, previous });
  }
}

const float = Math.fround;

/** Nacos's adaptive interval: a quick target is probed often, and a troubled one is left in peace. */
class Interval {
  readonly #bounds: IntervalBounds;
  ms: number;

  constructor(bounds: IntervalBounds) {
    this.#bounds = bounds;
    // Nacos's first interval: 2 to 7 s, mostly at the low end. It also spreads the targets out.
    this.ms = this.#clamp(2000 + Math.random() * Math.random() * 5000);
  }

  adapt(kind: Exclude<Kind, "local">, elapsedMs = 0): void {
    const { maxMs } = this.#bounds;
    const sampleMs = { ok: Math.trunc(elapsedMs), busy: 2 * this.ms, error: maxMs, down: maxMs }[kind];
    // In 32-bit floats, as in Java, to give the same values to the millisecond.
    const factor = float(this.#bounds.factor);
    this.ms = this.#clamp(float(float(factor * this.ms) + float(float(1 - factor) * sampleMs)));
  }

  #clamp(ms: number): number {
    return Math.min(Math.max(Math.trunc(ms), this.#bounds.minMs), this.#bounds.maxMs);
  }
}

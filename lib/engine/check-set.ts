import { Events } from "../support/events.js";
import type { Log } from "../support/log.js";
import { sortByUtf8 } from "../support/sort.js";
import { Check } from "./check.js";
import type { Definition } from "./definition.js";
import { type RunOptions, run } from "./run.js";
import { Tally } from "./tally.js";
import type { CheckResult, HandlerEvents, Report, State, Status } from "./types.js";

export interface CheckSetSettings {
  readonly name: string;
  readonly timeoutMs: number;
  readonly log: Log;
  /** A check that has passed once is never called again. */
  readonly passesForGood?: boolean;
  /** May throw, to refuse a check that is about to be added. */
  readonly admit?: (name: string, definition: Definition) => void;
  /** While this gives true, changes are not logged. */
  readonly isQuiet?: () => boolean;
}

/** As in controller-runtime, an endpoint with no checks answers as if it had this one. */
const DEFAULT_PING: CheckResult = { name: "ping", status: "pass" };

/** The checks of one endpoint. */
export class CheckSet {
  readonly settings: CheckSetSettings;
  readonly events: Events<HandlerEvents>;

  readonly #checks = new Map<string, Check>();
  #sorted: readonly Check[] | undefined;
  readonly #tally = new Tally();
  #announcedStatus: Status | undefined;
  /** The checks that `force` has failed, by name. */
  readonly #forced = new Map<string, State>();
  /** A function for each root probe that waits for I/O, which ends it if a forced check has decided it. */
  readonly #slowProbes = new Set<() => void>();

  constructor(settings: CheckSetSettings) {
    this.settings = settings;
    this.events = new Events(["change", "status", "call", "add", "remove"], settings.log);
  }

  get size(): number {
    return this.#checks.size;
  }

  /** `add` and `remove` replace this list and never change it, so a run in flight keeps its own. */
  get sorted(): readonly Check[] {
    this.#sorted ??= sortByUtf8(this.#checks.values(), (check) => check.name);
    return this.#sorted;
  }

  get(name: string): Check | undefined {
    return this.#checks.get(name);
  }

  answersFor(name: string): boolean {
    return this.size === 0 ? name === DEFAULT_PING.name : this.#checks.has(name);
  }

  add(name: string, definition: Definition): void {
    if (this.#checks.has(name)) {
      throw new Error(
        `${this.settings.name} already has a check named ${JSON.stringify(name)}; choose another name`,
      );
    }
    this.settings.admit?.(name, definition);
    this.#checks.set(name, new Check(name, definition, this));
    this.#sorted = undefined;
    this.#tally.count(undefined, 1);
    this.events.emit("add", { name });
  }

  remove(name: string): boolean {
    const check = this.#checks.get(name);
    if (!check) return false;
    check.stopBackground();
    this.#checks.delete(name);
    this.#forced.delete(name);
    this.#sorted = undefined;
    this.#tally.count(check.state?.status, -1);
    this.events.emit("remove", { name });
    if (check.state || this.size > 0) this.#announceStatus();
    return true;
  }

  close(): void {
    for (const check of this.#checks.values()) check.stopBackground();
  }

  /**
   * Fails a check at once and until it is removed; its checker must fail from now on too. Probes
   * then have no reason to wait for the other checks, so even those in flight are answered.
   */
  force(name: string, error: Error): void {
    const check = this.#checks.get(name);
    if (!check) return;
    this.#forced.set(name, { name, status: "fail", error });
    check.fail(error);
    for (const endIfDecided of this.#slowProbes) endIfDecided();
  }

  runAll(options: RunOptions): Promise<Report> {
    if (this.size === 0) {
      this.#announceStatus();
      return Promise.resolve({ status: "pass", checks: [DEFAULT_PING] });
    }
    return new Promise((resolve) => {
      let endIfDecided: (() => void) | undefined;
      const done = (results: CheckResult[]) => {
        if (endIfDecided) this.#slowProbes.delete(endIfDecided);
        const checks = this.#forced.size > 0 ? withForced(results, this.#forcedIn(options)) : results;
        resolve({ status: worstOf(checks), checks });
      };
      run(this.sorted, this.#timedForListeners(options), done, (cutShort) => {
        endIfDecided = () => this.#forcedIn(options).length > 0 && cutShort();
        this.#slowProbes.add(endIfDecided);
        endIfDecided();
      });
    });
  }

  /** Gives undefined if there is no such check. */
  async runOne(name: string, options: RunOptions): Promise<CheckResult | undefined> {
    const check = this.#checks.get(name);
    if (!check) return this.answersFor(name) ? DEFAULT_PING : undefined;
    return new Promise((resolve) =>
      run([check], this.#timedForListeners(options), ([result]) => resolve(result)),
    );
  }

  snapshot(): Report {
    return {
      status: this.#tally.status() ?? "fail",
      checks: this.sorted.flatMap(({ state }) => state ?? []),
    };
  }

  // Each Check reports to the three methods below.

  called(check: Check, passed: boolean, durationMs: number): void {
    if (this.#holds(check)) this.events.emit("call", { name: check.name, passed, durationMs });
  }

  changed(check: Check, { name, status, error }: State, previous: Status | undefined): void {
    if (!this.#holds(check)) return;
    this.#tally.count(previous, -1);
    this.#tally.count(status, 1);
    // Whoever forces a failure logs the reason itself.
    if (!this.#forced.has(name) && !this.settings.isQuiet?.())
      this.settings.log.change("health check", this.#logFields(check), error, previous === undefined);
    this.events.emit("change", { name, status, previous, ...(error && { error }) });
    this.#announceStatus();
  }

  passedByMistake(check: Check): void {
    this.settings.log.warn(
      this.#logFields(check),
      "health check passed, though its result looks like a failure; to fail it, throw, or return false or verdict.fail(message)",
    );
  }

  /** False once the check is removed, though a call of it may still be out. */
  #holds(check: Check): boolean {
    return this.#checks.get(check.name) === check;
  }

  #logFields({ name }: Check): object {
    return { endpoint: this.settings.name, check: name };
  }

  #timedForListeners(options: RunOptions): RunOptions {
    return this.events.hasListener("call") ? { ...options, timed: true } : options;
  }

  #forcedIn({ exclude }: RunOptions): State[] {
    return [...this.#forced.values()].filter(({ name }) => !exclude?.has(name));
  }

  #announceStatus(): void {
    const [status, previous] = [this.#tally.status(), this.#announcedStatus];
    if (!status || status === previous) return;
    this.#announcedStatus = status;
    this.events.emit("status", { status, previous });
  }
}

/** A run that began before a check was forced has it as passing, or does not have it at all. */
function withForced(results: readonly CheckResult[], forced: readonly State[]): CheckResult[] {
  const byName = new Map(results.map((result) => [result.name, result]));
  for (const state of forced) if (byName.get(state.name)?.status !== "fail") byName.set(state.name, state);
  return sortByUtf8(byName.values(), ({ name }) => name);
}

function worstOf(results: readonly CheckResult[]): Status {
  let worst: Status = "pass";
  for (const { status } of results) {
    if (status === "fail") return status;
    if (status === "warn") worst = status;
  }
  return worst;
}

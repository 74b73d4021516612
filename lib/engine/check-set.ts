import type { IncomingMessage } from "node:http";
import { describeError, messageOf } from "../log/errors.js";
import type { Log } from "../log/log.js";
import { Events } from "../support/events.js";
import { sortByUtf8, withoutNumbers } from "../support/text.js";
import { Call } from "./call.js";
import { Check } from "./check.js";
import type { Definition } from "./definition.js";
import type { CheckResult, HandlerEvents, Report, State, Status } from "./types.js";
import type { Verdict } from "./verdict.js";

export interface CheckSetSettings {
  readonly name: string;
  readonly timeoutMs: number;
  readonly log: Log;
}

/** What the checks of a probe of `createHealth` do besides answering. */
export interface Role {
  /** A check that has passed once is never called again. */
  readonly passesForGood?: boolean;
  /** Throws for a name that users may neither add nor remove. */
  readonly guardName?: (name: string) => void;
  /** While this gives true, changes are not logged. */
  readonly isQuiet?: () => boolean;
  /** A check began to fail, or fails in a new way. With no error, it no longer fails. */
  readonly onFailure?: (check: { readonly name: string }, error: Error | undefined) => void;
  /** A run of all the checks has its answer. */
  readonly onReport?: (report: Report, options: RunOptions) => void;
}

export interface RunOptions {
  readonly exclude?: ReadonlySet<string> | undefined;
  readonly req?: IncomingMessage | undefined;
  readonly userAgent?: string | undefined;
  /** Whether the question has come from outside, and not from the process's own code. */
  readonly isProbe?: boolean;
}

/** A check, and what the listeners and the log have been told of it. */
interface Entry {
  readonly check: Check;
  told?: Status;
  /** While it fails or is degraded. The times are readings of `performance.now()`. */
  outage?: { readonly since: number; error: Error; toldAt: number; quietUntil: number } | undefined;
}

const REMIND_EVERY_MS = 600_000;
// The first change of error in an outage is told at once, and later ones this far apart.
const NEW_ERROR_EVERY_MS = 60_000;

/** As in controller-runtime, an endpoint with no checks answers as if it had this one. */
const DEFAULT_PING: CheckResult = { name: "ping", status: "pass" };

/** The checks of one endpoint. */
export class CheckSet {
  settings: CheckSetSettings;
  readonly events: Events<HandlerEvents>;
  /** Empty, unless this is a group of a `createHealth`. */
  role: Role = {};

  readonly #entries = new Map<string, Entry>();
  #sorted: readonly Check[] | undefined;
  #awaitingFirstResult = 0;
  /** Once each check has had a result, a check that is added later does not make the status unknown again. */
  #wasComplete = false;
  #toldStatus: Status | undefined;
  /** For each run of readiness that is waiting, a function that ends it if a pause or a drain has decided its answer. */
  readonly #waitingRuns = new Set<() => void>();

  constructor(settings: CheckSetSettings) {
    this.settings = settings;
    const log = { error: (fields: object, message: string) => this.settings.log.error(fields, message) };
    this.events = new Events(["change", "status", "call", "add", "remove"], log);
  }

  /** The role also hears of the checks that are failing already. */
  takeRole(role: Role): void {
    this.role = role;
    for (const check of this.sorted)
      if (check.state?.status === "fail") role.onFailure?.(check, check.state.error);
  }

  get size(): number {
    return this.#entries.size;
  }

  /** `add` and `remove` replace this list and never change it, so a run in flight keeps its own. */
  get sorted(): readonly Check[] {
    this.#sorted ??= sortByUtf8(
      Array.from(this.#entries.values(), ({ check }) => check),
      ({ name }) => name,
    );
    return this.#sorted;
  }

  get(name: string): Check | undefined {
    return this.#entries.get(name)?.check;
  }

  answersFor(name: string): boolean {
    return this.size === 0 ? name === DEFAULT_PING.name : this.#entries.has(name);
  }

  add(name: string, definition: Definition): void {
    if (this.#entries.has(name)) {
      throw new Error(
        `${this.settings.name} already has a check named ${JSON.stringify(name)}; choose another name`,
      );
    }
    const onResult = (verdict: Verdict, durationMs?: number) => this.#tell(entry, verdict, durationMs);
    const entry: Entry = { check: new Check(name, definition, this, onResult) };
    this.#entries.set(name, entry);
    this.#sorted = undefined;
    this.#awaitingFirstResult++;
    this.events.emit("add", { name });
  }

  remove(name: string): boolean {
    const entry = this.#entries.get(name);
    if (!entry) return false;
    entry.check.stopBackground();
    // One that is replaced at once still answers the probes that wait for it, which would otherwise pass without either.
    queueMicrotask(() => this.#entries.has(name) || entry.check.releaseWaiters());
    this.#entries.delete(name);
    this.#sorted = undefined;
    if (!entry.told) this.#awaitingFirstResult--;
    this.role.onFailure?.(entry.check, undefined);
    this.events.emit("remove", { name });
    if (entry.told || this.size > 0) this.#tellStatus();
    return true;
  }

  close(): void {
    for (const { check } of this.#entries.values()) check.stopBackground();
  }

  /** The lifecycle that this check reads has moved. Probes in flight may now have no reason to wait. */
  lifecycleChanged(name: string): void {
    const entry = this.#entries.get(name);
    if (entry) this.#tell(entry);
    for (const endIfDecided of this.#waitingRuns) endIfDecided();
  }

  runAll(options: RunOptions): Promise<Report> {
    const { exclude, req } = options;
    if (this.size === 0) this.#tellStatus();
    const asked = this.sorted;
    return new Promise((resolve) => {
      let isOver = false;
      const end = () => {
        if (isOver) return;
        isOver = true;
        this.#waitingRuns.delete(endIfDecided);
        const report = this.#report(asked, exclude);
        this.role.onReport?.(report, options);
        resolve(report);
      };
      const isDecided = () =>
        this.sorted.some(({ name, definition }) => definition.lifecycleError?.() && !exclude?.has(name));
      const endIfDecided = () => isDecided() && end();
      askAll(exclude ? asked.filter(({ name }) => !exclude.has(name)) : asked, req, end);
      // Only readiness has a lifecycle.
      if (isOver || !this.role.onReport) return;
      this.#waitingRuns.add(endIfDecided);
      // After the microtasks, so that the checks which do no I/O have their say.
      if (isDecided()) queueMicrotask(() => process.nextTick(endIfDecided));
    });
  }

  /** Gives undefined if there is no such check, or if it is removed meanwhile. */
  async runOne(name: string, req: IncomingMessage | undefined): Promise<CheckResult | undefined> {
    const check = this.get(name);
    if (!check) return this.answersFor(name) ? DEFAULT_PING : undefined;
    return new Promise((resolve) => askAll([check], req, () => resolve(this.get(name) && check.result)));
  }

  snapshot(): Report {
    return { status: this.#status() ?? "fail", checks: this.sorted.flatMap(({ state }) => state ?? []) };
  }

  /** Reads each state now, and not as this run's own call left it: a quicker run may have brought newer results. */
  #report(asked: readonly Check[], exclude: RunOptions["exclude"]): Report {
    // Checks that were added or removed since the run began are left out, but a pause shows as it stands now.
    const asAsked = (now: Check) =>
      now.definition.lifecycleError ? now : (asked.find(({ name }) => name === now.name) ?? []);
    const shown = asked === this.sorted ? asked : this.sorted.flatMap(asAsked);
    const checks = shown.map((check) =>
      exclude?.has(check.name) ? ({ name: check.name, status: "excluded" } as const) : check.result,
    );
    return {
      status: worstOf(checks, (result) => result),
      checks: checks.length > 0 ? checks : [DEFAULT_PING],
    };
  }

  /** Undefined until each check has had a result. */
  #status(): Status | undefined {
    this.#wasComplete ||= this.#awaitingFirstResult === 0;
    return this.#wasComplete ? worstOf(this.#entries.values(), ({ check }) => check.state) : undefined;
  }

  #tell(entry: Entry, verdict?: Verdict, durationMs?: number): void {
    const { name, state } = entry.check;
    // A call can end after its check was removed, and a listener may remove it too.
    const isListed = () => this.#entries.get(name) === entry;
    if (!state) return;
    if (state.status !== entry.told && isListed()) this.#tellChange(entry, state);
    else if (state.error && isListed()) this.#tellOfOutage(entry, state, state.error);
    if (durationMs !== undefined && this.events.hasListener("call") && isListed())
      this.events.emit("call", { name, passed: verdict?.status !== "fail", durationMs });
  }

  #tellChange(entry: Entry, state: State): void {
    const { name, status, error } = state;
    const [previous, now] = [entry.told, performance.now()];
    if (!previous) this.#awaitingFirstResult--;
    entry.told = status;
    entry.outage = error && { since: now, error, toldAt: now, quietUntil: 0 };
    if (error) this.#log(entry, state, status === "warn" ? "health check degraded" : "health check failed");
    else if (previous) this.#log(entry, state, "health check recovered");
    this.role.onFailure?.(entry.check, status === "fail" ? error : undefined);
    this.events.emit("change", { name, status, previous, ...(error && { error }) });
    if (status !== this.#toldStatus) this.#tellStatus();
  }

  /** An outage is logged again when its error changes, and from time to time, since its first line may be long gone. */
  #tellOfOutage(entry: Entry, state: State, error: Error): void {
    const [{ outage }, now] = [entry, performance.now()];
    if (!outage) return;
    const isNewError = now >= outage.quietUntil && differ(error, outage.error);
    if (!isNewError && now < outage.toldAt + REMIND_EVERY_MS) return;
    outage.toldAt = now;
    if (isNewError) Object.assign(outage, { error, quietUntil: now + NEW_ERROR_EVERY_MS });
    const lasts = state.status === "warn" ? "health check is still degraded" : "health check still fails";
    const forMs = Math.round(now - outage.since);
    this.#log(entry, state, isNewError ? `${lasts}, now with another error` : lasts, { forMs });
    if (isNewError && state.status === "fail") this.role.onFailure?.(entry.check, error);
  }

  #log({ check }: Entry, { error, details }: State, message: string, more?: object): void {
    // A pause and a drain log themselves.
    if (check.definition.lifecycleError || this.role.isQuiet?.()) return;
    const { log, name: endpoint } = this.settings;
    const fields = { endpoint, check: check.name, ...more, ...(details !== undefined && { details }) };
    if (error) log.warn({ ...fields, err: error }, message);
    else log.info(fields, message);
  }

  #tellStatus(): void {
    const status = this.#status();
    const previous = this.#toldStatus;
    if (!status || status === previous) return;
    this.#toldStatus = status;
    this.events.emit("status", { status, previous });
  }
}

/** Asks the checks side by side, and calls `done` once their states are fresh. */
function askAll(checks: readonly Check[], req: IncomingMessage | undefined, done: () => void): void {
  const started: Call[] = [];
  let awaited = 0;
  const heardOne = () => --awaited === 0 && done();
  for (const check of checks) if (check.ask(req, heardOne, started)) awaited++;
  Call.startDeadlines(started);
  if (awaited === 0) done();
}

/** Counts, times and ids make no difference. Masking is slow, and most outages repeat one message. */
function differ(one: Error, other: Error): boolean {
  if (one === other || messageOf(one) === messageOf(other)) return false;
  return withoutNumbers(describeError(one)) !== withoutNumbers(describeError(other));
}

function worstOf<T>(items: Iterable<T>, resultOf: (item: T) => CheckResult | undefined): Status {
  let worst: Status = "pass";
  for (const item of items) {
    const status = resultOf(item)?.status;
    if (status === "fail") return status;
    if (status === "warn") worst = status;
  }
  return worst;
}

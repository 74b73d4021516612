import type { IncomingMessage } from "node:http";
import { ErrorChanges } from "../support/errors.js";
import { Events } from "../support/events.js";
import type { Log } from "../support/log.js";
import { sortByUtf8 } from "../support/text.js";
import { Check } from "./check.js";
import type { Definition } from "./definition.js";
import type { CheckResult, HandlerEvents, Report, Status } from "./types.js";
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
  readonly onReport?: (report: Report, userAgent: string | undefined) => void;
}

export interface RunOptions {
  readonly exclude?: ReadonlySet<string> | undefined;
  readonly req?: IncomingMessage | undefined;
  readonly userAgent?: string | undefined;
  /** Whether the results should hold durations. */
  readonly timed: boolean;
}

/** A check, and what the listeners and the log have been told of it. */
interface Entry {
  readonly check: Check;
  told?: Status;
  errors?: ErrorChanges | undefined;
}

/** As in controller-runtime, an endpoint with no checks answers as if it had this one. */
const DEFAULT_PING: CheckResult = { name: "ping", status: "pass" };
const resolved = Promise.resolve();

/** The checks of one endpoint. */
export class CheckSet {
  readonly settings: CheckSetSettings;
  readonly events: Events<HandlerEvents>;
  /** It must be set before a check is added. */
  role: Role = {};

  readonly #entries = new Map<string, Entry>();
  #sorted: readonly Check[] | undefined;
  #awaitingFirstResult = 0;
  /** Once each check has had a result, a check that is added later does not make the status unknown again. */
  #wasComplete = false;
  #toldStatus: Status | undefined;
  /** A function for each run that waits for I/O, which ends it if the lifecycle has decided its answer. */
  readonly #slowRuns = new Set<() => void>();

  constructor(settings: CheckSetSettings) {
    this.settings = settings;
    this.events = new Events(["change", "status", "call", "add", "remove"], settings.log);
  }

  get size(): number {
    return this.#entries.size;
  }

  /** `add` and `remove` replace this list and never change it, so a run in flight keeps its own. */
  get sorted(): readonly Check[] {
    this.#sorted ??= byName(Array.from(this.#entries.values(), ({ check }) => check));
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
    const onNews = (verdict: Verdict, durationMs?: number) => this.#tell(entry, verdict, durationMs);
    const entry: Entry = { check: new Check(name, definition, { ...this.settings, ...this.role }, onNews) };
    this.#entries.set(name, entry);
    this.#sorted = undefined;
    this.#awaitingFirstResult++;
    this.events.emit("add", { name });
  }

  remove(name: string): boolean {
    const entry = this.#entries.get(name);
    if (!entry) return false;
    entry.check.stopBackground();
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
    for (const endIfRefused of this.#slowRuns) endIfRefused();
  }

  runAll(options: RunOptions): Promise<Report> {
    if (this.size === 0) this.#tellStatus();
    const { sorted } = this;
    return new Promise((resolve) =>
      this.#ask(sorted, options, true, () => {
        const report = this.#report(sorted, options.exclude);
        this.role.onReport?.(report, options.userAgent);
        resolve(report);
      }),
    );
  }

  /** Gives undefined if there is no such check. */
  async runOne(name: string, options: RunOptions): Promise<CheckResult | undefined> {
    const check = this.get(name);
    if (!check) return this.answersFor(name) ? DEFAULT_PING : undefined;
    return new Promise((resolve) => this.#ask([check], options, false, () => resolve(check.result)));
  }

  snapshot(): Report {
    return { status: this.#status() ?? "fail", checks: this.sorted.flatMap(({ state }) => state ?? []) };
  }

  /** Asks the checks side by side, and calls `done` once their states are fresh. */
  #ask(checks: readonly Check[], options: RunOptions, isWhole: boolean, done: () => void): void {
    const { exclude, req } = options;
    const timed = options.timed || this.events.hasListener("call");
    let callsOut = 0;
    let endIfRefused: (() => void) | undefined;
    const end = () => {
      callsOut = 0;
      if (endIfRefused) this.#slowRuns.delete(endIfRefused);
      done();
    };
    const callEnded = () => --callsOut === 0 && end();
    for (const check of checks) if (!exclude?.has(check.name) && check.ask(req, timed, callEnded)) callsOut++;

    const waitForIo = () => {
      for (const check of checks) check.startDeadline();
      if (!isWhole || callsOut <= 0) return;
      const refuses = ({ name, definition }: Check) => definition.refusal?.() && !exclude?.has(name);
      endIfRefused = () => this.sorted.some(refuses) && end();
      this.#slowRuns.add(endIfRefused);
      endIfRefused();
    };
    // Most checks settle within the microtasks. Wait for those, so that only slow ones need a timer.
    if (callsOut > 0) void resolved.then(() => callsOut > 0 && process.nextTick(waitForIo));
    else done();
  }

  /** Reads each state now, and not as this run's own call left it: a quicker run may have brought newer results. */
  #report(asked: readonly Check[], exclude: RunOptions["exclude"]): Report {
    const shown = asked === this.#sorted ? asked : withLifecycleOf(this.sorted, asked);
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
    const { name, state, definition } = entry.check;
    // A call can end after its check was removed.
    if (!state || this.#entries.get(name) !== entry) return;
    const { status, error } = state;
    const { log, name: endpoint } = this.settings;
    const { isQuiet, onFailure } = this.role;
    const previous = entry.told;
    const fields = { endpoint, check: name };
    // A pause and a drain log themselves.
    const isLogged = !definition.refusal && !isQuiet?.();

    if (status !== previous) {
      if (!previous) this.#awaitingFirstResult--;
      entry.told = status;
      entry.errors = error && new ErrorChanges(error);
      if (isLogged && status === "warn") log.warn({ ...fields, err: error }, "health check degraded");
      else if (isLogged) log.change("health check", fields, error, previous === undefined);
      onFailure?.(entry.check, status === "fail" ? error : undefined);
      this.events.emit("change", { name, status, previous, ...(error && { error }) });
      if (status !== this.#toldStatus) this.#tellStatus();
    } else if (error && entry.errors?.isNews(error)) {
      const lasts = status === "warn" ? "health check is still degraded" : "health check still fails";
      if (isLogged) log.warn({ ...fields, err: error }, `${lasts}, now with another error`);
      if (status === "fail") onFailure?.(entry.check, error);
    }
    if (durationMs !== undefined && this.#entries.get(name) === entry)
      this.events.emit("call", { name, passed: verdict?.status === "pass", durationMs });
  }

  #tellStatus(): void {
    const status = this.#status();
    const previous = this.#toldStatus;
    if (!status || status === previous) return;
    this.#toldStatus = status;
    this.events.emit("status", { status, previous });
  }
}

const byName = (checks: Iterable<Check>) => sortByUtf8(checks, ({ name }) => name);

/** A run shows the checks that it began with, but a pause as it stands now. */
function withLifecycleOf(current: readonly Check[], asked: readonly Check[]): Check[] {
  const own = asked.filter(({ definition }) => !definition.refusal);
  const lifecycle = current.filter(({ definition }) => definition.refusal);
  return byName(new Map([...own, ...lifecycle].map((check) => [check.name, check])).values());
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

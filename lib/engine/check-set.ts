import { guarded } from "../support/errors.js";
import { ChangeListeners } from "../support/events.js";
import type { Log } from "../support/log.js";
import { sortByUtf8 } from "../support/sort.js";
import { Runner, type RunnerHost, type State } from "./check.js";
import type { Definition } from "./definition.js";
import { Run, type RunHost, type RunRequest } from "./run.js";
import type { CheckChange, CheckResult, Report, Status } from "./types.js";

/** What the other parts of this package can watch. */
export interface CheckObserver {
  added?(name: string): void;
  removed?(name: string): void;
  /** Set `isMetered` to hear of every call. */
  called?(name: string, passed: boolean, durationMs: number): void;
}

const DEFAULT_PING = "ping";

/** The checks of one endpoint. */
export class CheckSet implements RunnerHost, RunHost {
  readonly name: string;
  readonly timeoutMs: number;
  readonly listeners: ChangeListeners<CheckChange>;
  readonly observers: CheckObserver[] = [];
  stopsOncePassed = false;
  isMetered = false;

  readonly #log: Log;
  readonly #runners = new Map<string, Runner>();
  readonly #slowRuns = new Set<Run>();
  #sorted: readonly Runner[] | undefined;
  #drainFailure: CheckResult | undefined;

  constructor(name: string, timeoutMs: number, log: Log) {
    this.name = name;
    this.timeoutMs = timeoutMs;
    this.listeners = new ChangeListeners(log);
    this.#log = log;
  }

  /** A sorted snapshot, which `add` and `remove` replace and never change. */
  get runners(): readonly Runner[] {
    this.#sorted ??= sortByUtf8(this.#runners.values(), (runner) => runner.name);
    return this.#sorted;
  }

  has(name: string): boolean {
    return this.#runners.has(name);
  }

  add(name: string, definition: Definition): void {
    if (this.has(name)) {
      throw new Error(`${this.name} already has a check named ${JSON.stringify(name)}; choose another name`);
    }
    this.#runners.set(name, new Runner(name, definition, this));
    this.#sorted = undefined;
    for (const observer of this.observers) observer.added?.(name);
  }

  remove(name: string): boolean {
    this.#runners.get(name)?.stopBackground();
    if (!this.#runners.delete(name)) return false;
    this.#sorted = undefined;
    for (const observer of this.observers) observer.removed?.(name);
    return true;
  }

  close(): void {
    for (const runner of this.#runners.values()) runner.stopBackground();
  }

  runAll(request: RunRequest): void {
    if (this.#runners.size === 0) request.done(defaultReport());
    else new Run(this.runners, request, this).start();
  }

  /** Returns false, and never calls `done`, if there is no such check. */
  runOne(name: string, request: RunRequest): boolean {
    const runner = this.#runners.get(name);
    if (runner) new Run([runner], request, this).start();
    else if (this.#runners.size === 0 && name === DEFAULT_PING) request.done(defaultReport());
    else return false;
    return true;
  }

  /** The check `name` fails from now on, so no run that includes it has a reason to wait for the others. */
  drain(name: string, error: Error): void {
    this.#drainFailure = { name, status: "fail", error };
    for (const run of this.#slowRuns) run.cutShort(this.#drainFailure);
  }

  slowRunBegan(run: Run): void {
    this.#slowRuns.add(run);
    if (this.#drainFailure) run.cutShort(this.#drainFailure);
  }

  slowRunEnded(run: Run): void {
    this.#slowRuns.delete(run);
  }

  called(runner: Runner, passed: boolean, durationMs: number): void {
    for (const observer of this.observers) {
      if (this.#holds(runner)) guarded(() => observer.called?.(runner.name, passed, durationMs));
    }
  }

  changed(runner: Runner, { name, status, error }: State, previous: Status | undefined): void {
    if (!this.#holds(runner)) return;
    const fields = { endpoint: this.name, check: name };
    // The drain logs itself, and its hooks close what the other checks use.
    if (!this.#drainFailure) this.#log.change("health check", fields, error, previous === undefined);
    this.listeners.emit({ name, status, previous, ...(error && { error }) });
  }

  /** False once the check is removed, though a call of it may still be out. */
  #holds(runner: Runner): boolean {
    return this.#runners.get(runner.name) === runner;
  }
}

function defaultReport(): Report {
  return { status: "pass", checks: [{ name: DEFAULT_PING, status: "pass" }] };
}

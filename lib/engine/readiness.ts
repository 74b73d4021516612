import { describeError } from "../support/errors.js";
import { string } from "../support/options.js";
import { CheckSet, type CheckSetSettings } from "./check-set.js";
import { type Definition, define } from "./definition.js";

const SHUTDOWN = "shutdown";
const STARTUP = "startup";
const PAUSED = "paused";

/**
 * The readiness checks, with the three built-in ones by which a healthy instance takes no traffic:
 * `startup` until the start-up checks have passed, `paused`, and `shutdown`.
 */
export class Readiness {
  readonly checks: CheckSet;
  readonly startupChecks: CheckSet;

  readonly #log: CheckSetSettings["log"];
  readonly #builtIn = {
    [STARTUP]: define(STARTUP, () => this.#waitForStartup()),
    [PAUSED]: define(PAUSED, () => this.#pauseError),
    [SHUTDOWN]: define(SHUTDOWN, () => this.#shutdownError),
  };
  #pauseError: Error | undefined;
  #shutdownError: Error | undefined;

  constructor(settings: Pick<CheckSetSettings, "timeoutMs" | "log">) {
    this.#log = settings.log;
    this.checks = new CheckSet({
      ...settings,
      name: "readyz",
      admit: (name, definition) =>
        name === STARTUP && this.#refuseStartupClash(definition, this.startupChecks.size),
      // The drain logs itself, and its hooks close what the other checks use.
      isQuiet: () => this.#shutdownError !== undefined,
    });
    this.startupChecks = new CheckSet({
      ...settings,
      name: "startupz",
      passesForGood: true,
      admit: () => this.#refuseStartupClash(this.checks.get(STARTUP)?.definition, 1),
    });
    this.startupChecks.events.on("add", () => this.#followStartupChecks());
    this.startupChecks.events.on("remove", () => this.#followStartupChecks());
    this.checks.add(SHUTDOWN, this.#builtIn[SHUTDOWN]);
  }

  /** Throws if one of these names is kept for a built-in check. */
  static refuseReserved(checks: ReadonlyMap<string, unknown>, label: string): void {
    const reserved = [SHUTDOWN, STARTUP].find((name) => checks.has(name));
    if (reserved) throw new TypeError(`${label}: "${reserved}" is built in; choose another name`);
  }

  /** False for a user's own check, even under one of the three names. */
  isBuiltIn(name: string): boolean {
    const definition = this.checks.get(name)?.definition;
    return Object.values(this.#builtIn).some((each) => each === definition);
  }

  get isPaused(): boolean {
    return this.isBuiltIn(PAUSED);
  }

  pause(reason: string | undefined): void {
    if (reason !== undefined) string(reason, "pause(): the reason");
    if (!this.isPaused && this.checks.get(PAUSED))
      throw new Error(`pause() needs the name "${PAUSED}" for its own readiness check; rename yours`);
    const error = Object.assign(new Error(reason || "paused"), { code: "ERR_PAUSED" });
    this.#log.info({ reason: reason && describeError(reason) }, "readiness paused");
    this.#pauseError = error;
    if (!this.isPaused) this.checks.add(PAUSED, this.#builtIn[PAUSED]);
    this.checks.force(PAUSED, error);
  }

  resume(): void {
    if (!this.isPaused) return;
    this.#log.info({}, "readiness resumed");
    this.checks.remove(PAUSED);
  }

  shutDown(): void {
    this.#shutdownError = new Error("process is shutting down");
    this.checks.force(SHUTDOWN, this.#shutdownError);
  }

  /** Readiness runs the start-up checks itself, so that a service needs no start-up probe. */
  async #waitForStartup(): Promise<void> {
    const { checks } = await this.startupChecks.runAll({ exclude: undefined, req: undefined, timed: true });
    const waiting = checks.filter(({ status }) => status === "fail").map(({ name }) => name);
    if (waiting.length > 0) throw new Error(`waiting for ${waiting.join(", ")}`);
  }

  #followStartupChecks(): void {
    const isNeeded = this.startupChecks.size > 0;
    if (isNeeded === this.isBuiltIn(STARTUP)) return;
    if (isNeeded) this.checks.add(STARTUP, this.#builtIn[STARTUP]);
    else this.checks.remove(STARTUP);
  }

  #refuseStartupClash(named: Definition | undefined, startupCheckCount: number): void {
    if (!named || named === this.#builtIn[STARTUP] || startupCheckCount === 0) return;
    throw new Error(
      `start-up checks need the name "${STARTUP}" for their own readiness check; rename your readiness check`,
    );
  }
}

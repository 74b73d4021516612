import { describeError } from "../log/errors.js";
import { string } from "../support/options.js";
import { inOneLine } from "../support/text.js";
import type { CheckSet, CheckSetSettings } from "./check-set.js";
import { type Definition, define } from "./definition.js";
import type { Report } from "./types.js";

const SHUTDOWN = "shutdown";
const STARTUP = "startup";
const PAUSED = "paused";
// A balancer that asks less often would not see readiness fail before the delay ends.
const MAX_POLL_GAP_MS = 3500;

/** Whether this is the name of a built-in readiness check. */
export const isBuiltIn = (name: string): boolean => [SHUTDOWN, STARTUP, PAUSED].includes(name);

export function refuseBuiltIn(name: string, label: string): void {
  if (isBuiltIn(name))
    throw new TypeError(
      `${label}: "${name}" is built in, and cannot be added or removed; choose another name`,
    );
}

/**
 * Whether this instance should take traffic. It holds the lifecycle, and the readiness checks with the three
 * built-in ones: `startup` until the start-up checks have passed, and `paused` and `shutdown`, which show the lifecycle.
 */
export class Readiness {
  readonly checks: CheckSet;
  readonly startupChecks: CheckSet;
  /** Called when `isPaused` or `isFailing` may have changed. */
  onChange = (): void => {};

  readonly #log: CheckSetSettings["log"];
  readonly #lifecycle: { [PAUSED]?: Error | undefined; [SHUTDOWN]?: Error } = {};
  #isFailing = false;
  #kubeletHasAsked = false;
  #polledSince = 0;
  #polledAt = -Infinity;

  /** `checks` must hold none with a built-in name. */
  constructor(checks: CheckSet, startupChecks: CheckSet) {
    this.checks = checks;
    this.startupChecks = startupChecks;
    this.#log = checks.settings.log;
    checks.takeRole({
      guardName: (name) => refuseBuiltIn(name, "readiness"),
      // The drain logs itself, and its hooks close what the other checks use.
      isQuiet: () => this.#lifecycle[SHUTDOWN] !== undefined,
      onReport: (report, { userAgent, isProbe }) => {
        if (isProbe) this.#notePoll();
        this.#heard(report, isKubelet(userAgent));
      },
    });
    const followStartup = () =>
      this.#show(STARTUP, this.startupChecks.size > 0, () => define(STARTUP, () => this.#waitForStartup()));
    this.startupChecks.events.on("add", followStartup);
    this.startupChecks.events.on("remove", followStartup);
    followStartup();
    this.checks.add(SHUTDOWN, this.#showingLifecycle(SHUTDOWN));
  }

  get isPaused(): boolean {
    return this.#lifecycle[PAUSED] !== undefined;
  }

  /** Whether the last run that counts failed, and not only for a pause. */
  get isFailing(): boolean {
    return this.#isFailing;
  }

  /** Whether something has been probing steadily, as a balancer does. A test that polls for a moment does not count. */
  get isPolled(): boolean {
    return (
      performance.now() - this.#polledAt < MAX_POLL_GAP_MS &&
      this.#polledAt - this.#polledSince >= MAX_POLL_GAP_MS
    );
  }

  pause(reason: string | undefined): void {
    if (reason !== undefined) string(reason, "pause(): the reason");
    this.#log.info({ reason: reason && inOneLine(describeError(reason)) }, "readiness paused");
    this.#move(PAUSED, Object.assign(new Error(reason || "paused"), { code: "ERR_PAUSED" }));
  }

  resume(): void {
    if (!this.isPaused) return;
    this.#log.info({}, "readiness resumed");
    this.#move(PAUSED, undefined);
  }

  shutDown(): void {
    this.#move(SHUTDOWN, new Error("process is shutting down"));
  }

  #move(name: typeof PAUSED | typeof SHUTDOWN, error: Error | undefined): void {
    Object.assign(this.#lifecycle, { [name]: error });
    this.#show(PAUSED, this.isPaused, () => this.#showingLifecycle(PAUSED));
    this.checks.lifecycleChanged(name);
    this.onChange();
  }

  /** Adds or removes a built-in check. */
  #show(name: string, isShown: boolean, definition: () => Definition): void {
    if (!isShown) this.checks.remove(name);
    else if (!this.checks.get(name)) this.checks.add(name, definition());
  }

  #showingLifecycle(name: typeof PAUSED | typeof SHUTDOWN): Definition {
    const lifecycleError = () => this.#lifecycle[name];
    return { ...define(name, lifecycleError), lifecycleError };
  }

  #notePoll(): void {
    const now = performance.now();
    if (now - this.#polledAt >= MAX_POLL_GAP_MS) this.#polledSince = now;
    this.#polledAt = now;
  }

  /** The kubelet decides who gets traffic. Once it has asked, a dashboard with other excludes must not overrule it. */
  #heard({ status, checks }: Report, isFromKubelet: boolean): void {
    if (this.#kubeletHasAsked && !isFromKubelet) return;
    this.#kubeletHasAsked = isFromKubelet;
    const isFailing =
      status === "fail" &&
      checks.some(({ status, error }) => status === "fail" && error !== this.#lifecycle[PAUSED]);
    if (isFailing === this.#isFailing) return;
    this.#isFailing = isFailing;
    this.onChange();
  }

  /** Readiness runs the start-up checks itself, so that a service needs no start-up probe. */
  async #waitForStartup(): Promise<void> {
    const { checks } = await this.startupChecks.runAll({});
    const waiting = checks.filter(({ status }) => status === "fail").map(({ name }) => name);
    if (waiting.length > 0) throw new Error(`waiting for ${waiting.join(", ")}`);
  }
}

function isKubelet(userAgent: unknown): boolean {
  return typeof userAgent === "string" && userAgent.startsWith("kube-probe/");
}

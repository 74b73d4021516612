// Fits the times of a stop to a service. By default under Kubernetes: a delay of 5 s that callers can stretch to 15 s,
// the cut-off at 20 s (24 s if nothing runs after it), and the time-out at 25 s.
import { DELAY, type Environment, GRACE } from "../environment.js";
import { type Mode, type Options, PRELOAD } from "./options.js";
import {
  CLEAN_UP_SHARE,
  CLOUD_RUN_GRACE_MS,
  DEFAULT_TIMEOUT_MS,
  EXIT_SHARE,
  IDLE_GRACE_MS,
  LISTENERS_HEAD_START_MS,
  MAX_CLEAN_UP_MS,
  MAX_MARGIN_TO_SIGKILL_MS,
  OUTSIDE_POD_WAIT_MS,
  POLLED_DELAY_MS,
  USUAL_DELAY_MS,
  WAITING_SHARE,
} from "./times.js";

/** Each time counts from the start of the stop. */
export interface Plan {
  readonly mode: Mode;
  readonly drainDelayMs: number;
  readonly maxDrainDelayMs: number;
  readonly idleGraceMs: number;
  /** The end of the time that may go to waiting for others. */
  readonly waitingEndsMs: number;
  /** The start of the time that is kept for cleaning up. */
  readonly cleanUpFromMs: number;
  /** When connections are destroyed, to leave time for the hooks and the exit. */
  readonly cutOffMs: number;
  /** Nothing keeps the signal from the listeners beyond this. */
  readonly lastHoldMs: number;
  readonly timeoutMs: number;
  /** A handler that may be writing is waited for until then, though its caller has gone. */
  readonly awaitsWritersMs: number;
  /** Outside a pod and with no delay set, SIGKILL may be only 10 s away. */
  readonly mayBeKilledEarly: boolean;
  /** Someone at a terminal is waiting, so no event stream is waited for. */
  readonly isCtrlC: boolean;
  /** Whether we end a process at `timeoutMs` that its listeners have left running. Only code can ask for that. */
  readonly exitsAtTimeout: boolean;
  /** Whether `KUBE_HEALTHZ_DELAY` did not fit. */
  readonly isDelayShortened: boolean;
  /** For the log: "options", a variable, a platform, "Eureka", "probes" or "default". */
  readonly delayFrom: string;
  readonly timeoutFrom: string;
}

/** What a plan depends on, besides its options. */
export interface Circumstances {
  readonly environment: Environment;
  /** Whether a Eureka client has registered this instance. Its callers hear of a stop late, as a pod's do. */
  readonly isRegistered: boolean;
  /** Whether SIGTERM has come while readiness was being probed steadily, as a balancer does. */
  readonly isPolled: boolean;
  readonly isCtrlC: boolean;
}

/** Throws if the times do not fit together. Defaults always give way, so options that work on a laptop work in a pod. */
export function planOf(options: Options, mode: Mode, circumstances: Circumstances): Plan {
  const { graceMs, delayMs, platform } = circumstances.environment;
  const planWithin = (timeoutMs: number, from: string) => fit(options, mode, circumstances, timeoutMs, from);
  const accept = (plan: Plan) =>
    orRefuse(plan, options.drainDelayMs === undefined && plan.drainDelayMs === delayMs);
  if (options.timeoutMs !== undefined) return accept(planWithin(options.timeoutMs, "options"));

  const knownGraceMs = graceMs ?? (platform === "Cloud Run" ? CLOUD_RUN_GRACE_MS : undefined);
  if (knownGraceMs !== undefined) {
    const timeoutMs = Math.round(knownGraceMs - Math.min(knownGraceMs / 6, MAX_MARGIN_TO_SIGKILL_MS));
    const plan = planWithin(timeoutMs, graceMs === undefined ? "Cloud Run" : GRACE);
    const codeNeedsMore = Math.max(options.drainDelayMs ?? 0, options.maxDrainDelayMs ?? 0) >= plan.cutOffMs;
    if (!codeNeedsMore || timeoutMs >= DEFAULT_TIMEOUT_MS) return accept(plan);
  }
  return accept(planWithin(DEFAULT_TIMEOUT_MS, "default"));
}

/** The plan of a stop that several healths share: the longest delay, and the longest time-out. */
export function longestOf(plans: readonly Plan[]): Plan {
  const most = (pick: (plan: Plan) => number) => plans.reduce((a, b) => (pick(b) > pick(a) ? b : a));
  const { drainDelayMs, delayFrom } = most((plan) => plan.drainDelayMs);
  const { maxDrainDelayMs, cutOffMs: cutOffAfterDelayMs } = most((plan) => plan.maxDrainDelayMs);
  const longest = most((plan) => plan.timeoutMs);
  const cutOffMs = longest.timeoutMs - Math.max(...plans.map((plan) => plan.timeoutMs - plan.cutOffMs));
  return {
    ...longest,
    mode: most(({ mode }) => Number(mode.adopts)).mode,
    drainDelayMs,
    delayFrom,
    maxDrainDelayMs,
    idleGraceMs: most((plan) => plan.idleGraceMs).idleGraceMs,
    cutOffMs: cutOffMs > maxDrainDelayMs ? cutOffMs : cutOffAfterDelayMs,
    mayBeKilledEarly: plans.every(({ mayBeKilledEarly }) => mayBeKilledEarly),
  };
}

function fit(
  options: Options,
  mode: Mode,
  circumstances: Circumstances,
  timeoutMs: number,
  timeoutFrom: string,
): Plan {
  const { isInPod } = circumstances.environment;
  const usual = usualDelay(circumstances, timeoutMs);
  const waitingEndsMs = Math.floor(timeoutMs * WAITING_SHARE);
  const isDelayShortened = mode === PRELOAD && usual.ms >= timeoutMs;
  const wantedMs = options.drainDelayMs ?? (isDelayShortened ? waitingEndsMs : usual.ms);
  const isForProbes =
    usual.from === "probes" && (options.drainDelayMs ?? options.maxDrainDelayMs) === undefined;
  const longestMs = isForProbes
    ? Math.min(OUTSIDE_POD_WAIT_MS, timeoutMs * (1 - CLEAN_UP_SHARE))
    : waitingEndsMs;
  const maxDrainDelayMs =
    options.maxDrainDelayMs ??
    options.drainDelayMs ??
    (wantedMs > 0 ? Math.max(wantedMs, Math.floor(longestMs)) : 0);
  const drainDelayMs = options.drainDelayMs ?? Math.min(wantedMs, maxDrainDelayMs);
  const keeping = (share: number) =>
    timeoutMs - Math.min((timeoutMs - drainDelayMs) * share, MAX_CLEAN_UP_MS);
  const cutOffMs = keeping(options.onClose.length > 0 || mode.adopts ? CLEAN_UP_SHARE : EXIT_SHARE);
  return {
    mode,
    drainDelayMs,
    maxDrainDelayMs,
    idleGraceMs: options.idleGraceMs ?? (drainDelayMs > 0 && !isForProbes ? IDLE_GRACE_MS : 0),
    waitingEndsMs,
    cleanUpFromMs: keeping(CLEAN_UP_SHARE),
    cutOffMs,
    lastHoldMs: Math.min(cutOffMs, timeoutMs - LISTENERS_HEAD_START_MS),
    timeoutMs,
    awaitsWritersMs: isInPod || timeoutFrom !== "default" ? cutOffMs : OUTSIDE_POD_WAIT_MS,
    mayBeKilledEarly: (drainDelayMs === 0 || isForProbes) && !isInPod,
    isCtrlC: circumstances.isCtrlC,
    exitsAtTimeout: options.timeoutMs !== undefined,
    isDelayShortened,
    delayFrom: drainDelayMs === wantedMs && options.drainDelayMs === undefined ? usual.from : "options",
    timeoutFrom,
  };
}

function usualDelay({ environment, isRegistered, isPolled }: Circumstances, timeoutMs: number) {
  const { delayMs, platform = "default" } = environment;
  if (delayMs !== undefined) return { ms: delayMs, from: DELAY };
  const ms = Math.min(USUAL_DELAY_MS, timeoutMs / 2);
  if (platform === "Kubernetes") return { ms, from: platform };
  if (isRegistered) return { ms, from: "Eureka" };
  // Knative and Cloud Run stop sending before they signal.
  if (isPolled && platform === "default") return { ms: Math.min(ms, POLLED_DELAY_MS), from: "probes" };
  return { ms: 0, from: platform };
}

function orRefuse(plan: Plan, isDelayFromVariable: boolean): Plan {
  const { mode, drainDelayMs, maxDrainDelayMs, cutOffMs, timeoutMs } = plan;
  const refuse = (problem: string) => {
    throw new TypeError(`${mode.name} options.${problem}`);
  };
  if (drainDelayMs >= timeoutMs && isDelayFromVariable) {
    throw new TypeError(
      `${DELAY} (${drainDelayMs} ms) must be less than the timeoutMs of ${mode.name} (${timeoutMs}), which includes it; shorten it, or raise ${GRACE}`,
    );
  }
  if (drainDelayMs >= timeoutMs)
    refuse(`drainDelayMs (${drainDelayMs}) must be less than timeoutMs (${timeoutMs}), which includes it`);
  if (maxDrainDelayMs < drainDelayMs)
    refuse(`maxDrainDelayMs (${maxDrainDelayMs}) must be at least drainDelayMs (${drainDelayMs})`);
  if (maxDrainDelayMs >= cutOffMs)
    refuse(
      `maxDrainDelayMs (${maxDrainDelayMs}) must be before the cut-off, at ${cutOffMs}; raise timeoutMs`,
    );
  return plan;
}

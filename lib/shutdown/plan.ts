// The times of a stop. By default under Kubernetes: a delay of 5 s that callers can stretch to 15 s, the cut-off
// at 20 s (24 s if nothing runs after it), and the time-out at 25 s.
import { DELAY, type Environment, GRACE } from "../support/environment.js";
import type { Options } from "./options.js";
import { FLAG, type WayIn } from "./ways-in.js";

const DEFAULT_TIMEOUT_MS = 25_000;
const CLOUD_RUN_GRACE_MS = 10_000;
const MAX_MARGIN_TO_SIGKILL_MS = 5000;
const USUAL_DELAY_MS = 5000;
const MAX_DELAY_SHARE = 3 / 5;
const MAX_RESERVE_MS = 5000;

/** Each time counts from the start of the stop. */
export interface Plan {
  readonly way: WayIn;
  readonly drainDelayMs: number;
  readonly maxDrainDelayMs: number;
  /** When connections are destroyed, to leave time for the hooks and the exit. */
  readonly cutOffMs: number;
  readonly timeoutMs: number;
  /** Undefined stands for each server's `keepAliveTimeout`. */
  readonly idleGraceMs: number | undefined;
  /** For the log: "options", a variable, a platform or "default". */
  readonly delayFrom: string;
  readonly timeoutFrom: string;
  /** Whether `KUBE_HEALTHZ_DELAY` did not fit. */
  readonly isDelayShortened: boolean;
  /** Whether the service's listeners get the signal only after `onClose`. */
  readonly listenersComeLast: boolean;
}

/** What a plan depends on, besides its options. */
export interface Circumstances {
  readonly environment: Environment;
  /** Whether a Eureka client has registered this instance. Its callers hear of a stop late, as a pod's do. */
  readonly isRegistered: boolean;
}

/** Throws if the times do not fit together. Defaults always give way, so options that work on a laptop work in a pod. */
export function planOf(options: Options, way: WayIn, circumstances: Circumstances): Plan {
  const { graceMs, platform } = circumstances.environment;
  const planWithin = (timeoutMs: number, from: string) => fit(options, way, circumstances, timeoutMs, from);
  if (options.timeoutMs !== undefined) return orRefuse(planWithin(options.timeoutMs, "options"));

  const knownGraceMs = graceMs ?? (platform === "Cloud Run" ? CLOUD_RUN_GRACE_MS : undefined);
  if (knownGraceMs !== undefined) {
    const timeoutMs = Math.round(knownGraceMs - Math.min(knownGraceMs / 6, MAX_MARGIN_TO_SIGKILL_MS));
    const plan = planWithin(timeoutMs, graceMs === undefined ? "Cloud Run" : GRACE);
    const codeNeedsMore = Math.max(options.drainDelayMs ?? 0, options.maxDrainDelayMs ?? 0) >= plan.cutOffMs;
    if (!codeNeedsMore || timeoutMs >= DEFAULT_TIMEOUT_MS) return orRefuse(plan);
  }
  return orRefuse(planWithin(DEFAULT_TIMEOUT_MS, "default"));
}

/** The plan of a stop that several healths share: the longest delay, and the longest time-out. */
export function longestOf(plans: readonly Plan[]): Plan {
  const most = (pick: (plan: Plan) => number) => plans.reduce((a, b) => (pick(b) > pick(a) ? b : a));
  const { drainDelayMs, delayFrom } = most((plan) => plan.drainDelayMs);
  const { maxDrainDelayMs, cutOffMs: cutOffAfterDelayMs } = most((plan) => plan.maxDrainDelayMs);
  const { timeoutMs, timeoutFrom } = most((plan) => plan.timeoutMs);
  const cutOffMs = timeoutMs - Math.max(...plans.map((plan) => plan.timeoutMs - plan.cutOffMs));
  return {
    ...most(({ way, listenersComeLast }) => Number(way.listenersEndProcess) + Number(listenersComeLast)),
    drainDelayMs,
    maxDrainDelayMs,
    cutOffMs: cutOffMs > maxDrainDelayMs ? cutOffMs : cutOffAfterDelayMs,
    timeoutMs,
    idleGraceMs: most((plan) => plan.idleGraceMs ?? Infinity).idleGraceMs,
    delayFrom,
    timeoutFrom,
  };
}

function fit(
  options: Options,
  way: WayIn,
  circumstances: Circumstances,
  timeoutMs: number,
  timeoutFrom: string,
): Plan {
  const usual = usualDelay(circumstances, timeoutMs);
  const longestMs = Math.floor(timeoutMs * MAX_DELAY_SHARE);
  const isDelayShortened = way === FLAG && usual.ms >= timeoutMs;
  const wantedMs = options.drainDelayMs ?? (isDelayShortened ? longestMs : usual.ms);
  const maxDrainDelayMs =
    options.maxDrainDelayMs ?? options.drainDelayMs ?? (wantedMs > 0 ? Math.max(wantedMs, longestMs) : 0);
  const drainDelayMs = options.drainDelayMs ?? Math.min(wantedMs, maxDrainDelayMs);
  // `onClose` and the listeners that end the process need time after the cut-off. The exit alone needs little.
  const share = options.onClose.length > 0 || way.listenersEndProcess ? 1 / 4 : 1 / 20;
  const reserveMs = Math.min((timeoutMs - drainDelayMs) * share, MAX_RESERVE_MS);
  return {
    way,
    drainDelayMs,
    maxDrainDelayMs,
    cutOffMs: timeoutMs - reserveMs,
    timeoutMs,
    idleGraceMs: options.idleGraceMs ?? (drainDelayMs > 0 ? undefined : 0),
    delayFrom: drainDelayMs === wantedMs && options.drainDelayMs === undefined ? usual.from : "options",
    timeoutFrom,
    isDelayShortened,
    listenersComeLast: way.listenersEndProcess && options.onClose.length > 0,
  };
}

function usualDelay({ environment, isRegistered }: Circumstances, timeoutMs: number) {
  const { delayMs, platform = "default" } = environment;
  if (delayMs !== undefined) return { ms: delayMs, from: DELAY };
  const ms = Math.min(USUAL_DELAY_MS, timeoutMs / 2);
  if (platform === "Kubernetes") return { ms, from: platform };
  // Knative and Cloud Run stop sending before they signal.
  return isRegistered ? { ms, from: "Eureka" } : { ms: 0, from: platform };
}

function orRefuse(plan: Plan): Plan {
  const { way, drainDelayMs, maxDrainDelayMs, cutOffMs, timeoutMs } = plan;
  const refuse = (problem: string) => {
    throw new TypeError(`${way.name} options.${problem}`);
  };
  if (drainDelayMs >= timeoutMs && plan.delayFrom === DELAY) {
    throw new TypeError(
      `${DELAY} (${drainDelayMs} ms) must be less than the timeoutMs of ${way.name} (${timeoutMs}), which includes it; shorten it, or raise ${GRACE}`,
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

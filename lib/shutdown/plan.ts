import {
  boolean,
  callable,
  listOf,
  milliseconds,
  oneOrMany,
  optional,
  rule,
  shape,
} from "../support/options.js";
import type { ShutdownHook } from "./types.js";

const KUBERNETES_DELAY_MS = 5000;
const MAX_HOOK_RESERVE_MS = 5000;

const hooksRule = optional(oneOrMany(callable<ShutdownHook>()), []);
const signalRule = rule<NodeJS.Signals>(
  'the name of a signal that can be caught, such as "SIGTERM"',
  (name) =>
    Object.hasOwn(process.getBuiltinModule("node:os").constants.signals, name as string) &&
    name !== "SIGKILL" &&
    name !== "SIGSTOP",
);

const optionsRule = shape({
  drainDelayMs: optional(milliseconds(0)),
  idleGraceMs: optional(milliseconds(0)),
  timeoutMs: optional(milliseconds(), 25_000),
  onDrain: hooksRule,
  onStopListening: hooksRule,
  onClose: hooksRule,
  signals: optional(listOf(signalRule), ["SIGTERM", "SIGINT"]),
  drainOnCrash: optional(boolean, false),
});

export type Plan = ReturnType<typeof planShutdown>;

/** Validates the options, and works out the timeline. */
export function planShutdown(options: unknown) {
  const given = optionsRule(options, "gracefulShutdown options");
  const { timeoutMs } = given;
  // A short timeout shortens the default delay. Throwing instead would work on a laptop and fail in the pod.
  const defaultDelayMs = process.env.KUBERNETES_SERVICE_HOST
    ? Math.min(KUBERNETES_DELAY_MS, timeoutMs / 2)
    : 0;
  const drainDelayMs = given.drainDelayMs ?? defaultDelayMs;
  if (drainDelayMs >= timeoutMs) {
    throw new TypeError(
      `gracefulShutdown options.drainDelayMs (${drainDelayMs}) must be less than timeoutMs (${timeoutMs}), which includes it`,
    );
  }
  const afterDelayMs = timeoutMs - drainDelayMs;
  const reserveMs = given.onClose.length > 0 ? afterDelayMs / 4 : afterDelayMs / 20;
  return {
    ...given,
    drainDelayMs,
    /** Undefined stands for each server's `keepAliveTimeout`. */
    idleGraceMs: given.idleGraceMs ?? (drainDelayMs > 0 ? undefined : 0),
    /** When connections are destroyed, to leave time for the hooks and the exit. */
    cutOffMs: timeoutMs - Math.min(reserveMs, MAX_HOOK_RESERVE_MS),
  };
}

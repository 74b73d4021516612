import { serversRule } from "../connections/recognise.js";
import {
  boolean,
  callable,
  milliseconds,
  oneOrMany,
  optional,
  type Rule,
  rule,
  shape,
} from "../support/options.js";
import { numberOfSignal } from "../support/process.js";
import type { ShutdownHook } from "./types.js";

// A smaller number was surely meant as seconds.
const MIN_TIMEOUT_MS = 100;

const hooksRule = optional(oneOrMany(callable<ShutdownHook>()), []);
const catchableSignal = rule<NodeJS.Signals>(
  'the name of a signal that can be caught, such as "SIGTERM"',
  (name) => numberOfSignal(name as string) !== undefined && name !== "SIGKILL" && name !== "SIGSTOP",
);
const signalRule: Rule<NodeJS.Signals> = (name, label) =>
  catchableSignal(typeof name === "string" ? name.trim().toUpperCase() : name, label);

const rules = {
  drainDelayMs: optional(milliseconds(0)),
  maxDrainDelayMs: optional(milliseconds(0)),
  idleGraceMs: optional(milliseconds(0)),
  timeoutMs: optional(milliseconds(MIN_TIMEOUT_MS)),
  onDrain: hooksRule,
  onStopListening: hooksRule,
  onClose: hooksRule,
  signals: optional(oneOrMany(signalRule), ["SIGTERM", "SIGINT"]),
  drainOnCrash: optional(boolean, false),
  shedWhenUnready: optional(boolean),
};

export const shutdownOptionsRule = shape(rules);
export const adoptOptionsRule = shape({ ...rules, servers: optional(serversRule, []) });

/** The options of one shutdown, validated. */
export type Options = ReturnType<typeof shutdownOptionsRule>;

/** All that differs between `gracefulShutdown`, `adopt` and a preload. */
export interface Mode {
  readonly name: "gracefulShutdown" | "adopt" | "preload";
  /** It drains every HTTP server of the process, and leaves it to the service's listeners, if there are any, to end the process. */
  readonly adopts: boolean;
  /**
   * A preload knows nothing of the service, whose listeners may have a delay of their own, and whose work may not be done.
   * So it leaves the ports to those listeners, and a clean stop exits with 128 plus the signal's number, as without us.
   */
  readonly isPreload: boolean;
}

export const GRACEFUL_SHUTDOWN: Mode = { name: "gracefulShutdown", adopts: false, isPreload: false };
export const ADOPT: Mode = { name: "adopt", adopts: true, isPreload: false };
export const PRELOAD: Mode = { name: "preload", adopts: true, isPreload: true };

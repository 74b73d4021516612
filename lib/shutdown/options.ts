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

/** All that differs between `gracefulShutdown`, `adopt` and the flag. */
export interface WayIn {
  readonly name: "gracefulShutdown" | "adopt" | "flag";
  /** Whether it drains every HTTP server of the process, and not only those that it was given. */
  readonly drainsEveryServer: boolean;
  /** Whether the service's listeners for the signal, if it has any, are left to close the ports. */
  readonly listenersClosePorts: boolean;
  /** Whether they are left to end the process. They may then exit at once, so every request is finished first. */
  readonly listenersEndProcess: boolean;
  /** Whether a stop that lost nothing exits with 128 plus the signal's number, as the process would without us. */
  readonly exitsAsIfKilled: boolean;
}

export const GRACEFUL_SHUTDOWN: WayIn = {
  name: "gracefulShutdown",
  drainsEveryServer: false,
  listenersClosePorts: false,
  listenersEndProcess: false,
  exitsAsIfKilled: false,
};

export const ADOPT: WayIn = {
  ...GRACEFUL_SHUTDOWN,
  name: "adopt",
  drainsEveryServer: true,
  listenersEndProcess: true,
};

/** The flag knows nothing of the service. Its listeners may have a delay of their own, and its work may not be done. */
export const FLAG: WayIn = { ...ADOPT, name: "flag", listenersClosePorts: true, exitsAsIfKilled: true };

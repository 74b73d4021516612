import { serversRule } from "../connections/recognise.js";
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

// A smaller number was surely meant as seconds.
const MIN_TIMEOUT_MS = 100;

const hooksRule = optional(oneOrMany(callable<ShutdownHook>()), []);
const signalRule = rule<NodeJS.Signals>(
  'the name of a signal that can be caught, such as "SIGTERM"',
  (name) =>
    Object.hasOwn(process.getBuiltinModule("node:os").constants.signals, name as string) &&
    name !== "SIGKILL" &&
    name !== "SIGSTOP",
);

const rules = {
  drainDelayMs: optional(milliseconds(0)),
  maxDrainDelayMs: optional(milliseconds(0)),
  idleGraceMs: optional(milliseconds(0)),
  timeoutMs: optional(milliseconds(MIN_TIMEOUT_MS)),
  onDrain: hooksRule,
  onStopListening: hooksRule,
  onClose: hooksRule,
  signals: optional(listOf(signalRule), ["SIGTERM", "SIGINT"]),
  drainOnCrash: optional(boolean, false),
  shedWhenUnready: optional(boolean),
};

export const shutdownOptionsRule = shape(rules);
export const adoptOptionsRule = shape({ ...rules, servers: optional(serversRule, []) });

/** The options of one shutdown, validated. */
export type Options = ReturnType<typeof shutdownOptionsRule>;

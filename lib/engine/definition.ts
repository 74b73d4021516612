import {
  boolean,
  callable,
  integer,
  isPlainObject,
  milliseconds,
  optional,
  printableName,
  type Rule,
  refuse,
  shape,
} from "../support/options.js";
import type { Checker } from "./types.js";

/**
 * A check that always passes: an answer proves that the event loop turns.
 *
 * @example
 * new Handler({ checks: { ping, db: () => pool.query("select 1") } });
 */
export const ping: Checker = () => true;

const policyRule = shape({
  check: callable<Checker>(),
  timeoutMs: optional(milliseconds()),
  cacheMs: optional(milliseconds(0), 0),
  intervalMs: optional(milliseconds()),
  failureThreshold: optional(integer(1), 1),
  successThreshold: optional(integer(1), 1),
  optional: optional(boolean, false),
});

/** A check as registered: validated, with its defaults filled in. */
export type Definition = ReturnType<typeof policyRule> & {
  /** Only of `paused` and `shutdown`: reads from the lifecycle why the instance takes no traffic. */
  readonly lifecycleError?: () => Error | undefined;
};

export function define(name: unknown, check: unknown): Definition {
  const label = `check ${JSON.stringify(printableName(name, "a check's name"))}`;
  if (typeof check !== "function" && !isPlainObject(check)) {
    refuse(label, "a function, such as () => db.ping(), or { check, ...policy }", check);
  }
  const definition = policyRule(typeof check === "function" ? { check } : check, label);
  if (definition.cacheMs > 0 && definition.intervalMs !== undefined) {
    throw new TypeError(
      `${label} has both cacheMs and intervalMs; drop cacheMs, as probes never call a background check`,
    );
  }
  return definition;
}

/** Validates every check before any is started, so a bad one leaves nothing running. */
export const checksRule: Rule<Map<string, Definition>> = (checks = {}, label) => {
  // By its tag, so that a Map of another realm, as under Jest, is one too.
  const isMap = Object.prototype.toString.call(checks) === "[object Map]";
  if (!isMap && !isPlainObject(checks)) refuse(label, "an object or a Map of name to check", checks);
  const entries = isMap ? [...(checks as Map<unknown, unknown>)] : Object.entries(checks as object);
  return new Map(entries.map(([name, check]) => [name as string, define(name, check)]));
};

import { loggerRule } from "../log/log.js";
import { agentRule, headersRule, hostAndPort, hostRule } from "../outbound/options.js";
import {
  boolean,
  integer,
  listOf,
  milliseconds,
  oneOfInAnyCase,
  optional,
  port,
  type Rule,
  ratio,
  shape,
  text,
} from "../support/options.js";

const protocolRule = oneOfInAnyCase(["http", "https"]);

const targetRule = shape({
  host: hostRule,
  port,
  protocol: optional(protocolRule),
  marked: optional(boolean, false),
  healthy: optional(boolean),
});

export type TargetSettings = ReturnType<typeof targetRule>;

/** By address, however it is spelled. */
export const targetsRule: Rule<Map<string, TargetSettings>> = (value, label) => {
  const targets = new Map<string, TargetSettings>();
  for (const target of listOf(targetRule)(value, label)) {
    const address = hostAndPort(target.host, target.port);
    const key = new URL(`http://${address}`).host;
    const twin = targets.get(key) ?? target;
    if (
      twin.protocol !== target.protocol ||
      twin.marked !== target.marked ||
      twin.healthy !== target.healthy
    ) {
      throw new TypeError(`${label} has ${address} twice, with different settings; keep one`);
    }
    targets.set(key, twin);
  }
  return targets;
};

const boundsRule = shape({
  minMs: optional(milliseconds(), 500),
  maxMs: optional(milliseconds(), 5000),
  factor: optional(ratio, 0.85),
});

export type IntervalBounds = ReturnType<typeof boundsRule>;

const intervalRule: Rule<IntervalBounds> = (value, label) => {
  const bounds = boundsRule(value, label);
  if (bounds.minMs <= bounds.maxMs) return bounds;
  throw new TypeError(`${label}.minMs (${bounds.minMs}) must not be more than maxMs (${bounds.maxMs})`);
};

// "//host" and "http://host" would name another host to anything that resolves the path as a URL.
const pathText = text(
  'a path with no host and no space, such as "/readyz"',
  /^(?!(\w+:)?\/\/)[^\s\\#\p{Cc}]+$/u,
);

export const optionsRule = shape({
  targets: targetsRule,
  path: (value, label) => pathText(value, label).replace(/^\/?/, "/"),
  headers: headersRule,
  agent: agentRule,
  checkPort: optional(port),
  protocol: optional(protocolRule, "http"),
  // Nacos allows 500 ms to connect and 500 to read. It is also above the 900 ms that a check of ours may take.
  timeoutMs: optional(milliseconds(), 1000),
  checkTimes: optional(integer(1), 3),
  interval: intervalRule,
  logger: loggerRule,
});

export type Settings = ReturnType<typeof optionsRule>;

// Flags as people type them.

import { describeError } from "../log/errors.js";
import { headersRule, urlRule } from "../outbound/options.js";
import { milliseconds, refuse } from "../support/options.js";
import { toMilliseconds } from "../support/times.js";

const MIN_BARE_MS = 100;

/** The flags that shape a request, in the form that `parseArgs` takes. */
export const REQUEST_FLAGS = {
  header: { type: "string", short: "H", multiple: true, default: [] as string[] },
  insecure: { type: "boolean", short: "k" },
  help: { type: "boolean", short: "h" },
} as const;

export function parseUrl(address: string, label = "the URL"): URL {
  const [, scheme = "http://", authority = "", rest = ""] =
    /^([a-z][a-z\d+.-]*:\/\/)?([^/?#]*)(.*)$/is.exec(address.trim()) ?? [];
  const hostAndPort = authority.slice(authority.lastIndexOf("@") + 1);
  if (hostAndPort.includes("$"))
    throw new Error(
      `${label} holds a variable that no shell has expanded; write its value, or $(PORT) in a manifest that sets PORT in env`,
    );
  // A URL would read a lone number as an IP address.
  if (/^\d+$/.test(hostAndPort))
    throw new Error(
      `${label} has a port and no host; write :${hostAndPort}/readyz or localhost:${hostAndPort}/readyz`,
    );
  return urlRule(
    scheme + (authority.startsWith(":") && !authority.includes("@") ? "localhost" : "") + authority + rest,
    label,
  );
}

/** Says what a TLS handshake's error means when the server speaks plain HTTP. Undefined for any other error. */
export function plainPortError(error: unknown): Error | undefined {
  const isPlain = /wrong version number|packet length too long/i.test(describeError(error));
  return isPlain
    ? new Error("the port speaks plain HTTP, not TLS; use http:// in place of https://")
    : undefined;
}

/** In milliseconds. `bareUnit` is that of a number with no unit, if the flag has one. */
export function parseTime(text: string, flag: string, minMs = 1, bareUnit?: "s" | "ms"): number {
  // A small number of milliseconds is more likely meant as curl's seconds, and 0 is the same in any unit.
  const isAmbiguous = bareUnit === "ms" && Number(text) < MIN_BARE_MS;
  const ms = toMilliseconds(text, Number(text) === 0 ? "s" : isAmbiguous ? undefined : bareUnit);
  return milliseconds(minMs)(ms ?? refuse(flag, "a time with a unit, such as 500ms, 2s or 1m", text), flag);
}

export function parseHeaders(lines: readonly string[]): Record<string, string> {
  const entries = lines.map((line) => /^([^:]+):(.*)$/s.exec(line)?.slice(1));
  if (entries.includes(undefined)) throw new Error('--header must look like "Name: text"');
  const headers = Object.fromEntries(entries as string[][]);
  if (Object.keys(headers).length < lines.length) throw new Error("--header has one name twice; keep one");
  return headersRule(headers, "--header");
}

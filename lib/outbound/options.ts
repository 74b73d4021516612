import type { Agent } from "node:http";
import { isIPv6 } from "node:net";
import { entriesOf, optional, type Rule, refuse, text, withMethods } from "../support/options.js";

// Not an import, which reads every export, and so loads all of fetch on newer versions of Node.
const { validateHeaderName, validateHeaderValue } = process.getBuiltinModule("node:http");

// No error here repeats its input, which may hold a credential.

export const urlRule: Rule<URL> = (value, label) => {
  const typed = value instanceof URL ? value.href : value;
  if (typeof typed !== "string") return refuse(label, "a URL", value);
  if (!/^\s*https?:\/\/[^/]/i.test(typed))
    throw new TypeError(`${label} must start with http:// or https:// and a host`);
  const escapeHint = "percent-encode any / ? # , or % in a password";
  if (!URL.canParse(typed)) throw new TypeError(`${label} has a bad host or port; ${escapeHint}`);
  const url = new URL(typed);
  try {
    decodeURIComponent(`${url.username}:${url.password}`);
  } catch {
    throw new TypeError(`${label} has credentials that cannot be decoded; ${escapeHint}`);
  }
  return url;
};

/** Fit for a log: a query can hold a token. */
export function publicUrl({ origin, pathname }: URL): string {
  return origin + pathname;
}

const hostText = text(
  "a host name or an IP address, with no scheme, port or path",
  /^[\p{L}\p{N}_.:[\]-]+$/u,
);

/** An IPv6 address loses its brackets. */
export const hostRule: Rule<string> = (value, label) => {
  const host = hostText(value, label).replace(/^\[(.*)\]$/, "$1");
  const isValid = isIPv6(host) || (!host.includes(":") && URL.canParse(`http://${host}`));
  return isValid ? host : refuse(label, "a host name or an IP address, with no scheme, port or path", value);
};

export function hostAndPort(host: string, port: number): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

export const agentRule = optional(
  withMethods<Agent>("an http.Agent, such as new https.Agent({ ca })", "addRequest"),
);

const headerEntries = optional(
  entriesOf((value) => value),
  [],
);

/** Names come out in lower case. */
export const headersRule: Rule<Record<string, string>> = (given, label) => {
  const headers = new Map<string, string>();
  for (const [typedName, value] of headerEntries(given, label)) {
    const name = typedName.trim().toLowerCase();
    try {
      validateHeaderName(name);
    } catch {
      throw new TypeError(`${label} has a name that is not an HTTP token, such as "X-Probe"`);
    }
    try {
      validateHeaderValue(name, (value as string).trim());
    } catch {
      throw new TypeError(`${label}: the value of ${name} must be one line of Latin-1 text`);
    }
    if (headers.has(name)) throw new TypeError(`${label} has ${name} twice; keep one`);
    headers.set(name, (value as string).trim());
  }
  return Object.fromEntries(headers);
};

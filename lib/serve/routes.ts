import { type Rule, text } from "../support/options.js";
import type { Probe } from "./reply.js";

export interface Route {
  /** With no trailing slash, so the root is "". */
  readonly path: string;
  /** Whether it leaves the URLs below its path to others. */
  readonly isExact: boolean;
  /** `url` is what follows the path. */
  readonly answer: (url: string, probe: Probe) => void;
}

const ORIGIN = /^[a-z][a-z\d+.-]*:\/\/[^/?]*/i;
const NOTHING_BELOW = /^\/?(\?|$)/;

const typedPath = text('a URL path such as "/readyz", with no query', /^[\w.~%!$&'()*+,;=:@/-]+$/);

/** "readyz", "/readyz" and "/readyz/" are one path. */
export const pathRule: Rule<string> = (value, label) =>
  typedPath(value, label)
    .split("/")
    .map((segment) => segment && `/${segment}`)
    .join("");

export function routeTo(endpoint: Pick<Route, "answer">, path: string): Route {
  return { path, isExact: false, answer: (url, probe) => endpoint.answer(url, probe) };
}

/** The first place that a request's target belongs to, and the rest of the target. */
export function findRoute<T extends Omit<Route, "answer">>(
  places: readonly T[],
  target: string,
): { route: T; rest: string } | undefined {
  // A request that is sent as if to a proxy carries a whole URL.
  const url = target.startsWith("/") ? target : target.replace(ORIGIN, "");
  for (const route of places) {
    // Every request of the application comes by here, and one letter rules most of them out.
    if (route.path !== "" && (url.charCodeAt(1) !== route.path.charCodeAt(1) || !url.startsWith(route.path)))
      continue;
    const rest = url.slice(route.path.length);
    const belongs = route.isExact
      ? NOTHING_BELOW.test(rest)
      : rest === "" || rest[0] === "/" || rest[0] === "?";
    if (belongs) return { route, rest };
  }
  return undefined;
}

/** What a request asks of an endpoint. */
export interface Target {
  /** Empty for the aggregated root. */
  readonly check: string;
  readonly verbose: boolean;
  readonly json: boolean;
  readonly exclude: ReadonlySet<string> | undefined;
}

const PLAIN_ROOT: Target = { check: "", verbose: false, json: false, exclude: undefined };
const BROKEN_ESCAPE = /%(?![0-9a-f]{2})/i;
const JSON_ACCEPTED =
  /(?:^|,)\s*application\/health\+json\s*(?:$|,|;(?!(?:[^,;]*;)?\s*q=0(?:\.0*)?\s*(?:$|[,;])))/i;

/** Parses a URL relative to the endpoint. Gives undefined if its path cannot be decoded. */
export function parseTarget(url: string): Target | undefined {
  if (url === "" || url === "/") return PLAIN_ROOT;
  const mark = url.indexOf("?");
  const path = mark < 0 ? url : url.slice(0, mark);
  if (BROKEN_ESCAPE.test(path)) return undefined;
  const { posix } = process.getBuiltinModule("node:path");
  const querystring = process.getBuiltinModule("node:querystring");
  // URLSearchParams drops one leading "?". Give it ours, so that a second one stays part of the query.
  const query = new URLSearchParams(url.slice(path.length));
  return {
    // Not `new URL`, which cleans before it decodes and takes "\" for "/".
    check: posix.resolve(`/${querystring.unescape(path)}`).slice(1),
    verbose: query.has("verbose"),
    json: query.get("format")?.toLowerCase() === "json",
    exclude: new Set(query.getAll("exclude")),
  };
}

export function acceptsJson(accept: string | undefined): boolean {
  // The kubelet sends "*/*", and need not pay for the pattern.
  return accept !== undefined && accept !== "*/*" && JSON_ACCEPTED.test(accept);
}

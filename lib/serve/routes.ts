import { optional, shape, text } from "../support/options.js";
import type { Endpoint, Probe } from "./endpoint.js";

/** An endpoint and its path, with no trailing slash. */
export interface Mount {
  readonly path: string;
  readonly endpoint: Endpoint;
}

const ORIGIN = /^[a-z][a-z\d+.-]*:\/\/[^/?]*/i;

const mountRule = shape({
  path: optional(text('a URL path such as "/readyz", with no query', /^[\w.~%!$&'()*+,;=:@/-]+$/), "/"),
});

/** "readyz", "/readyz" and "/readyz/" are one path. */
export function mountAt(endpoint: Endpoint, options: unknown, label: string): Mount[] {
  const segments = mountRule(options, label).path.split("/").filter(Boolean);
  return [{ endpoint, path: segments.map((segment) => `/${segment}`).join("") }];
}

/** Hands the probe to the endpoint that `target` is under. Returns false if there is none. */
export function dispatch(mounts: readonly Mount[], target: string, probe: Probe): boolean {
  // A request that is sent as if to a proxy carries a whole URL.
  const url = target.startsWith("/") ? target : target.replace(ORIGIN, "");
  for (const { path, endpoint } of mounts) {
    const following = url.charAt(path.length);
    if (url.startsWith(path) && (following === "" || following === "/" || following === "?")) {
      endpoint.answer(url.slice(path.length), probe);
      return true;
    }
  }
  return false;
}

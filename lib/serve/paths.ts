import { oneOrMany, optional, type Rule, shape } from "../support/options.js";
import type { Endpoint } from "./endpoint.js";
import { actuatorRoutes } from "./formats/actuator.js";
import { pathRule, type Route, routeTo } from "./routes.js";

const PROBES = ["readiness", "liveness", "startup"] as const;

const pathList: Rule<string[]> = (value, label) => {
  const paths = oneOrMany(pathRule)(value, label);
  if (paths.includes(""))
    throw new TypeError(`${label} must not be "/", which would answer every request of the application`);
  return [...new Set(paths)];
};

export const pathsRule = shape({
  liveness: optional(pathList, ["/healthz", "/livez"]),
  readiness: optional(pathList, ["/readyz"]),
  startup: optional(pathList, ["/startupz"]),
  actuator: optional(pathList, []),
});

/** The routes of a `createHealth`, longest first, so that `/healthz/readiness` wins over `/healthz`. */
export function routesFor(
  paths: ReturnType<typeof pathsRule>,
  endpoints: Record<(typeof PROBES)[number], Endpoint>,
  isRefusal: (name: string) => boolean,
): Route[] {
  const owners = new Map<string, string>();
  const claim = (owner: string, route: Route) => {
    const other = owners.get(route.path);
    if (other) {
      throw new TypeError(
        `createHealth options.paths: "${route.path}" belongs to both ${other} and ${owner}; give each its own path`,
      );
    }
    owners.set(route.path, owner);
    return route;
  };
  const probes = PROBES.flatMap((name) =>
    paths[name].map((path) => claim(name, routeTo(endpoints[name], path))),
  );
  const actuator = paths.actuator
    .flatMap((base) => actuatorRoutes(base, endpoints.liveness, endpoints.readiness, isRefusal))
    .map((route) => claim("actuator", route));
  return [...probes, ...actuator].sort((a, b) => b.path.length - a.path.length);
}

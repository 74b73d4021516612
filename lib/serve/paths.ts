import { type Environment, PATH_VARIABLES } from "../environment.js";
import { oneOrMany, optional, type Rule, refuse, shape } from "../support/options.js";
import type { Endpoint } from "./endpoint.js";
import { ACTUATOR_PARTS, type ActuatorPart, actuatorAnswer } from "./formats/actuator.js";
import { type Probe, type Reply, replyingTo } from "./reply.js";
import { pathRule, type Route, routeTo } from "./routes.js";

const PROBES = ["readiness", "liveness", "startup"] as const;
export const DEFAULT_PATHS = {
  liveness: ["/healthz", "/livez"],
  readiness: ["/readyz"],
  startup: ["/startupz"],
};
/** A list, a pattern or a whole URL, which would never match a probe. */
const NOT_ONE_PATH = /[,*]|^\s*[a-z]+:\//i;

export type Group = (typeof PROBES)[number];
type Paths = Readonly<Record<Group | "actuator", readonly string[]>>;

/** A path of a `createHealth`, and the group of checks that answers there. */
export interface HealthRoute extends Route {
  readonly group: Group;
  /** Whether this path of liveness is also that of start-up. */
  readonly isAlsoStartup?: boolean;
  readonly actuator?: { readonly base: string; readonly part: ActuatorPart };
  readonly endpoint: Endpoint;
  hasCheck(name: string): boolean;
}

/** What is known of a route before there are checks to answer it. */
type HealthPlace = Omit<HealthRoute, "answer" | "endpoint" | "hasCheck">;

const onePath: Rule<string> = (value, label) => {
  if (typeof value === "string" && NOT_ONE_PATH.test(value))
    refuse(label, 'one path such as "/readyz", with no comma, * or scheme', value);
  const path = pathRule(value, label);
  if (path !== "") return path;
  throw new TypeError(`${label} must not be "/", which would answer every request of the application`);
};

const pathList: Rule<string[]> = (value, label) => [...new Set(oneOrMany(onePath)(value, label))];

export const pathsRule = shape({
  liveness: optional(pathList),
  readiness: optional(pathList),
  startup: optional(pathList),
  actuator: optional(pathList, []),
});

/** Options come first, then the environment, then the defaults that no other probe has been given. */
export function pathsInUse(
  options: ReturnType<typeof pathsRule>,
  environment: Environment,
  defaults: typeof DEFAULT_PATHS,
): Paths {
  const fromEnvironment = (group: Group) =>
    environment.paths[group] && [
      ...new Set(environment.paths[group].map((path) => onePath(path, PATH_VARIABLES[group]))),
    ];
  const given = new Map(PROBES.map((group) => [group, options[group] ?? fromEnvironment(group)]));
  const taken = [...given.values()].flat();
  const pathsOf = (group: Group) =>
    given.get(group) ?? defaults[group].filter((path) => !taken.includes(path));
  const paths = {
    liveness: pathsOf("liveness"),
    readiness: pathsOf("readiness"),
    startup: pathsOf("startup"),
    actuator: options.actuator,
  };

  const owners = new Map<string, string>();
  for (const { path, group, actuator } of placesOf(paths)) {
    const named = options[group] || !given.get(group) ? group : PATH_VARIABLES[group];
    const owner = actuator ? "actuator" : named;
    const other = owners.get(path);
    if (other)
      throw new TypeError(`paths: "${path}" belongs to both ${other} and ${owner}; give each its own path`);
    owners.set(path, owner);
  }
  return paths;
}

/** Longest first, so that `/healthz/readiness` wins over `/healthz`. */
export function placesOf(paths: Paths): HealthPlace[] {
  const isShared = (path: string) => paths.liveness.includes(path) && paths.startup.includes(path);
  const probes = PROBES.flatMap((group) =>
    paths[group]
      .filter((path) => !(group === "startup" && isShared(path)))
      .map((path) => ({ path, isExact: false, group, isAlsoStartup: isShared(path) })),
  );
  const actuator = paths.actuator.flatMap((base) =>
    ACTUATOR_PARTS.map((part): HealthPlace => {
      const group = part === "/health/liveness" ? "liveness" : "readiness";
      return { path: base + part, isExact: true, group, actuator: { base, part } };
    }),
  );
  return [...probes, ...actuator].sort((a, b) => b.path.length - a.path.length);
}

export function routesFor(
  paths: Paths,
  endpoints: Record<Group, Endpoint>,
  isOutOfService: (name: string) => boolean,
): HealthRoute[] {
  return placesOf(paths).map(({ path, isExact, group, isAlsoStartup, actuator }) => {
    const endpoint = endpoints[group];
    if (isAlsoStartup) return { path, isExact, group, endpoint, ...bothOf(endpoints.startup, endpoint) };
    const answer = actuator
      ? actuatorAnswer(actuator, endpoint, group === "readiness" ? isOutOfService : () => false)
      : routeTo(endpoint, path).answer;
    return { path, isExact, answer, group, endpoint, hasCheck: (name) => endpoint.checks.answersFor(name) };
  });
}

/** Passes when both pass. The reply is that of start-up while that fails, and then that of liveness. */
function bothOf(startup: Endpoint, liveness: Endpoint): Pick<HealthRoute, "answer" | "hasCheck"> {
  const answer = (url: string, probe: Probe) => {
    if (startup.lacksCheckAt(url)) return liveness.answer(url, probe);
    const then = (reply: Reply) =>
      reply.status >= 400 || liveness.lacksCheckAt(url) ? probe.reply(reply) : liveness.answer(url, probe);
    return startup.answer(url, replyingTo(then, probe));
  };
  return { answer, hasCheck: (name) => startup.checks.answersFor(name) || liveness.checks.answersFor(name) };
}

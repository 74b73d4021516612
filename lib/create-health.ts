import type { Role } from "./engine/check-set.js";
import { checksRule, type Definition } from "./engine/definition.js";
import { isBuiltIn, Readiness, refuseBuiltIn } from "./engine/readiness.js";
import { type Environment, readEnvironment, VARIABLES } from "./environment.js";
import { Handler, type HandlerInternals, internalsOf, sharedRules } from "./handler.js";
import type { Health, HealthOptions } from "./health-types.js";
import { describeError } from "./log/errors.js";
import { Log } from "./log/log.js";
import { preloadLogger } from "./log/loggers.js";
import { type TerminationLog, terminationLogAt } from "./log/termination-log.js";
import { AS_FLAG, type FlagSettings } from "./preload/types.js";
import { Endpoint } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { nodeMiddleware } from "./serve/node-adapter.js";
import { DEFAULT_PATHS, type Group, pathsInUse, pathsRule, routesFor } from "./serve/paths.js";
import { ProbeServers } from "./serve/probe-servers.js";
import { HealthShutdown } from "./shutdown/health-shutdown.js";
import { hasMethods, optional, type Rule, rule, shape } from "./support/options.js";
import { registrationsOf, sharedOn } from "./support/process.js";

const GROUPS = ["liveness", "startup", "readiness"] as const;
const NAMES = { liveness: "healthz", readiness: "readyz", startup: "startupz" };
const NO_ENVIRONMENT: Environment = { paths: {}, unknownNames: [] };

const NO_PATHS = { liveness: [], readiness: [], startup: [] };

const fileOrFalse = rule<string | false>(
  "the path of a file, or false",
  (value) => value === false || (typeof value === "string" && value !== ""),
);

const groupRule: Rule<Handler | Map<string, Definition>> = (value, label) => {
  const internals = internalsOf(value);
  if (internals?.hasJoined)
    throw new TypeError(`${label}: this Handler already belongs to a createHealth; make another`);
  if (!internals && hasMethods(value, "middleware", "fetchHandler"))
    throw new TypeError(`${label} must be checks, or a Handler of this version of kube-healthz`);
  return internals ? (value as Handler) : checksRule(value, label);
};

const optionsRule = shape({
  liveness: groupRule,
  readiness: groupRule,
  startup: groupRule,
  paths: pathsRule,
  terminationLog: optional(fileOrFalse),
  ...sharedRules,
});

/**
 * The production preset: `/healthz`, `/livez`, `/readyz` and `/startupz`, and a drain that loses no request.
 *
 * @example
 * const health = createHealth({ readiness: { db: () => pool.query("select 1") } });
 * app.use(health.middleware());
 * health.gracefulShutdown(app.listen(3000), { onClose: [() => pool.end()] });
 */
export function createHealth(options?: HealthOptions): Health {
  const given = optionsRule(options, "createHealth options");
  const flag = (options as { [AS_FLAG]?: FlagSettings } | undefined)?.[AS_FLAG];
  const environment = flag?.readsEnvironment === false ? NO_ENVIRONMENT : readEnvironment();
  const paths = pathsInUse(given.paths, environment, flag?.onlyDrains ? NO_PATHS : DEFAULT_PATHS);
  for (const name of given.readiness instanceof Map ? given.readiness.keys() : given.readiness.names())
    refuseBuiltIn(name, "createHealth options.readiness");
  if (new Set(GROUPS.map((group) => given[group])).size < GROUPS.length)
    throw new TypeError("createHealth options: one Handler is given for two groups; give each its own");

  const log = new Log(flag ? preloadLogger(flag) : given.logger);
  const terminationPath = given.terminationLog ?? (environment.isInPod ? "/dev/termination-log" : false);
  const terminationLog = terminationPath ? terminationLogAt(terminationPath) : undefined;
  const draining = new AbortController();
  // Each of a service's workers may listen, so many listeners are no sign of a leak.
  process.getBuiltinModule("node:events").setMaxListeners(Number.MAX_SAFE_INTEGER, draining.signal);

  const { handlers, endpoints, readiness } = handlersFor(given, log, () =>
    draining.signal.aborted ? undefined : terminationLog,
  );
  const routes = routesFor(paths, endpoints, isBuiltIn);
  const probeServers = new ProbeServers(routes, log, draining.signal);
  const stopInBackground = () => {
    for (const group of GROUPS) endpoints[group].checks.close();
    probeServers.keepAliveOnly([]);
  };
  const close = () => {
    stopInBackground();
    return probeServers.close();
  };
  const shutdown = new HealthShutdown({
    log,
    terminationLog,
    environment,
    readiness,
    isRegistered: () => registrationsOf(draining.signal).size > 0,
    adopt: (server) => probeServers.adopt(server),
    unadopt: (server) => probeServers.unadopt(server),
    keepAliveOnly: (servers) => probeServers.keepAliveOnly(servers),
    beginDrain() {
      if (draining.signal.aborted) return;
      terminationLog?.settle();
      readiness.shutDown();
      draining.abort();
    },
    stopInBackground,
    close,
  });
  readiness.onChange = () => shutdown.followReadiness();

  if (flag?.children) shutdown.joinAsFlag(flag.children(), () => warnOfUnknownVariables(log, environment));
  else if (!flag) warnOfUnknownVariables(log, environment);

  return {
    ...handlers,
    paths: structuredClone(paths),
    terminationLog: terminationPath,
    middleware: () => nodeMiddleware(routes),
    fetchHandler: () => fetchHandler(routes),
    listen: (port, host) => probeServers.listen(port, host),
    attach(server) {
      probeServers.attach(server);
      return server;
    },
    close,
    pause: (reason) => readiness.pause(reason),
    resume: () => readiness.resume(),
    get paused() {
      return readiness.isPaused;
    },
    gracefulShutdown: (servers, shutdownOptions) => shutdown.gracefulShutdown(servers, shutdownOptions),
    adopt: (adoptOptions) => shutdown.adopt(adoptOptions),
    drainSignal: draining.signal,
    track: (work) => shutdown.track(work),
  };
}

/** `terminationLog` gives the log in which failing liveness and start-up checks are kept, for as long as there is one. */
function handlersFor(
  given: ReturnType<typeof optionsRule>,
  log: Log,
  terminationLog: () => TerminationLog | undefined,
) {
  const { timeoutMs, failureStatus, exposeErrors = false, info } = given;
  const asCause =
    (group: string): NonNullable<Role["onFailure"]> =>
    (check, error) => {
      if (!error) return terminationLog()?.end(check);
      const text = `${group} check ${JSON.stringify(check.name)} failed: ${describeError(error)}`;
      terminationLog()?.begin(check, text);
    };
  const join = (group: Group) => {
    const checks = given[group];
    const handler = checks instanceof Map ? new Handler({ exposeErrors }) : checks;
    const own = (internalsOf(handler) as HandlerInternals).join({
      name: NAMES[group],
      timeoutMs,
      failureStatus,
      info,
      log,
    });
    if (checks instanceof Map) for (const [name, definition] of checks) own.checks.add(name, definition);
    // Our paths may be on a more public port than the Handler's own mounts, so here our `exposeErrors` holds.
    return { handler, endpoint: new Endpoint(own.checks, { ...own.settings, exposeErrors }) };
  };
  const [liveness, readiness, startup] = [join("liveness"), join("readiness"), join("startup")];
  liveness.endpoint.checks.takeRole({ onFailure: asCause("liveness") });
  startup.endpoint.checks.takeRole({ onFailure: asCause("start-up"), passesForGood: true });
  return {
    handlers: { liveness: liveness.handler, readiness: readiness.handler, startup: startup.handler },
    endpoints: { liveness: liveness.endpoint, readiness: readiness.endpoint, startup: startup.endpoint },
    readiness: new Readiness(readiness.endpoint.checks, startup.endpoint.checks),
  };
}

/** Warns once in a process of each variable that is probably misspelt. */
function warnOfUnknownVariables(log: Log, { unknownNames }: Environment): void {
  const told = sharedOn(process, "unknown-variables", () => new Set<string>());
  for (const variable of unknownNames.filter((name) => !told.has(name))) {
    told.add(variable);
    log.warn({ variable }, `an unknown variable is ignored; ours are ${VARIABLES.join(", ")}`);
  }
}

import type { Server } from "node:http";
import type { Server as NetServer } from "node:net";
import type { Role } from "./engine/check-set.js";
import { checksRule, type Definition } from "./engine/definition.js";
import { registrationsOf } from "./engine/marks.js";
import { isBuiltIn, Readiness, refuseBuiltIn } from "./engine/readiness.js";
import type { Checks } from "./engine/types.js";
import { type Environment, readEnvironment, VARIABLES } from "./environment.js";
import { Handler, type HandlerInternals, internalsOf, sharedRules } from "./handler.js";
import { describeError } from "./log/errors.js";
import { Log } from "./log/log.js";
import { preloadLogger } from "./log/loggers.js";
import { type TerminationLog, terminationLogAt } from "./log/termination-log.js";
import { AS_PRELOAD, type PreloadSettings } from "./preload/activation.js";
import { Endpoint } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { nodeMiddleware } from "./serve/node-adapter.js";
import { DEFAULT_PATHS, type Group, pathsInUse, pathsRule, routesFor } from "./serve/paths.js";
import { ProbeServers } from "./serve/probe-servers.js";
import type { FetchHandler, HandlerOptions, Middleware } from "./serve/types.js";
import { HealthShutdown } from "./shutdown/health-shutdown.js";
import type { AdoptOptions, DrainableServer, ShutdownController, ShutdownOptions } from "./shutdown/types.js";
import { hasMethods, optional, type Rule, rule, shape } from "./support/options.js";
import { sharedOn } from "./support/process.js";

type PathName = "liveness" | "readiness" | "startup" | "actuator";

/**
 * Options of `createHealth()`. Here `exposeErrors` defaults to false. A Handler that is given for a group keeps its mounts, and
 * the options that it was given.
 */
export interface HealthOptions extends Omit<HandlerOptions, "checks" | "name"> {
  /** What a restart would cure. */
  liveness?: Checks | Handler | undefined;
  /** What this instance needs in order to serve. */
  readiness?: Checks | Handler | undefined;
  /** What must pass once before it serves. */
  startup?: Checks | Handler | undefined;
  /** Each replaces its default: `/healthz` and `/livez`, `/readyz`, `/startupz`. `actuator` has none. */
  paths?: { readonly [Name in PathName]?: string | readonly string[] | undefined } | undefined;
  /** The file in which to say why the process is likely to die. Default `/dev/termination-log` under Kubernetes. */
  terminationLog?: string | false | undefined;
}

/** A service's probes and its shutdown. */
export interface Health {
  /** By default serves `/healthz` and `/livez`. */
  readonly liveness: Handler;
  /** By default serves `/readyz`. */
  readonly readiness: Handler;
  /** By default serves `/startupz`. */
  readonly startup: Handler;
  /** The paths in use. */
  readonly paths: { readonly [Name in PathName]: readonly string[] };
  /** The file whose text `kubectl describe pod` shows for the last container, or false. */
  readonly terminationLog: string | false;
  /** Serves the paths. Other URLs go to `next`, or get 404. */
  middleware(): Middleware;
  /** Serves the paths. Other URLs get 404. */
  fetchHandler(): FetchHandler;
  /** Serves the paths on a port of their own, by default on every interface. */
  listen(port: number | string, host?: string): Promise<Server>;
  /** Serves the paths on this server, ahead of its framework, auth, access log and tracing. */
  attach<S extends NetServer>(server: S): S;
  /** Stops the background checks and the servers from `listen`, and detaches from those of `attach`. */
  close(): Promise<void>;
  /** Fails readiness until `resume`, and asks connected callers to go elsewhere. Liveness is untouched. */
  pause(reason?: string): void;
  resume(): void;
  readonly paused: boolean;
  /** Drains these servers on a signal, then exits. Call it as soon as they exist. */
  gracefulShutdown(
    servers: DrainableServer | readonly DrainableServer[],
    options?: ShutdownOptions,
  ): ShutdownController;
  /**
   * Serves the probes on every HTTP server of the process and drains it, in place of `attach` and `gracefulShutdown`.
   * The process's other listeners, such as a framework's, get the signal once the traffic has gone.
   */
  adopt(options?: AdoptOptions): ShutdownController;
  /** Aborts as the drain begins. It is for queue workers and loops, not for the work of a request. */
  readonly drainSignal: AbortSignal;
  /** Makes the drain wait for `work` as for a request. The result settles as `work` does. */
  track<T>(work: PromiseLike<T>): Promise<T>;
}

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
  const preload = (options as { [AS_PRELOAD]?: PreloadSettings } | undefined)?.[AS_PRELOAD];
  const environment = preload?.readsEnvironment === false ? NO_ENVIRONMENT : readEnvironment();
  const paths = pathsInUse(given.paths, environment, preload?.onlyDrains ? NO_PATHS : DEFAULT_PATHS);
  for (const name of given.readiness instanceof Map ? given.readiness.keys() : given.readiness.names())
    refuseBuiltIn(name, "createHealth options.readiness");
  if (new Set(GROUPS.map((group) => given[group])).size < GROUPS.length)
    throw new TypeError("createHealth options: one Handler is given for two groups; give each its own");

  const log = new Log(preload ? preloadLogger(preload) : given.logger);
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
    probeServers.unrefAllExcept([]);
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
    probeServers,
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

  if (preload?.children)
    shutdown.joinAsPreload(preload.children(), () => warnOfUnknownVariables(log, environment));
  else if (!preload) warnOfUnknownVariables(log, environment);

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
      if (!error) return terminationLog()?.drop(check);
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

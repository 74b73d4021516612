import { CheckSet } from "./engine/check-set.js";
import { checksRule } from "./engine/definition.js";
import { Readiness } from "./engine/readiness.js";
import { Handler, sharedRules } from "./handler.js";
import type { Health, HealthOptions } from "./health-types.js";
import { Endpoint } from "./serve/endpoint.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { nodeMiddleware } from "./serve/node-adapter.js";
import { pathsRule, routesFor } from "./serve/paths.js";
import { ProbeServers } from "./serve/probe-servers.js";
import { Shutdown } from "./shutdown/shutdown.js";
import { Log } from "./support/log.js";
import { shape } from "./support/options.js";

const GROUPS = ["liveness", "startup", "readiness"] as const;

const optionsRule = shape({
  liveness: checksRule,
  readiness: checksRule,
  startup: checksRule,
  paths: pathsRule,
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
  Readiness.refuseReserved(given.readiness, "createHealth options.readiness");

  const { timeoutMs, failureStatus, exposeErrors = false, info, paths } = given;
  const log = new Log(given.logger);
  const readiness = new Readiness({ timeoutMs, log });
  const endpointOf = (checks: CheckSet) => new Endpoint(checks, { failureStatus, exposeErrors, info });
  const endpoints = {
    liveness: endpointOf(new CheckSet({ name: "healthz", timeoutMs, log })),
    readiness: endpointOf(readiness.checks),
    startup: endpointOf(readiness.startupChecks),
  };
  const routes = routesFor(paths, endpoints, (name) => readiness.isBuiltIn(name));
  // After everything that can throw, since adding a background check starts it.
  for (const group of GROUPS) {
    for (const [name, definition] of given[group]) endpoints[group].checks.add(name, definition);
  }

  const probeServers = new ProbeServers(routes);
  const stopBackgroundChecks = () => {
    for (const group of GROUPS) endpoints[group].checks.close();
  };
  const close = () => {
    stopBackgroundChecks();
    return probeServers.close();
  };
  const shutdown = new Shutdown(log, {
    failReadiness: () => readiness.shutDown(),
    isProbeServer: (server) => probeServers.isOwn(server),
    stopBackgroundChecks,
    close,
  });

  return {
    liveness: new Handler(endpoints.liveness),
    readiness: new Handler(endpoints.readiness),
    startup: new Handler(endpoints.startup),
    paths: structuredClone(paths),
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
    gracefulShutdown: (servers, shutdownOptions) => shutdown.install(servers, shutdownOptions),
    drainSignal: shutdown.drainSignal,
    track: (work) => shutdown.track(work),
  };
}

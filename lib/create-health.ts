import { checksRule } from "./engine/definition.js";
import type { Checks } from "./engine/types.js";
import { Handler, sharedRules } from "./handler.js";
import { fetchHandler } from "./serve/fetch-adapter.js";
import { ENDPOINT } from "./serve/internals.js";
import { nodeMiddleware } from "./serve/node-adapter.js";
import { ProbeServers } from "./serve/probe-servers.js";
import { serverRule } from "./shutdown/drains/http.js";
import { installShutdown } from "./shutdown/graceful-shutdown.js";
import type { Probes } from "./shutdown/sequence.js";
import type { Health, HealthOptions, ShutdownController } from "./shutdown/types.js";
import { linkStartup, STARTUP } from "./startup.js";
import { Log } from "./support/log.js";
import { oneOrMany, shape } from "./support/options.js";

const SHUTDOWN = "shutdown";

const optionsRule = shape({
  liveness: checksRule,
  readiness: checksRule,
  startup: checksRule,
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
  const reserved = [SHUTDOWN, STARTUP].find((name) => given.readiness.has(name));
  if (reserved)
    throw new TypeError(`createHealth options.readiness: "${reserved}" is built in; choose another name`);

  const { timeoutMs, failureStatus, exposeErrors = false } = given;
  const log = new Log(given.logger);
  const handler = (name: string, checks: unknown) =>
    new Handler({ name, checks: checks as Checks, timeoutMs, failureStatus, exposeErrors, logger: log });
  const liveness = handler("healthz", given.liveness);
  const startup = handler("startupz", given.startup);
  const readiness = handler("readyz", given.readiness);
  linkStartup(startup, readiness);

  let shuttingDown: Error | undefined;
  readiness.add(SHUTDOWN, () => shuttingDown);

  const mounts = [
    { path: "/readyz", endpoint: readiness[ENDPOINT] },
    { path: "/healthz", endpoint: liveness[ENDPOINT] },
    { path: "/livez", endpoint: liveness[ENDPOINT] },
    { path: "/startupz", endpoint: startup[ENDPOINT] },
  ];
  const probeServers = new ProbeServers();
  const probes: Probes = {
    failReadiness() {
      shuttingDown = new Error("process is shutting down");
      readiness[ENDPOINT].checks.drain(SHUTDOWN, shuttingDown);
    },
    stopBackgroundChecks() {
      for (const each of [liveness, readiness, startup]) each.close();
    },
    close() {
      probes.stopBackgroundChecks();
      return probeServers.close();
    },
  };
  let installed: ShutdownController | undefined;

  return {
    liveness,
    readiness,
    startup,
    middleware: () => nodeMiddleware(mounts),
    fetchHandler: () => fetchHandler(mounts),
    listen: (port, host) => probeServers.listen(nodeMiddleware(mounts), port, host),
    close: () => probes.close(),
    gracefulShutdown(servers, shutdownOptions) {
      // The first of two sequences to end would exit under the other.
      if (installed)
        throw new Error("gracefulShutdown is already installed; pass all the servers in one call");
      const all = oneOrMany(serverRule)(servers, "gracefulShutdown servers");
      const toDrain = all.filter((server) => !probeServers.has(server));
      const controller = installShutdown(toDrain, shutdownOptions, probes, log, () => {
        if (installed === controller) installed = undefined;
      });
      installed = controller;
      return controller;
    },
  };
}

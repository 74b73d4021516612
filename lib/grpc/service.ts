import { service as healthDefinition } from "grpc-health-check";
import { ASKED_BY } from "../engine/marks.js";
import type { Handler, Health } from "../index.js";
import {
  entriesOf,
  type Milliseconds,
  milliseconds,
  optional,
  shape,
  withMethods,
} from "../support/options.js";
import { type ServingStatus, statusOf, type WatchCall, Watchers } from "./watchers.js";

/** Options of `addHealthService()`. */
export interface HealthServiceOptions {
  /** Further service names, each with the Handler that answers for it. */
  services?: Readonly<Record<string, Handler>> | undefined;
  /** How often the checks of a watched service run. Default 5000. */
  watchIntervalMs?: Milliseconds;
}

/** A `Server` of `@grpc/grpc-js`. */
interface GrpcServer {
  addService(definition: never, implementation: never): void;
  tryShutdown(callback: (error?: Error) => void): void;
}

interface CheckCall extends Pick<WatchCall, "request"> {
  readonly metadata: { get(name: string): unknown[] };
}

type Respond<T> = (error: { code: number; details: string } | null, reply?: T) => void;

const NOT_FOUND = 5;

const serverRule = withMethods<GrpcServer>("a Server of @grpc/grpc-js", "addService", "tryShutdown");
const healthRule = withMethods<Health>("the result of createHealth()", "gracefulShutdown");
const optionsRule = shape({
  services: optional(entriesOf(withMethods<Handler>("a Handler", "run", "snapshot", "on")), []),
  watchIntervalMs: optional(milliseconds(), 5000),
});

/**
 * Serves `grpc.health.v1.Health`. The services `""` and `readiness`, `liveness` and `startup` are those of `health`.
 *
 * @example
 * addHealthService(server, health);
 * health.gracefulShutdown(server);
 */
export function addHealthService(server: GrpcServer, health: Health, options?: HealthServiceOptions): void {
  serverRule(server, "addHealthService server");
  const { readiness, liveness, startup } = healthRule(health, "addHealthService health");
  const { services, watchIntervalMs } = optionsRule(options, "addHealthService options");
  const handlers = new Map(Object.entries({ "": readiness, readiness, liveness, startup }));
  for (const [name, handler] of services) {
    if (handlers.has(name))
      throw new TypeError(`addHealthService options.services: "${name}" is built in; choose another name`);
    handlers.set(name, handler);
  }
  const watchers = new Watchers(watchIntervalMs);

  const implementation = {
    check({ request, metadata }: CheckCall, respond: Respond<{ status: ServingStatus }>) {
      const handler = handlers.get(request.service);
      const asked: object = { [ASKED_BY]: metadata.get("user-agent")[0] };
      if (handler) void handler.run(asked).then((report) => respond(null, { status: statusOf(report) }));
      else respond({ code: NOT_FOUND, details: "unknown service" });
    },
    list(_call: unknown, respond: Respond<object>) {
      const entries = Array.from(handlers, async ([name, handler]) => [
        name,
        { status: statusOf(await handler.run()) },
      ]);
      void Promise.all(entries).then((statuses) => respond(null, { statuses: Object.fromEntries(statuses) }));
    },
    watch: (call: WatchCall) => watchers.add(call, handlers.get(call.request.service)),
  };
  server.addService(healthDefinition as never, implementation as never);

  // A Watch never ends by itself, and `tryShutdown` waits for every call. Ended any sooner, while
  // the port is open, its client would watch again at once, in a tight loop.
  const tryShutdown = server.tryShutdown.bind(server);
  server.tryShutdown = (callback) => {
    tryShutdown(callback);
    watchers.endAll();
  };
}

import type { IncomingMessage, Server, ServerResponse } from "node:http";
import { PATH_VARIABLES } from "../environment.js";
import type { Log } from "../log/log.js";
import { intercept, RANK } from "../patches/server-emit.js";
import { hostToBind, portToBind, withMethods } from "../support/options.js";
import { isHealthChecker, loggablePath, noteProbeServer, wasAnswered } from "./callers.js";
import { nodeMiddleware } from "./node-adapter.js";
import { AdoptedServer } from "./own-routes/adopted-server.js";
import { AttachedServer } from "./own-routes/attached-server.js";
import type { HealthRoute } from "./paths.js";
import { noteAddress } from "./reachability.js";

const MAX_PATHS_WARNED_OF = 5;

const serverRule = withMethods<Server>(
  "an HTTP, HTTPS or HTTP/2 server, such as the result of app.listen()",
  "emit",
  "listen",
  "address",
);

/** The servers that answer probes with no middleware: those that we start, attach to or adopt. */
export class ProbeServers {
  readonly #routes: readonly HealthRoute[];
  readonly #log: Log;
  readonly #drainSignal: AbortSignal;
  /** Each with a promise that settles once it listens or has failed to. */
  readonly #own = new Map<Server, Promise<unknown>>();
  /** Each with the function that undoes it. */
  readonly #attached = new Map<Server, () => void>();
  readonly #adopted = new WeakMap<Server, () => void>();
  readonly #pathsWarnedOf = new Set<string>();
  /** Set while a shutdown is installed: the only ones of our own servers that may keep the process alive. */
  #keepingAlive: readonly unknown[] | undefined;
  readonly #servicePaths = new Set<string>();

  constructor(routes: readonly HealthRoute[], log: Log, drainSignal: AbortSignal) {
    this.#routes = routes;
    this.#log = log;
    this.#drainSignal = drainSignal;
  }

  async listen(port: unknown, host: unknown): Promise<Server> {
    const { createServer } = process.getBuiltinModule("node:http");
    const server = noteProbeServer(createServer(nodeMiddleware(this.#routes)));
    const address = [portToBind(port, "listen(): the port"), hostToBind(host, "listen(): the host")] as const;
    const listening = process.getBuiltinModule("node:events").once(server, "listening");
    this.#own.set(
      server,
      listening.catch(() => this.#own.delete(server)),
    );
    noteAddress(server.listen(...address), this.#log);
    server.on("connection", (socket) => this.#keepsAlive(server) || socket.unref());
    this.#applyRefs();
    await listening;
    return server;
  }

  attach(given: unknown): void {
    const server = serverRule(given, "attach(): the server");
    if (this.#attached.has(server)) return;
    const attached = new AttachedServer(server, {
      routes: this.#routes,
      drainSignal: this.#drainSignal,
      onOther: this.#onOther,
    });
    // Or our checks would run twice for each probe.
    this.unadopt(server);
    this.#attached.set(server, intercept(server, "request", RANK.attachment, attached.intercept));
    noteAddress(server, this.#log);
  }

  adopt(server: Server): void {
    if (this.#routes.length === 0 || this.#attached.has(server) || this.#adopted.has(server)) return;
    const adopted = new AdoptedServer(server, {
      routes: this.#routes,
      drainSignal: this.#drainSignal,
      onOther: this.#onOther,
      onRoute: (path) => this.#tellOfRoute(path),
    });
    this.#adopted.set(server, intercept(server, "request", RANK.adoption, adopted.intercept));
  }

  unadopt(server: Server): void {
    this.#adopted.get(server)?.();
    this.#adopted.delete(server);
  }

  /**
   * Our other servers go on answering, but keep the process alive no longer. Otherwise a worker whose consumer has
   * died would live on, and pass its probes.
   */
  unrefAllExcept(servers: readonly unknown[]): void {
    this.#keepingAlive = servers;
    this.#applyRefs();
  }

  refAll(): void {
    this.#keepingAlive = undefined;
    this.#applyRefs();
  }

  #applyRefs(): void {
    process.off("beforeExit", this.#explainEnd);
    if (this.#keepingAlive && this.#own.size > 0) process.once("beforeExit", this.#explainEnd);
    for (const server of this.#own.keys()) server[this.#keepsAlive(server) ? "ref" : "unref"]();
  }

  async close(): Promise<void> {
    for (const detach of this.#attached.values()) detach();
    this.#attached.clear();
    const closing = Array.from(this.#own, async ([server, listening]) => {
      if (!server.listening) await listening;
      await new Promise((done) => server.close(done).closeAllConnections());
    });
    this.#own.clear();
    process.off("beforeExit", this.#explainEnd);
    await Promise.all(closing);
  }

  #keepsAlive(server: Server): boolean {
    return this.#keepingAlive?.includes(server) ?? true;
  }

  readonly #explainEnd = (): void => {
    if (this.#drainSignal.aborted || ![...this.#own.keys()].some(({ listening }) => listening)) return;
    this.#log.warn(
      {},
      "the process has nothing left to do, and ends, since the port of health.listen() does not keep it alive; if it only serves probes, give that server to gracefulShutdown",
    );
  };

  /** Judged at its end, since a Handler further in may yet answer it. */
  readonly #onOther = (req: IncomingMessage, res: ServerResponse): void => {
    if (isHealthChecker(req.headers["user-agent"])) res.once("close", () => this.#warnIfUnanswered(req));
  };

  #warnIfUnanswered(req: IncomingMessage): void {
    if (wasAnswered(req) || this.#pathsWarnedOf.size >= MAX_PATHS_WARNED_OF) return;
    const path = loggablePath(req);
    if (this.#pathsWarnedOf.has(path)) return;
    this.#pathsWarnedOf.add(path);
    const inUse = this.#routes.filter(({ isExact }) => !isExact).map((route) => route.path);
    const advice = path.includes("//")
      ? "mend the doubled slash in its path"
      : `point it at one of ${inUse.sort().join(", ")}, or give its path in ${PATH_VARIABLES.readiness} or ${PATH_VARIABLES.liveness}`;
    this.#log.warn(
      { path },
      `a health checker probes a path that no health handler answers, so it will not see a drain or a failed check; ${advice}`,
    );
  }

  #tellOfRoute(path: string): void {
    if (this.#servicePaths.has(path)) return;
    this.#servicePaths.add(path);
    this.#log.info(
      { servicePaths: [...this.#servicePaths] },
      "the service answers these probe paths itself, once our checks pass; to find them, it is asked for each probed path and for the same spelt backwards, such as /zydaer",
    );
  }
}

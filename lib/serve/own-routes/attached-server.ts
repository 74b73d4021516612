// `attach` answers ahead of the application, so it would hide a Handler that is mounted at one of its paths.
//
// If the process has such a Handler anywhere, one request in memory for each probed path finds out whether it is there.
// No other route counts, or a rate limiter or a forgotten route could fail liveness.
import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { passBehind } from "../../patches/server-emit.js";
import { isHealthChecker, noteAnswered } from "../callers.js";
import { Endpoint, mountsOfProcess, SEARCH_HEADER } from "../endpoint.js";
import { NodeProbe } from "../node-adapter.js";
import type { HealthRoute } from "../paths.js";
import { type Reply, replyingTo } from "../reply.js";
import { findRoute, parseTarget } from "../routes.js";
import { type ServerSettings, waitForSearch } from "./adopted-server.js";
import { sendTrial } from "./trial-request.js";

const FIRST_PAUSE_MS = 1000;
const MAX_SEARCHES = 100;

/** What we know of one path. */
interface Search {
  /** The Handler, and the check of it that the path names. */
  found?: { readonly endpoint: Endpoint; readonly check: string };
  /** Set while the service is being asked. */
  asking?: Promise<void> | undefined;
  /** How many mounts the process had made when it was last asked. */
  mountsMade: number;
  againAt: number;
  pauseMs: number;
}

/** Answers the probes on an attached server. A probe must pass our checks, and those of a Handler at its path. */
export class AttachedServer {
  readonly #server: EventEmitter;
  readonly #settings: ServerSettings;
  readonly #mounts = mountsOfProcess();
  readonly #searches = new Map<string, Search>();

  constructor(server: EventEmitter, settings: ServerSettings) {
    this.#server = server;
    this.#settings = settings;
  }

  /** Returns whether it has taken the request. */
  readonly intercept = (req: IncomingMessage, res: ServerResponse): boolean => {
    const match = findRoute(this.#settings.routes, req.url ?? "/");
    if (!match) {
      this.#settings.onOther(req, res);
      return false;
    }
    const probe = new NodeProbe(req, res);
    noteAnswered(req);
    if (this.#mounts.lone === 0) match.route.answer(match.rest, probe);
    else void this.#replyOfBoth(match.route, match.rest, probe, res).then((reply) => probe.reply(reply));
    return true;
  };

  /** Side by side, since two deadlines in a row would outlast the kubelet's. A failure of ours waits for nothing. */
  async #replyOfBoth(
    route: HealthRoute,
    rest: string,
    probe: NodeProbe,
    res: ServerResponse,
  ): Promise<Reply> {
    const ask = (answerer: Pick<HealthRoute, "answer">, url: string) =>
      new Promise<Reply>((resolve) => answerer.answer(url, replyingTo(resolve, probe)));
    const [below = "", query = ""] = rest.split(/(\?.*)/s);
    const theirs = this.#handlerAt(route, route.path + below, probe.req, res).then(
      (found) => found && ask(found.endpoint, `/${encodeURIComponent(found.check)}${query}`),
    );
    const check = route.isExact ? "" : parseTarget(rest)?.check;
    if (check && !route.hasCheck(check)) return (await theirs) ?? ask(route, rest);
    const ours = await ask(route, rest);
    const other = ours.status < 400 ? await theirs : undefined;
    return other && other.status >= 400 ? other : ours;
  }

  async #handlerAt(route: HealthRoute, path: string, req: IncomingMessage, res: ServerResponse) {
    // A health checker may send a token or a Host that other callers lack.
    const key = `${isHealthChecker(req.headers["user-agent"])} ${path}`;
    // A scanner may fill the list with paths below ours, but must not crowd out a probe's own.
    const hasRoom = this.#searches.size < MAX_SEARCHES || path === route.path;
    if (!this.#searches.has(key) && hasRoom)
      this.#searches.set(key, { mountsMade: 0, againAt: 0, pauseMs: 0 });
    const search = this.#searches.get(key);
    if (!search || search.found) return search?.found;
    const isDue = search.mountsMade !== this.#mounts.made || performance.now() >= search.againAt;
    if (isDue) search.asking ??= this.#ask(search, route, path, req, res);
    const waitsForResult = search.pauseMs === 0 && route.group !== "liveness";
    if (search.asking) await waitForSearch(search.asking, waitsForResult, this.#settings.drainSignal);
    return search.found;
  }

  /** A Handler that gets this request says so, and runs no check. */
  async #ask(search: Search, route: HealthRoute, path: string, req: IncomingMessage, res: ServerResponse) {
    const id = process.getBuiltinModule("node:crypto").randomUUID();
    search.mountsMade = this.#mounts.made;
    this.#mounts.searches.set(id, ({ checks, settings }, check) => {
      if (checks === route.endpoint.checks) return;
      // It is now reached ahead of any login, so our `exposeErrors` decides who sees its reasons.
      const { exposeErrors } = route.endpoint.settings;
      search.found = { endpoint: new Endpoint(checks, { ...settings, exposeErrors }), check };
      route.endpoint.checks.settings.log.info(
        { path: route.path, endpoint: checks.settings.name },
        `a Handler is mounted at this probe path too, so a probe must pass both; to make them one, give it to createHealth as ${route.group}`,
      );
    });
    const dispatch = (trial: IncomingMessage, reply: ServerResponse) =>
      passBehind(this.#server, this.intercept, trial, reply);
    const { status } = await sendTrial({ server: this.#server, dispatch, req, res }, path, {
      [SEARCH_HEADER]: id,
    });
    this.#mounts.searches.delete(id);
    // A rate limit, or a page that is shown during start-up, may have stood in the way.
    const isFinal = typeof status === "number" && status < 500 && status !== 429;
    search.pauseMs = search.pauseMs * 2 || FIRST_PAUSE_MS;
    search.againAt = isFinal ? Infinity : performance.now() + search.pauseMs;
    search.asking = undefined;
  }
}

import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { passBehind } from "../../patches/server-emit.js";
import { isHealthChecker, noteAnswered } from "../callers.js";
import { NodeProbe } from "../node-adapter.js";
import type { HealthRoute } from "../paths.js";
import type { Reply } from "../reply.js";
import { findRoute, parseTarget } from "../routes.js";
import { OwnRoute } from "./own-route.js";
import type { Dispatch } from "./trial-request.js";

// The kubelet waits 1 s, and our checks have yet to run.
const MAX_WAIT_MS = 500;
const MAX_KINDS_OF_REQUEST = 100;
/** Headers whose value is new in each request. One that is missing here only costs more asking. */
const OF_TRACING = /request-?id|correlation-?id|trace|b3|baggage/;

export interface ServerSettings {
  readonly routes: readonly HealthRoute[];
  readonly drainSignal: AbortSignal;
  /** A request that is no probe of ours. */
  readonly onOther: (req: IncomingMessage, res: ServerResponse) => void;
}

interface AdoptionSettings extends ServerSettings {
  /** We have found that the service answers this path. */
  readonly onRoute: (path: string) => void;
}

/** Readiness and start-up wait for a first result, so that no pod is ready before its own route says so. */
export function waitForSearch(
  asking: Promise<unknown>,
  waitsForResult: boolean,
  drainSignal: AbortSignal,
): Promise<void> {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      drainSignal.removeEventListener("abort", end);
      resolve();
    };
    const timer = waitsForResult ? undefined : setTimeout(end, MAX_WAIT_MS);
    drainSignal.addEventListener("abort", end);
    void asking.then(end);
  });
}

/** Answers the probes on a server that may have health routes of its own. A probe must pass our checks, and then those. */
export class AdoptedServer {
  readonly #settings: AdoptionSettings;
  readonly #server: EventEmitter;
  readonly #dispatch: Dispatch;
  readonly #ownRoutes = new Map<string, OwnRoute>();

  constructor(server: EventEmitter, settings: AdoptionSettings) {
    this.#settings = settings;
    this.#server = server;
    this.#dispatch = (req, res) => passBehind(server, this.intercept, req, res);
  }

  /** Returns whether it has taken the request. */
  readonly intercept = (req: IncomingMessage, res: ServerResponse): boolean => {
    const found = findRoute(this.#settings.routes, req.url ?? "/");
    const check = found && !found.route.isExact ? parseTarget(found.rest)?.check : "";
    // A path below ours that names none of our checks, such as /healthz/readiness, is the service's.
    if (!found || check === undefined || (check !== "" && !found.route.hasCheck(check))) {
      this.#settings.onOther(req, res);
      return false;
    }
    const { route, rest } = found;
    const path = check === "" ? route.path : `${route.path}/${check}`;
    const own = this.#ownRouteFor(req, route);
    const answer = () =>
      route.answer(rest, own.exists ? this.#passedOn(req, res, own) : new NodeProbe(req, res));
    noteAnswered(req);

    const { drainSignal, onRoute } = this.#settings;
    const isFailing = route.group === "readiness" && drainSignal.aborted;
    if (!isFailing) own.askIfDue({ server: this.#server, dispatch: this.#dispatch, req, res }, rest);
    const asking = !isFailing && own.asking?.then(() => own.exists && onRoute(path));
    const waitsForResult = own.exists === undefined && route.group !== "liveness";
    if (asking) void waitForSearch(asking, waitsForResult, drainSignal).then(answer);
    else answer();
    return true;
  };

  /** A token or a tenant's name can change the service's reply, so a result holds only for requests like the one that found it. */
  #ownRouteFor({ url, headers, socket }: IncomingMessage, { path, group }: HealthRoute): OwnRoute {
    let kind = `${url}\n${socket.remoteAddress}`;
    for (const name in headers) if (!OF_TRACING.test(name)) kind += `\n${name}:${String(headers[name])}`;
    const known = this.#ownRoutes.get(kind);
    if (known) return known;
    const asker = {
      isReadiness: group === "readiness",
      isHealthChecker: isHealthChecker(headers["user-agent"]),
    };
    const own = new OwnRoute(path, asker);
    // None is evicted, since the kubelet comes first and must stay.
    if (this.#ownRoutes.size < MAX_KINDS_OF_REQUEST) this.#ownRoutes.set(kind, own);
    return own;
  }

  #passedOn(req: IncomingMessage, res: ServerResponse, own: OwnRoute): NodeProbe {
    const probe = new NodeProbe(req, res);
    const answerOurselves = probe.reply.bind(probe);
    probe.reply = (reply: Reply) => {
      if (reply.status >= 400) return answerOurselves(reply);
      res.once("close", () => (res.statusCode >= 400 || !res.writableEnded) && own.failedProbe());
      // Outside our promises, so that a throw is the uncaught exception that it would be without us.
      process.nextTick(() => this.#dispatch(req, res) || answerOurselves(reply));
    };
    return probe;
  }
}

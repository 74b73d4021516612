// Finds out whether a service has a route of its own at one of our paths.
//
// A route is a path that the server answers differently from one that does not exist. So we ask for the path, and
// for the same path spelt backwards. A catch-all page, a 404 and a login wall answer both alike, and are no routes.
import { type RealProbe, sendTrial, type TrialReply } from "./trial-request.js";

const MIN_PAUSE_MS = 1000;

const isSuccess = ({ status }: TrialReply) => Number(status) >= 200 && Number(status) < 300;
const isServerError = ({ status }: TrialReply) => Number(status) >= 500;
const backwards = (word: string) => word.split("").reverse().join("");

interface Asker {
  readonly isReadiness: boolean;
  readonly isHealthChecker: boolean;
}

/** What we know of one path on one server, for one kind of request. */
export class OwnRoute {
  /** Undefined until there is a result. */
  exists: boolean | undefined;
  /** Set while the service is being asked. It never rejects. */
  asking: Promise<void> | undefined;

  readonly #path: string;
  readonly #asker: Asker;
  readonly #firstAskedAt = performance.now();
  #isCertain = false;
  #askAgainAt = 0;

  constructor(path: string, asker: Asker) {
    this.#path = path;
    this.#asker = asker;
  }

  /** `rest` is what follows the path in the probe's URL. */
  askIfDue(probe: RealProbe, rest: string): void {
    if (this.#isCertain || this.asking || performance.now() < this.#askAgainAt) return;
    // Only the last part is turned, so that both requests meet the same middleware and the same login wall.
    const other = this.#path.replace(/[^/]+$/, (last) =>
      backwards(last) === last ? `${last}-` : backwards(last),
    );
    const replies = Promise.all([sendTrial(probe, this.#path + rest), sendTrial(probe, other + rest)]);
    this.asking = replies.then(([reply, control]) => {
      const now = performance.now();
      const isRoute = this.#judge(withoutPath(reply, this.#path), withoutPath(control, other));
      this.exists = isRoute ?? this.exists ?? false;
      this.#isCertain = isRoute === true && isSuccess(reply) && !isServerError(control);
      // A route may be added late, so a "no" is checked again each time that the time since the first has doubled.
      this.#askAgainAt = isRoute ? Infinity : now + Math.max(MIN_PAUSE_MS, now - this.#firstAskedAt);
      this.asking = undefined;
    });
  }

  /** The route has failed a probe. It may have been only a page that the service shows while it starts. */
  failedProbe(): void {
    if (this.#askAgainAt === Infinity) this.#askAgainAt = 0;
  }

  /** Undefined if the replies decide nothing. */
  #judge(reply: TrialReply, control: TrialReply): boolean | undefined {
    if (reply.status === 404 || reply.status === "threw") return false;
    if (reply.status === 429 || control.status === 429) return undefined;
    if (reply.status !== control.status) return true;
    const areBothPages = reply.mediaType === "text/html" && [reply, control].every(isDocument);
    const differ = !areBothPages && (reply.mediaType !== control.mediaType || reply.body !== control.body);
    if (isSuccess(reply)) return differ;
    // A proxy says this of a dead tenant, whatever the path. A health checker is asking about the proxy itself.
    if (Number(reply.status) >= 502 && !this.#asker.isHealthChecker) return true;
    // In doubt, readiness fails and liveness passes.
    return isServerError(reply) && this.#asker.isReadiness && (reply.status === 503 || differ);
  }
}

/** Express sends a plain "OK" as text/html too. */
function isDocument({ mediaType, body }: TrialReply): boolean {
  return mediaType === "text/html" && /<(!doctype|html|head|body)\b/i.test(body);
}

/** Leaves out what differs between two replies of a catch-all: the path, and times and ids, which hold a digit. */
function withoutPath(reply: TrialReply, path: string): TrialReply {
  const name = path.slice(path.lastIndexOf("/") + 1).toLowerCase();
  const names = [name, backwards(name)];
  const plain = names.reduce((text, each) => text.replaceAll(each, ""), reply.body.toLowerCase());
  return { ...reply, body: plain.replace(/[\w+/=-]+/g, (word) => (/\d/.test(word) ? "" : word)) };
}

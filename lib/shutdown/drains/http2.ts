import type { IncomingMessage, Server, ServerResponse } from "node:http";
import type { Http2ServerResponse, Http2Stream, ServerHttp2Session } from "node:http2";
import type { Work } from "../work.js";
import type { CutOff } from "./drain.js";
import { allClosed, HttpDrain } from "./http.js";

// How long a client has to close its connection after its last stream, before we do.
const LINGER_MS = 1000;

/** Drains an HTTP/2 server. The HTTP/1 connections of `allowHTTP1` are left to the class that it extends. */
export class Http2Drain extends HttpDrain {
  readonly #sessions = new Set<ServerHttp2Session>();
  /** Each open stream, with what its handler calls `end` on. */
  readonly #streams = new Map<Http2Stream, Http2Stream | Http2ServerResponse>();
  #isClosing = false;
  #lastActiveAt = 0;

  constructor(server: Server, work: Work) {
    super(server, work);
    this.listen("session", (session: ServerHttp2Session) => this.#trackSession(session));
    this.listen("stream", (stream: Http2Stream) => this.#trackStream(stream));
  }

  /** Only now does GOAWAY go out. While the port was open, a client would just have connected to it again. */
  override async close(graceMs?: number): Promise<void> {
    this.#isClosing = true;
    this.#lastActiveAt = performance.now();
    const closed = super.close(graceMs);
    for (const session of this.#sessions) session.close();
    await closed;
    await allClosed(this.#streams.keys());
  }

  override cutOff(count: CutOff): void {
    count.requests += this.#streams.size;
    for (const session of this.#sessions) session.destroy();
    super.cutOff(count);
  }

  protected override isInUse(): boolean {
    return super.isInUse() || this.#streams.size > 0 || performance.now() - this.#lastActiveAt < LINGER_MS;
  }

  protected override admit(request: IncomingMessage, response: ServerResponse): boolean {
    if (request.httpVersionMajor < 2) return super.admit(request, response);
    const http2Response = response as unknown as Http2ServerResponse;
    this.#streams.set(http2Response.stream, http2Response);
    return true;
  }

  #trackSession(session: ServerHttp2Session): void {
    this.#sessions.add(session);
    session.once("close", () => this.#sessions.delete(session));
    if (this.#isClosing) session.close();
  }

  #trackStream(stream: Http2Stream): void {
    this.#streams.set(stream, stream);
    // A session that was opened before `gracefulShutdown` was called shows itself by its next stream.
    const session = stream.session as ServerHttp2Session;
    if (!this.#sessions.has(session)) this.#trackSession(session);
    stream.once("close", () => {
      if (stream.aborted) this.work.awaitHandler(this.#streams.get(stream) ?? stream);
      this.#streams.delete(stream);
      if (this.#isClosing) this.#lastActiveAt = performance.now();
    });
  }
}

// Hands a server a GET in memory, as if a probe had sent it, and reads the reply.
import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { containErrors } from "../../patches/uncaught-errors.js";
import { guarded } from "../../support/events.js";
import { TRIAL_SOCKET } from "../callers.js";

const NO_ANSWER_AFTER_MS = 10_000;
// For the code that runs after a reply. No longer, since on Node 20 and 22 containing errors slows every promise.
const CONTAINED_AFTER_REPLY_MS = 1000;
const MAX_REPLY_BYTES = 64 * 1024;
/** Those of HTTP/2, those of a body, and the one that would get us a body that we cannot read. */
const DROPPED_HEADER = /^(:|content-length$|transfer-encoding$|expect$|accept-encoding$)/;
const SOCKET_FIELDS = `remoteAddress remotePort remoteFamily localAddress localPort localFamily server
  encrypted authorized authorizationError servername alpnProtocol`.split(/\s+/);
const SOCKET_QUESTIONS =
  `address getCertificate getCipher getEphemeralKeyInfo getPeerCertificate getPeerX509Certificate
  getProtocol getSession getSharedSigalgs getX509Certificate isSessionReused`.split(/\s+/);
const SOCKET_SETTERS = ["setTimeout", "setNoDelay", "setKeepAlive", "ref", "unref"];
/** Node's own listeners for a connection, which would parse the socket. */
const OF_NODE = /^(tlsC|c)onnectionListener$/;
const HEAD_AND_BODY = /^(?:HTTP\S+ 1.*?\r\n\r\n)*(.*?)\r\n\r\n(.*)$/s;

export interface TrialReply {
  /** "threw" also stands for a server that has no listener. */
  readonly status: number | "threw" | "no answer";
  readonly mediaType: string;
  readonly body: string;
}

/** Gives a request to the service. Returns whether anything listens. */
export type Dispatch = (req: IncomingMessage, res: ServerResponse) => boolean;

/** The probe that a trial imitates, and where it came. */
export interface RealProbe {
  readonly server: EventEmitter;
  readonly dispatch: Dispatch;
  readonly req: IncomingMessage;
  readonly res: ServerResponse;
}

/** Never rejects. What the service throws for this request, before its reply or in the second after it, crashes nothing. */
export function sendTrial(real: RealProbe, url: string, moreHeaders?: object): Promise<TrialReply> {
  // The server may have classes of its own. Those of HTTP/2 need a stream, so there Node's own must do.
  const classes =
    real.req.httpVersionMajor < 2
      ? { IncomingMessage: real.req.constructor, ServerResponse: real.res.constructor }
      : process.getBuiltinModule("node:http");
  let received = Buffer.alloc(0);

  return new Promise((resolve) => {
    const end = (failure?: "threw" | "no answer") => {
      const [, head = "", body = ""] = HEAD_AND_BODY.exec(received.toString()) ?? [];
      const mediaType = /^content-type:\s*([^;\s]*)/im.exec(head)?.[1]?.toLowerCase() ?? "";
      resolve({
        status: failure === undefined || res.headersSent ? res.statusCode : failure,
        mediaType,
        body,
      });
      // As after a real reply, the request ends and closes. The socket follows once the code that replied has run.
      req.resume();
      setImmediate(() => socket.destroy());
      clearTimeout(giveUp);
      setTimeout(() => stopContaining(), CONTAINED_AFTER_REPLY_MS).unref();
    };
    const giveUp = setTimeout(() => end("no answer"), NO_ANSWER_AFTER_MS).unref();
    const socket = stubSocket(real.req.socket, (bytes) => {
      if (received.length < MAX_REPLY_BYTES) received = Buffer.concat([received, bytes]);
      else end();
    });
    const req = fillLike(real.req, url, moreHeaders, Reflect.construct(classes.IncomingMessage, [socket]));
    const res: ServerResponse = Reflect.construct(classes.ServerResponse, [req]);
    // With no chunk sizes in it, the body is as the service wrote it.
    res.useChunkedEncodingByDefault = false;
    res.assignSocket(socket);
    res.on("finish", () => end()).on("close", () => res.writableFinished || end("threw"));
    const start = () => {
      announce(real.server, socket);
      if (!real.dispatch(req, res)) end("threw");
    };
    const stopContaining = containErrors(start, () => end("threw"));
  });
}

/** Lets the service's listeners set up what they keep for a connection. One that cannot use our socket is passed over. */
function announce(server: EventEmitter, socket: Socket): void {
  const tell = (event: string, about: Socket) => {
    for (const listener of server.rawListeners(event))
      if (!OF_NODE.test(listener.name)) guarded(() => listener.call(server, about));
  };
  const isSecure = "encrypted" in socket;
  // A service that numbers its connections needs the socket beneath TLS to be another object, as it really is.
  const plain = isSecure ? stubSocket(socket, () => {}) : socket;
  socket.once("close", () => plain.destroy());
  tell("connection", plain);
  if (isSecure) tell("secureConnection", socket);
}

function fillLike(
  probe: IncomingMessage,
  url: string,
  moreHeaders: object | undefined,
  req: IncomingMessage,
): IncomingMessage {
  const host = probe.headers.host ?? probe.headers[":authority"];
  const entries = Object.entries({ ...probe.headers, host, ...moreHeaders }).filter(
    ([name, value]) => value !== undefined && !DROPPED_HEADER.test(name),
  );
  Object.assign(req, {
    method: "GET",
    url,
    httpVersion: "1.1",
    httpVersionMajor: 1,
    httpVersionMinor: 1,
    headers: Object.fromEntries(entries),
    headersDistinct: Object.fromEntries(entries.map(([name, value]) => [name, [value].flat()])),
    rawHeaders: entries.flatMap(([name, value]) => [name, String(value)]),
    complete: true,
  });
  req.push(null);
  return req;
}

function stubSocket(real: Socket, onBytes: (bytes: Buffer) => void): Socket {
  const stub = new (process.getBuiltinModule("node:stream").Duplex)({
    // Only Node's server tells a response that its socket has drained, so this one never fills up.
    writableHighWaterMark: 2 ** 30,
    read() {},
    write(bytes: Buffer, _encoding, done) {
      onBytes(bytes);
      done();
    },
  });
  const ignore = () => stub;
  const ofReal = (name: string) => guarded(() => Reflect.get(real, name));
  const imitated = Object.fromEntries(
    [
      ...SOCKET_FIELDS.map((name) => [name, ofReal(name)]),
      ...SOCKET_QUESTIONS.map((name) => [name, ofReal(name)?.bind(real)]),
      ...SOCKET_SETTERS.map((name) => [name, ignore]),
      [TRIAL_SOCKET, true],
    ].filter(([, value]) => value !== undefined),
  );
  return Object.assign(stub.on("error", ignore), imitated);
}

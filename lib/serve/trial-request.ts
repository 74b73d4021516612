// Hands a server a GET in memory, as if a probe had sent it, and reads the reply.
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { containErrors } from "../patches/uncaught-errors.js";

const NO_ANSWER_AFTER_MS = 10_000;
const MAX_REPLY_BYTES = 64 * 1024;
/** Those of HTTP/2, those of a body, and the one that would get us a body that we cannot read. */
const DROPPED_HEADER = /^(:|content-length$|transfer-encoding$|expect$|accept-encoding$)/;
const SOCKET_FIELDS = [
  "remoteAddress",
  "remotePort",
  "remoteFamily",
  "localAddress",
  "localPort",
  "encrypted",
  "authorized",
  "server",
];
const HEAD_AND_BODY = /^(?:HTTP\S+ 1.*?\r\n\r\n)*(.*?)\r\n\r\n(.*)$/s;

export interface TrialReply {
  /** "threw" also stands for a server that has no listener. */
  readonly status: number | "threw" | "no answer";
  readonly mediaType: string;
  readonly body: string;
}

/** Gives a request to the service. Returns whether anything listens. */
export type Dispatch = (req: IncomingMessage, res: ServerResponse) => boolean;

/** Never rejects. What the service throws before its reply ends only this request. */
export function sendTrial(dispatch: Dispatch, probe: IncomingMessage, url: string): Promise<TrialReply> {
  const http = process.getBuiltinModule("node:http");
  const { promise, resolve } = deferred<TrialReply>();
  let received = Buffer.alloc(0);
  let stopContaining = () => {};

  const end = (failure?: "threw" | "no answer") => {
    const [, head = "", body = ""] = HEAD_AND_BODY.exec(received.toString()) ?? [];
    const mediaType = /^content-type:\s*([^;\s]*)/im.exec(head)?.[1]?.toLowerCase() ?? "";
    resolve({ status: failure === undefined || res.headersSent ? res.statusCode : failure, mediaType, body });
    // A turn later, once the code that replied has run to its end.
    setImmediate(() => {
      clearTimeout(timer);
      stopContaining();
      socket.destroy();
    });
  };
  const socket = stubSocket(probe.socket, (bytes) => {
    if (received.length < MAX_REPLY_BYTES) received = Buffer.concat([received, bytes]);
    else end();
  });
  const timer = setTimeout(end, NO_ANSWER_AFTER_MS, "no answer").unref();
  const req = requestLike(probe, url, socket);
  const res = new http.ServerResponse(req);
  // With no chunk sizes in it, the body is as the service wrote it.
  res.useChunkedEncodingByDefault = false;
  res.assignSocket(socket);
  res.on("finish", () => end()).on("close", () => end("threw"));
  stopContaining = containErrors(
    () => dispatch(req, res) || end("threw"),
    () => end("threw"),
  );
  return promise;
}

function requestLike(probe: IncomingMessage, url: string, socket: Socket): IncomingMessage {
  const host = probe.headers.host ?? probe.headers[":authority"];
  const entries = Object.entries({ ...probe.headers, host }).filter(
    ([name, value]) => value !== undefined && !DROPPED_HEADER.test(name),
  );
  const req = Object.assign(new (process.getBuiltinModule("node:http").IncomingMessage)(socket), {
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
  const fields = Object.fromEntries(SOCKET_FIELDS.map((name) => [name, Reflect.get(real, name)]));
  const ofTls = "getPeerCertificate" in real && {
    getPeerCertificate: (real.getPeerCertificate as () => unknown).bind(real),
  };
  const methods = {
    setTimeout: ignore,
    setNoDelay: ignore,
    setKeepAlive: ignore,
    ref: ignore,
    unref: ignore,
  };
  const address = () => ({ address: fields.localAddress, port: fields.localPort });
  return Object.assign(stub.on("error", ignore), fields, ofTls, methods, { address }) as unknown as Socket;
}

function deferred<T>() {
  let resolve = (_value: T) => {};
  const promise = new Promise<T>((given) => {
    resolve = given;
  });
  return { promise, resolve };
}

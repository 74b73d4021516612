// The callers of a random stop. None retries. Each resolves to the text that it got, with "!" at the end if it was cut.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket } from "ws";
import { tls } from "../support/http.js";

const host = "127.0.0.1";

async function textOf(stream, isWhole) {
  let text = "";
  stream.on("data", (chunk) => (text = (text + chunk).slice(-20))).on("error", () => {});
  await new Promise((resolve) => stream.on("close", resolve));
  return isWhole() ? text : `${text}!`;
}

/** One connection at a time, until `signal` aborts. */
function client(protocol, port, signal) {
  if (protocol === "http2") {
    const session = http2.connect(`http://${host}:${port}`).on("error", () => {});
    signal.addEventListener("abort", () => session.destroy());
    return async (method, path) => {
      if (session.closed || session.destroyed) return "!";
      const stream = session.request({ ":method": method, ":path": path }).end();
      return textOf(
        stream,
        () => stream.rstCode === 0 && stream.state.remoteClose !== 0 && stream.readableEnded,
      );
    };
  }
  const library = protocol === "https" ? https : http;
  const agent = new library.Agent({ keepAlive: true, maxSockets: 1, ca: tls.cert });
  signal.addEventListener("abort", () => agent.destroy());
  return (method, path) =>
    once(
      library
        .request({ host, port, path, method, agent })
        .on("error", () => {})
        .end(),
      "response",
    ).then(
      ([response]) => textOf(response, () => response.complete),
      () => "!",
    );
}

async function rawConnection(port, signal, bytes) {
  const socket = net
    .connect({ port, host, signal })
    .on("error", () => {})
    .resume();
  socket.write(bytes);
  await new Promise((resolve) => socket.on("close", resolve));
  return "!";
}

/** The kinds that send one request, each with its method and route. */
export const REQUESTS = {
  get: "GET work",
  post: "POST work",
  kept: "POST work",
  tooLong: "POST work",
  hangsUp: "POST work",
  hangsUpOnSlowPost: "POST work",
  large: "GET large",
  poll: "GET poll",
  finiteStream: "GET stream",
  endlessStream: "GET stream",
  chained: "POST chain",
  keptChained: "POST chain",
  ofSecond: "POST work",
  chainedFromSecond: "POST back",
};

/** Does what must come before the signal, and resolves to a function that makes the call. */
export async function prepare({ kind, id, ms }, { protocol, ports, signal }) {
  if (kind === "silent") return () => rawConnection(ports[0], signal, "");
  if (kind === "half") return () => rawConnection(ports[0], signal, "GET /work/0/half HTTP/1.1\r\n");
  if (kind === "webSocket") {
    const socket = new WebSocket(`ws://${host}:${ports[0]}`).on("error", () => {});
    signal.addEventListener("abort", () => socket.terminate());
    await once(socket, "open");
    return async () => "whole";
  }
  const hangUp = new AbortController();
  signal.addEventListener("abort", () => hangUp.abort());
  const open = () =>
    kind.endsWith("Second")
      ? client("http", ports[1], hangUp.signal)
      : client(protocol, ports[0], hangUp.signal);
  const kept = ["kept", "keptChained", "idle"].includes(kind) && open();
  if (kept) await kept("GET", "/work/0/warm");
  if (kind === "idle") return async () => "whole";
  const [method, route] = REQUESTS[kind].split(" ");
  return () => {
    if (kind === "hangsUp") void sleep(ms / 2 + 300).then(() => hangUp.abort());
    if (kind === "hangsUpOnSlowPost") void sleep(400).then(() => hangUp.abort());
    return (kept || open())(method, `/${route}/${ms}/${id}`);
  };
}

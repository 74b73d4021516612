import type { Server } from "node:http";
import { hasMethods, oneOrMany, type Rule, refuse } from "../../support/options.js";
import type { GrpcServer } from "../types.js";
import type { Work } from "../work.js";
import type { Drain } from "./drain.js";
import { drainGrpc } from "./grpc.js";
import { HttpDrain } from "./http.js";
import { Http2Drain } from "./http2.js";
import { drainSocketIo, type SocketIo } from "./socket-io.js";
import { drainWebSockets, type WsServer } from "./websocket.js";

type Recognised = readonly [server: unknown, makeDrain: (work: Work) => Drain];

/** By what a server can do, and not by its class: Bun's are not Node's, and we import no framework. */
const recognise: Rule<Recognised[]> = (server, label) => {
  if (hasMethods(server, "tryShutdown", "forceShutdown"))
    return [[server, () => drainGrpc(server as GrpcServer)]];
  if (hasMethods(server, "listen", "close", "updateSettings"))
    return [[server, (work) => new Http2Drain(server as Server, work)]];
  if (hasMethods(server, "listen", "close", "closeAllConnections"))
    return [[server, (work) => new HttpDrain(server as Server, work)]];

  if (hasMethods(server, "shouldHandle", "handleUpgrade", "close")) {
    if (!(server as Partial<WsServer>).clients)
      throw new TypeError(
        `${label} is a WebSocketServer that does not know its clients; leave clientTracking on`,
      );
    return [[server, () => drainWebSockets(server as WsServer)]];
  }
  if (hasMethods(server, "of", "attach", "close")) {
    const io = server as SocketIo;
    if (!io.engine)
      throw new TypeError(`${label} is a socket.io server with no HTTP server yet; attach it to one first`);
    const httpServer = io.httpServer ? recognise(io.httpServer, `${label}.httpServer`) : [];
    return [...httpServer, [server, () => drainSocketIo(io)]];
  }
  const kinds = "an HTTP or HTTPS server, or one of HTTP/2, grpc-js, ws or socket.io";
  return refuse(label, `${kinds}, such as the result of app.listen()`, server);
};

/** One drain for each server. If any server is refused, none has been touched. */
export function prepareDrains(
  servers: unknown,
  isProbeServer: (server: unknown) => boolean,
  work: Work,
): Drain[] {
  const distinct = new Map(oneOrMany(recognise)(servers, "gracefulShutdown servers").flat());
  const drains = [...distinct]
    .filter(([server]) => !isProbeServer(server))
    .map(([, makeDrain]) => makeDrain(work));
  // A port must close before its WebSockets are sent away, or they would come straight back to it.
  return drains.sort((a, b) => Number(b instanceof HttpDrain) - Number(a instanceof HttpDrain));
}

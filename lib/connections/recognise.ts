import type { Server } from "node:http";
import { isProbeServer } from "../serve/callers.js";
import { hasMethods, oneOrMany, type Rule, refuse } from "../support/options.js";
import { isHttpServer } from "./process-servers.js";
import {
  drainGrpc,
  drainSocketIo,
  drainWebSockets,
  type GrpcInternals,
  type ProtocolServer,
  type SocketIo,
  type WsServer,
} from "./protocol-servers.js";
import type { ServerDrain } from "./server-drain.js";

export interface GivenServer {
  readonly server: unknown;
  /** Begins to follow it. This calls `drainHttp` for each HTTP server that it stands on. */
  readonly follow?: (drainHttp: (server: Server) => ServerDrain) => ProtocolServer | undefined;
}

/** By what a server can do, since we import none of these libraries. */
const recognise: Rule<GivenServer[]> = (given, label) => {
  const followedBy = (follow: NonNullable<GivenServer["follow"]>) => [{ server: given, follow }];
  // A server of `health.listen` answers liveness to the very end.
  if (isHttpServer(given))
    return isProbeServer(given) ? [{ server: given }] : followedBy((drainHttp) => void drainHttp(given));
  if (hasMethods(given, "tryShutdown", "forceShutdown"))
    return followedBy((drainHttp) => drainGrpc(given as GrpcInternals, drainHttp));

  if (hasMethods(given, "shouldHandle", "handleUpgrade", "close")) {
    if (!(given as Partial<WsServer>).clients)
      throw new TypeError(
        `${label} is a WebSocketServer that does not know its clients; leave clientTracking on`,
      );
    return followedBy(() => drainWebSockets(given as WsServer));
  }
  if (hasMethods(given, "of", "attach", "close")) {
    const io = given as SocketIo;
    if (!io.engine)
      throw new TypeError(`${label} is a socket.io server with no HTTP server yet; attach it to one first`);
    const httpServer = io.httpServer ? recognise(io.httpServer, `${label}.httpServer`) : [];
    return [...httpServer, ...followedBy(() => drainSocketIo(io))];
  }
  const kinds = "an HTTP or HTTPS server, or one of HTTP/2, grpc-js, ws or socket.io";
  return refuse(label, `${kinds}, such as the result of app.listen()`, given);
};

/** One server or a list. It touches none of them, so a refusal leaves nothing behind. */
export const serversRule: Rule<GivenServer[]> = (servers, label) =>
  oneOrMany(recognise)(servers, label).flat();

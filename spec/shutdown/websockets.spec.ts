import { once } from "node:events";
import { Server as SocketIoServer } from "socket.io";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { connect, serve, until } from "../support/index.js";
import { install, ok } from "../support/shutdown.js";

async function open(port) {
  const client = new WebSocket(`ws://127.0.0.1:${port}`).on("error", () => {});
  onTestFinished(() => client.terminate());
  await once(client, "open");
  return client;
}

test("a server with a port of its own sends its clients away, and closes that port", async () => {
  const webSockets = new WebSocketServer({ port: 0, host: "127.0.0.1" });
  await once(webSockets, "listening");
  const { port } = webSockets.address();
  const { shutdown, finished } = install(webSockets);
  const client = await open(port);
  const [[code]] = await Promise.all([once(client, "close"), shutdown()]);
  expect([code, await finished]).toEqual([1001, { clean: true }]);
  await expect(connect(port)).rejects.toMatchObject({ code: "ECONNREFUSED" });
});

test("an upgrade that arrives over a kept-alive connection after the port has closed gets 1001 too", async () => {
  const { server, port, sockets } = await serve(ok);
  const { shutdown, finished } = install([new WebSocketServer({ server }), server], { idleGraceMs: 600_000 });
  const socket = await connect(port);
  await until(() => sockets.size === 1);
  void shutdown();
  await until(() => !server.listening);
  const [code] = await once(new WebSocket("ws://pod", { createConnection: () => socket }), "close");
  expect([code, await finished]).toEqual([1001, { clean: true }]);
});

test("a client that never answers the close does not hold the drain until the cut-off", async () => {
  const { server, port } = await serve(ok);
  const { shutdown, finished } = install([server, new WebSocketServer({ server })]);
  (await open(port)).pause();
  await shutdown();
  expect(await finished).toEqual({ clean: true });
});

test.each([
  [() => new WebSocketServer({ noServer: true, clientTracking: false }), /leave clientTracking on/],
  [() => new SocketIoServer(), /attach it to one first/],
])("a server whose clients cannot be reached is refused: %#", (makeServer, message) => {
  expect(() => install(makeServer())).toThrow(message);
});

// The drain sleeps while a server serves, and reads private fields of Node when it wakes.
import { once } from "node:events";
import http from "node:http";
import { createHealth } from "kube-healthz";
import { describe, expect, onTestFinished, test } from "vitest";
import { connect, deferred, get, recordLogs, script, serve, sleep, until } from "../support/index.js";
import { install, keepAlive, ok, REQUEST } from "../support/shutdown.js";

describe("this Node has the private field", () => {
  const listOf = (server) =>
    server[
      Object.getOwnPropertySymbols(server).find(
        ({ description }) => description === "http.server.connections",
      )
    ];

  test.each([
    ["socket._httpMessage", ({ req, res }) => req.socket._httpMessage === res],
    ["socket.parser.incoming", ({ req }) => req.socket.parser.incoming === req],
    ["response._header", ({ res }) => res.writeHead(200, { "x-a": "b" })._header.includes("x-a: b")],
    ["server._connections", ({ server }) => server._connections === 1],
    ["server._handle", ({ server }) => typeof server._handle.close === "function"],
    [
      "Symbol(http.server.connections).all",
      ({ server, req }) => listOf(server).all()[0].socket === req.socket,
    ],
    [
      "Symbol(http.server.connections).active",
      ({ server, req }) => listOf(server).active()[0].socket === req.socket,
    ],
    ["process._getActiveHandles", ({ server }) => process._getActiveHandles().includes(server)],
  ])("%s", async (_name, isThere) => {
    const { server, port } = await serve(() => {});
    const arrived = once(server, "request");
    await connect(port, "POST / HTTP/1.1\r\nHost: pod\r\nContent-Length: 1\r\n\r\n");
    const [req, res] = await arrived;
    expect(isThere({ server, req, res })).toBe(true);
  });
});

test("while it serves, and again after a pause or failed readiness, nothing of ours follows a request", async () => {
  const traces = (res) =>
    [
      res.listenerCount("finish"),
      Object.hasOwn(res, "writeHead"),
      res.socket.server.listenerCount("request"),
    ].join();
  const { server, port, sockets } = await serve((_req, res) => res.end(traces(res)));
  const asleep = (await get(port, "/")).body;
  const { health, uninstall } = install(server);
  onTestFinished(uninstall);
  const isAsleep = () =>
    until(() => sockets.size === 0).then(async () => (await get(port, "/")).body === asleep);
  const seen = [await isAsleep()];
  health.readiness.add("db", () => false);
  const changes = [
    () => health.pause(),
    () => health.resume(),
    () => health.readiness.run(),
    () => health.readiness.run({ exclude: ["db"] }),
  ];
  for (const change of changes) seen.push(await Promise.resolve(change()).then(isAsleep));
  expect(seen).toEqual([true, false, true, false, true]);
});

test("a request that came before adopt() is waited for, and is told to close", async () => {
  const response = deferred();
  const { port } = await serve((_req, res) => response.resolve(res));
  const reply = get(port, "/", keepAlive());
  const res = await response.promise;
  const stopping = createHealth({ logger: false }).adopt({ signals: [] }).shutdown();
  expect(await Promise.race([stopping, sleep(300, "waiting")])).toBe("waiting");
  res.end("late");
  expect(await reply).toMatchObject({ body: "late", headers: { connection: "close" } });
  await stopping;
});

// In a process of its own, since Node then takes many seconds to drop so many requests.
test("140,000 pipelined requests on one connection crash nothing", { timeout: 90_000 }, async () => {
  const program = script(`let count = 0;
    const server = (await import("node:http")).createServer(() => ++count === 140_000 && process.kill(process.pid));
    (await import("kube-healthz")).createHealth().gracefulShutdown(server, { timeoutMs: 200 });
    server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`);
  await connect(Number((await program.printed(/port (\d+)\./))[1]), REQUEST.repeat(140_000));
  await program.printed("shutdown cut off", 80_000);
  expect(program.logs()).toContainEqual(expect.objectContaining({ requests: 1 }));
});

test("a runtime that does not show its connections gets one warning, and a stop", async () => {
  const { logger, lines } = recordLogs();
  const servers = [1, 2].map(() => Object.assign(http.createServer(ok), { _connections: undefined }));
  await createHealth({ logger }).gracefulShutdown(servers, { signals: [] }).shutdown();
  expect(lines).toMatchObject([
    { msg: expect.stringMatching(/^this runtime does not show/) },
    {},
    { clean: true },
  ]);
});

import { once } from "node:events";
import http2 from "node:http2";
import https from "node:https";
import { text } from "node:stream/consumers";
import grpc from "@grpc/grpc-js";
import { addHealthService } from "kube-healthz/grpc";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { bind, healthClient, workDefinition } from "../support/grpc.js";
import { connect, deferred, fakeTime, get, serve, sleep, times, tls, until } from "../support/index.js";
import { grpcClient, http2Client } from "../support/protocol-clients.js";
import { httpClient, relay, repeatCalls } from "../support/rollout.js";
import { install, keepAlive, ok } from "../support/shutdown.js";

const KUBELET = { headers: { "user-agent": "kube-probe/1.34" } };

/** A drained server with a `db` check. `connection` resolves to what a kept caller is told. */
async function start(options, subject = ok) {
  const { server, port } = await serve(subject);
  const installed = install(server, options);
  onTestFinished(installed.uninstall);
  const db = vi.fn(() => true);
  installed.health.readiness.add("db", db);
  installed.health.attach(server);
  const client = keepAlive();
  const connection = async () => (await get(port, "/", client)).headers.connection;
  return { ...installed, server, port, db, connection };
}

describe("when callers are sent away", () => {
  test("always in a pause, with one line of log, until the resume", async () => {
    const { health, connection, lines, port } = await start({ shedWhenUnready: true });
    health.pause();
    await get(port, "/readyz", KUBELET);
    expect([await connection(), await connection()]).toEqual(["close", "close"]);
    health.resume();
    expect(await connection()).toBe("keep-alive");
    expect(lines.map(({ msg }) => msg)).toEqual([
      "readiness paused",
      "asking callers to connect elsewhere",
      "readiness resumed",
    ]);
  });

  test.each([
    [undefined, "keep-alive"],
    [true, "close"],
  ])("for a failing check only on request: %s", async (shedWhenUnready, expected) => {
    const { health, db, connection } = await start({ shedWhenUnready });
    db.mockReturnValueOnce(false);
    await health.readiness.run();
    expect(await connection()).toBe(expected);
    await health.readiness.run();
    expect(await connection()).toBe("keep-alive");
  });

  test("not for a degraded run, an excluded check or a check's own path", async () => {
    const { health, db, connection, port } = await start({ shedWhenUnready: true });
    health.readiness.add("cache", { check: () => false, optional: true });
    db.mockReturnValue(false);
    for (const path of ["/readyz?exclude=db", "/readyz/db"]) {
      await get(port, path);
      expect(await connection()).toBe("keep-alive");
    }
  });

  test("once the kubelet has asked, only its runs count", async () => {
    const { db, connection, port } = await start({ shedWhenUnready: true });
    db.mockReturnValue(false);
    const after = async (...probe) => (await get(port, ...probe)) && connection();
    expect([await after("/readyz?exclude=db", KUBELET), await after("/readyz")]).toEqual([
      "keep-alive",
      "keep-alive",
    ]);
    expect([await after("/readyz", KUBELET), await after("/readyz?exclude=db")]).toEqual(["close", "close"]);
  });

  test("a gRPC check is a run too", async () => {
    const { health, db, connection } = await start({ shedWhenUnready: true });
    const server = new grpc.Server();
    addHealthService(server, health);
    const client = healthClient(await bind(server));
    onTestFinished(() => server.forceShutdown());
    db.mockReturnValue(false);
    expect([await client.check(), await connection()]).toEqual(["NOT_SERVING", "close"]);
  });

  test("WebSockets and streams stay", async () => {
    const { health, server, port } = await start({}, (_req, res) => res.write("first"));
    new WebSocketServer({ server }).on("connection", (socket) => socket.on("message", () => socket.send("")));
    const [socket, stream] = [
      new WebSocket(`ws://127.0.0.1:${port}`),
      await fetch(`http://127.0.0.1:${port}`),
    ];
    await until(() => socket.readyState === WebSocket.OPEN);
    health.pause();
    const reader = stream.body.getReader();
    await reader.read();
    expect(await Promise.race([reader.read(), sleep(300, "open")])).toBe("open");
    socket.send("");
    await Promise.all([once(socket, "message"), reader.cancel()]);
    socket.terminate();
  });

  test("an HTTP/2 session gets GOAWAY once it is 2 s old, and its open stream finishes", async () => {
    const held = [];
    const { health, port } = await start(
      {},
      http2.createServer((_req, res) => held.push(res)),
    );
    health.pause();
    const openedAt = performance.now();
    const session = http2.connect(`http://127.0.0.1:${port}`);
    const reply = text(session.request());
    await once(session, "goaway");
    expect(performance.now() - openedAt).toBeGreaterThan(1990);
    held[0].end("late");
    expect(await reply).toBe("late");
  });

  test.each([
    [9000, 0, "keep-alive"],
    [11_000, 0, "close"],
    [11_000, 15_001, "keep-alive"],
  ])(
    "after %i ms unready, a connection that opens %i ms later is told %s, once",
    async (spell, gap, told) => {
      const advance = fakeTime();
      const { health, server, connection } = await start();
      server.keepAliveTimeout = 0;
      health.pause();
      await advance(spell);
      health.resume();
      await advance(gap);
      const heard = [];
      for (const ms of [0, 14_999, 15_001, 0, 60_000]) heard.push(await advance(ms).then(connection));
      expect(heard).toEqual(["keep-alive", "keep-alive", told, "keep-alive", "keep-alive"]);
    },
  );
});

describe("by default, an unready pod lets go of a caller that it only fails", () => {
  const answer = (req, res) => res.writeHead(Number(req.url.slice(1))).end("reply");
  const FIVE = times(5, () => 503);

  test.each([
    [undefined, false, FIVE, true],
    [undefined, false, [500, 502, 503, "readyz", 504, 599], true],
    [undefined, false, FIVE.slice(1), false],
    [undefined, false, [200, ...FIVE, ...FIVE], false],
    [undefined, false, [503, 404, ...FIVE], false],
    [undefined, false, times(6, () => "readyz"), false],
    [undefined, true, FIVE, false],
    [false, false, FIVE, false],
  ])("option %s, ready %s, replies %j: %s", async (shedWhenUnready, isReady, statuses, leaves) => {
    const { health, db, port, lines } = await start({ shedWhenUnready }, answer);
    const client = keepAlive();
    await get(port, "/200", client);
    db.mockReturnValue(isReady);
    await health.readiness.run();
    const told = [];
    for (const status of statuses) told.push((await get(port, `/${status}`, client)).headers.connection);
    expect(told.indexOf("close")).toBe(leaves ? statuses.length - 1 : -1);
    expect(lines.some(({ because }) => because === "unready")).toBe(leaves);
  });

  test("a caller that it serves is not sent away to spread the load, if it is unready again by then", async () => {
    const advance = fakeTime();
    const { health, server, db, connection } = await start();
    server.keepAliveTimeout = 0;
    health.pause();
    await advance(11_000);
    health.resume();
    await connection();
    db.mockReturnValue(false);
    await health.readiness.run();
    expect(await advance(30_000).then(connection)).toBe("keep-alive");
  });

  test("the count starts again when readiness fails anew", async () => {
    const { health, db, port } = await start({}, answer);
    const [client, told] = [keepAlive(), []];
    for (const isReady of [false, true, false]) {
      db.mockReturnValue(isReady);
      await health.readiness.run();
      for (const status of FIVE.slice(1))
        told.push((await get(port, `/${status}`, client)).headers.connection);
    }
    expect(new Set(told)).toEqual(new Set(["keep-alive"]));
  });

  test.each([
    [grpc.status.UNAVAILABLE, 2],
    [grpc.status.NOT_FOUND, 1],
  ])("after gRPC's status %i, a client has made %i connections", async (code, connections) => {
    const server = new grpc.Server();
    server.addService(workDefinition, { Do: (_call, reply) => reply({ code }) });
    const port = await bind(server);
    const { health, uninstall } = install(server);
    const choosePort = vi.fn(() => port);
    const client = grpcClient((await serve(relay(choosePort))).port);
    onTestFinished(() => [uninstall(), client.close(), server.forceShutdown()]);
    await health.readiness.add("db", () => false).run();
    for (let call = 0; call < 26; call++) await Promise.allSettled([client.call(), sleep(100)]);
    expect(choosePort).toHaveBeenCalledTimes(connections);
  });
});

test.each([
  ["reads", (req) => text(req)],
  ["ignores", () => "halfrest"],
])("in a pause, a slow upload is not cut after an early 202 by a handler that %s it", async (_name, read) => {
  const body = deferred();
  const { health, port } = await start({}, (req, res) => {
    body.resolve(read(req));
    res.writeHead(202).end();
  });
  health.pause();
  const client = await connect(port, "POST / HTTP/1.1\r\nHost: pod\r\nContent-Length: 8\r\n\r\nhalf");
  await sleep(2300);
  expect([client.received.slice(0, 12), client.readableEnded]).toEqual(["HTTP/1.1 202", false]);
  client.write("rest");
  await once(client, "close");
  expect(await body.promise).toBe("halfrest");
});

describe("nothing is lost", () => {
  const UPLOAD = Buffer.alloc(512 * 1024);
  const echoSize = (req, res) => void text(req).then((body) => res.end(`${body.length}`));

  test.each([
    { name: "HTTP", subject: () => echoSize },
    { name: "HTTPS", subject: () => https.createServer(tls, echoSize), client: { secure: true } },
    { name: "uploads", subject: () => echoSize, client: { body: UPLOAD } },
    { name: "uploads that are answered early", subject: () => ok, client: { body: UPLOAD } },
  ])("while readiness flaps under $name", async ({ subject, client }) => {
    const { health, db, server, port } = await start({ shedWhenUnready: true }, subject());
    const opened = vi.fn();
    server.on("connection", opened);
    const front = await serve(relay(() => port, 1));
    const load = repeatCalls(() => httpClient(front.port, client), { clients: 8, maxPauseMs: 10 });
    for (let flap = 0; flap < 100 || opened.mock.calls.length < 50; flap++) {
      db.mockReturnValue(flap % 2 === 0);
      await Promise.all([health.readiness.run(), sleep(10)]);
    }
    expect((await load.stop()).failures).toEqual([]);
  });

  test.each([
    {
      name: "gRPC",
      client: grpcClient,
      listen: async (name) => {
        const server = new grpc.Server();
        server.addService(workDefinition, { Do: (_call, reply) => setTimeout(() => reply(null, name), 5) });
        onTestFinished(() => server.forceShutdown());
        return { server, port: await bind(server) };
      },
    },
    {
      name: "HTTP/2",
      client: (port) => http2Client(`http://127.0.0.1:${port}`),
      listen: (name) => serve(http2.createServer((_req, res) => setTimeout(() => res.end(name), 5))),
    },
  ])("as a $name client moves to a second instance", async ({ client, listen }) => {
    const [first, second] = [await listen("first"), await listen("second")];
    const { health, uninstall } = install(first.server);
    onTestFinished(uninstall);
    const front = await serve(relay(() => (health.paused ? second : first).port, 2));
    const loads = times(4, () => repeatCalls(() => client(front.port), { clients: 1 }));
    await until(() => loads.every(({ tally }) => tally.servers.has("first")));
    health.pause();
    await until(() => loads.every(({ tally }) => tally.servers.has("second")));
    for (const load of loads) expect((await load.stop()).failures).toEqual([]);
  });
});

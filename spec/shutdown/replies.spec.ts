import { once } from "node:events";
import http from "node:http";
import fc from "fast-check";
import httpProxy from "http-proxy";
import { expect, test } from "vitest";
import { connect, get, serve, sleep, times, until } from "../support/index.js";
import { install, keepAlive, ok, REQUEST } from "../support/shutdown.js";

/** A server whose drain has begun, and whose delay lasts as long as the test. */
async function draining(listener) {
  const served = await serve(listener);
  const { shutdown, uninstall } = install(served.server, { drainDelayMs: 25_000 });
  void shutdown();
  return { ...served, uninstall };
}

test("however its headers are set, a reply differs in a drain only by Connection and Keep-Alive", async () => {
  const name = fc.constantFrom(
    "X-A",
    "x-a",
    "Set-Cookie",
    "Content-Type",
    "Connection",
    "CONNECTION",
    "Keep-Alive",
  );
  const value = fc.constantFrom("1", "keep-alive", 7, ["a=1", "b=2"]);
  const pairs = fc.array(fc.tuple(name, value), { maxLength: 4 });
  const recipe = fc.record({
    before: fc.array(fc.tuple(fc.constantFrom("setHeader", "appendHeader", "removeHeader"), name, value), {
      maxLength: 3,
    }),
    reason: fc.constantFrom([], ["Fine"], [undefined]),
    headers: fc.oneof(
      fc.constantFrom("implicit", undefined, null),
      pairs,
      pairs.map((list) => list.flat(1)),
      pairs.map(Object.fromEntries),
    ),
    status: fc.constantFrom(200, 204, 404),
    streams: fc.boolean(),
  });

  let current = {};
  const listener = (_req, res) => {
    // A copy, since Node keeps and changes the lists that it is given.
    const { before, reason, headers, status, streams } = structuredClone(current);
    res.sendDate = false;
    try {
      for (const [method, ...args] of before) res[method](...args);
      if (headers !== "implicit") res.writeHead(status, ...reason, headers);
      if (streams) res.write("a");
      res.end("z");
    } catch {
      res.socket.write("threw");
      res.socket.end();
      return;
    }
    res.on("finish", () => _req.socket.end());
  };
  const [usual, leaving] = [await serve(listener), await draining(listener)];
  const replyOf = async ({ port }) => {
    const socket = await connect(port, REQUEST);
    await once(socket, "close");
    return socket.received;
  };
  const CONNECTION_LINES = /^(connection|keep-alive):.*\r\n/gim;

  const property = fc.asyncProperty(recipe, async (given) => {
    current = given;
    const [expected, actual] = [await replyOf(usual), await replyOf(leaving)];
    fc.pre(expected !== "threw");
    expect(actual.replace(CONNECTION_LINES, "")).toBe(expected.replace(CONNECTION_LINES, ""));
    expect(actual.match(CONNECTION_LINES).join("").toLowerCase()).toBe("connection: close\r\n");
  });
  await fc.assert(property, { seed: 20_261_226, numRuns: 500 });
});

test("a proxy that copies its upstream's keep-alive does not override the drain", async () => {
  const upstream = await serve(ok);
  const proxy = httpProxy.createProxyServer({
    target: `http://127.0.0.1:${upstream.port}`,
    agent: keepAlive().agent,
  });
  const { port } = await draining((req, res) => proxy.web(req, res));
  const { headers, body } = await get(port, "/", keepAlive());
  expect([body, headers.connection, headers["keep-alive"]]).toEqual(["ok", "close", undefined]);
});

test.each([
  ["in the drain", "", REQUEST.repeat(3), 1],
  ["before it and in it", REQUEST.repeat(2), REQUEST.repeat(2), 3],
])("of requests that are pipelined %s, each that runs is answered", async (_name, before, during, count) => {
  const held = [];
  const { server, port, sockets } = await serve((_req, res) => held.push(res));
  const { shutdown, finished } = install(server, { idleGraceMs: 600_000 });
  const client = await connect(port, before);
  const [socket] = await until(
    () => sockets.size === 1 && held.length === before.length / REQUEST.length && [...sockets],
  );
  void shutdown();
  client.write(during);
  await until(() => socket.bytesRead === before.length + during.length);
  for (const res of held) res.end("ok");
  await once(client, "close");
  expect([held.length, client.received.match(/200 OK/g).length, await finished]).toEqual([
    count,
    count,
    { clean: true },
  ]);
  expect(client.received).toMatch(/Connection: close\r\n(.+\r\n)*\r\nok$/);
});

test("a large last reply is not reset by a request that the client sends behind it", async () => {
  const size = 2 ** 20;
  const { port } = await draining((_req, res) => res.end(Buffer.alloc(size, "x")));
  const client = (await connect(port, REQUEST)).pause();
  await sleep(100);
  client.write(REQUEST);
  await sleep(100);
  await once(client.resume(), "close");
  expect(client.received.split("\r\n\r\n")[1]).toHaveLength(size);
});

test.each([
  ["100-continue", "request", 200],
  ["100-continue", "checkContinue", 200],
  ["other", "checkExpectation", 200],
  ["other", "request", 417],
])("a connection that sent Expect: %s to %s is idle afterwards", async (expectation, event, status) => {
  const answer = (req, res) => {
    if (event === "checkContinue") res.writeContinue();
    req.resume().on("end", () => res.end());
  };
  const { server, port } = await serve(http.createServer({ keepAliveTimeout: 600_000 }).on(event, answer));
  const { shutdown, lines } = install(server, { timeoutMs: 10_000 });
  const client = await connect(
    port,
    `POST / HTTP/1.1\r\nHost: pod\r\nExpect: ${expectation}\r\nContent-Length: 1\r\n\r\nx`,
  );
  await until(() => client.received.includes(`HTTP/1.1 ${status}`));
  await shutdown();
  await until(() => client.closed);
  expect(lines.at(-1)).toMatchObject({ clean: true, durationMs: expect.toSatisfy((ms) => ms < 9000) });
});

test.each([
  ["ignores", (_req, refuse) => refuse()],
  ["stops reading", (req, refuse) => req.once("data", () => refuse(req.pause()))],
])(
  "an early 401 reaches a client that is still uploading 8 MB, which the handler %s",
  async (_name, handle) => {
    const { port, sockets } = await draining((req, res) => handle(req, () => res.writeHead(401).end("no")));
    const body = Buffer.alloc(8 * 2 ** 20);
    const statuses = [];
    for (let upload = 0; upload < 20; upload++)
      statuses.push((await get(port, "/", { method: "POST", body, ...keepAlive() })).status);
    expect(statuses).toEqual(times(20, () => 401));
    await until(() => sockets.size === 0);
  },
);

test("a client that stops uploading after its early reply, and never closes, holds nothing up", async () => {
  const { server, port, sockets } = await serve((_req, res) => res.writeHead(401).end());
  const { shutdown, finished } = install(server, { idleGraceMs: 600_000 });
  const client = await connect(port);
  await until(() => sockets.size === 1);
  void shutdown();
  client.write("POST / HTTP/1.1\r\nHost: pod\r\nContent-Length: 100\r\n\r\nhalf");
  expect([await finished, client.received.slice(0, 12)]).toEqual([{ clean: true }, "HTTP/1.1 401"]);
});

test("the drain survives a library that puts back the server's first emit", async () => {
  const { server, port } = await serve(ok);
  const emit = server.emit.bind(server);
  const { shutdown, finished } = install(server, { idleGraceMs: 600_000 });
  server.emit = emit;
  const client = keepAlive();
  await get(port, "/", client);
  void shutdown();
  expect([(await get(port, "/", client)).headers.connection, await finished]).toEqual([
    "close",
    { clean: true },
  ]);
});

// What would never end by itself, and what ends only when the caller has read it.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { text } from "node:stream/consumers";
import httpProxy from "http-proxy";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { connect, deferred, get, serve, sleep, until } from "../support/index.js";
import { openStream } from "../support/services.js";
import { install, keepAlive, ok, REQUEST } from "../support/shutdown.js";

describe("an event stream", () => {
  const beginWith = {
    writeHead: (res) => res.writeHead(200, { "Content-Type": "text/event-stream; charset=utf-8" }),
    setHeader: (res) => res.setHeader("content-type", "text/event-stream"),
  };

  async function start(createServer, options, begin = beginWith.writeHead) {
    const response = deferred();
    const served = await serve(
      createServer((_req, res) => {
        begin(res);
        res.write("data: hello\n\n");
        response.resolve(res);
      }),
    );
    return { ...served, ...install(served.server, options), response: response.promise };
  }

  const overHttp2 = async (port) => {
    const stream = http2.connect(`http://127.0.0.1:${port}`).request();
    await once(stream, "response");
    return {
      ended: text(stream).then(
        (body) => (stream.rstCode ? `code ${stream.rstCode}` : body),
        () => `code ${stream.rstCode}`,
      ),
    };
  };

  test.each([
    ["HTTP/1", "writeHead", http.createServer, openStream],
    ["HTTP/1", "setHeader", http.createServer, openStream],
    ["HTTP/2", "writeHead", http2.createServer, overHttp2],
  ])(
    "over %s, begun with %s, is ended once it is older than timeoutMs",
    async (_name, how, createServer, open) => {
      const { port, shutdown, finished, lines, response } = await start(
        createServer,
        { timeoutMs: 1000 },
        beginWith[how],
      );
      const { ended } = await open(port);
      const res = await response;
      const closed = once(res, "close");
      res.on("error", (error) => lines.push(error));
      // Its age is read from its Date header, to the second.
      await sleep(2000);
      await Promise.all([shutdown(), closed]);
      res.write("data: late\n\n");
      res.end("data: later\n\n");
      await sleep(20);
      expect([await ended, await finished, lines.length]).toEqual(["data: hello\n\n", { clean: true }, 2]);
    },
  );

  test("that is young may finish", async () => {
    const { port, shutdown, response } = await start(http.createServer);
    const { ended } = await openStream(port);
    const stopping = shutdown();
    await sleep(300);
    (await response).end("data: last\n\n");
    expect(await ended).toBe("data: hello\n\ndata: last\n\n");
    await stopping;
  });

  const overHttp10 = async (port) => {
    const socket = await connect(port, "GET / HTTP/1.0\r\n\r\n");
    await until(() => socket.received);
    return {
      ended: once(socket, "close").then(
        () => "a clean end",
        ({ code }) => code,
      ),
    };
  };

  test.each([
    ["a GET", http.createServer, openStream, "ECONNRESET", true],
    ["a GET of HTTP/1.0", http.createServer, overHttp10, "ECONNRESET", true],
    ["a GET of HTTP/2", http2.createServer, overHttp2, "code 8", true],
    ["a POST", http.createServer, (port) => openStream(port, "/", { method: "POST" }), "ECONNRESET", false],
  ])(
    "for %s, at the cut-off, is broken off so that its caller can tell",
    async (_name, createServer, open, outcome, clean) => {
      const { port, shutdown, finished, lines } = await start(createServer, {
        timeoutMs: 3000,
        onClose() {},
      });
      const { ended } = await open(port);
      await shutdown();
      expect([await ended, await finished]).toEqual([outcome, { clean }]);
      expect(lines.at(-2)).toMatchObject({
        level: "warn",
        ...(clean ? { eventStreams: 1 } : { requests: 1 }),
      });
    },
  );
});

describe("a WebSocket whose server we were not given", () => {
  async function open(port) {
    const client = new WebSocket(`ws://127.0.0.1:${port}`).on("error", () => {});
    await once(client, "open");
    return client;
  }

  test("gets 1001 once the requests have ended, and its server hears that too", async () => {
    const request = deferred();
    const { server, port } = await serve((_req, res) => request.resolve(res));
    const { shutdown, finished } = install(server);
    const accepted = once(new WebSocketServer({ server }), "connection");
    const [client, [socket]] = [await open(port), await accepted];
    const reply = get(port, "/");
    const res = await request.promise;
    const codes = Promise.all([client, socket].map(async (end) => (await once(end, "close"))[0]));
    void shutdown();
    await sleep(200);
    socket.send("still open");
    await once(client, "message");
    res.end("late");
    expect([(await reply).body, await codes, await finished]).toEqual([
      "late",
      [1001, 1001],
      { clean: true },
    ]);
  });

  test("that is piped to another socket is ended with no frame", async () => {
    const upstream = await serve(ok);
    new WebSocketServer({ server: upstream.server });
    const proxy = httpProxy.createProxyServer({ target: `ws://127.0.0.1:${upstream.port}` });
    const { server, port } = await serve(http.createServer().on("upgrade", (...args) => proxy.ws(...args)));
    const { shutdown, finished } = install(server);
    const client = await open(port);
    const [[code]] = await Promise.all([once(client, "close"), shutdown()]);
    expect([code, await finished]).toEqual([1006, { clean: true }]);
  });
});

describe("a large reply", () => {
  const large = (bytes) => (_req, res) => res.end(Buffer.alloc(bytes));

  test.each([
    ["a kept connection", REQUEST, 5000],
    ["a connection that it closes", REQUEST.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n"), 5000],
    ["a connection that has timed out", REQUEST, 1],
  ])(
    "that the kernel has taken holds the stop until its caller has it, on %s",
    async (_name, request, keepAliveTimeout) => {
      const sent = deferred();
      const listener = (req, res) => large(1_000_000)(req, res.on("finish", sent.resolve));
      const { server, port } = await serve(http.createServer({ keepAliveTimeout }, listener));
      const { shutdown, finished } = install(server);
      const client = (await connect(port, request)).pause();
      await sent.promise;
      await sleep(keepAliveTimeout === 1 ? 1200 : 0);
      void shutdown();
      expect(await Promise.race([finished, sleep(1500, "waiting")])).toBe("waiting");
      await once(client.resume(), "close");
      expect([client.received.length > 1_000_000, await finished]).toEqual([true, { clean: true }]);
    },
  );

  test("that its caller has holds nothing up, though the caller never closes", async () => {
    const { server, port } = await serve(large(2_000_000));
    const { shutdown, finished, lines } = install(server, { timeoutMs: 20_000 });
    const client = net.connect({ port, host: "127.0.0.1", allowHalfOpen: true }).on("error", () => {});
    onTestFinished(() => void client.destroy());
    client.write(REQUEST);
    await until(() => client.resume().bytesRead > 2_000_000);
    await shutdown();
    // A longer wait would have been explained in a third line.
    expect([await finished, lines.length]).toEqual([{ clean: true }, 2]);
  });

  test("whose caller stalls holds the stop until the cut-off, and that is no loss", async () => {
    const sent = deferred();
    const { server, port } = await serve((req, res) => large(1_000_000)(req, res.on("finish", sent.resolve)));
    const { shutdown, finished, lines } = install(server, { timeoutMs: 1000 });
    (await connect(port, REQUEST)).pause();
    await sent.promise;
    await shutdown();
    expect([await finished, lines.at(-1).durationMs > 900]).toEqual([{ clean: true }, true]);
  });

  test("with Connection: close has its socket closed at once outside a stop, as without us", async () => {
    const sent = deferred();
    const { server, port } = await serve((req, res) =>
      large(1_000_000)(
        req,
        res.on("finish", () => sent.resolve(req.socket)),
      ),
    );
    onTestFinished(install(server).uninstall);
    (await connect(port, REQUEST.replace("\r\n\r\n", "\r\nConnection: close\r\n\r\n"))).pause();
    const socket = await sent.promise;
    await until(() => socket.destroyed, 5000);
  });

  test("that was read long ago leaves its connection usable", async () => {
    const { server, port, sockets } = await serve(large(200_000));
    onTestFinished(install(server).uninstall);
    const client = keepAlive();
    for (const _call of [1, 2]) await get(port, "/", client);
    expect([...sockets].map(({ bytesWritten }) => bytesWritten > 400_000)).toEqual([true]);
  });

  test("reaches a slow HTTP/2 caller that pings", async () => {
    const size = 600_000;
    const { server, port } = await serve(http2.createServer(large(size)));
    const { shutdown, finished } = install(server);
    const slowLink = net.createServer((caller) => {
      const backend = net.connect({ port, host: "127.0.0.1", allowHalfOpen: true });
      const timer = setInterval(
        () => caller.write(backend.read(Math.min(15_000, backend.readableLength)) ?? ""),
        100,
      );
      caller.on("close", () => clearInterval(timer)).pipe(backend);
      backend.on("error", () => caller.destroy());
    });
    const session = http2.connect(`http://127.0.0.1:${(await serve(slowLink)).port}`, {
      settings: { initialWindowSize: 2 ** 24 },
    });
    await once(
      session.on("error", () => {}),
      "connect",
    );
    session.setLocalWindowSize(2 ** 24);
    const pings = setInterval(() => session.destroyed || session.ping(() => {}), 400);
    onTestFinished(() => clearInterval(pings));
    const stream = session.request();
    await once(stream, "response");
    void shutdown();
    expect([(await text(stream)).length, await finished]).toEqual([size, { clean: true }]);
  });
});

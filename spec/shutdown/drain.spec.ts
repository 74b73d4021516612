import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { connect as connectTls } from "node:tls";
import express from "express";
import { createHealth } from "kube-healthz";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import {
  collected,
  connect,
  deferred,
  fakeTime,
  get,
  hang,
  serve,
  sleep,
  tls,
  until,
} from "../support/index.js";
import { install, keepAlive, ok, REQUEST } from "../support/shutdown.js";

describe("connections", () => {
  test("HTTP and HTTPS requests in flight finish, with Connection: close", async () => {
    const held = [];
    const hold = (_req, res) => held.push(res);
    const [plain, secure] = [await serve(hold), await serve(https.createServer(tls, hold))];
    const { shutdown, lines } = install([plain.server, secure.server]);
    const replies = Promise.all([get(plain.port, "/", keepAlive()), get(secure.port, "/", keepAlive(true))]);
    await until(() => held.length === 2);

    const finished = shutdown();
    await sleep(120);
    for (const res of held) res.end("late");
    expect(await replies).toMatchObject(
      [0, 1].map(() => ({ body: "late", headers: { connection: "close" } })),
    );
    await finished;
    expect(lines.at(-1).clean).toBe(true);
  });

  test("after a delay, an idle connection can be used once more though nothing listens", async () => {
    const { server, port } = await serve(ok);
    const { shutdown } = install(server, { drainDelayMs: 1 });
    const client = keepAlive();
    await get(port, "/", client);
    const finished = shutdown();
    await until(() => !server.listening);
    await sleep(100);
    expect(await get(port, "/", client)).toMatchObject({ body: "ok", headers: { connection: "close" } });
    await finished;
  });

  test("a connection from before gracefulShutdown() gets the grace too", async () => {
    const { server, port } = await serve(ok);
    const client = keepAlive();
    await get(port, "/", client);
    const finished = install(server, { idleGraceMs: 600_000 }).shutdown();
    await until(() => !server.listening);
    await sleep(150);
    expect(await get(port, "/", client)).toMatchObject({ body: "ok", headers: { connection: "close" } });
    await finished;
  });

  test.each([72_000, 0])(
    "with a keepAliveTimeout of %i, the default grace is 5 s",
    async (keepAliveTimeout) => {
      const { server, port, sockets } = await serve(http.createServer({ keepAliveTimeout }, ok));
      const { shutdown } = install(server, { drainDelayMs: 1 });
      await connect(port);
      const [socket] = await until(() => sockets.size === 1 && [...sockets]);
      const advance = fakeTime();
      const finished = shutdown();
      await advance(1);
      await advance(4999);
      expect(socket.destroyed).toBe(false);
      await advance(1);
      await finished;
      expect(socket.destroyed).toBe(true);
    },
  );

  test("a handshake that ends after the port has closed leaves an idle connection like any other", async () => {
    const held = [];
    const { server, port, sockets } = await serve(https.createServer(tls, (_req, res) => held.push(res)));
    const { shutdown } = install(server);
    const reply = get(port, "/", keepAlive(true));
    const socket = net.connect(port, "127.0.0.1");
    await until(() => held.length === 1 && sockets.size === 2);
    const finished = shutdown();
    await until(() => !server.listening);
    const secure = connectTls({ socket, host: "127.0.0.1" }).on("error", () => {});
    await Promise.all([once(server, "secureConnection"), until(() => secure.resume().closed)]);
    held[0].end("late");
    expect((await reply).body).toBe("late");
    await finished;
  });

  test("clients that hang up in the grace leave no timer", async () => {
    const held = [];
    const { server, port, sockets } = await serve((_req, res) => held.push(res));
    const { shutdown } = install(server, { idleGraceMs: 500_000 });
    const clients = [await connect(port), await connect(port, REQUEST)];
    await until(() => held.length === 1 && held[0].req.complete && sockets.size === 2);
    const advance = fakeTime();
    const finished = shutdown();
    await advance(1);
    for (const client of clients) client.destroy();
    await finished;
    await until(() => held[0].closed);
    await advance(5000);
    expect(vi.getTimerCount()).toBe(0);
  });

  test("closed connections are forgotten", async () => {
    const { server, port } = await serve(https.createServer(tls, ok));
    install(server);
    const sockets = [];
    for (const event of ["connection", "secureConnection"])
      server.on(event, (socket) => sockets.push(new WeakRef(socket)));
    await get(port, "/", { secure: true });
    expect(sockets).toHaveLength(2);
    await collected(sockets);
  });

  test("a response that promised keep-alive gets its own grace when it ends", async () => {
    const held = [];
    const { server, port } = await serve((req, res) =>
      held.push(res) === 1 ? res.write("a") : ok(req, res),
    );
    const { shutdown } = install(server, { idleGraceMs: 400 });
    const client = keepAlive();
    const first = get(port, "/", client);
    await until(() => held.length === 1);
    const finished = shutdown();
    await sleep(500);
    held[0].end();
    expect((await first).headers.connection).toBe("keep-alive");
    await sleep(20);
    expect((await get(port, "/", client)).body).toBe("ok");
    await finished;
  });

  test("a kept-alive stream is closed once it ends", async () => {
    const response = deferred();
    const { server, port } = await serve(
      http.createServer({ keepAliveTimeout: 600_000 }, (_req, res) => response.resolve(res)),
    );
    const { shutdown } = install(server);
    const socket = await connect(port, REQUEST);
    (await response.promise).write("a");
    const finished = shutdown();
    await sleep(50);
    (await response.promise).end("z");
    await Promise.all([finished, once(socket, "close")]);
    expect(socket.received).toMatch(/z\r\n0\r\n\r\n$/);
  });

  test("a large response reaches a slow reader whole", async () => {
    const size = 32 * 2 ** 20;
    const { server, port } = await serve((_req, res) => res.end(Buffer.alloc(size)));
    const { shutdown } = install(server);
    const [response] = await once(http.get({ port, host: "127.0.0.1", ...keepAlive() }), "response");
    const finished = shutdown();
    await sleep(200);
    expect(Buffer.concat(await response.toArray()).length).toBe(size);
    await finished;
  });

  test("half a request is not idle, and pipelined requests are all answered", async () => {
    const held = [];
    const { server, port, sockets } = await serve((_req, res) => held.push(res));
    const { shutdown } = install(server);
    const [half, pipelined] = [
      await connect(port, REQUEST.slice(0, 10)),
      await connect(port, REQUEST + REQUEST),
    ];
    await until(
      () => held.length === 2 && [...sockets].filter((socket) => socket.bytesRead > 0).length === 2,
    );
    const finished = shutdown();
    await sleep(100);
    half.write(REQUEST.slice(10));
    await until(() => held.length === 3);
    for (const res of held) {
      res.end("ok");
      await sleep(20);
    }
    await finished;
    await until(() => half.closed && pipelined.closed);
    expect([half, pipelined].map(({ received }) => received.match(/200 OK/g).length)).toEqual([1, 2]);
  });

  test("idle connections of every kind close without waiting for the deadline", async () => {
    const options = { ...tls, keepAliveTimeout: 600_000 };
    const [plain, secure] = [
      await serve(http.createServer(options, ok)),
      await serve(https.createServer(options, ok)),
    ];
    await get(plain.port, "/", keepAlive());
    const { shutdown, lines } = install([plain.server, secure.server]);
    await get(secure.port, "/", keepAlive(true));
    await connect(secure.port);
    const early = await connect(plain.port, "POST / HTTP/1.1\r\nHost: pod\r\nContent-Length: 4\r\n\r\n");
    await until(() => early.received);
    early.write("body");
    await shutdown();
    await until(() => plain.sockets.size + secure.sockets.size === 0);
    expect(lines.at(-1).clean).toBe(true);
  });

  test("an idle connection that outlasts the deadline is no fault", async () => {
    const { server, port, sockets } = await serve(ok);
    const { shutdown, lines } = install(server, { timeoutMs: 200, idleGraceMs: 600_000 });
    await connect(port);
    await until(() => sockets.size === 1);
    await shutdown();
    await until(() => sockets.size === 0);
    expect(lines.map(({ level }) => level)).toEqual(["info", "info", "info"]);
    expect(lines[1].msg).toContain("idleGraceMs");
  });

  test("an endless response is destroyed before the hooks, and alone makes the shutdown unclean", async () => {
    const { server, port, sockets } = await serve((_req, res) => res.write("endless"));
    let destroyed = false;
    const onClose = () => {
      destroyed = [...sockets].every((socket) => socket.destroyed);
    };
    const { shutdown, lines } = install(server, { timeoutMs: 400, onClose });
    await once(await connect(port, REQUEST), "data");
    await shutdown();
    expect([destroyed, lines[1].requests, lines.at(-1).clean]).toEqual([true, 1, false]);
  });
});

describe("servers", () => {
  test("one that is closed, never listened, or is about to listen ends up closed", async () => {
    const closed = await serve(ok);
    closed.close();
    const servers = [closed.server, http.createServer(), http.createServer().listen(0, "localhost")];
    const { shutdown, lines } = install(servers);
    await shutdown();
    await sleep(100);
    expect([...servers.map((server) => server.listening), lines.at(-1).clean]).toEqual([
      false,
      false,
      false,
      true,
    ]);
  });

  test.each([
    ["in a pod", {}, 65_000],
    ["in a pod", { keepAliveTimeout: 8000 }, 8000],
    ["in a pod", { maxConnections: 10 }, 5000],
    ["on a laptop", {}, 65_000],
  ])(
    "%s, one with %j keeps idle connections for %i ms, until the stop",
    async (place, settings, whileServing) => {
      if (place === "in a pod") vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
      const { server, port } = await serve(
        Object.assign(http.createServer(ok), { keepAliveTimeout: 5000 }, settings),
      );
      const { shutdown } = install(server, { drainDelayMs: 0 });
      expect((await get(port, "/", keepAlive())).headers["keep-alive"]).toMatch(
        `timeout=${whileServing / 1000}`,
      );
      const stopping = shutdown();
      expect(server.keepAliveTimeout).toBe(settings.keepAliveTimeout ?? 5000);
      await stopping;
    },
  );

  test("in a pod, one that gets its maxConnections late keeps Node's time too", async () => {
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    const { server, port } = await serve(http.createServer({ keepAliveTimeout: 5000 }, ok));
    onTestFinished(install(server).uninstall);
    server.maxConnections = 10;
    expect((await get(port, "/", keepAlive())).headers["keep-alive"]).toMatch("timeout=5");
  });

  test.each([
    [[http.createServer(), {}], /servers\[1\] must be an HTTP or HTTPS server/],
    [net.createServer(), /must be an HTTP or HTTPS server/],
    [express(), /such as the result of app.listen\(\); got a function/],
  ])("what cannot be drained is refused (%#)", (server, message) => {
    expect(() => install(server)).toThrow(message);
  });

  test("nothing listens until asked, and uninstall leaves no listener", () => {
    const server = https.createServer(tls);
    const count = () => [
      ...["SIGTERM", "SIGINT"].map((signal) => process.listenerCount(signal)),
      ...["connection", "secureConnection"].map((event) => server.listenerCount(event)),
    ];
    const before = count();
    const health = createHealth({ logger: false });
    expect(count()).toEqual(before);
    const { uninstall } = health.gracefulShutdown(server);
    expect(count().map((listeners, index) => listeners - before[index])).toEqual([1, 1, 2, 1]);
    expect(() => health.gracefulShutdown(server)).toThrow(/already installed/);
    uninstall();
    health.gracefulShutdown(server).uninstall();
    expect(count()).toEqual(before);
  });
});

describe("the sequence", () => {
  test("runs once and in order, even if a hook asks for it", async () => {
    const { server } = await serve(ok);
    const steps = [];
    const step = (name, ms) => async () => {
      steps.push(`${name}, listening: ${server.listening}`);
      await sleep(ms);
      steps.push(`${name} done`);
    };
    const { shutdown } = install(server, {
      onDrain: [step("drain", 50), () => void shutdown()],
      onClose: [step("first", 20), step("second", 0)],
    });
    await Promise.all([shutdown(), shutdown()]);
    await shutdown();
    expect(steps).toEqual([
      "drain, listening: true",
      "drain done",
      "first, listening: false",
      "first done",
      "second, listening: false",
      "second done",
    ]);
  });

  test("by default under Kubernetes: 5 s of delay, the cut at 20 s, and a second for each later hook", async () => {
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "kubernetes");
    const { server } = await serve(ok);
    const advance = fakeTime();
    const aborts = [];
    const hook = ({ signal }) => {
      signal.addEventListener("abort", () => aborts.push(performance.now()));
      return hang();
    };
    const finished = install(server, {
      timeoutMs: undefined,
      onDrain: hook,
      onClose: [hook, hook],
    }).shutdown();
    await advance(4999);
    expect(server.listening).toBe(true);
    await advance(1);
    expect(server.listening).toBe(false);
    for (let second = 0; second < 20; second++) await advance(1000);
    await finished;
    expect(aborts).toEqual([20_000, 24_000, 25_000]);
  });

  test("the delay counts towards the time of the cut", async () => {
    const { server, port } = await serve((_req, res) => res.write("endless"));
    const { shutdown, lines } = install(server, { drainDelayMs: 5000, timeoutMs: 25_000, onClose() {} });
    await once(await connect(port, REQUEST), "data");
    const advance = fakeTime();
    const finished = shutdown();
    for (let second = 0; second < 20; second++) await advance(1000);
    await finished;
    expect(lines.slice(1)).toMatchObject([
      { msg: expect.stringContaining("shutdown is waiting") },
      { msg: "shutdown cut off open connections" },
      { durationMs: 20_000 },
    ]);
  });

  test("hooks that hang share a short time evenly, and are logged by name", async () => {
    const advance = fakeTime();
    const aborts = [];
    const closePool = ({ signal }) => once(signal, "abort").then(() => aborts.push(performance.now()));
    const onClose = [closePool, closePool, (context) => closePool(context)];
    const { shutdown, lines } = install([], { timeoutMs: 900, onClose });
    const finished = shutdown();
    for (const ms of [0, 300, 300, 300]) await advance(ms);
    await finished;
    expect(aborts).toEqual([300, 600, 900]);
    expect(lines.filter(({ hook }) => hook).map(({ msg, hookName }) => [msg, hookName])).toEqual([
      ["shutdown hook failed", "closePool"],
      ["shutdown hook failed", "closePool"],
      ["shutdown hook failed", undefined],
    ]);
  });

  test("the default delay gives way to a short timeout", async () => {
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "kubernetes");
    const { shutdown, lines } = install([], { timeoutMs: 100 });
    await shutdown();
    expect(lines[0].drainDelayMs).toBe(50);
  });

  test("waits for the logger's flush, but not for ever", async () => {
    const flush = vi.fn();
    const logger = { info() {}, warn() {}, error() {}, flush };
    await createHealth({ logger }).gracefulShutdown([], { signals: [] }).shutdown();
    expect(flush).toHaveBeenCalledTimes(1);
  });

  test.each([
    [{ drainDelayMs: 30_000, timeoutMs: 25_000 }, /must be less than timeoutMs/],
    [{ onClose: [Promise.resolve()] }, /onClose\[0\] must be a function; got a promise/],
    [{ signals: ["SIGKILL"] }, /signals\[0\] must be the name of a signal/],
    [{ delay: 1 }, /unknown key "delay"/],
  ])("refuses %o", (options, message) => {
    expect(() => install([], options)).toThrow(message);
  });
});

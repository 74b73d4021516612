import { once } from "node:events";
import http2 from "node:http2";
import https from "node:https";
import grpc from "@grpc/grpc-js";
import express from "express";
import { Handler } from "kube-healthz";
import { addHealthService } from "kube-healthz/grpc";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { bind, healthClient, workClient, workDefinition } from "../support/grpc.js";
import { connect, fakeTime, get, serve, sleep, statusOf, times, tls, until } from "../support/index.js";
import { grpcClient, http2Client } from "../support/protocol-clients.js";
import { relay, repeatCalls } from "../support/rollout.js";
import { install, keepAlive, ok } from "../support/shutdown.js";

const inPod = () => vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
const as = (agent) => (port) => get(port, "/", { headers: { "user-agent": agent } });

describe("the defaults", () => {
  test.each([
    ["a pod", {}, 5000, 15_000],
    ["a pod", { timeoutMs: 8000 }, 4000, 4800],
    ["a pod", { drainDelayMs: 7000 }, 7000, 7000],
    ["a pod", { maxDrainDelayMs: 2000 }, 2000, 2000],
    ["a pod", { maxDrainDelayMs: 0 }, 0, 0],
    ["a laptop", {}, 0, 0],
    ["a laptop", { maxDrainDelayMs: 2000 }, 0, 2000],
  ])("in %s, %j gives a delay of %i to %i", async (place, options, drainDelayMs, maxDrainDelayMs) => {
    if (place === "a pod") inPod();
    const advance = fakeTime();
    const { shutdown, lines } = install([], { timeoutMs: undefined, ...options });
    await Promise.all([shutdown(), advance(drainDelayMs)]);
    expect(lines).toMatchObject([{ drainDelayMs, maxDrainDelayMs }, { durationMs: drainDelayMs }]);
  });

  test.each([
    [{ drainDelayMs: 5000, maxDrainDelayMs: 4000 }, /must be at least drainDelayMs \(5000\)/],
    [{ maxDrainDelayMs: 24_500 }, /must be before the cut-off/],
    [{ maxDrainDelayMs: "15s" }, /maxDrainDelayMs/],
    [{ timeoutMs: 30 }, /timeoutMs must be a number of milliseconds from 100/],
    [{ shedWhenUnready: "yes" }, /shedWhenUnready/],
  ])("%j is refused", (options, message) => {
    expect(() => install([], { timeoutMs: 25_000, ...options })).toThrow(message);
  });

  test("options that start on a laptop start in a pod", () => {
    const starts = (options) => {
      try {
        return install([], options).uninstall() === undefined;
      } catch {
        return false;
      }
    };
    const all = [100, 3000, 10_000, 25_000].flatMap((timeoutMs) =>
      [undefined, 0, 0.4, 0.74, 0.8, 0.94].flatMap((share) =>
        [[], [ok]].map((onClose) => ({ timeoutMs, onClose, maxDrainDelayMs: share && share * timeoutMs })),
      ),
    );
    const onLaptop = all.filter(starts);
    inPod();
    expect([onLaptop.length > 30, onLaptop.filter((options) => !starts(options))]).toEqual([true, []]);
  });

  test("in a pod, new callers keep the port open for 15 s at most, and the log says that they still came", async () => {
    inPod();
    const advance = fakeTime();
    const { server, port } = await serve(ok);
    const { shutdown, finished, lines } = install(server, { timeoutMs: undefined });
    void shutdown();
    for (let call = 0; call < 4; call++) await advance(3700).then(() => get(port, "/"));
    expect(server.listening).toBe(true);
    await advance(200);
    expect([server.listening, await finished]).toEqual([false, { clean: true }]);
    expect(lines.at(-2)).toMatchObject({
      level: "warn",
      msg: expect.stringMatching(/probably refused.*maxDrainDelayMs/),
    });
  });
});

describe("a caller that starts the delay again", () => {
  const app = () =>
    express()
      .use((_req, _res, next) => setImmediate(next))
      .use("/own", new Handler().middleware())
      .use(ok);
  const overHttp2 = (path) => async (port) => {
    const session = http2.connect(`http://127.0.0.1:${port}`).on("error", () => {});
    await once(session.request({ ":path": path }).resume(), "close");
    session.close();
  };
  const closing = (connectTo, call) => async (port) => {
    const client = connectTo(port);
    await call(client).finally(client.close.bind(client));
  };
  const servers = {
    http: () => serve(app()),
    https: () => serve(https.createServer(tls, ok)),
    http2: () => serve(http2.createServer(ok)),
    async ws() {
      const served = await serve(ok);
      return { ...served, server: [served.server, new WebSocketServer({ server: served.server })] };
    },
    async grpc() {
      const server = new grpc.Server();
      server.addService(workDefinition, { Do: (_call, reply) => reply(null, "done") });
      onTestFinished(() => server.forceShutdown());
      return { server, port: await bind(server) };
    },
  };

  test.each([
    ["is a request", "http", (port) => get(port, "/")],
    ["is a request", "https", (port) => get(port, "/", { secure: true })],
    ["is a stream", "http2", overHttp2("/")],
    ["is a call", "grpc", closing(workClient, (client) => client.work())],
    ["is an upgrade", "ws", (port) => once(new WebSocket(`ws://127.0.0.1:${port}`), "open")],
    ["is no probe of ours", "http", (port) => get(port, "/readyz")],
    ["is no probe of ours", "http2", overHttp2("/readyz")],
    ["is no probe of ours", "grpc", closing(healthClient, (client) => client.check())],
    ["is no probe of a mounted Handler", "http", (port) => get(port, "/own")],
    ["is no kubelet", "http", as("kube-probe/1.34")],
    ["is no AWS balancer", "http", as("ELB-HealthChecker/2.0")],
    ["is no Google balancer", "http", as("GoogleHC/1.0")],
    ["is no silent connection", "http", (port) => connect(port).then((socket) => socket.destroy())],
  ])("%s, over %s", async (name, kind, call) => {
    const { server, port } = await servers[kind]();
    const { health, shutdown, lines } = install(server, { drainDelayMs: 600, maxDrainDelayMs: 60_000 });
    if (kind === "grpc") addHealthService(server, health);
    else health.attach([server].flat()[0]);
    const startedAt = performance.now();
    const stopping = shutdown();
    // Until the port closes, or for long enough to show that it stays open.
    // A stream may cross the GOAWAY and be refused, which says nothing about the port.
    const isReached = () =>
      call(port).then(
        () => true,
        ({ message }) => !message.includes("ECONNREFUSED"),
      );
    let isOpen = true;
    while (isOpen && performance.now() - startedAt < 1500) isOpen = await sleep(50).then(isReached);
    await stopping;
    expect(isOpen).toBe(!name.startsWith("is no"));
    expect(JSON.stringify(lines)).not.toContain("probably refused");
  });

  test("is also a request on a connection that was there before, as a balancer's pool has", async () => {
    const { server, port } = await servers.http();
    const { shutdown } = install(server, { drainDelayMs: 500, maxDrainDelayMs: 60_000, idleGraceMs: 0 });
    const pool = times(30, () => keepAlive());
    await Promise.all(pool.map((connection) => get(port, "/", connection)));
    const stopping = shutdown();
    const statuses = [];
    for (const connection of [...pool, ...pool.slice(0, 5)])
      statuses.push(await sleep(50).then(() => statusOf(port, "/", connection)));
    expect(statuses).toEqual(times(35, () => 200));
    await stopping;
  });

  test.each([
    ["http2", (port) => http2Client(`http://127.0.0.1:${port}`)],
    ["grpc", grpcClient],
  ])(
    "is also a stream of an open %s session, which gets GOAWAY after drainDelayMs",
    async (kind, clientOf) => {
      const { server, port } = await servers[kind]();
      const { shutdown } = install(server, { drainDelayMs: 500, maxDrainDelayMs: 60_000 });
      const choosePort = vi.fn(() => port);
      const client = clientOf((await serve(relay(choosePort))).port);
      const load = repeatCalls(() => client, { clients: 1, maxPauseMs: 100 });
      await until(() => load.tally.served > 0);
      const stopping = shutdown();
      await sleep(1500);
      expect([(await load.stop()).failures, choosePort.mock.calls.length]).toEqual([[], 2]);
      await stopping;
    },
  );
});

test("a server that two healths drain closes cleanly, when the longer delay ends", async () => {
  const { server, port } = await serve(ok);
  const both = [100, 800].map((drainDelayMs) => install(server, { drainDelayMs }));
  const stopping = Promise.all(both.map(({ shutdown }) => shutdown()));
  await sleep(300);
  expect((await get(port, "/")).body).toBe("ok");
  await stopping;
  for (const { lines } of both) expect(lines).toMatchObject([{}, { clean: true }]);
});

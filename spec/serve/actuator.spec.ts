import express from "express";
import { createHealth, ping, verdict } from "kube-healthz";
import { expect, test, vi } from "vitest";
import { get, serve } from "../support/index.js";

const V3 = "application/vnd.spring-boot.actuator.v3+json";

async function start(options = {}, mount = "") {
  const health = createHealth({ logger: false, paths: { actuator: "/actuator" }, ...options });
  const { port } = await serve(
    express().use(mount || "/", health.middleware(), (_req, res) => res.send("app")),
  );
  const json = async (path, headers = {}) => {
    const reply = await get(port, `${mount}/actuator${path}`, { headers });
    expect(reply.headers["content-type"]).toBe(V3);
    return [reply.status, JSON.parse(reply.body)];
  };
  return { health, port, json };
}

test("the index has absolute links, also under a mount and through fetchHandler", async () => {
  const { health, json } = await start({}, "/ops");
  const links = (base) => ({
    _links: {
      self: { href: base, templated: false },
      health: { href: `${base}/health`, templated: false },
      info: { href: `${base}/info`, templated: false },
    },
  });
  expect(await json("/", { host: 'pod":80' })).toEqual([200, links('http://pod":80/ops/actuator')]);
  const response = await health.fetchHandler()(new Request("https://pod/actuator"));
  expect(await response.json()).toEqual(links("https://pod/actuator"));
});

test("info is the info object, and other URLs belong to the application", async () => {
  const { port, json } = await start({ info: { version: "1.2.3" } });
  expect([await json("/info"), await (await start()).json("/info")]).toEqual([
    [200, { version: "1.2.3" }],
    [200, {}],
  ]);
  for (const path of ["/actuator/prometheus", "/actuator/health/db", "/actuators"])
    expect((await get(port, path)).body).toBe("app");
  const plain = await get(port, "/actuator/info", { headers: { accept: "application/json" } });
  expect(plain.headers["content-type"]).toBe("application/json");
});

test("start-up, a pause and the drain are OUT_OF_SERVICE, a fault outranks them, and degraded is UP", async () => {
  const [warm, db] = [vi.fn(() => false), vi.fn(() => true)];
  const { health, json } = await start({ startup: { warm }, readiness: { db }, liveness: { ping } });
  const steps = [
    [() => {}, 503, "OUT_OF_SERVICE"],
    [() => db.mockReturnValue(false), 503, "DOWN"],
    [() => warm.mockReturnValue(true), 503, "DOWN"],
    [() => db.mockReturnValue(verdict.warn("lags")), 200, "UP"],
    [() => health.pause(), 503, "OUT_OF_SERVICE"],
    [() => health.resume(), 200, "UP"],
    [() => health.gracefulShutdown([], { signals: [] }).shutdown(), 503, "OUT_OF_SERVICE"],
  ];
  for (const [change, code, status] of steps) {
    await change();
    for (const path of ["/health", "/health/readiness?x"])
      expect(await json(path)).toMatchObject([code, { status }]);
    expect(await json("/health/liveness")).toEqual([
      200,
      { status: "UP", components: { ping: { status: "UP" } } },
    ]);
  }
});

test("reasons and details are masked, and only for callers whom exposeErrors allows", async () => {
  const readiness = {
    db: () => verdict.fail("pg://u:hunter2@db is down", { token: "hunter2", waiting: 3 }),
    queue: () => verdict.pass(7),
  };
  const { json } = await start({ readiness, exposeErrors: (req) => req.headers["x-admin"] === "1" });
  expect((await json("/health"))[1].components).toEqual({
    db: { status: "DOWN" },
    queue: { status: "UP" },
    shutdown: { status: "UP" },
  });
  expect((await json("/health", { "x-admin": "1" }))[1].components).toMatchObject({
    db: { details: { error: "pg://u:***@db is down", token: "***", waiting: 3 } },
    queue: { details: { value: 7 } },
  });
});

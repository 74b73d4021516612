import { Logger as NestLogger } from "@nestjs/common";
import express from "express";
import { createHealth, Handler } from "kube-healthz";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { connect, fakeTime, get, recordLogs, serve, sleep, times, until } from "../support/index.js";
import { install, keepAlive, ok } from "../support/shutdown.js";

const saying = (pattern, fields = {}) => ({ msg: expect.stringMatching(pattern), ...fields });

describe("a drain that waits", () => {
  test("names the oldest few requests, with no query or header, and so does the cut-off", async () => {
    const held = [];
    const { server, port } = await serve((_req, res) => held.push(res));
    const { shutdown, lines } = install(server, { timeoutMs: 600 });
    const paths = [
      "/export?key=hunter2",
      "/pg://app:hunter2@db",
      "/v1/resetPassword/hunter2aB3dE5fG7h/42",
      `/${"x".repeat(5000)}`,
      ...times(3, () => "/"),
    ];
    for (const [index, path] of paths.entries()) {
      await connect(port, `POST ${path} HTTP/1.1\r\nHost: pod\r\nAuthorization: hunter2\r\n\r\n`);
      await until(() => held.length > index);
    }
    await shutdown();
    const oldest = [
      { method: "POST", path: "/export", ageMs: expect.any(Number) },
      {},
      { path: "/v1/resetPassword/***/42" },
      {},
      {},
    ];
    expect(lines.slice(1, 3)).toMatchObject([
      saying(/is waiting for open work/, { requests: 7, oldest }),
      saying(/cut off/, { requests: 7, oldest }),
    ]);
    expect(JSON.stringify(lines)).not.toMatch(/hunter2|x{300}/);
  });

  test("names idleGraceMs after 3 s, if it is only for idle connections", async () => {
    const advance = fakeTime();
    const { server, port } = await serve(ok);
    const { shutdown, finished, lines } = install(Object.assign(server, { keepAliveTimeout: 72_000 }), {
      drainDelayMs: 1,
    });
    await get(port, "/", keepAlive());
    void shutdown();
    for (const ms of [1, 2999]) await advance(ms);
    expect(lines).toHaveLength(1);
    for (const ms of [1, 72_000]) await advance(ms);
    expect([await finished, lines]).toMatchObject([
      { clean: true },
      [{}, saying(/idleGraceMs/, { idleConnections: 1 }), {}],
    ]);
  });
});

test("a failing check's new error is logged at once, later ones once a minute, and new numbers never", async () => {
  const advance = fakeTime();
  const [{ logger, lines }, db] = [recordLogs(), vi.fn()];
  const handler = new Handler({ logger, checks: { db } });
  const failWith = async (...messages) => {
    for (const message of messages) await handler.run(db.mockRejectedValue(new Error(message)) && {});
  };
  await failWith("refused by 10.0.0.1:5432", "refused by 10.0.0.27:5432", "too many clients", "read-only");
  await advance(60_000);
  await failWith("read-only");
  expect(lines.map(({ err }) => err.message)).toEqual([
    "refused by 10.0.0.1:5432",
    "too many clients",
    "read-only",
  ]);
});

test.each(["kube-probe/1.34", "ELB-HealthChecker/2.0", "GoogleHC/1.0", "Envoy/HC"])(
  "a path that %s probes and no handler answers is warned of once, for up to five",
  async (agent) => {
    const { logger, lines } = recordLogs();
    const health = createHealth({ logger, paths: { readiness: "/ready" } });
    onTestFinished(() => health.close());
    const { server, port } = await serve(express().use("/own", new Handler().middleware()).use(ok));
    health.attach(server);
    await get(port, "/orders");
    for (const path of [
      "/ready",
      "/own",
      "/healthcheck?key=hunter2",
      "/healthcheck",
      ...times(9, (n) => `/${n}`),
    ])
      await get(port, path, { headers: { "user-agent": agent } });
    await sleep(50);
    expect(lines).toMatchObject(
      ["/healthcheck", "/0", "/1", "/2", "/3"].map((path) =>
        saying(/probes a path .* one of \/healthz, \/livez, \/ready, \/startupz,/, { path }),
      ),
    );
  },
);

test("Nest's Logger gets readable lines", async () => {
  const lines = [];
  const record = (level) => (message, context) => lines.push(`${level} [${context}] ${message}`);
  NestLogger.overrideLogger({ log: record("log"), warn: record("warn"), error: record("error") });
  const db = vi.fn().mockRejectedValueOnce(new Error("pg://app:hunter2@db refused"));
  const { readiness } = createHealth({ logger: new NestLogger("Health"), readiness: { db } });
  await readiness.run();
  await readiness.run();
  expect(lines).toEqual([
    'warn [Health] health check failed endpoint="readyz" check="db" error="pg://app:***@db refused"',
    'log [Health] health check recovered endpoint="readyz" check="db"',
  ]);
});

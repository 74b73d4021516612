import { once } from "node:events";
import http from "node:http";
import { createRequire } from "node:module";
import Knex from "knex";
import { Handler, verdict } from "kube-healthz";
import * as checks from "kube-healthz/checks";
import { EurekaClient, EurekaDiscovery } from "kube-healthz/eureka";
import { HttpProber } from "kube-healthz/prober";
import { MongoClient } from "mongodb";
import mysql from "mysql2";
import pg from "pg";
import { createClient } from "redis";
import { Sequelize } from "sequelize";
import { DataSource } from "typeorm";
import { describe, expect, test, vi } from "vitest";
import cases from "../fixtures/result-cases.json" with { type: "json" };
import { get, serve, tls, until } from "../support/index.js";

const handlerOf = (db, options = {}) => new Handler({ logger: false, checks: { db }, ...options });
const resultOf = async (value) => (await handlerOf(() => value).run()).checks[0];

async function replies(handler, paths) {
  const { port } = await serve(handler.middleware());
  return Promise.all(paths.map(async (path) => (await get(port, path)).body));
}

test("each kind sets the status, the error and the details", async () => {
  const details = { lag: 12 };
  const other = createRequire(import.meta.url)("kube-healthz").verdict;
  const verdicts = [verdict.pass(details), verdict.warn("lags", details), other.fail("gone", details)];
  expect(await Promise.all(verdicts.map(resultOf))).toMatchObject([
    { status: "pass", details },
    { status: "warn", details, error: { message: "lags" } },
    { status: "fail", details, error: { message: "gone" } },
  ]);
  expect(await resultOf(verdict.pass())).not.toHaveProperty("details");
  expect((await resultOf({ status: "warn" })).status).toBe("pass");
});

test.each([false, true])(
  "a warning passes at its own path, also if the check is optional: %s",
  async (optional) => {
    const handler = handlerOf({ check: () => verdict.warn("lags"), optional });
    expect(await replies(handler, ["/?verbose", "/db"])).toEqual([
      "[+]db degraded: ok\nhealthz check passed\n",
      "ok",
    ]);
    const { status, body } = await get((await serve(handler.middleware())).port, "/db?format=json");
    expect([status, JSON.parse(body)]).toMatchObject([200, { status: "warn", output: "lags" }]);
    expect(handler.snapshot().checks[0]).not.toHaveProperty("optional");
  },
);

test("thresholds count warnings, and one failure does not fail a degraded check", async () => {
  const check = vi.fn();
  const handler = handlerOf({ check, failureThreshold: 2 });
  const seen = [];
  for (const kind of ["pass", "warn", "warn", "fail", "fail", "warn", "pass"]) {
    check.mockReturnValueOnce(verdict[kind]("x"));
    seen.push((await handler.run()).status);
  }
  expect(seen).toEqual(["pass", "pass", "warn", "warn", "fail", "warn", "pass"]);
});

describe("details", () => {
  const cyclic = {};
  Object.assign(cyclic, { cyclic });

  test.each([
    ["a cycle", cyclic, /cannot be serialised/],
    ["a bigint", { count: 1n }, /cannot be serialised/],
    ["a function", () => {}, /cannot be serialised/],
    ["over 8 KiB", { text: "é".repeat(4100) }, /over 8 KiB/],
    ["a long list with no items", Array(2 ** 30), /over 8 KiB/],
  ])("with %s are replaced by a note", async (_name, details, note) => {
    expect(await resultOf(verdict.pass(details))).toMatchObject({
      status: "pass",
      details: { note: expect.stringMatching(note) },
    });
  });

  test("that hold 50 MB are dropped before they are serialised, and those that just fit are kept", async () => {
    const toJSON = vi.fn();
    const large = Object.assign(Buffer.alloc(50 * 2 ** 20), { toJSON });
    for (const details of [large, { dump: [large] }])
      expect((await resultOf(verdict.pass(details))).details.note).toMatch(/over 8 KiB/);
    expect(toJSON).not.toHaveBeenCalled();
    for (const details of [Array(4095).fill(0), "x".repeat(8190), { bytes: Buffer.alloc(4000) }])
      expect((await resultOf(verdict.pass(details))).details).toEqual(JSON.parse(JSON.stringify(details)));
  });

  test("are masked by key and by text in a reply, and whole in a report", async () => {
    const details = {
      lag: 12,
      keys: 7,
      passed: true,
      pool: [
        { dbPassword: "hunter2", API_KEY: { a: "hunter2" }, signingKey: "hunter2", url: "pg://u:hunter2@db" },
      ],
    };
    const handler = handlerOf(() => verdict.warn("the reason", details));
    const [root, own] = await replies(handler, ["/?format=json", "/db?format=json"]);
    const masked = {
      ...details,
      pool: [{ dbPassword: "***", API_KEY: "***", signingKey: "***", url: "pg://u:***@db" }],
    };
    for (const body of [root, own]) expect(JSON.parse(body).checks.db[0].details).toEqual(masked);
    (await handler.run()).checks[0].details.lag = 0;
    expect(handler.snapshot().checks[0].details).toEqual(details);
  });

  test.each([false, () => false, async () => true])(
    "reach no caller whom exposeErrors refuses (%#)",
    async (exposeErrors) => {
      const handler = handlerOf(() => verdict.pass({ lag: 12 }), { exposeErrors });
      expect((await replies(handler, ["/?format=json", "/db?format=json"])).join()).not.toMatch(
        /details|lag/,
      );
    },
  );
});

test("info is at the root of JSON replies, for every caller", async () => {
  const info = { version: "1.2.3", serviceId: 'a"b' };
  const [json, text] = await replies(handlerOf(vi.fn(), { info, exposeErrors: false }), [
    "/?format=json",
    "/",
  ]);
  expect([JSON.parse(json), text]).toMatchObject([{ status: "pass", ...info }, "ok"]);
  expect(() => new Handler({ info: { version: 1 } })).toThrow(/info.version must be a string/);
});

test.each(cases)("a result such as $what is a $status", async ({ result, status }) => {
  expect((await resultOf(result)).status).toBe(status);
});

describe("a check that returns a check", () => {
  const serviceUrls = "http://127.0.0.1:1/eureka/";
  const ARGUMENTS = {
    certificateCheck: tls.cert,
    diskCheck: "/",
    dnsCheck: "localhost",
    heartbeatCheck: { maxAgeMs: 1 },
    httpCheck: "http://127.0.0.1:1/",
    mongoCheck: new MongoClient("mongodb://127.0.0.1:1"),
    mysqlCheck: mysql.createPool({}),
    postgresCheck: new pg.Pool(),
    redisCheck: createClient(),
    stuckCheck: { maxAgeMs: 1 },
    tcpCheck: { host: "127.0.0.1", port: 1 },
  };

  test.each([
    ...Object.entries(checks).map(([name, make]) => [name, make(ARGUMENTS[name])]),
    ["that of a DataSource", checks.postgresCheck(new DataSource({ type: "postgres" }))],
    ["a prober's", new HttpProber({ targets: [], path: "/" }).checker()],
    ["a discovery's", new EurekaDiscovery({ serviceUrls, app: "a" }).checker()],
    ["a client's", new EurekaClient({ serviceUrls, instance: { app: "a", port: 1 } }).checker()],
    ["an async function", async () => {}],
    ["one in a list", [true, async () => {}]],
  ])("fails for %s, and names the slip", async (_name, check) => {
    expect((await resultOf(check)).error.message).toContain("and not db: () => postgresCheck(pool)");
  });

  test("passes for a Knex, which is a function too", async () => {
    expect((await resultOf(Knex({ client: "pg" }))).status).toBe("pass");
  });
});

test("Sequelize's findOrCreate passes for a model whose key is not id", async () => {
  const Job = new Sequelize({ dialect: "postgres" }).define("Job", {
    status: { type: "text", primaryKey: true },
  });
  expect((await resultOf([Job.build({ status: "failed" }), false])).status).toBe("pass");
});

describe("a result that says that it failed", () => {
  test.each([
    [{ ok: false, error: "vault is sealed" }, "ok: false (vault is sealed)"],
    [{ ready: false, reason: "warming up" }, "ready: false (warming up)"],
    [
      { db: { status: "down", message: "refused" }, mq: { status: "down" } },
      'db.status: "down" (refused), mq.status: "down"',
    ],
    [
      { status: "DOWN", components: { db: { status: "DOWN" }, disk: { status: "UP" } } },
      'status: "DOWN" (failing: db)',
    ],
    [{ status: "DOWN", checks: [{ name: "db", status: "DOWN" }] }, 'status: "DOWN" (failing: db)'],
    [{ status: "fail", checks: { db: [{ status: "fail" }] } }, 'status: "fail" (failing: db)'],
    [[{ id: 1 }, new Response("", { status: 503 })], "a list whose item 1 failed: HTTP status 503"],
    [
      [new Error("fetch failed", { cause: new Error("refused") })],
      "a list whose item 0 failed: fetch failed: refused",
    ],
    [{ ok: false }, "ok: false"],
    [{ ok: 0 }, "ok: 0"],
    [{ healthy: false, status: "up" }, "healthy: false"],
    ["DOWN", '"DOWN"'],
    [{ status: "Out_Of_Service" }, 'status: "Out_Of_Service"'],
    [{ status: "red" }, 'status: "red"'],
    [{ status: 503 }, "status: 503"],
    [{ statusCode: 400 }, "statusCode: 400"],
    [{ data: null, error: { message: "no such table" } }, "error: no such table"],
    [{ error: new Error("refused") }, "error: refused"],
    [{ cache: { status: "up" }, db: { status: "down" } }, 'db.status: "down"'],
    [{ success: false }, "success: false"],
    [{ status: "NOT_SERVING" }, 'status: "NOT_SERVING"'],
    [{ statusCode: 200, body: { status: "red" } }, 'body with status: "red"'],
    [{ status: 200, data: { ok: false } }, "data with ok: false"],
    [[true, { status: "down" }], 'a list whose item 1 failed: status: "down"'],
    [[{ status: "failed" }], 'a list whose item 0 failed: status: "failed"'],
    [[[new Error("READONLY"), null]], "a list whose item 0 failed: a list whose item 0 failed: READONLY"],
    [
      [{ status: "fulfilled", value: new Response("", { status: 503 }) }],
      "a list whose item 0 failed: HTTP status 503",
    ],
    [
      [{ status: "fulfilled", value: { statusCode: 200, body: { status: "red" } } }],
      'a list whose item 0 failed: body with status: "red"',
    ],
    [[true, false], "a list whose item 1 failed: false"],
    [[new Error("refused")], "a list whose item 0 failed: refused"],
    [[new Response("", { status: 502 })], "a list whose item 0 failed: HTTP status 502"],
    [
      [{ status: "fulfilled" }, { status: "rejected", reason: "refused" }],
      "a list whose item 1 failed: refused",
    ],
  ])("%j fails, and the error says why", async (value, reason) => {
    expect(await resultOf(value)).toMatchObject({
      status: "fail",
      error: { message: `check returned ${reason}` },
    });
  });

  test.each([
    [{ ok: 1, status: "yellow", statusCode: 399, error: null }],
    [{ status: 600, error: { message: "" } }],
    ["downtown"],
    [{ id: 7, status: "failed" }],
    [{ _id: "a", ok: false }],
    [{ job: { status: "failed" }, count: 1 }],
    [{ job: { id: 7, status: "failed" } }],
    [{ rows: [{ status: "failed" }], rowCount: 1 }],
    [[{ status: "rejected", reason: "fraud", amount: 3 }]],
    [[[null, "PONG"]]],
    [[[{ id: 7, status: "failed" }], [{ name: "id" }]]],
    [{ data: [{ id: 7, status: "failed" }], error: null }],
    [{ id: 7, body: "error" }],
    [[[[[false]]]]],
    [[{ id: 1 }, false]],
    [[...Array(100).fill(true), false]],
  ])("%j passes", async (value) => {
    expect((await resultOf(value)).status).toBe("pass");
  });

  test("so does one that holds itself", async () => {
    const reply = {};
    expect((await resultOf(Object.assign(reply, { body: [reply], data: reply }))).status).toBe("pass");
  });

  test("so does one whose getter throws", async () => {
    expect((await resultOf(Object.defineProperty({}, "ok", { get: () => JSON.parse("") }))).status).toBe(
      "pass",
    );
  });

  test.each([
    [200, "pass", (message) => message],
    [503, "fail", (message) => message],
    [200, "pass", (body) => ({ statusCode: body.statusCode, body })],
  ])("an unread reply with status %i is a %s, and frees its connection", async (status, expected, wrap) => {
    const { port, sockets } = await serve((_req, res) => res.writeHead(status).write("endless"));
    const [message] = await once(http.get({ port, host: "127.0.0.1" }), "response");
    expect((await resultOf(wrap(message))).status).toBe(expected);
    await until(() => sockets.size === 0);
  });
});

describe("by default a Handler shows a reason", () => {
  const handler = () => handlerOf(() => new Error('role "app" at db:5432'));

  test.each([
    ["a developer", {}, {}, true],
    ["production", { NODE_ENV: "production" }, {}, false],
    ["a pod", { KUBERNETES_SERVICE_HOST: "127.0.0.1" }, {}, false],
    ...["Forwarded", "X-Forwarded-Proto", "X-Real-IP"].map((name) => [name, {}, { [name]: "a" }, false]),
  ])("for %s: %j %j %s", async (_name, env, headers, isShown) => {
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    const { port } = await serve(handler().middleware());
    expect((await get(port, "/db", { headers })).body.includes("db:5432")).toBe(isShown);
  });

  test("to no caller from another machine, and none through fetchHandler", async () => {
    const { port, server } = await serve(handler().middleware());
    server.on("connection", (socket) =>
      Object.defineProperty(socket, "remoteAddress", { value: "192.0.2.1" }),
    );
    const bodies = [
      (await get(port, "/db")).body,
      await (await handler().fetchHandler()(new Request("http://localhost/db"))).text(),
    ];
    expect(bodies).toEqual(bodies.map(() => "internal server error: reason withheld\n"));
  });
});

// A Handler that is given to createHealth, and one that is mounted behind `attach`.
import { createRequire } from "node:module";
import { getRequestListener } from "@hono/node-server";
import express from "express";
import { createHealth, Handler, ping } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import { fail, get, hang, recordLogs, script, serve, statusOf, until } from "./support/index.js";

const quiet = (checks, options) => new Handler({ logger: false, checks, ...options });

describe("a Handler that is given to createHealth", () => {
  test.each([
    ["this copy", Handler],
    ["the CommonJS copy", createRequire(import.meta.url)("kube-healthz").Handler],
  ])("from %s is that group, and its own mount fails in a drain", async (_name, Class) => {
    const readyz = new Class({ logger: false, checks: { db: ping } });
    const { server, port } = await serve(express().use("/ready", readyz.middleware()));
    const health = createHealth({ logger: false, readiness: readyz, startup: quiet({ warm: ping }) });
    expect([health.readiness === readyz, readyz.names()]).toEqual([true, ["db", "shutdown", "startup"]]);
    expect(await statusOf(port, "/ready")).toBe(200);
    const stopping = health.gracefulShutdown(server, { signals: [], drainDelayMs: 2000 }).shutdown();
    expect((await get(port, "/ready")).body).toMatch(/\[-\]shutdown failed.*readyz check failed/s);
    await stopping;
  });

  test("keeps the options that it was given, and takes the others", async () => {
    const { logger, lines } = recordLogs();
    const liveness = new Handler({
      name: "mine",
      failureStatus: 502,
      exposeErrors: true,
      checks: { db: fail() },
    });
    const readiness = new Handler({ checks: { db: hang } });
    const health = createHealth({ liveness, readiness, logger, failureStatus: 503, timeoutMs: 20 });
    const { port } = await serve(express().use("/own", liveness.middleware()).use(health.middleware()));
    const paths = ["/own/db", "/healthz/db", "/readyz/db"];
    expect(await Promise.all(paths.map((path) => get(port, path)))).toMatchObject([
      { status: 502, body: "internal server error: boom\n" },
      { status: 502, body: "internal server error: reason withheld\n" },
      { status: 503 },
    ]);
    expect(Object.fromEntries(lines.map(({ endpoint, err }) => [endpoint, err.message]))).toEqual({
      mine: "boom",
      readyz: "timed out after 20 ms",
    });
  });

  test("as start-up, calls a check until it has passed once", async () => {
    const warm = vi.fn().mockReturnValueOnce(false);
    const { readiness } = createHealth({ logger: false, startup: quiet({ warm }) });
    const statuses = [await readiness.run(), await readiness.run(), await readiness.run()].map(
      ({ status }) => status,
    );
    expect([statuses, warm.mock.calls.length]).toEqual([["fail", "pass", "pass"], 2]);
  });

  test("is refused for two groups, for two healths, and with a built-in name, and a refusal leaves it free", () => {
    const handler = quiet({ shutdown: ping });
    expect(() => createHealth({ liveness: handler, startup: handler })).toThrow(/for two groups/);
    expect(() => createHealth({ readiness: handler })).toThrow(/"shutdown" is built in/);
    createHealth({ logger: false, liveness: handler });
    expect(() => createHealth({ liveness: handler })).toThrow(/already belongs to a createHealth/);
    expect(() => createHealth({ liveness: createHealth({ logger: false }) })).toThrow(
      /must be checks, or a Handler/,
    );
  });
});

describe("attach hides no Handler", () => {
  async function attached(mount, options) {
    const [seen, { logger, lines }] = [[], recordLogs()];
    const app = express().use((req, _res, next) => seen.push(req.url) && next());
    mount(app);
    const { server, port } = await serve(app);
    const health = createHealth({ logger, ...options });
    health.attach(server);
    return { app, health, port, seen, lines };
  }

  test.each([
    ["app.use", "/readyz", (app, handler) => app.use("/readyz", handler.middleware())],
    ["app.get", "/readyz", (app, handler) => app.get("/readyz", handler.middleware())],
    ["a path of its own", "/readyz", (app, handler) => app.use(handler.middleware({ path: "/readyz" }))],
    [
      "a path below ours",
      "/healthz/ready",
      (app, handler) => app.use("/healthz/ready", handler.middleware()),
    ],
    [
      "fetch",
      "/readyz",
      (app, handler) =>
        app.use(
          getRequestListener(handler.fetchHandler({ path: "/readyz" }), { overrideGlobalObjects: false }),
        ),
    ],
  ])("that is mounted with %s, and the service sees one request", async (_name, path, mount) => {
    const db = vi.fn().mockReturnValueOnce(false);
    const { port, seen, lines } = await attached((app) => mount(app, quiet({ db })));
    const statuses = [
      await statusOf(port, path),
      await statusOf(port, path),
      await statusOf(port, `${path}?exclude=db`),
    ];
    expect([statuses, db.mock.calls.length, seen]).toEqual([[500, 200, 200], 2, [path]]);
    expect(lines).toMatchObject([{ msg: expect.stringContaining("a probe must pass both") }]);
  });

  test("a probe must pass our checks too, and the Handler's reasons are ours to show", async () => {
    const handler = quiet({ db: fail() }, { exposeErrors: true });
    const { health, port } = await attached((app) => app.use("/readyz", handler.middleware()));
    expect((await get(port, "/readyz/db")).body).toBe("internal server error: reason withheld\n");
    handler.remove("db");
    health.pause();
    expect([await statusOf(port, "/readyz"), await statusOf(port, "/readyz/nope")]).toEqual([500, 404]);
  });

  test("that is mounted late, or behind a page that is shown during start-up", async () => {
    let isStarting = true;
    const { app, port } = await attached((app) =>
      app.use((_req, res, next) => (isStarting ? res.sendStatus(503) : next())),
    );
    app.use("/readyz", quiet({ db: fail() }).middleware());
    expect(await statusOf(port, "/readyz")).toBe(200);
    isStarting = false;
    await until(async () => (await statusOf(port, "/readyz")) === 500);
  });

  test("though a scanner has first asked for many paths below ours", async () => {
    const { port } = await attached((app) => app.use("/readyz", quiet({ db: fail() }).middleware()));
    for (let path = 0; path < 120; path++) await statusOf(port, `/readyz/guess-${path}`);
    expect(await statusOf(port, "/readyz")).toBe(500);
  });

  test("but no other route counts", async () => {
    const { port } = await attached((app) =>
      app
        .use("/other", quiet({ db: fail() }).middleware())
        .get("/healthz", (_req, res) => res.sendStatus(500)),
    );
    expect(await statusOf(port, "/healthz")).toBe(200);
  });

  test("and where every Handler has joined, the service gets no request", async () => {
    const program = script(`import http from "node:http";
      import { createHealth, Handler } from "kube-healthz";
      const readiness = new Handler();
      const mounted = readiness.middleware();
      const server = http.createServer((req, res) => (console.log("saw", req.url), mounted(req, res)));
      createHealth({ readiness }).attach(server).listen(0, "127.0.0.1", async () => {
        console.log((await fetch("http://127.0.0.1:" + server.address().port + "/readyz")).status);
        process.exit();
      });`);
    expect([await program.exited, program.output]).toEqual([0, "200\n"]);
  });
});

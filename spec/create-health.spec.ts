import express from "express";
import { createHealth, ping } from "kube-healthz";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { deferred, fail, fakeTime, get, hang, recordLogs, serve, statusOf, until } from "./support/index.js";

async function start(options = {}) {
  const health = createHealth({ logger: false, ...options });
  onTestFinished(() => health.close());
  const { port } = await serve(express().use(health.middleware(), (_req, res) => res.send("app")));
  return { health, port, body: async (path) => (await get(port, path)).body };
}

const shutDown = (health, options = {}) =>
  health.gracefulShutdown([], { signals: [], ...options }).shutdown();

test("each path serves its own group, and reasons are withheld", async () => {
  const { body } = await start({
    liveness: { loop: ping },
    readiness: { db: fail() },
    startup: { warm: ping },
  });
  expect(await body("/healthz?verbose")).toBe("[+]loop ok\nhealthz check passed\n");
  expect(await body("/livez?verbose")).toBe("[+]loop ok\nhealthz check passed\n");
  expect(await body("/startupz?verbose")).toBe("[+]warm ok\nstartupz check passed\n");
  expect(await body("/readyz")).toBe(
    "[-]db failed: reason withheld\n[+]shutdown ok\n[+]startup ok\nreadyz check failed\n",
  );
  expect(await body("/readyz/db")).toBe("internal server error: reason withheld\n");
  expect(await body("/readyzz")).toBe("app");
});

test("Handler options reach every group, also through fetchHandler", async () => {
  const { health } = await start({
    liveness: { slow: hang },
    timeoutMs: 5,
    failureStatus: 503,
    exposeErrors: true,
  });
  const response = await health.fetchHandler()(new Request("http://pod/livez/slow"));
  expect([response.status, await response.text()]).toEqual([
    503,
    "internal server error: timed out after 5 ms\n",
  ]);
});

test.each([
  [{ checks: {} }, /unknown key "checks"; use liveness, readiness, startup/],
  [{ readiness: { shutdown: ping } }, /"shutdown" is built in/],
  [{ startup: { db: Promise.resolve() } }, /check "db" must be a function/],
])("refuses %o", (options, message) => {
  expect(() => createHealth(options)).toThrow(message);
});

test("listen serves only the probes, reports a port in use, and ends with close", async () => {
  const { health } = await start();
  const server = await health.listen(0, "127.0.0.1");
  const { port } = server.address();
  expect([await statusOf(port, "/startupz"), await statusOf(port, "/")]).toEqual([200, 404]);
  await expect(health.listen(port, "127.0.0.1")).rejects.toThrow(/EADDRINUSE/);
  await expect(health.listen(-1)).rejects.toThrow(/port must be an integer/);
  await health.close();
  expect(server.listening).toBe(false);
});

test("close also ends a listen that is still on its way", async () => {
  const { health } = await start();
  const pending = health.listen(0, "localhost");
  await health.close();
  expect((await pending).listening).toBe(false);
});

describe("start-up", () => {
  test("readiness drives each check until it has passed once, and never again", async () => {
    const quick = vi.fn(() => false).mockReturnValueOnce(true);
    const slow = vi
      .fn(() => false)
      .mockReturnValueOnce(false)
      .mockReturnValueOnce(true);
    const { port } = await start({ startup: { quick, slow } });
    const statuses = [];
    for (const path of ["/readyz", "/healthz", "/readyz", "/readyz", "/startupz", "/startupz/slow"]) {
      statuses.push(await statusOf(port, path));
    }
    expect(statuses).toEqual([500, 200, 200, 200, 200, 200]);
    expect([quick.mock.calls.length, slow.mock.calls.length]).toEqual([1, 2]);
  });

  test("a background check stops once it has passed", async () => {
    const advance = fakeTime();
    const check = vi.fn().mockReturnValueOnce(false);
    createHealth({ logger: false, startup: { warm: { check, intervalMs: 100 } } });
    await advance(1000);
    expect([check.mock.calls.length, vi.getTimerCount()]).toEqual([2, 0]);
  });

  test("a pending check holds no probe past its deadline, and passes when it is done", async () => {
    const { promise: warm, resolve: finish } = deferred();
    const startup = { short: () => warm, long: { check: () => warm, timeoutMs: 600_000 } };
    const { port } = await start({ timeoutMs: 20, startup });
    for (const path of ["/startupz/short", "/readyz", "/readyz", "/readyz"])
      expect(await statusOf(port, path)).toBe(500);
    finish();
    expect(await statusOf(port, "/readyz")).toBe(200);
  });

  test("the startup line follows checks that are added and removed later", async () => {
    const { health, body } = await start({ exposeErrors: true });
    health.startup.add("late", fail()).add("later", ping);
    expect(await body("/readyz/startup")).toBe("internal server error: waiting for late\n");
    for (const name of ["late", "later"]) health.startup.remove(name);
    expect(await body("/readyz?verbose")).toBe("[+]shutdown ok\nreadyz check passed\n");
  });

  test.each(["shutdown", "startup", "paused"])(
    "the name %s can be neither added to readiness nor removed",
    async (name) => {
      const { health } = await start({ startup: { warm: fail() } });
      health.pause();
      expect(() => health.readiness.remove(name)).toThrow(/is built in/);
      expect(() => createHealth().readiness.add(name, ping)).toThrow(/is built in/);
      expect(() => createHealth({ readiness: { [name]: ping } })).toThrow(/is built in/);
      expect(health.readiness.names()).toEqual(["paused", "shutdown", "startup"]);
    },
  );

  test("adding checks one by one sorts nothing until they are asked for", async () => {
    const { health } = await start();
    const sort = vi.spyOn(Array.prototype, "sort");
    for (let index = 0; index < 6500; index++) health.startup.add(`check${index}`, ping);
    const sorts = sort.mock.calls.length;
    sort.mockRestore();
    expect([sorts, (await health.readiness.run()).status]).toEqual([0, "pass"]);
  });

  test("required at start-up, optional afterwards", async () => {
    const db = vi.fn(() => false);
    const { port } = await start({ startup: { db }, readiness: { db: { check: db, optional: true } } });
    const statuses = [];
    for (const up of [false, true, false]) {
      db.mockReturnValue(up);
      statuses.push(await statusOf(port, "/readyz"));
    }
    expect(statuses).toEqual([500, 200, 200]);
  });
});

describe("drain", () => {
  test("readiness fails at once, for a probe in flight too, whatever a slow check does", async () => {
    const { logger, lines } = recordLogs();
    const db = vi.fn(hang).mockReturnValueOnce(true);
    const { health, port, body } = await start({ logger, timeoutMs: 600_000, readiness: { db } });
    await body("/readyz");
    const inFlight = body("/readyz");
    await until(() => db.mock.calls.length === 2);
    const unaffected = vi.fn();
    void health.readiness.run({ exclude: ["shutdown"] }).then(unaffected);
    await shutDown(health);

    const failed = "[+]db ok\n[-]shutdown failed: reason withheld\nreadyz check failed\n";
    expect([await inFlight, await body("/readyz"), await statusOf(port, "/healthz")]).toEqual([
      failed,
      failed,
      200,
    ]);
    expect(await statusOf(port, "/readyz?exclude=shutdown&exclude=db")).toBe(200);
    expect(unaffected).not.toHaveBeenCalled();
    expect(lines.map(({ level }) => level)).toEqual(["info", "info"]);
  });

  test("another check's own path still gets its real answer", async () => {
    const { health, port } = await start({ readiness: { db: () => new Promise(setImmediate) } });
    await shutDown(health);
    expect(await statusOf(port, "/readyz/db")).toBe(200);
  });

  test("background checks stop, and the probes' own server lasts, through the onClose hooks", async () => {
    const check = vi.fn();
    const { health } = await start({ liveness: { pool: { check, intervalMs: 1 } } });
    const server = await health.listen(0, "127.0.0.1");
    await until(() => check.mock.calls.length > 1);
    const seen = [];
    const onClose = async () => {
      check.mockClear();
      await new Promise((resolve) => setTimeout(resolve, 20));
      seen.push(await statusOf(server.address().port, "/livez"), check.mock.calls.length);
    };
    await health.gracefulShutdown(server, { signals: [], onClose }).shutdown();
    expect([...seen, server.listening]).toEqual([200, 0, false]);
  });
});

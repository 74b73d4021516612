import express from "express";
import { Handler, ping } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import {
  connect,
  deferred,
  fail,
  get,
  hang,
  recordLogs,
  serve,
  statusOf,
  times,
  until,
} from "./support/index.js";

async function start(options) {
  const handler = new Handler({ logger: false, ...options });
  return { handler, ...(await serve(handler.middleware())) };
}

describe("options", () => {
  test.each([
    [{ timeout: 5 }, /unknown key "timeout"; use .*timeoutMs/],
    [{ timeoutMs: "900 or so" }, /timeoutMs must be a number of milliseconds from 1 .*got "900 or so"/],
    [{ timeoutMs: 2 ** 31 }, /timeoutMs must be/],
    [{ timeoutMs: Number.NaN }, /timeoutMs must be/],
    [{ failureStatus: 200 }, /failureStatus must be an integer from 400 to 599/],
    [{ exposeErrors: "yes" }, /exposeErrors must be/],
    [{ logger: {} }, /logger must be false or a pino-compatible logger/],
    [{ name: "a\nb" }, /name must be/],
    [{ checks: [ping] }, /checks must be an object or a Map/],
    [{ checks: new Set([ping]) }, /checks must be an object or a Map/],
    [{ checks: { db: Promise.resolve() } }, /check "db" must be a function.*got a promise/],
    [{ checks: { db: { check: Promise.resolve() } } }, /check "db".check must be a function; got a promise/],
    [{ checks: { db: undefined } }, /check "db" must be a function/],
    [{ checks: { "": ping } }, /name must be a non-empty string/],
    [{ checks: { "a\n[+]b": ping } }, /without control characters/],
    [{ checks: { db: { check: ping, cacheMS: 1 } } }, /check "db": unknown key "cacheMS"/],
    [{ checks: { db: { check: ping, failureThreshold: 1.5 } } }, /failureThreshold must be an integer/],
    [{ checks: { db: { check: ping, cacheMs: 1, intervalMs: 1 } } }, /both cacheMs and intervalMs/],
    [null, /must be a plain object/],
  ])("refuses %o", (options, message) => {
    expect(() => new Handler(options)).toThrow(message);
  });

  test("members refuse bad arguments", async () => {
    const handler = new Handler({ logger: false });
    expect(() => handler.middleware({ path: "/a?b" })).toThrow(/path must be a URL path/);
    expect(() => handler.on("chnage", ping)).toThrow(/event must be one of "change"/);
    expect(() => handler.on("change")).toThrow(/listener must be a function/);
    await expect(handler.run({ exclude: "db" })).rejects.toThrow(/exclude must be an array/);
  });

  test("name and failureStatus shape the reply", async () => {
    const { port } = await start({ name: "readyz", failureStatus: 503, checks: { db: fail() } });
    expect(await get(port, "/")).toMatchObject({
      status: 503,
      body: "[-]db failed: reason withheld\nreadyz check failed\n",
    });
    expect(await statusOf(port, "/db")).toBe(503);
  });
});

describe("exposeErrors", () => {
  const withheld = "internal server error: reason withheld\n";

  test.each([
    ["false", false],
    ["a predicate that throws", () => JSON.parse("")],
    ["an async predicate", async () => true],
    ["a predicate that rejects", fail()],
  ])("%s withholds the reason", async (_name, exposeErrors) => {
    const { port } = await start({ exposeErrors, checks: { db: fail() } });
    expect((await get(port, "/db")).body).toBe(withheld);
  });

  test("one predicate serves both adapters", async () => {
    const exposeErrors = (req) => req.headers["x-debug"] === "1";
    const { port, handler } = await start({ exposeErrors, checks: { db: fail() } });
    const fetched = async (headers) =>
      (await handler.fetchHandler()(new Request("http://pod/db", { headers }))).text();
    const headers = { "X-Debug": "1" };
    expect([(await get(port, "/db", { headers })).body, await fetched(headers)]).toEqual(
      times(2, () => "internal server error: boom\n"),
    );
    expect([(await get(port, "/db")).body, await fetched({})]).toEqual([withheld, withheld]);
  });
});

describe("add and remove", () => {
  test("the default ping leaves with the first check and returns after the last", async () => {
    const { port, handler } = await start();
    handler.add("db", ping);
    expect(() => handler.add("db", ping)).toThrow(/already has a check named "db"/);
    expect(await statusOf(port, "/ping")).toBe(404);
    expect((await get(port, "/?verbose")).body).toBe("[+]db ok\nhealthz check passed\n");
    expect([handler.remove("db"), handler.remove("db")]).toEqual([true, false]);
    expect((await get(port, "/?verbose")).body).toBe("[+]ping ok\nhealthz check passed\n");
  });

  test("a check removed in mid-call answers its probe, and says nothing of its successor", async () => {
    const { logger, lines } = recordLogs();
    const old = deferred();
    const handler = new Handler({ logger, checks: { db: () => old.promise } });
    const listener = vi.fn();
    const inFlight = handler.on("change", listener).run();
    handler.remove("db");
    handler.add("db", ping).add("new", ping);
    old.resolve(false);
    expect(await inFlight).toMatchObject({ status: "fail", checks: [{ name: "db" }] });
    expect(listener).not.toHaveBeenCalled();
    expect(lines).toEqual([]);
    expect((await handler.run()).status).toBe("pass");
  });
});

test("run gives a sorted report that the caller may change", async () => {
  const error = new Error("boom");
  const handler = new Handler({
    logger: false,
    checks: { c: hang, b: () => error, a: { check: ping, cacheMs: 60_000 } },
  });
  const report = await handler.run({ exclude: ["c"] });
  expect(report).toEqual({
    status: "fail",
    checks: [
      { name: "a", status: "pass", durationMs: expect.any(Number) },
      { name: "b", status: "fail", error, durationMs: expect.any(Number) },
      { name: "c", status: "excluded" },
    ],
  });
  report.checks[0].status = "fail";
  expect((await handler.run({ exclude: ["b", "c"] })).status).toBe("pass");
});

test("a check gets the probe that started it, and no req in a programmatic run", async () => {
  const check = vi.fn();
  const { port, handler } = await start({ checks: { check } });
  await get(port, "/?from=test");
  await handler.run();
  expect(check.mock.calls[0][0].req.url).toBe("/?from=test");
  expect(check.mock.calls[1][0]).not.toHaveProperty("req");
});

describe("probes do not disturb each other", () => {
  async function slowCheck(mount = (middleware) => middleware) {
    const answer = deferred();
    const check = vi.fn(() => answer.promise);
    const handler = new Handler({ logger: false, timeoutMs: 20_000, checks: { check } });
    const served = await serve(mount(handler.middleware()));
    let arrived = 0;
    served.server.on("request", () => arrived++);
    return { ...served, answer, check, arrivals: (count) => until(() => arrived === count) };
  }

  test("200 concurrent probes make one call", async () => {
    const { port, answer, check, arrivals } = await slowCheck();
    const statuses = Promise.all(times(200, (index) => statusOf(port, index % 2 ? "/" : "/check")));
    await arrivals(200);
    answer.resolve();
    expect(await statuses).toEqual(times(200, () => 200));
    expect(check).toHaveBeenCalledTimes(1);
  });

  test("a client that hangs up leaves the shared call alone", async () => {
    const { port, sockets, answer, check, arrivals } = await slowCheck();
    const quitter = await connect(port, "GET / HTTP/1.1\r\nHost: pod\r\n\r\n");
    await arrivals(1);
    const other = statusOf(port, "/");
    await arrivals(2);
    quitter.resetAndDestroy();
    await until(() => sockets.size === 1);
    answer.resolve();
    expect(await other).toBe(200);
    expect(check.mock.calls[0][0].signal.aborted).toBe(false);
  });

  test("nor does a response that was already sent, or that throws", async () => {
    const meddle = (req, res, next) => {
      if (req.query.mode === "sent") res.status(504).write("partly");
      if (req.query.mode === "throws") res.writeHead = () => JSON.parse("");
      next();
      if (req.query.mode === "sent") void answer.promise.then(() => setImmediate(() => res.end()));
    };
    const { port, answer, arrivals } = await slowCheck((middleware) => express().use(meddle, middleware));
    const broken = statusOf(port, "/?mode=throws").catch((error) => error.code);
    await arrivals(1);
    const others = [statusOf(port, "/?mode=sent"), statusOf(port, "/")];
    await arrivals(3);
    answer.resolve();
    expect(await Promise.all([broken, ...others])).toEqual(["ECONNRESET", 504, 200]);
  });
});

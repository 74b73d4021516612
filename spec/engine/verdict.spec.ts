import { createRequire } from "node:module";
import { Handler, verdict } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import { get, recordLogs, serve } from "../support/index.js";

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
  expect((await resultOf({ status: "warn", error: new Error("plain") })).status).toBe("pass");
});

test("in text, a warning is an optional check's failure to the byte", async () => {
  const paths = ["/", "/?verbose", "/db"];
  expect(
    await replies(
      handlerOf(() => verdict.warn("lags", { a: 1 })),
      paths,
    ),
  ).toEqual(await replies(handlerOf({ check: () => new Error("lags"), optional: true }), paths));
});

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
  ])("with %s are replaced by a note", async (_name, details, note) => {
    expect(await resultOf(verdict.pass(details))).toMatchObject({
      status: "pass",
      details: { note: expect.stringMatching(note) },
    });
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
    expect(root).not.toContain("the reason");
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

describe("a result that only looks like a failure", () => {
  async function warningsFor(value) {
    const { logger, lines } = recordLogs();
    const handler = handlerOf(() => value, { logger });
    expect([(await handler.run()).status, (await handler.run()).status]).toEqual(["pass", "pass"]);
    return lines;
  }

  test.each([
    { status: "down" },
    { status: "DOWN" },
    { db: { status: "down" } },
    { ok: false },
    { healthy: false },
  ])("%j passes, with one warning that says how to fail it", async (value) => {
    expect(await warningsFor(value)).toMatchObject([
      { level: "warn", check: "db", msg: expect.stringContaining("throw, or return false") },
    ]);
  });

  test("anything else passes in silence, even if reading it throws", async () => {
    const trap = Object.defineProperty({}, "ok", { get: () => JSON.parse("") });
    for (const value of [{ status: "up" }, { ok: 1 }, { db: null }, [{ status: "down" }], trap])
      expect(await warningsFor(value)).toEqual([]);
  });
});

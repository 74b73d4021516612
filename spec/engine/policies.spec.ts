import { Handler, ping } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import { fail, fakeTime, get, hang, statusOf as httpStatusOf, script, serve } from "../support/index.js";

const handlerOf = (db) => new Handler({ logger: false, checks: { db } });
const statusOf = async (handler) => (await handler.run()).status;

/** A check that follows a script of "+" and "-". */
function scripted(outcomes) {
  const left = outcomes.split("");
  return vi.fn(() => left.shift() === "+");
}

describe("cacheMs", () => {
  test("reuses a pass or a failure for that long, whatever the wall clock does", async () => {
    const advance = fakeTime();
    const handler = handlerOf({ check: scripted("+-+"), cacheMs: 1000 });
    const seen = [];
    for (const ms of [0, 999, 1, 999, 1]) {
      await advance(ms);
      vi.setSystemTime(Date.now() + 3_600_000 * (seen.length % 2 ? 1 : -1));
      seen.push(await statusOf(handler));
    }
    expect(seen).toEqual(["pass", "pass", "fail", "fail", "pass"]);
  });

  test("a reused result keeps its call's duration", async () => {
    const handler = handlerOf({ check: ping, cacheMs: 600_000 });
    await get((await serve(handler.middleware())).port, "/");
    expect((await handler.run()).checks).toStrictEqual([
      { name: "db", status: "pass", durationMs: expect.any(Number) },
    ]);
  });
});

describe("thresholds", () => {
  test.each([
    [3, 1, "+--+---+", "++++++-+"],
    [1, 2, "+-+-++-", "+----+-"],
    [2, 3, "++-+--", "+++++-"],
    [3, 3, "-++-+++", "------+"],
  ])(
    "fail after %i and pass after %i: %s gives %s",
    async (failureThreshold, successThreshold, calls, states) => {
      const handler = handlerOf({ check: scripted(calls), failureThreshold, successThreshold });
      let seen = "";
      for (const _ of calls) {
        const [{ status, error }] = (await handler.run()).checks;
        expect(error !== undefined).toBe(status === "fail");
        seen += status === "pass" ? "+" : "-";
      }
      expect(seen).toBe(states);
    },
  );

  test("count calls, not the probes that share or reuse them", async () => {
    const advance = fakeTime();
    const handler = handlerOf({ check: scripted("+--"), failureThreshold: 2, cacheMs: 100 });
    const seen = [];
    for (let call = 0; call < 3; call++) {
      await Promise.all([handler.run(), handler.run()]);
      seen.push(await statusOf(handler));
      await advance(100);
    }
    expect(seen).toEqual(["pass", "pass", "fail"]);
  });

  test.each([3, 5, 10])(
    "a hung check fails at probe %i, though the pause turns probes away",
    async (failureThreshold) => {
      const advance = fakeTime();
      const check = vi.fn(hang).mockReturnValueOnce(true);
      const handler = handlerOf({ check, failureThreshold });
      await handler.run();
      let seen = "";
      for (let probe = 0; probe < failureThreshold; probe++) {
        const status = statusOf(handler);
        await advance(probe < 2 ? 900 : 0);
        seen += (await status) === "pass" ? "+" : "-";
      }
      expect([seen, check.mock.calls.length]).toEqual([`${"+".repeat(failureThreshold - 1)}-`, 3]);
      expect(handler.snapshot().checks[0].error.message).toBe("timed out after 900 ms");
    },
  );

  test("so does a hung background check, by its ticks, and reading its state counts for nothing", async () => {
    const advance = fakeTime();
    const check = vi.fn(hang).mockReturnValueOnce(true);
    const handler = handlerOf({ check, failureThreshold: 5, intervalMs: 1000 });
    const seen = [];
    for (let second = 0; second < 5; second++) {
      await advance(1000);
      await handler.run();
      seen.push(await statusOf(handler));
    }
    expect([seen, check.mock.calls.length]).toEqual([["pass", "pass", "pass", "pass", "fail"], 3]);
  });
});

describe("intervalMs", () => {
  test("a probe waits for the first result for the Handler's timeoutMs at most", async () => {
    const advance = fakeTime();
    const report = handlerOf({ check: hang, intervalMs: 1000, timeoutMs: 60_000 }).run();
    await advance(900);
    expect((await report).checks).toEqual([
      { name: "db", status: "fail", error: new Error("no result yet") },
    ]);
  });

  test("starts at once, passes its first probe, and is never called by one", async () => {
    const advance = fakeTime();
    const check = scripted("+-");
    const handler = handlerOf({ check, intervalMs: 1000 });
    expect(await statusOf(handler)).toBe("pass");
    await advance(999);
    expect([await statusOf(handler), await statusOf(handler), check.mock.calls.length]).toEqual([
      "pass",
      "pass",
      1,
    ]);
    await advance(1);
    expect(await statusOf(handler)).toBe("fail");
  });

  test("keeps the deadline and the cap on stuck calls, and never overlaps", async () => {
    const advance = fakeTime();
    const check = vi.fn(hang).mockReturnValueOnce(true);
    const handler = handlerOf({ check, intervalMs: 100 });
    await advance(900);
    expect([await statusOf(handler), check.mock.calls.length]).toEqual(["pass", 2]);
    for (let tick = 0; tick < 55; tick++) await advance(100);
    expect([await statusOf(handler), check.mock.calls.length]).toEqual(["fail", 3]);
    check.mockReturnValue(true);
    await advance(1000);
    expect(await statusOf(handler)).toBe("pass");
  });

  test.each([
    ["close", (handler) => handler.close()],
    ["remove", (handler) => handler.remove("db")],
  ])("%s stops it, even before its first call", async (_name, stop) => {
    const advance = fakeTime();
    const check = vi.fn();
    stop(handlerOf({ check, intervalMs: 100 }));
    const running = handlerOf({ check, intervalMs: 100 });
    await advance(100);
    stop(running);
    await advance(1000);
    expect([check.mock.calls.length, vi.getTimerCount()]).toEqual([2, 0]);
  });

  test("a Handler that is refused starts nothing", () => {
    fakeTime();
    expect(() => new Handler({ checks: { a: { check: ping, intervalMs: 1 }, b: 1 } })).toThrow(/check "b"/);
    expect(vi.getTimerCount()).toBe(0);
  });

  test("keeps no process alive, even when hung", async () => {
    const program = script(`import { Handler } from "kube-healthz";
      new Handler({ timeoutMs: 600_000, checks: { db: { check: () => new Promise(() => {}), intervalMs: 10 } } });`);
    expect(await program.exited).toBe(0);
  });
});

describe("optional", () => {
  test("degrades the root and fails its own path", async () => {
    const handler = handlerOf({ check: fail(), optional: true });
    const { port } = await serve(handler.middleware());
    expect(await get(port, "/")).toMatchObject({ status: 200, body: "ok" });
    expect((await get(port, "/?verbose")).body).toBe("[+]db degraded: ok\nhealthz check passed\n");
    expect(await httpStatusOf(port, "/db")).toBe(500);
    expect(await handler.run()).toMatchObject({
      status: "warn",
      checks: [{ status: "warn", optional: true, error: new Error("boom") }],
    });
    expect(await statusOf(handler.add("a", fail()))).toBe("fail");
  });
});

import { createHealth, Handler, ping } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import { fail, get, hang, serve } from "../support/index.js";

function listen(handler, event) {
  const heard = [];
  handler.on(event, (payload) => heard.push(payload));
  return heard;
}

describe("snapshot", () => {
  test("calls nothing, and fails until each check has had a result", async () => {
    const db = vi.fn();
    const handler = new Handler({ logger: false, checks: { db } }).add("cache", {
      check: fail(),
      optional: true,
    });
    expect(handler.snapshot()).toEqual({ status: "fail", checks: [] });
    await handler.run({ exclude: ["cache"] });
    expect(handler.snapshot()).toMatchObject({ status: "fail", checks: [{ name: "db", status: "pass" }] });
    const report = await handler.run();
    expect([handler.snapshot(), report.status, db.mock.calls.length]).toEqual([report, "warn", 2]);
  });

  test("is not failed by a check that is added later, and may be changed by its caller", async () => {
    const handler = new Handler({ logger: false, checks: { ping } });
    await handler.run();
    handler.add("late", hang).snapshot().checks[0].status = "fail";
    expect(handler.snapshot()).toMatchObject({ status: "pass", checks: [{ name: "ping", status: "pass" }] });
  });

  test("passes with no checks, but not for one that is added before anyone has looked", () => {
    const [empty, filled] = [new Handler({ logger: false }), new Handler({ logger: false }).add("db", ping)];
    expect([empty.snapshot(), filled.snapshot().status]).toEqual([{ status: "pass", checks: [] }, "fail"]);
  });
});

describe("the status event", () => {
  test("comes once all are known, and then on each change, a removal included", async () => {
    const db = vi.fn(() => true);
    const handler = new Handler({ logger: false, checks: { db, other: ping } });
    const heard = listen(handler, "status");
    await handler.run({ exclude: ["db"] });
    expect(heard).toEqual([]);
    for (const passes of [true, true, false, false]) {
      db.mockReturnValue(passes);
      await handler.run();
    }
    handler.remove("db");
    expect(heard).toEqual([
      { status: "pass", previous: undefined },
      { status: "fail", previous: "pass" },
      { status: "pass", previous: "fail" },
    ]);
  });

  test("follows a pause, a resume and a drain with no probe", async () => {
    const health = createHealth({ logger: false });
    await health.readiness.run();
    const heard = listen(health.readiness, "status");
    health.pause();
    health.resume();
    const finished = health.gracefulShutdown([], { signals: [] }).shutdown();
    expect([heard.map(({ status }) => status), health.readiness.snapshot().status]).toEqual([
      ["fail", "pass", "fail"],
      "fail",
    ]);
    await finished;
  });

  test("reaches every listener in order, even if one of them causes the next", async () => {
    const health = createHealth({ logger: false });
    health.readiness.on("status", ({ previous }) => previous ?? health.pause());
    const heard = listen(health.readiness, "status");
    await health.readiness.run();
    expect(heard.map(({ status }) => status)).toEqual(["pass", "fail"]);
  });
});

test("the call event tells of each call, until its listener is removed", async () => {
  const handler = new Handler({ logger: false, checks: { db: fail(), ping } });
  const { port } = await serve(handler.middleware());
  const listener = vi.fn();
  handler.on("call", listener);
  await get(port, "/");
  handler.off("call", listener);
  await get(port, "/");
  expect(listener.mock.calls.flat()).toEqual([
    { name: "db", passed: false, durationMs: expect.any(Number) },
    { name: "ping", passed: true, durationMs: expect.any(Number) },
  ]);
});

test("name, names, add and remove describe the checks", () => {
  const handler = new Handler({ logger: false, name: "readyz", checks: { b: ping } });
  const [added, removed] = [listen(handler, "add"), listen(handler, "remove")];
  handler.add("c", ping).add("a", ping);
  for (const name of ["c", "absent"]) handler.remove(name);
  expect([handler.name, handler.names(), added, removed]).toEqual([
    "readyz",
    ["a", "b"],
    [{ name: "c" }, { name: "a" }],
    [{ name: "c" }],
  ]);
});

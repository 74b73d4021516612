import grpc from "@grpc/grpc-js";
import { createHealth, Handler, verdict } from "kube-healthz";
import { addHealthService } from "kube-healthz/grpc";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { bind, healthClient } from "../support/grpc.js";
import { collected, deferred, hang, sleep, times, until } from "../support/index.js";

const NEVER = 600_000;

async function start(checks = {}, options = {}) {
  const [server, health] = [new grpc.Server(), createHealth({ logger: false, ...checks })];
  addHealthService(server, health, options);
  const client = healthClient(await bind(server));
  onTestFinished(() => {
    client.close();
    server.forceShutdown();
  });
  return { server, health, client };
}

const hears = (watch, ...statuses) => until(() => watch.heard.join() === statuses.join());

test("Check and List give each service's status, and a degraded one is serving", async () => {
  const billing = new Handler({ logger: false, checks: { lag: () => verdict.warn("12 s behind") } });
  const { client } = await start(
    { readiness: { db: () => false } },
    { services: { "acme.Billing": billing } },
  );
  const expected = {
    "": "NOT_SERVING",
    readiness: "NOT_SERVING",
    liveness: "SERVING",
    startup: "SERVING",
    "acme.Billing": "SERVING",
  };
  const listed = await client.list();
  expect(Object.keys(listed).sort()).toEqual(Object.keys(expected).sort());
  for (const [name, status] of Object.entries(expected))
    expect([await client.check(name), listed[name].status]).toEqual([status, status]);
});

test("a hung check is NOT_SERVING at its deadline", async () => {
  const { client } = await start({ timeoutMs: 50, readiness: { hang } });
  expect(await client.check()).toBe("NOT_SERVING");
});

test.each(["nobody", "Readiness", "constructor"])(
  "the unknown service %s fails a Check, and keeps a Watch open",
  async (name) => {
    const { client } = await start();
    await expect(client.check(name)).rejects.toMatchObject({ code: grpc.status.NOT_FOUND });
    const watch = client.watch(name);
    await hears(watch, "SERVICE_UNKNOWN");
    expect(await Promise.race([watch.ended, sleep(100, "open")])).toBe("open");
  },
);

describe("Watch", () => {
  test("sends the status at once, and then only its changes", async () => {
    const db = vi.fn(() => true);
    const { client } = await start({ readiness: { db } }, { watchIntervalMs: 10 });
    const watch = client.watch();
    await until(() => db.mock.calls.length > 5);
    db.mockReturnValue(verdict.warn("slow")).mockClear();
    await until(() => db.mock.calls.length > 5);
    db.mockReturnValue(false);
    await hears(watch, "SERVING", "NOT_SERVING");
    expect(await hears(client.watch("readiness"), "NOT_SERVING")).toBe(true);
  });

  test("hears of a pause and a resume with no run of the checks", async () => {
    const { client, health } = await start({}, { watchIntervalMs: NEVER });
    const watch = client.watch();
    await hears(watch, "SERVING");
    health.pause();
    health.resume();
    expect(await hears(watch, "SERVING", "NOT_SERVING", "SERVING")).toBe(true);
  });

  test("by 1,000 callers costs one run each interval, and none once they have cancelled", {
    timeout: 60_000,
  }, async () => {
    vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
    onTestFinished(() => void vi.useRealTimers());
    const db = vi.fn(() => true);
    const { client } = await start({ readiness: { db } });
    const watches = times(1000, (n) => client.watch(n % 2 ? "" : "readiness"));
    await until(() => watches.every(({ heard }) => heard.length === 1), 40_000);
    const callsIn = async (intervals) => {
      db.mockClear();
      await vi.advanceTimersByTimeAsync(intervals * 5000);
      return db.mock.calls.length;
    };
    expect([db.mock.calls.length, await callsIn(3)]).toEqual([1, 3]);
    for (const watch of watches) watch.cancel();
    await until(async () => (await callsIn(1)) === 0, 15_000);
  });

  test("leaves nothing behind when it is cancelled", async () => {
    const [server, calls] = [new grpc.Server(), []];
    const addService = server.addService.bind(server);
    const noting = (watch) => (call) => calls.push(new WeakRef(call)) && watch(call);
    server.addService = (definition, methods) =>
      addService(definition, { ...methods, watch: noting(methods.watch) });
    addHealthService(server, createHealth({ logger: false }));
    onTestFinished(() => server.forceShutdown());
    const client = healthClient(await bind(server));
    onTestFinished(client.close);
    const watches = ["", "liveness", "nobody"].map((name) => client.watch(name));
    await until(() => watches.every(({ heard }) => heard.length === 1));
    for (const watch of watches) watch.cancel();
    expect([calls.length, await collected(calls)]).toEqual([3, true]);
  });

  test("says NOT_SERVING as the drain begins, ends only when the server stops, and does not hold that up", async () => {
    const { client, health, server } = await start({}, { watchIntervalMs: NEVER });
    const watches = ["", "liveness", "nobody"].map((name) => client.watch(name));
    await until(() => watches.every(({ heard }) => heard.length === 1));
    const stopping = deferred();
    const tryShutdown = server.tryShutdown.bind(server);
    server.tryShutdown = (done) => void stopping.promise.then(() => tryShutdown(done));
    const { shutdown, finished } = health.gracefulShutdown(server, { signals: [], timeoutMs: NEVER });
    void shutdown();

    await hears(watches[0], "SERVING", "NOT_SERVING");
    expect([await client.check(), await client.check("liveness")]).toEqual(["NOT_SERVING", "SERVING"]);
    expect(await Promise.race([...watches.map(({ ended }) => ended), sleep(100, "open")])).toBe("open");
    stopping.resolve();
    expect(await Promise.all([finished, ...watches.map(({ ended }) => ended)])).toEqual([
      { clean: true },
      0,
      0,
      0,
    ]);
    expect(watches[1].heard).toEqual(["SERVING"]);
  });
});

test.each([
  [(health) => [{}, health], /server must be a Server of @grpc\/grpc-js/],
  [(health) => [new grpc.Server(), health.readiness], /health must be the result of createHealth/],
  [(health) => [new grpc.Server(), health, { services: { a: () => true } }], /services.a must be a Handler/],
  [
    (health) => [new grpc.Server(), health, { services: { liveness: health.readiness } }],
    /"liveness" is built in/,
  ],
])("bad arguments are refused: %#", (makeArguments, message) => {
  expect(() => addHealthService(...makeArguments(createHealth({ logger: false })))).toThrow(message);
});

import { once } from "node:events";
import vm from "node:vm";
import fc from "fast-check";
import { createHealth, Handler, ping, verdict } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import {
  blockEventLoop,
  collected,
  connect,
  deferred,
  fakeTime,
  get,
  hang,
  script,
  serve,
  sleep,
  times,
  until,
} from "../support/index.js";

const handlerOf = (check, options = {}) => new Handler({ logger: false, checks: { db: check }, ...options });
const statusOf = async (handler) => (await handler.run()).status;

function revokedProxy() {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  return proxy;
}
const explode = () => JSON.parse("");

describe("verdicts", () => {
  test.each([
    ["false", () => false, "check returned false"],
    ["a promise of false", async () => false, "check returned false"],
    ["an Error", () => new Error("given"), "given"],
    ["an Error of another realm", () => vm.runInNewContext('new Error("foreign")'), "foreign"],
    ["a Response that is not ok", () => new Response("", { status: 503 }), "check returned HTTP status 503"],
    ["a foreign promise that rejects", () => vm.runInNewContext('Promise.reject("nope")'), "nope"],
    [
      "a thrown plain object",
      () => Promise.reject({ code: "E7", token: "x", pool: {} }),
      'failed with {"code":"E7"}',
    ],
    ["an Error with causes", () => new Error("a", { cause: new Error("b", { cause: "c" }) }), "a: b: c"],
    ["an AggregateError with no message", () => new AggregateError([new Error("a"), new Error("b")]), "a; b"],
  ])("%s fails", async (_name, check, message) => {
    const { port } = await serve(handlerOf(check).middleware());
    expect(await get(port, "/db")).toMatchObject({
      status: 500,
      body: `internal server error: ${message}\n`,
    });
  });

  test.each([
    ["a parameter", (inner) => (context) => inner({ ...context })],
    [
      "a rest parameter",
      (inner) =>
        (...args) =>
          inner({ ...args[0] }),
    ],
    [
      "a default",
      (inner) =>
        (context = {}) =>
          inner({ ...context }),
    ],
    ["bind", (inner) => ((context) => inner({ ...context })).bind(null)],
  ])("a checker that copies its context keeps the signal, with %s", async (_name, wrap) => {
    const inner = vi.fn(() => new Promise(() => {}));
    await new Handler({ logger: false, timeoutMs: 1, checks: { db: wrap(inner) } }).run();
    expect(inner.mock.calls[0][0].signal.aborted).toBe(true);
  });

  test.each([
    [verdict.warn("busy"), "warn"],
    [true, "fail"],
  ])("a checker that answers its abort at once with %j is %s", async (answer, status) => {
    const db = ({ signal }) =>
      new Promise((resolve) => signal.addEventListener("abort", () => resolve(answer)));
    expect((await new Handler({ logger: false, timeoutMs: 1, checks: { db } }).run()).status).toBe(status);
  });

  test.each([undefined, null, 0, "", true, [], { ok: true }, new Response("fine")].map((value) => [value]))(
    "%o passes",
    async (value) => {
      expect(await statusOf(handlerOf(() => value))).toBe("pass");
    },
  );

  test.each([
    ["undefined", () => undefined],
    ["null", () => null],
    ["a symbol", () => Symbol("s")],
    ["a bigint", () => 1n],
    ["an object with no prototype", () => Object.create(null)],
    ["a revoked proxy", revokedProxy],
    ["an Error whose message throws", () => Object.defineProperty(new Error(), "message", { get: explode })],
    ["an Error whose message is an object", () => Object.assign(new Error(), { message: {} })],
  ])("throwing or rejecting with %s fails, and is survived", async (_name, make) => {
    const throws = () => {
      throw make();
    };
    for (const check of [throws, async () => throws()]) {
      const warn = vi.fn();
      const { port } = await serve(
        handlerOf(check, { logger: { warn, info() {}, error() {} } }).middleware(),
      );
      expect(await get(port, "/db")).toMatchObject({
        status: 500,
        body: expect.stringMatching(/^internal server error: .+\n$/),
      });
      expect(warn).toHaveBeenCalledTimes(1);
    }
  });

  test("a returned Response lets go of its connection", async () => {
    const { port, sockets } = await serve((_req, res) => res.write("endless"));
    const held = [];
    const check = async () => held[held.push(await fetch(`http://127.0.0.1:${port}/`)) - 1];
    const handler = handlerOf(check, { timeoutMs: 20_000 });
    expect(await statusOf(handler)).toBe("pass");
    await until(() => [...sockets].every((socket) => socket.bytesRead === 0));
  });
});

describe("deadlines", () => {
  test("a hung check is named in the reply, and its signal aborts", async () => {
    const check = vi.fn(({ signal }) => once(signal, "never"));
    const { port } = await serve(
      new Handler({ logger: false, timeoutMs: 30, checks: { db: check, ok: ping } }).middleware(),
    );
    expect((await get(port, "/")).body).toBe(
      "[-]db failed: reason withheld\n[+]ok ok\nhealthz check failed\n",
    );
    expect((await get(port, "/db")).body).toBe("internal server error: timed out after 30 ms\n");
    expect(check.mock.calls[0][0].signal.reason.name).toBe("TimeoutError");
  });

  test("the default is 900 ms, a check's own wins, and checks run side by side", async () => {
    const advance = fakeTime();
    const slow = vi.fn(hang);
    const handler = new Handler({ logger: false, checks: { a: slow, b: { check: hang, timeoutMs: 2000 } } });
    const failed = [];
    const report = handler.on("change", ({ name }) => failed.push([name, performance.now()])).run();
    for (const ms of [899, 1, 1099, 1]) await advance(ms);
    expect(failed).toEqual([
      ["a", 900],
      ["b", 2000],
    ]);
    expect((await report).checks.map(({ durationMs }) => durationMs)).toEqual([900, 2000]);
    // Read only now, after the deadline.
    expect(slow.mock.calls[0][0].signal.aborted).toBe(true);
  });

  test("a probe that joins a call does not extend it, and a call that ends leaves no timer", async () => {
    const advance = fakeTime();
    const answer = deferred();
    const handler = handlerOf(() => answer.promise);
    const reports = [handler.run()];
    await advance(500);
    reports.push(handler.run());
    await advance(0);
    expect(vi.getTimerCount()).toBe(1);
    answer.resolve();
    expect(await Promise.all(reports)).toMatchObject([{ status: "pass" }, { status: "pass" }]);
    expect(vi.getTimerCount()).toBe(0);
  });

  test("a stalled event loop is not blamed on a check whose answer was waiting", async () => {
    const { port, sockets } = await serve(() => {});
    const client = await connect(port);
    const [peer] = await until(() => sockets.size > 0 && [...sockets]);
    const report = handlerOf(() => once(client, "data"), { timeoutMs: 50 }).run();
    await new Promise(setImmediate);
    peer.write("pong");
    blockEventLoop(150);
    expect((await report).status).toBe("pass");
    await sleep(10);
  });

  test("a programmatic run of a hung check keeps the process alive until it has its report", async () => {
    const program = script(`import { verdict, Handler } from "kube-healthz";
      const handler = new Handler({ logger: false, timeoutMs: 50, checks: { db: () => new Promise(() => {}) } });
      console.log((await handler.run()).status);`);
    expect([await program.exited, program.output]).toEqual([0, "fail\n"]);
  });
});

describe("a check that is removed during a probe", () => {
  test("is left out of it", async () => {
    const handler = new Handler({ logger: false, timeoutMs: 600_000, checks: { db: hang, ping } });
    const report = handler.run();
    handler.remove("db");
    expect(await report).toMatchObject({ status: "pass", checks: [{ name: "ping" }] });
  });

  test("still answers it, if it is replaced in the same tick", async () => {
    const answer = deferred();
    const handler = handlerOf(() => answer.promise, { timeoutMs: 600_000 });
    const report = statusOf(handler);
    handler.remove("db");
    handler.add("db", ping);
    await sleep(10);
    answer.resolve(false);
    expect(await report).toBe("fail");
  });
});

test.each([
  ["passes", (answer) => () => answer.promise, "pass"],
  [
    "has read its signal does not pass",
    (answer) =>
      ({ signal }) =>
        signal && answer.promise,
    "fail",
  ],
])("a start-up check that answers after its deadline and %s", async (_name, makeCheck, status) => {
  const [advance, answer] = [fakeTime(), deferred()];
  const warm = vi.fn(hang).mockImplementationOnce(makeCheck(answer));
  const { readiness } = createHealth({ logger: false, startup: { warm } });
  const probeFor900Ms = async () => (await Promise.all([statusOf(readiness), advance(900)]))[0];
  expect(await probeFor900Ms()).toBe("fail");
  // A second call is out as the first one answers, and then times out.
  const second = probeFor900Ms();
  answer.resolve();
  await second;
  expect(await probeFor900Ms()).toBe(status);
});

test("calls that begin together share one timer", async () => {
  const advance = fakeTime();
  void new Handler({ logger: false, checks: { a: hang, b: hang, c: hang } }).run();
  await advance(0);
  expect(vi.getTimerCount()).toBe(1);
});

describe("stuck calls", () => {
  async function stuck() {
    const advance = fakeTime();
    const calls = [];
    const handler = handlerOf(() => calls[calls.push({ ...deferred(), at: performance.now() }) - 1].promise, {
      timeoutMs: 1000,
    });
    const timeOut = async () => {
      const report = statusOf(handler);
      await advance(1000);
      expect(await report).toBe("fail");
    };
    await timeOut();
    await timeOut();
    return { advance, calls, handler, timeOut };
  }

  test("2,000 probes make two calls, and fail at once", async () => {
    const { calls, handler } = await stuck();
    expect(new Set(await Promise.all(times(2000, () => statusOf(handler))))).toEqual(new Set(["fail"]));
    expect(calls).toHaveLength(2);
  });

  test("retries come 5 s apart, doubling to 60 s", async () => {
    const { calls, timeOut } = await stuck();
    for (let second = 0; second < 210; second++) await timeOut();
    const pauses = calls.slice(1).map(({ at }, index) => (at - calls[index].at - 1000) / 1000);
    expect(pauses).toEqual([0, 5, 10, 20, 40, 60, 60]);
  });

  test("only the probe that starts a retry waits for it, and its success ends the pause", async () => {
    const { advance, calls, handler } = await stuck();
    await advance(5000);
    const retry = statusOf(handler);
    expect(await statusOf(handler)).toBe("fail");
    calls[2].resolve();
    expect(await retry).toBe("pass");
    void handler.run();
    expect(calls).toHaveLength(4);
  });

  test("a late result is ignored, but ends the pause and frees its place", async () => {
    const { advance, calls, handler, timeOut } = await stuck();
    const listener = vi.fn();
    handler.on("change", listener);
    calls[0].resolve();
    calls[1].reject(new Error("late"));
    await advance();
    expect(listener).not.toHaveBeenCalled();
    for (let probe = 0; probe < 4; probe++) await timeOut();
    expect(calls).toHaveLength(4);
  });

  test("after a recovery probes share calls again, and the calls still out count towards the next pause", async () => {
    const { advance, calls, handler, timeOut } = await stuck();
    await advance(5000);
    const retry = statusOf(handler);
    calls[2].resolve();
    await retry;
    const shared = [statusOf(handler), statusOf(handler)];
    calls[3].resolve(false);
    expect(await Promise.all(shared)).toEqual(["fail", "fail"]);
    for (let second = 0; second < 7; second++) await timeOut();
    expect(calls.slice(4).map(({ at }) => at - calls[4].at)).toEqual([0, 6000]);
  });

  test("a check that honours its signal is never paused", async () => {
    const check = vi.fn(({ signal }) => sleep(60_000, undefined, { signal }));
    const handler = handlerOf(check, { timeoutMs: 5 });
    for (let probe = 0; probe < 5; probe++) {
      await handler.run();
      await new Promise(setImmediate);
    }
    expect(check).toHaveBeenCalledTimes(5);
  });
});

test.each([
  ["a few microtasks", () => Promise.resolve().then(ping).then(ping)],
  ["I/O", () => new Promise(setImmediate)],
])("a request is let go once its check has waited for %s", async (_name, wait) => {
  const requests = [];
  const handler = handlerOf(({ req }) => {
    requests.push(new WeakRef(req));
    return wait();
  });
  await get((await serve(handler.middleware())).port, "/");
  expect(requests).toHaveLength(1);
  await collected(requests);
});

test("in any order of probing, settling and timing out, each probe gets its own call's result", async () => {
  const advance = fakeTime();
  const step = fc.oneof(
    fc.constant({ probe: true }),
    fc.record({ settle: fc.nat(3), passes: fc.boolean() }),
    fc.record({ wait: fc.constantFrom(400, 900, 5000) }),
  );

  const property = fc.asyncProperty(fc.array(step, { maxLength: 40, size: "max" }), async (steps) => {
    const calls = [];
    const handler = handlerOf(
      () => calls[calls.push({ ...deferred(), deadline: performance.now() + 900 }) - 1].promise,
    );
    const live = () => calls.find((call) => !call.verdict && call.deadline > performance.now());
    const changes = [];
    handler.on("change", ({ status }) => changes.push(status));
    const probes = [];

    for (const { probe, settle, passes, wait = 0 } of [...steps, { wait: 900 }]) {
      const unsettled = calls.filter((call) => !call.settled);
      if (probe) {
        const [inFlight, before] = [live(), calls.length];
        const status = statusOf(handler);
        const mayBePaused = unsettled.filter((call) => call !== inFlight).length >= 2;
        if (inFlight || !mayBePaused) expect(calls.length - before).toBe(inFlight ? 0 : 1);
        probes.push({ status, call: live(), mayFailAtOnce: mayBePaused && calls.length === before });
      } else if (unsettled[settle]) {
        const call = unsettled[settle];
        if (call === live()) call.verdict = passes ? "pass" : "fail";
        call.settled = true;
        call.resolve(passes);
      }
      await advance(wait);
    }

    for (const { status, call, mayFailAtOnce } of probes) {
      expect([call?.verdict ?? "fail", mayFailAtOnce && "fail"]).toContain(await status);
    }
    const verdicts = calls.map((call) => call.verdict ?? "fail");
    expect(changes).toEqual(verdicts.filter((verdict, index) => verdict !== verdicts[index - 1]));
    expect(vi.getTimerCount()).toBe(0);
  });
  await fc.assert(property, { seed: 20_261_225, numRuns: 200 });
});

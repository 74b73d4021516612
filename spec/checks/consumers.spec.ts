// With no broker: the real ones are in spec/interop.
import net from "node:net";
import { stuckCheck } from "kube-healthz/checks";
import { describe, expect, test } from "vitest";
import { outcome } from "../support/checks.js";
import { deferred, fail, fakeTime, script, sleep, statusOf } from "../support/index.js";
import { useServices } from "../support/services.js";

describe("stuckCheck", () => {
  test("passes while idle, and fails only while the oldest call is too old", async () => {
    const advance = fakeTime();
    const stuck = stuckCheck({ maxAgeMs: 1000 });
    const [first, second, handle] = [deferred(), deferred(), stuck.watch((job) => job.promise)];
    const after = (ms) => advance(ms).then(() => outcome(stuck));
    expect(await after(60_000)).toBe("pass");
    const calls = [handle(first), await advance(600).then(() => [handle(second)])].flat();
    expect([await after(400), await after(1)]).toEqual([
      "pass",
      "a call has been running for 1001 ms; the limit is 1000 ms",
    ]);
    first.reject(new Error("given up"));
    await expect(calls[0]).rejects.toThrow("given up");
    expect([await after(0), await after(600)]).toEqual(["pass", expect.stringContaining("1001 ms")]);
    second.resolve();
    expect(await after(60_000)).toBe("pass");
  });

  test("watch keeps this, the arguments, the length, the result and the errors", async () => {
    const { watch } = stuckCheck({ maxAgeMs: 1000 });
    const worker = {
      run: watch(function (a, b) {
        return [this, a, b];
      }),
    };
    expect([worker.run(1, 2), worker.run.length, await watch(async (a) => a)(3)]).toEqual([
      [worker, 1, 2],
      2,
      3,
    ]);
    expect(watch(() => JSON.parse(""))).toThrow(SyntaxError);
    await expect(watch(fail())()).rejects.toThrow("boom");
    expect(() => watch(Promise.resolve())).toThrow("watch(): the job must be a function; got a promise");
    expect(() => stuckCheck({})).toThrow(/maxAgeMs must be a number of milliseconds/);
  });

  test("a rejection that nobody handles stays unhandled", async () => {
    const program = script(`import { stuckCheck } from "kube-healthz/checks";
      stuckCheck({ maxAgeMs: 1 }).watch(() => Promise.reject(new Error("nobody caught me")))();`);
    expect([await program.exited, program.output]).toEqual([1, expect.stringContaining("nobody caught me")]);
  });
});

describe.concurrent("the port of health.listen()", () => {
  const start = useServices();
  const CREATE = 'const health = (await import("kube-healthz")).createHealth();';
  const LISTEN = 'const probes = await health.listen(0, "127.0.0.1");';
  const worker = (code) => `const consumer = setInterval(() => {}, 1000);
    process.on("SIGUSR2", () => say(clearInterval(consumer)));
    ${code} console.log("port", probes.address().port + ".");`;

  test.for([
    `${CREATE} ${LISTEN} health.gracefulShutdown([]);`,
    `${CREATE} health.adopt(); ${LISTEN}`,
    `import { health } from "kube-healthz/register"; ${LISTEN}`,
  ])("lets a worker end when its consumer has died, and says so: %s", async (code) => {
    const service = await start(worker(code));
    const kept = net.connect(service.port, "127.0.0.1").on("error", () => {});
    expect(await statusOf(service.port, "/livez")).toBe(200);
    expect([await service.stop("SIGUSR2"), service.warnings()]).toEqual([
      0,
      [expect.stringMatching(/nothing left to do.*give that server to gracefulShutdown/)],
    ]);
    kept.destroy();
  });

  test.for([
    `${CREATE} ${LISTEN}`,
    `${CREATE} ${LISTEN} health.gracefulShutdown(probes);`,
    `${CREATE} ${LISTEN} health.gracefulShutdown([]).uninstall();`,
  ])("keeps a process alive that only serves probes: %s", async (code) => {
    const service = await start(worker(code));
    service.child.kill("SIGUSR2");
    await service.printed("said:").then(() => sleep(300));
    expect(await statusOf(service.port, "/livez")).toBe(200);
  });
});

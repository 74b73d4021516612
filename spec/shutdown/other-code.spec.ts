// gracefulShutdown in a process that it shares with other listeners and other servers.
import { describe, expect, test } from "vitest";
import { get, sleep, statusOf, until } from "../support/index.js";
import { startLoad } from "../support/rollout.js";
import { openStream, useServices } from "../support/services.js";

const start = useServices();
const withShutdown = (options = "") => `import { createHealth } from "kube-healthz";
  const health = createHealth();
  const server = health.attach(listen());
  const controller = health.gracefulShutdown(server, { ${options} });`;
const KEPT_ALIVE = "setInterval(() => {}, 1000);";

/** Sends SIGTERM while a request is in flight. */
async function stopDuring(service, path, port = service.port) {
  const reply = get(port, path).then(
    ({ body }) => body,
    ({ code }) => code,
  );
  await service.printed(/work began|held/);
  return Promise.all([reply, service.stop("SIGTERM")]);
}

describe.concurrent("the service's own listeners", () => {
  const EXIT = '() => { say("listener"); process.exit(0); }';

  test.each([
    { after: `process.on("SIGTERM", ${EXIT});` },
    { before: `process.on("SIGTERM", ${EXIT});` },
    { after: `process.prependOnceListener("SIGTERM", ${EXIT});` },
    { after: `process.removeAllListeners("SIGTERM").on("SIGTERM", ${EXIT});` },
    { after: 'process.on("SIGTERM", () => server.close(() => say("listener")));' },
  ])("cost no request: %j", async ({ before = "", after = "" }) => {
    const service = await start(before + withShutdown("drainDelayMs: 1000, maxDrainDelayMs: 9000") + after);
    const load = startLoad(service.port, { clients: 4, maxPauseMs: 20 });
    await until(() => load.tally.served > 10);
    const exited = service.stop("SIGTERM");
    await sleep(700);
    expect([(await load.stop()).failures, await exited, service.said(), service.warnings()]).toEqual([
      [],
      0,
      ["listener"],
      [],
    ]);
  });

  test("can be counted and removed as without us", async () => {
    const service = await start(
      `${withShutdown()}
      const [first, second] = [() => say("first"), () => say("second")];
      process.once("SIGTERM", first).on("SIGTERM", second);
      await sleep(1);
      say(process.listeners("SIGTERM").map(({ name }) => name).join());
      process.off("SIGTERM", first);
      console.log("done");`,
      { ready: "done" },
    );
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, [",", "second"]]);
  });

  test("that exit skip onClose, with a warning", async () => {
    const service = await start(
      `${withShutdown('onClose: () => say("hook")')} process.on("SIGTERM", ${EXIT});`,
    );
    expect([await service.stop("SIGTERM"), service.said(), service.warnings()]).toEqual([
      0,
      ["listener"],
      [expect.stringMatching(/^onClose did not run/), "shutdown finished"],
    ]);
  });

  test("keep their own exit code, and what their exit cuts is logged", async () => {
    const service = await start(
      `${withShutdown("timeoutMs: 2000")} process.on("SIGTERM", () => process.exit(3));`,
    );
    expect(await stopDuring(service, "/work/20000")).toEqual(["ECONNRESET", 3]);
    expect(service.logs().slice(-2)).toMatchObject([
      {
        msg: expect.stringMatching(/other code called process.exit/),
        requests: 1,
        oldest: [{ path: "/work/20000" }],
      },
      { clean: false },
    ]);
  });

  test("have as long before onClose as the signal was held, and a second before the exit", async () => {
    const listener = (ms) => `${KEPT_ALIVE} process.on("SIGTERM", () => setTimeout(say, ${ms}, "listener"));`;
    const services = await Promise.all([
      start(withShutdown('drainDelayMs: 2000, onClose: () => say("hook")') + listener(1500)),
      start(withShutdown('onClose: () => say("hook")') + listener(600)),
      start(withShutdown('onClose: () => say("hook")') + listener(4800)),
    ]);
    await Promise.all(services.map((service) => service.stop("SIGTERM")));
    const [delayed, quick, slow] = services.map((service) => service.said());
    expect([delayed, quick.toSorted(), slow]).toEqual([["listener", "hook"], ["hook", "listener"], ["hook"]]);
  });

  test("are not waited for once nothing is left to do", async () => {
    const service = await start(
      `${withShutdown('drainDelayMs: 3000, onClose: () => say("hook")')} process.on("SIGTERM", () => {});`,
    );
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["hook"]]);
    expect(service.logs().at(-1).durationMs).toBeLessThan(5900);
  });

  test("may end the event streams, in their own words", async () => {
    const service = await start(
      `${withShutdown()} process.on("SIGTERM", () => held.forEach((res) => res.end("data: bye")));`,
    );
    const { ended } = await openStream(service.port);
    expect([await service.stop("SIGTERM"), await ended]).toEqual([0, "data: hello\n\ndata: bye"]);
  });

  test("signal-exit runs once, and cuts no slow request", async () => {
    const service = await start(
      `(await import("signal-exit")).onExit(() => say("cleaned up")); ${withShutdown()}`,
    );
    expect([...(await stopDuring(service, "/work/6500")), service.said()]).toEqual([
      "done",
      0,
      ["cleaned up"],
    ]);
  });

  test("one that calls shutdown() finds it running", async () => {
    const service = await start(`${withShutdown('onClose: () => say("hook")')}
      process.on("SIGTERM", () => controller.shutdown().then(() => say("finished")));`);
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["hook", "finished"]]);
  });
});

describe.concurrent("a second server", () => {
  const SECOND = `const second = http.createServer(app).listen(0, "127.0.0.1", () => console.log("second", second.address().port + "."));`;
  const secondPort = async (service) => Number((await service.printed(/second (\d+)\./))[1]);

  test.each([
    ["before", `${SECOND} await sleep(50); ${withShutdown()}`],
    ["after", withShutdown() + SECOND],
  ])("that was not passed, and listened %s the call, finishes its request", async (_when, code) => {
    const service = await start(code);
    expect(await stopDuring(service, "/work/1000", await secondPort(service))).toEqual(["done", 0]);
  });

  test("that was not passed holds up no stop with new requests", async () => {
    const service = await start(withShutdown() + SECOND);
    const load = startLoad(await secondPort(service), { clients: 8 });
    await until(() => load.tally.served > 10);
    expect([await service.stop("SIGTERM"), service.warnings()]).toEqual([0, []]);
    await load.stop();
  });

  test.each(["gracefulShutdown(front)", "gracefulShutdown([front, second])", "adopt()"])(
    "can still be called by a request in flight, under %s",
    async (call) => {
      const service = await start(`import { createHealth } from "kube-healthz"; ${SECOND}
        const front = listen(http.createServer(async (_req, res) => {
          console.log("work began");
          await sleep(800);
          http.get({ port: second.address().port, host: "127.0.0.1", path: "/work" }, (reply) => reply.pipe(res));
        }));
        createHealth().${call};`);
      expect(await stopDuring(service, "/")).toEqual(["done", 0]);
    },
  );

  test.each([
    ["gracefulShutdown(server, options)", false, 1],
    ["adopt(options)", true, 1],
    ["adopt(options)", false, 0],
  ])(
    "that its owner closes in the delay of %s, after a caller: %s, gives code %i",
    async (call, hasCaller, code) => {
      const service = await start(`import { createHealth } from "kube-healthz";
      const server = listen();
      const options = { drainDelayMs: 2000, onDrain: () => sleep(1200).then(() => server.close()) };
      createHealth().${call};`);
      const exited = service.stop("SIGTERM");
      await service.printed("shutdown started");
      if (hasCaller) await get(service.port, "/work");
      expect(await exited).toBe(code);
    },
  );
});

describe.concurrent("repeats and exit codes", () => {
  test("a second SIGTERM after 1.5 s changes nothing", async () => {
    const service = await start(withShutdown());
    const outcome = stopDuring(service, "/work/2500");
    await service.printed("shutdown started").then(() => sleep(1500));
    service.child.kill("SIGTERM");
    expect(await outcome).toEqual(["done", 0]);
  });

  test("process.exitCode is kept", async () => {
    expect(await (await start(`${withShutdown()} process.exitCode = 3;`)).stop("SIGTERM")).toBe(3);
  });

  test.each([
    ["adopt", 'import { createHealth } from "kube-healthz"; createHealth().adopt();', []],
    [
      "gracefulShutdown",
      'import { createHealth } from "kube-healthz";',
      [],
      "createHealth().gracefulShutdown(server);",
    ],
    ["the preload", "", ["--import", "kube-healthz/register"]],
  ])("a signal in a synchronous start-up is not lost, with %s", async (_name, first, flags, last = "") => {
    const service = await start(
      `process.on("SIGTERM", () => process.exit(5));
      process.kill(process.pid, "SIGTERM");
      ${first}
      const server = http.createServer(app).listen(0, "127.0.0.1");
      ${last}
      say("started");`,
      { flags, ready: "started" },
    );
    expect(await Promise.race([service.exited, sleep(10_000, "still running")])).toBe(5);
  });

  test("a signal during shutdown() runs no hook twice, and ends the process", async () => {
    const service =
      await start(`${withShutdown('drainDelayMs: 1500, onDrain: () => say("drain"), onClose: () => say("close")')}
      ${KEPT_ALIVE} await sleep(10); controller.shutdown();`);
    await service.printed("shutdown started");
    const exited = service.stop("SIGTERM");
    expect([
      await sleep(100).then(() => statusOf(service.port, "/work")),
      await exited,
      service.said(),
    ]).toEqual([200, 0, ["drain", "close"]]);
  });

  test("thirty healths share one stop, with the longest delay, and cause no warning", async () => {
    const service = await start(
      `import { createHealth } from "kube-healthz";
      const server = http.createServer(app);
      let closed = 0;
      for (let count = 1; count <= 30; count++) {
        const health = createHealth();
        health.gracefulShutdown(health.attach(server), { drainDelayMs: count, drainOnCrash: true, onClose: () => ++closed === 30 && say(closed) });
      }
      listen(server);`,
      { env: { KUBERNETES_SERVICE_HOST: "127.0.0.1" } },
    );
    expect([
      await service.stop("SIGTERM"),
      service.said(),
      service.logs().find(({ signal }) => signal).drainDelayMs,
    ]).toEqual([0, ["30"], 30]);
    expect(service.output).not.toContain("Warning");
  });
});

describe.concurrent("with drainOnCrash", () => {
  const CRASHES = withShutdown("drainOnCrash: true");

  test("a request whose handler threw gets a 500, and holds nothing up", async () => {
    const service = await start(
      `${CRASHES} server.removeAllListeners("request").on("request", () => JSON.parse(""));`,
    );
    expect([await statusOf(service.port, "/"), await service.exited, service.logs().at(-1).clean]).toEqual([
      500,
      1,
      true,
    ]);
  });

  test.each(["process.nextTick", "queueMicrotask"])(
    "a loop of %s that throws ends the process",
    async (schedule) => {
      const service = await start(
        `${CRASHES} setTimeout(function loop() { ${schedule}(loop); throw new Error("again"); }, 100);`,
      );
      expect(await Promise.race([service.exited, sleep(15_000, "still running")])).toBe(1);
    },
  );

  test("a crash keeps its 1 when a listener exits with 0", async () => {
    const service =
      await start(`${withShutdown('drainOnCrash: true, drainDelayMs: 300, onDrain: () => void setTimeout(() => JSON.parse(""))')}
      process.on("SIGTERM", () => { say("listener"); process.exit(0); });`);
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([1, ["listener"]]);
  });
});

import { expect, onTestFinished, test } from "vitest";
import { connect, get, script, sleep, statusOf, times, until } from "../support/index.js";
import { startService } from "../support/rollout.js";

async function start(options, env = {}) {
  const service = await startService(options, env);
  onTestFinished(() => service.stop());
  return service;
}

const messages = (service) => service.logs().map(({ msg }) => msg);
const draining = ({ probePort }) => until(async () => (await statusOf(probePort, "/readyz")) === 500);

test.each(["SIGTERM", "SIGINT"])("%s drains, logs at info and exits 0", async (signal) => {
  const service = await start({ drainDelayMs: 1500, idleGraceMs: 0, onDrain: ["logs"], onClose: ["logs"] });
  const exited = service.stop(signal);
  await draining(service);
  expect(await get(service.port, "/readyz", { headers: { connection: "keep-alive" } })).toMatchObject({
    status: 500,
    body: "[-]shutdown failed: reason withheld\nreadyz check failed\n",
    headers: { connection: "close" },
  });
  expect(await statusOf(service.port, "/livez")).toBe(200);
  expect(await exited).toBe(0);
  expect(messages(service)).toEqual(["shutdown started", "hook ran", "hook ran", "shutdown finished"]);
  expect(service.logs()).toMatchObject([{ level: 30, signal }, {}, {}, { level: 30, clean: true }]);
});

test("liveness answers on the probes' own port after the main port has closed", async () => {
  const service = await start({ onClose: ["hangs"] });
  service.child.kill("SIGTERM");
  await until(() =>
    statusOf(service.port, "/livez").then(
      () => false,
      () => true,
    ),
  );
  expect([await statusOf(service.probePort, "/livez"), await statusOf(service.probePort, "/readyz")]).toEqual(
    [200, 500],
  );
});

test("what will not end is cut off in time for the hooks, and the log says so", async () => {
  const service = await start({
    timeoutMs: 2000,
    onDrain: ["hangs", "throws"],
    onClose: ["throws", "hangs", "logs"],
  });
  const stream = await connect(service.port, "GET /stream HTTP/1.1\r\nHost: pod\r\n\r\n");
  const upgraded = await connect(
    service.port,
    "GET / HTTP/1.1\r\nHost: pod\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n",
  );
  await connect(service.port);
  await until(() => stream.received && upgraded.received);

  expect(await service.stop("SIGTERM")).toBe(1);
  const logs = service.logs();
  expect(logs).toContainEqual(expect.objectContaining({ level: 40, requests: 1, otherConnections: 1 }));
  expect(
    logs.filter(({ hook }) => hook).map(({ hook, err }) => [hook, err.message.startsWith("timed out")]),
  ).toEqual([
    ["onDrain[1]", false],
    ["onDrain[0]", true],
    ["onClose[0]", false],
    ["onClose[1]", true],
  ]);
  expect(logs.slice(-2)).toMatchObject([
    { msg: "hook ran" },
    { msg: "shutdown finished", level: 40, clean: false },
  ]);
  expect(logs.at(-1).durationMs).toBeLessThan(3000);
});

test("a connection that never sent a request holds nothing up", async () => {
  const service = await start({ timeoutMs: 600_000 });
  await connect(service.port);
  await statusOf(service.port, "/");
  expect(await service.stop("SIGTERM")).toBe(0);
});

test("Ctrl-C, over a second later, ends it at once", async () => {
  const service = await start({ drainDelayMs: 500_000, timeoutMs: 600_000 });
  service.child.kill("SIGTERM");
  await draining(service);
  await sleep(1500);
  expect(await service.stop("SIGINT")).toBe(1);
  expect(messages(service).at(-1)).toBe("shutdown cut short by a second signal");
});

test("only the given signals are caught", async () => {
  expect(await (await start({ signals: ["SIGUSR2"] })).stop("SIGUSR2")).toBe(0);
  expect(await (await start({ signals: ["SIGUSR2"] })).stop("SIGTERM")).toBe("SIGTERM");
});

test("shutdown() never exits, and leaves nothing to keep the process alive", async () => {
  const program = script(`import http from "node:http";
    import { createHealth } from "kube-healthz";
    const health = createHealth();
    await health.listen(0, "127.0.0.1");
    await health.gracefulShutdown(http.createServer().listen(0, "127.0.0.1"), { timeoutMs: 600_000 }).shutdown();
    process.exitCode = 7;`);
  expect(await program.exited).toBe(7);
  expect(messages(program)).toEqual(["shutdown started", "shutdown finished"]);
});

test("a hook that hangs with nothing else to wait for still reaches its deadline", async () => {
  const program = script(`import { createHealth } from "kube-healthz";
    await createHealth().gracefulShutdown([], { timeoutMs: 300, onClose: () => new Promise(() => {}) }).shutdown();`);
  expect(await program.exited).toBe(0);
  expect(messages(program)).toEqual(["shutdown started", "shutdown hook failed", "shutdown finished"]);
});

test.each([
  ["at once", []],
  ["while a hook blocks for 1.5 s", ["blocks"]],
])("a signal that is repeated %s is the same signal", async (_name, onDrain) => {
  const service = await start({ drainDelayMs: 2000, onDrain: ["prints", ...onDrain] });
  service.child.kill("SIGTERM");
  await service.printed(/hook began/);
  service.child.kill("SIGINT");
  expect([await service.stop("SIGTERM"), messages(service)]).toEqual([
    0,
    ["shutdown started", "shutdown finished"],
  ]);
});

test("with two health objects, from either copy, the process exits after the slower, with the worse code", async () => {
  const program = script(`import { createRequire } from "node:module";
    import { setTimeout as sleep } from "node:timers/promises";
    import { createHealth } from "kube-healthz";
    const other = createRequire(import.meta.url)("kube-healthz");
    createHealth({ logger: false }).gracefulShutdown([], { onClose: () => JSON.parse("") });
    const { finished } = other.createHealth({ logger: false }).gracefulShutdown([], { onClose: () => sleep(300) });
    finished.then((result) => console.log(JSON.stringify(result)));
    setInterval(() => {}, 1000);
    process.kill(process.pid, "SIGTERM");`);
  expect([await program.exited, program.logs()]).toEqual([1, [{ clean: true }]]);
});

test.each([
  ["uncaughtException", 'setTimeout(() => { throw new Error("pg://u:hunter2@db"); })'],
  ["unhandledRejection", 'Promise.reject(new Error("pg://u:hunter2@db"))'],
])("with drainOnCrash, an %s costs no request in flight, on any server", async (origin, crash) => {
  const program = script(`import http from "node:http";
    import { createHealth } from "kube-healthz";
    let arrived = 0;
    const [first, second] = [true, false].map((drainOnCrash) => {
      const health = createHealth();
      const server = http.createServer((req, res) => {
        health.drainSignal.addEventListener("abort", () => setTimeout(() => res.end("ok"), drainOnCrash ? 50 : 300));
        if (++arrived === 20) ${crash};
      });
      health.gracefulShutdown(server, { drainOnCrash });
      return server.listen(0, "127.0.0.1");
    });
    second.on("listening", () => console.log("ports", first.address().port, second.address().port + "."));`);
  const [, ...ports] = await program.printed(/ports (\d+) (\d+)\./);
  const statuses = await Promise.all(times(20, (index) => statusOf(Number(ports[index % 2]), "/")));
  expect([statuses, await program.exited]).toEqual([times(20, () => 200), 1]);
  expect(program.logs()[0]).toMatchObject({ level: 50, origin, err: { message: "pg://u:***@db" } });
});

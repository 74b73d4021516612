import { createHealth, verdict } from "kube-healthz";
import { startWatchdog } from "kube-healthz/watchdog";
import { expect, onTestFinished, test, vi } from "vitest";
import { fail, get, recordLogs, script, serve, sleep, statusOf, until } from "../support/index.js";

const host = "127.0.0.1";

async function watch(options) {
  const { logger, lines } = recordLogs();
  const health = createHealth({ logger: false, ...options });
  const watchdog = await startWatchdog(health, { port: "0", host, logger, traceAfterMs: false });
  onTestFinished(watchdog.close);
  return { ...watchdog, health, lines };
}

test("one path for liveness and start-up passes when both do", async () => {
  let isWarm = false;
  const { port } = await watch({
    paths: { liveness: "/up", startup: "/up" },
    startup: { warm: () => isWarm },
  });
  expect(await statusOf(port, "/up")).toBe(500);
  isWarm = true;
  expect(await statusOf(port, "/up")).toBe(200);
});

test("while the main thread answers, each reply is that of the middleware", async () => {
  const { port, health } = await watch({
    paths: { readiness: "/healthz/readiness", actuator: "/actuator" },
    failureStatus: 503,
    exposeErrors: true,
    readiness: { db: fail("é is down"), lag: () => verdict.warn("slow", { seconds: 12 }) },
  });
  const direct = await serve(health.middleware());
  const plain = ({ status, headers: { date: _date, "content-length": _length, ...headers }, body }) => [
    status,
    headers,
    body.replace(/"time":"[^"]*"|"observedValue":[\d.]+/g, ""),
  ];
  const readiness = ["", "?exclude=db&verbose", "?format=json", "/db", "/nobody", "/%zz"];
  for (const path of [
    "/healthz",
    "/actuator",
    "/actuator/health",
    "/",
    ...readiness.map((end) => `/healthz/readiness${end}`),
  ]) {
    for (const method of ["GET", "HEAD"]) {
      const options = { method, headers: { host: "pod" } };
      expect(plain(await get(port, path, options))).toEqual(plain(await get(direct.port, path, options)));
    }
  }
});

test("checks and exposeErrors see the caller's own request", async () => {
  const seen = [];
  const note = ({ method, url, headers, socket }) =>
    seen.push([method, url, headers["x-key"], socket.remoteAddress]);
  const { port } = await watch({
    readiness: { db: ({ req }) => note(req) && new Error("down") },
    exposeErrors: (req) => note(req) > 0,
  });
  const options = { method: "POST", headers: { "X-Key": "a" }, localAddress: "127.0.0.2" };
  expect((await get(port, "/readyz/db?a=b", options)).body).toBe("internal server error: down\n");
  const own = ["POST", "/readyz/db?a=b", "a", "127.0.0.2"];
  expect(seen).toEqual([own, own]);
});

test("a check that is merely slow is no stall", async () => {
  const { port } = await watch({ timeoutMs: 20_000, readiness: { slow: () => sleep(1500) } });
  expect((await get(port, "/readyz")).body).toBe("ok");
});

test("a port that is taken rejects, and leaves no listener behind", async () => {
  const [{ port }, health] = [await serve(() => {}), createHealth({ logger: false })];
  const [on, off] = [vi.spyOn(health.liveness, "on"), vi.spyOn(health.liveness, "off")];
  await expect(startWatchdog(health, { port, host })).rejects.toMatchObject({ code: "EADDRINUSE" });
  await until(() => off.mock.calls.length === on.mock.calls.length);
});

test("close() frees the port, and logs nothing", async () => {
  const { port, close, lines } = await watch();
  await Promise.all([close(), close()]);
  await expect(statusOf(port, "/healthz")).rejects.toMatchObject({ code: "ECONNREFUSED" });
  expect(lines).toEqual([]);
});

test("if the worker dies, that is logged and the service lives on", async () => {
  const started = new Promise((resolve) => process.once("worker", resolve));
  const { health, lines } = await watch();
  await (await started).terminate();
  health.liveness.add("later", () => true);
  expect([lines, (await health.liveness.run()).status]).toMatchObject([
    [{ level: "error", msg: "watchdog died, and its port is closed" }],
    "pass",
  ]);
});

test("it keeps no process alive, and its worker runs none of the application's preloads", async () => {
  const program = script(
    `import { createHealth } from "kube-healthz";
    import { startWatchdog } from "kube-healthz/watchdog";
    await startWatchdog(createHealth(), { port: 0, host: "${host}" });`,
    ["--import", 'data:text/javascript,import fs from "node:fs"; fs.writeSync(1, "preloaded")'],
  );
  expect([await program.exited, program.output]).toEqual([0, "preloaded"]);
});

test.each([
  [undefined, /port must be an integer/],
  [{ port: 0, traceAfterMs: true }, /traceAfterMs must be/],
  [{ port: 0, maxStall: 1 }, /unknown key "maxStall"/],
])("refuses %j", async (options, message) => {
  await expect(startWatchdog(createHealth({ logger: false }), options)).rejects.toThrow(message);
});

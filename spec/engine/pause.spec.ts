import { createHealth } from "kube-healthz";
import { EurekaHealthCheckHandler } from "kube-healthz/eureka";
import { expect, test, vi } from "vitest";
import { get, hang, recordLogs, serve, statusOf, until } from "../support/index.js";

async function start(options = {}) {
  const { logger, lines } = recordLogs();
  const health = createHealth({ logger, ...options });
  const { port } = await serve(health.middleware());
  return { health, lines, port, body: async (path) => (await get(port, path)).body };
}

test("a pause fails readiness alone, logs its reason at info, and leaves no trace after resume", async () => {
  const { health, lines, port, body } = await start({ exposeErrors: true });
  health.pause("heap dump");
  health.pause("reindex, token=hunter2");
  expect([
    health.paused,
    await body("/readyz"),
    await body("/readyz/paused"),
    await statusOf(port, "/livez"),
  ]).toEqual([
    true,
    "[-]paused failed: reason withheld\n[+]shutdown ok\nreadyz check failed\n",
    "internal server error: reindex, token=***\n",
    200,
  ]);
  expect(await statusOf(port, "/readyz?exclude=paused")).toBe(200);
  health.resume();
  health.resume();
  expect([health.paused, await body("/readyz?verbose")]).toEqual([
    false,
    "[+]shutdown ok\nreadyz check passed\n",
  ]);
  expect(lines).toEqual([
    { level: "info", msg: "readiness paused", reason: "heap dump" },
    { level: "info", msg: "readiness paused", reason: "reindex, token=***" },
    { level: "info", msg: "readiness resumed" },
  ]);
});

test("a probe in flight fails at once", async () => {
  const db = vi.fn(hang).mockReturnValueOnce(true);
  const { health, body } = await start({ timeoutMs: 600_000, readiness: { db } });
  await body("/readyz");
  const inFlight = body("/readyz");
  await until(() => db.mock.calls.length === 2);
  health.pause();
  expect(await inFlight).toBe(
    "[+]db ok\n[-]paused failed: reason withheld\n[+]shutdown ok\nreadyz check failed\n",
  );
});

test("so does one that is ended by the pause, even if the resume follows in the same tick", async () => {
  const db = vi.fn(hang).mockReturnValueOnce(true);
  const { health, port } = await start({ timeoutMs: 600_000, readiness: { db } });
  await statusOf(port, "/readyz");
  const inFlight = statusOf(port, "/readyz");
  await until(() => db.mock.calls.length === 2);
  health.pause();
  health.resume();
  expect(await inFlight).toBe(500);
});

test("a resume during a drain does not make it ready", async () => {
  const { health, port } = await start();
  health.pause();
  const finished = health.gracefulShutdown([], { signals: [] }).shutdown();
  health.resume();
  expect(await statusOf(port, "/readyz")).toBe(500);
  await finished;
});

test("for Eureka a pause is OUT_OF_SERVICE", async () => {
  const { health } = await start();
  expect(() => health.pause(1)).toThrow(/reason must be a string/);
  health.pause();
  expect(await new EurekaHealthCheckHandler(health.readiness).getStatus()).toBe("OUT_OF_SERVICE");
});

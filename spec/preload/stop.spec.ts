// How a process ends under the preload alone.
import { once } from "node:events";
import net from "node:net";
import { describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { get, sleep, statusOf, until } from "../support/index.js";
import { PRELOAD } from "../support/preload.js";
import { openStream, useServices } from "../support/services.js";

const start = useServices({ flags: PRELOAD });
const REGISTER = 'import { health } from "kube-healthz/register";';
const bodyOf = (reply) =>
  reply.then(
    ({ body }) => body,
    ({ code }) => code,
  );

describe.concurrent("with a listener of the service's", () => {
  test("its ports stay open for a delay of its own, and readiness keeps failing", async () => {
    const service = await start(`const server = listen();
      process.on("SIGTERM", () => { say("heard"); setTimeout(() => server.close(() => say("closed")), 1500); });`);
    const exited = service.stop("SIGTERM");
    await service.printed("said: heard");
    expect([await statusOf(service.port, "/work"), await statusOf(service.port, "/readyz")]).toEqual([
      200, 500,
    ]);
    expect([await exited, service.said()]).toEqual([0, ["heard", "closed"]]);
  });

  test("no server keeps the process alive", async () => {
    const service = await start('listen(); process.on("SIGTERM", () => say("heard"));');
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["heard"]]);
  });

  test.each(["/events", "/poll"])("it says its own goodbye to %s", async (path) => {
    const service = await start(
      'listen(); process.on("SIGTERM", () => held.forEach((res) => res.end("bye")));',
    );
    const reply = bodyOf(get(service.port, path));
    await service.printed("held");
    expect([await service.stop("SIGTERM"), await reply]).toEqual([0, expect.stringMatching(/bye$/)]);
    expect(service.logs().at(-1).durationMs).toBeLessThan(10_000);
  });

  test("after a delay, a young event stream holds it back, since it may exit at once", async () => {
    const service = await start(
      `listen(); process.on("SIGTERM", () => process.exit(0)).on("SIGUSR2", () => held.forEach((res) => res.end("last")));`,
      { env: { KUBE_HEALTHZ_DELAY: "100ms" } },
    );
    const { ended } = await openStream(service.port);
    service.child.kill("SIGTERM");
    await sleep(1000);
    expect([await service.stop("SIGUSR2"), await ended]).toEqual([0, "data: hello\n\nlast"]);
  });

  test("if it exits at once, it first waits for a slow reader on a connection that is kept for long", async () => {
    const service = await start(
      `listen(http.createServer({ keepAliveTimeout: 72_000 }, (_req, res) => res.end(Buffer.alloc(1_500_000), () => console.log("sent"))));
      process.on("SIGTERM", () => process.exit(0));`,
      { env: { KUBE_HEALTHZ_DELAY: "100ms" } },
    );
    const client = net.connect(service.port, "127.0.0.1");
    client.write("GET / HTTP/1.1\r\nHost: pod\r\n\r\n");
    await service.printed("sent");
    expect(await Promise.race([service.stop("SIGTERM"), sleep(6500, "waiting")])).toBe("waiting");
    client.resume();
    expect([await service.exited, service.logs().at(-1).durationMs < 14_000]).toEqual([0, true]);
  });

  test("if it exits at once, a WebSocket still gets 1001", async () => {
    const service = await start(`new (await import("ws")).WebSocketServer({ server: listen() });
      process.on("SIGTERM", () => process.exit(0));`);
    const client = new WebSocket(`ws://127.0.0.1:${service.port}`).on("error", () => {});
    await once(client, "open");
    const [[code]] = await Promise.all([once(client, "close"), service.stop("SIGTERM")]);
    expect(code).toBe(1001);
  });

  test("its job and its slow request outlast timeoutMs, with a warning", async () => {
    const service = await start('listen(); process.on("SIGTERM", () => setTimeout(say, 2000, "job done"));', {
      env: { KUBE_HEALTHZ_GRACE: "1200ms" },
    });
    const reply = bodyOf(get(service.port, "/work/2000"));
    await service.printed("work began");
    expect([await service.stop("SIGTERM"), await reply, service.said()]).toEqual([0, "done", ["job done"]]);
    expect(service.warnings().at(-1)).toContain("still running at timeoutMs");
  });

  test("a later signal reaches it", async () => {
    const service = await start(`listen(); let count = 0; setInterval(() => {}, 1000);
      process.on("SIGINT", () => (++count === 2 ? process.exit(42) : say("heard")));`);
    service.child.kill("SIGINT");
    await service.printed("said: heard").then(() => sleep(1200));
    expect(await service.stop("SIGINT")).toBe(42);
  });

  test("a signal that comes after the process had seemed to be done is not lost", async () => {
    const service = await start(`listen(); process.once("SIGTERM", () => {});
      process.once("beforeExit", () => { setInterval(() => {}, 1000); setTimeout(() => process.kill(process.pid), 200); });`);
    expect(await Promise.race([service.stop("SIGTERM"), sleep(10_000, "still running")])).toBe(143);
  });

  test("one that raises the signal again gets the code of that, with nothing else left to do", async () => {
    const service = await start(`const server = listen();
      process.once("SIGTERM", () => server.close(() => setTimeout(() => process.kill(process.pid), 50)));`);
    expect(await service.stop("SIGTERM")).toBe(143);
  });
});

describe.concurrent("with a shutdown of the service's own", () => {
  const OWN =
    'import { createHealth } from "kube-healthz"; const [own, server] = [createHealth(), listen()];';

  test("the preload's stands down", async () => {
    const service = await start(
      `${OWN} own.gracefulShutdown(server, { drainDelayMs: 800, onClose: () => say("hook") });`,
    );
    const exited = service.stop("SIGTERM");
    await service.printed("shutdown started");
    expect([await statusOf(service.port, "/readyz"), await exited, service.said()]).toEqual([
      500,
      0,
      ["hook"],
    ]);
    expect(service.output.match(/shutdown started/g)).toHaveLength(1);
  });

  test("with signals: [], its listener hears at once, and the preload's readiness fails all the same", async () => {
    const service = await start(
      `${OWN} own.gracefulShutdown(server, { signals: [] }); process.on("SIGTERM", () => say("heard"));`,
      {
        env: { KUBE_HEALTHZ_DELAY: "20" },
      },
    );
    service.child.kill("SIGTERM");
    await service.printed("said: heard");
    expect([await statusOf(service.port, "/readyz"), await statusOf(service.port, "/work")]).toEqual([
      500, 200,
    ]);
  });

  test("with signals: [] and no listener, the signal ends the process", async () => {
    const service = await start(`${OWN} own.gracefulShutdown(server, { signals: [] });`);
    expect(await service.stop("SIGTERM")).toBe("SIGTERM");
  });

  test("adopt() may come after the server listens", async () => {
    const service = await start(
      `${REGISTER} listen(); await sleep(50); health.adopt({ onClose: () => say("hook") }); console.log("done");`,
      { ready: "done" },
    );
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["hook"]]);
  });
});

describe.concurrent("it acts only where there is a server", () => {
  test.each([
    ["after a pause", "await sleep(500);", "for (;;);"],
    ["at once", "", "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);"],
  ])("Ctrl-C stops a command that closes its server and computes %s", async (_name, pause, compute) => {
    const service = await start(
      `const server = listen(); await sleep(20); await new Promise((resolve) => server.close(resolve)); ${pause}
      console.log("computing"); ${compute}`,
      { ready: "computing" },
    );
    expect(await Promise.race([service.stop("SIGINT"), sleep(10_000, "still running")])).toBe("SIGINT");
  });

  test("tracked work counts as one", async () => {
    const service = await start(
      `${REGISTER} const job = health.track(sleep(2000)); console.log("working"); await job; say("job done"); await sleep(9000);`,
      {
        ready: "working",
      },
    );
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([143, ["job done"]]);
  });

  test("so does health.listen()", async () => {
    const service =
      await start(`${REGISTER} health.drainSignal.onabort = () => say("draining"); setInterval(() => {}, 1000);
      console.log("port", (await health.listen(0, "127.0.0.1")).address().port + ".");`);
    await until(() => statusOf(service.port, "/readyz"));
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([143, ["draining"]]);
  });

  test("a process that loses a request exits with 1", async () => {
    const service = await start("listen();", { env: { KUBE_HEALTHZ_GRACE: "600ms" } });
    const reply = bodyOf(get(service.port, "/poll"));
    await service.printed("held");
    expect([await service.stop("SIGTERM"), await reply]).toEqual([1, "ECONNRESET"]);
  });
});

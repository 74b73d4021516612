// Services that would fare worse with a shutdown than without one, if the shutdown were not careful.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import { beforeAll, describe, expect, test } from "vitest";
import { fromRoot, get, sleep, statusOf, until } from "../support/index.js";
import { IN_A_POD, PRELOAD } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";
import { repeatCalls } from "../support/rollout.js";
import { useServices } from "../support/services.js";

const startService = useServices();
const start = (code, options) =>
  startService(`const health = (await import("kube-healthz")).createHealth(); ${code}`, options);
const lineOf = (service, start) => service.logs().find(({ msg }) => msg.startsWith(start));
// So long that a stop which waits for its cut-off fails the test.
const LONG_POD = { ...IN_A_POD, KUBE_HEALTHZ_GRACE: "600", KUBE_HEALTHZ_DELAY: "off" };

function scratch({ onTestFinished }) {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  return folder.path;
}

describe.concurrent("a stop", { timeout: 50_000 }, () => {
  test("needs none of the threads of Node's pool", async (context) => {
    const fifo = `${scratch(context)}/fifo`;
    execFileSync("mkfifo", [fifo]);
    const service = await start(
      `import { open, openSync } from "node:fs";
      for (let thread = 0; thread < 4; thread++) open("${fifo}", () => {});
      health.gracefulShutdown(listen(), { onClose: () => openSync("${fifo}", "r+") });`,
      { env: LONG_POD },
    );
    expect(await service.stop("SIGTERM")).toBe(0);
  });

  test("is not held up for long by one slow reading of the kernel's table", async () => {
    const service = await start(
      `import fs from "node:fs";
      const { readFileSync } = fs;
      let waitMs = 6000;
      fs.readFileSync = (file, ...rest) => {
        if (file === "/proc/net/tcp") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, waitMs), (waitMs = 0);
        return readFileSync(file, ...rest);
      };
      process.on("SIGTERM", () => {});
      health.gracefulShutdown(listen());`,
      { env: LONG_POD },
    );
    expect(await service.stop("SIGTERM")).toBe(0);
  });

  test("that is the service's own close(), with no signal, does not wait for our keep-alive", async (context) => {
    const service = await start(
      `const server = listen();
      health.gracefulShutdown(server);
      process.on("SIGUSR2", () => server.close(() => process.exit(1)));`,
      { env: IN_A_POD },
    );
    const agent = new http.Agent({ keepAlive: true });
    context.onTestFinished(() => agent.destroy());
    const reply = get(service.port, "/work/2000", { agent });
    await service.printed("work began");
    expect([await service.stop("SIGUSR2"), (await reply).body]).toEqual([1, "done"]);
  });

  test("skips onClose for a listener's exit, and is unclean, but keeps its code", async () => {
    const service = await start(`process.on("SIGTERM", () => process.exit(0));
      health.gracefulShutdown(listen(), { onClose() {} });`);
    expect([await service.stop("SIGTERM"), lineOf(service, "shutdown finished").clean]).toEqual([0, false]);
  });

  test.for([
    [3, 3],
    [143, 1],
  ])("that is unclean, with process.exitCode = %i, exits with %i", async ([set, code]) => {
    const service = await start(
      `process.exitCode = ${set}; health.gracefulShutdown(listen(), { onClose: () => JSON.parse("") });`,
    );
    expect(await service.stop("SIGTERM")).toBe(code);
  });

  test("takes no request for / for a probe, when a fetchHandler has no path", async () => {
    const service = await start(
      `import { createAdaptorServer } from "@hono/node-server";
      import { Hono } from "hono";
      import { Handler } from "kube-healthz";
      const hono = new Hono().mount("/readyz", new Handler().fetchHandler()).get("/", (c) => c.text("home"));
      health.gracefulShutdown(listen(createAdaptorServer(hono)));`,
      { env: { ...LONG_POD, KUBE_HEALTHZ_DELAY: "3" } },
    );
    expect(await statusOf(service.port, "/readyz")).toBe(200);
    const exited = service.stop("SIGTERM");
    for (let request = 0; request < 20; request++)
      expect((await sleep(250).then(() => get(service.port, "/"))).body).toBe("home");
    expect(await exited).toBe(0);
  });

  test("closes last the server that the process itself calls", async () => {
    const service = await start(
      `import { once } from "node:events";
      const back = http.createServer((_req, res) => setTimeout(() => res.end("done"), 300)).listen(0, "127.0.0.1");
      await once(back, "listening");
      const front = listen(http.createServer(async (_req, res) => {
        await sleep(300);
        http.get({ host: "127.0.0.1", port: back.address().port }, (reply) => reply.pipe(res)).on("error", ({ code }) => res.end(code));
      }));
      health.gracefulShutdown([back, front]);`,
      { env: LONG_POD },
    );
    const call = () => get(service.port, "/").then(({ body }) => body);
    const load = repeatCalls((index) => ({ call: () => sleep(index * 37).then(call) }), {
      clients: 8,
      maxMs: 40_000,
    });
    await until(() => load.tally.served > 8);
    expect(await service.stop("SIGTERM")).toBe(0);
    // The callers that the front port refuses are not counted here: the stop has no delay.
    expect((await load.stop()).servers).toEqual(new Set(["done"]));
  });

  test("under a preload, cuts no request that came after the signal, when a listener closes the server", async () => {
    const service = await startService(
      `const server = listen();
      process.on("SIGTERM", () => server.close(() => process.exit(0)));`,
      { flags: PRELOAD },
    );
    const early = get(service.port, "/work/3000");
    await service.printed("work began");
    const exited = service.stop("SIGTERM");
    await service.printed("shutdown started");
    const late = sleep(300).then(() => get(service.port, "/work/5000"));
    expect([(await early).body, (await late).body, await exited]).toEqual(["done", "done", 0]);
  });

  test("warns of a script that was started by its #! line, and has no exec", async (context) => {
    // Not sh, of which npm has put one above the tests.
    const script = `${scratch(context)}/entrypoint.sh`;
    const code = 'require("kube-healthz").createHealth().gracefulShutdown([])';
    writeFileSync(script, `#!/bin/bash\n"${process.execPath}" -e '${code}'\ntrue\n`, { mode: 0o755 });
    const program = launch(script, [], { env: IN_A_POD, cwd: fromRoot("") });
    await program.exited;
    expect(program.logs().map(({ shell }) => shell)).toEqual(["bash"]);
  });
});

describe.concurrent("a request whose caller hangs up", { timeout: 50_000 }, () => {
  const silentUpstream = http.createServer(() => {});
  beforeAll(async () => {
    await once(silentUpstream.listen(0, "127.0.0.1"), "listening");
    return () => silentUpstream.close().closeAllConnections();
  });
  const READS = {
    "express.json": "await new Promise((done) => express.json()(req, res, done))",
    "for await": "for await (const _chunk of req);",
    nothing: "",
    "an upload": `req.pipe(createWriteStream("/dev/null"))`,
    "a proxy": `req.pipe(http.request(process.env.UPSTREAM, { method: "POST" }).on("error", () => {}))`,
  };

  async function stopAfterHangUp({
    reads = "nothing",
    method = "POST",
    workMs = 5000,
    env = LONG_POD,
    isBeforeSignal,
  }) {
    const service = await start(
      `import { createWriteStream } from "node:fs";
      import express from "express";
      const server = listen(http.createServer(async (req, res) => {
        ${READS[reads]};
        await sleep(50);
        console.log("work began");
        await sleep(${workMs});
        say("written");
        res.end();
      }));
      health.gracefulShutdown(server, { onClose: () => say("closed") });`,
      { env: { ...env, UPSTREAM: `http://127.0.0.1:${silentUpstream.address().port}` } },
    );
    const headers = { "content-type": "application/json", "content-length": 2 };
    const request = http
      .request({ host: "127.0.0.1", port: service.port, method, headers })
      .on("error", () => {})
      .end("{}");
    await service.printed("work began");
    if (isBeforeSignal) await sleep(200, request.destroy());
    const exited = service.stop("SIGTERM");
    await service.printed("shutdown started");
    request.destroy();
    expect([await exited, lineOf(service, "shutdown finished").clean]).toEqual([0, true]);
    return { said: service.said(), gaveUp: lineOf(service, "shutdown gave up") };
  }

  test.for([
    { reads: "express.json" },
    { reads: "an upload" },
    { reads: "for await" },
    { method: "DELETE" },
    { isBeforeSignal: true },
  ])("finishes before onClose, with %j", async (row) => {
    expect(await stopAfterHangUp(row)).toEqual({ said: ["written", "closed"], gaveUp: undefined });
  });

  test.for([
    [{ method: "GET" }, 30],
    [{ reads: "a proxy" }, 30],
    [{ env: {} }, 40],
    [{ env: { ...LONG_POD, KUBE_HEALTHZ_GRACE: "6" } }, 40],
  ])("is given up with %j, at level %i of the log", async ([row, level]) => {
    expect(await stopAfterHangUp({ ...row, workMs: 600_000 })).toMatchObject({
      said: ["closed"],
      gaveUp: { level, handlers: 1 },
    });
  });
});

describe.concurrent("outside a pod", { timeout: 50_000 }, () => {
  const POLLED = { drainDelayMs: 2000, maxDrainDelayMs: 7000, delayFrom: "probes" };
  const PROMPT = { drainDelayMs: 0 };
  const LINES = "health.gracefulShutdown(health.attach(listen()));";

  test.for([
    ["is polled steadily", {}, POLLED],
    [
      "is polled, with Docker's grace period set",
      { env: { KUBE_HEALTHZ_GRACE: "10" } },
      { ...POLLED, maxDrainDelayMs: 6249 },
    ],
    ["is polled under a preload", { code: "listen()", flags: PRELOAD }, POLLED],
    [
      "is polled under a preload, and has a listener",
      { code: 'listen(); process.on("SIGTERM", () => process.exit())', flags: PRELOAD },
      PROMPT,
    ],
    ["nobody polls", { pollMs: 0 }, PROMPT],
    ["a test polls for a moment", { pollMs: 1 }, PROMPT],
    ["has only liveness polled", { path: "/healthz" }, PROMPT],
    [
      "polls itself",
      { pollMs: 0, waitMs: 4500, code: `${LINES} setInterval(() => health.readiness.run(), 100)` },
      PROMPT,
    ],
    ["is polled, and gets SIGINT", { signal: "SIGINT" }, PROMPT],
    ["is polled, with the delay turned off", { env: { KUBE_HEALTHZ_DELAY: "off" } }, PROMPT],
  ])("a service that %s", async ([_name, row, times]) => {
    const { code = LINES, pollMs = 5000, waitMs = 0, path = "/readyz", signal = "SIGTERM", ...options } = row;
    const service = await (row.flags ? startService : start)(code, options);
    if (pollMs > 0) await statusOf(service.port, path);
    for (const endAt = performance.now() + pollMs; performance.now() < endAt; await sleep(100))
      await statusOf(service.port, path);
    await sleep(waitMs);
    await service.stop(signal);
    expect(lineOf(service, "shutdown started")).toMatchObject(times);
  });
});

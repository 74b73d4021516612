import { once } from "node:events";
import http2 from "node:http2";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { programFile } from "../support/docs.js";
import { freePort, get, node, script, sleep, statusOf, tls, until } from "../support/index.js";
import { expectStopToLoseNothing, PRELOAD, untilReady } from "../support/preload.js";

const REGISTER = 'import { health } from "kube-healthz/register";';
const SHORT_DELAY = "health.adopt({ drainDelayMs: 800, maxDrainDelayMs: 9000, idleGraceMs: 500 });";

/** A service that holds its own server, with a pool that its requests need. `said` is what it has told. */
async function start(code, { first = "", flags = PRELOAD } = {}) {
  const port = await freePort();
  const source = `import http from "node:http";
    const say = (text) => console.log("said:", text);
    ${first}
    const pool = { isOpen: true, end() { this.isOpen = false; say("pool ended"); } };
    const server = http.createServer((req, res) => {
      if (req.url === "/endless") return res.write("endless");
      setTimeout(() => res.writeHead(pool.isOpen ? 200 : 503).end("ok"), Math.random() * 20);
    });
    server.listen(${port}, "127.0.0.1");
    ${code}`;
  const program = node([...flags, programFile(source)]);
  await untilReady(program, port);
  return Object.assign(program, { port, said: () => program.output.match(/(?<=^said: ).*/gm) ?? [] });
}

describe("under load, a service's own shutdown runs once, after the traffic has gone", () => {
  const ENDS_POOL = "() => { pool.end(); process.exit(0); }";
  test.each([
    ["a listener that exits at once", { code: `process.on("SIGTERM", ${ENDS_POOL});` }],
    ["a listener from before the adoption", { before: `process.on("SIGTERM", ${ENDS_POOL});` }],
    [
      "a listener that removed the others",
      { code: `process.removeAllListeners("SIGTERM").once("SIGTERM", ${ENDS_POOL});` },
    ],
    [
      "a close callback",
      { code: 'process.on("SIGTERM", () => server.close((error) => error ?? pool.end()));' },
    ],
    [
      "the close event",
      { code: 'server.on("close", () => pool.end()); process.on("SIGTERM", () => server.close());' },
    ],
  ])("with %s", async (_name, { code = "", before = "" }) => {
    const service = await start(code, { first: `${REGISTER} ${before} ${SHORT_DELAY}` });
    expect([await expectStopToLoseNothing(service, service.port), service.said()]).toEqual([
      0,
      ["pool ended"],
    ]);
  });
});

describe("the end of the process", () => {
  test.each([
    ["no listener", "setInterval(() => {}, 1000);", 143, []],
    ["a listener's own code", 'process.on("SIGTERM", () => process.exit(143));', 143, []],
    [
      "a signal that is raised again",
      'setInterval(() => {}, 1000); process.once("SIGTERM", () => process.kill(process.pid, "SIGTERM"));',
      143,
      [],
    ],
    [
      "a raised signal, and a slower listener that remains",
      `process.once("SIGTERM", () => process.kill(process.pid, "SIGTERM"));
       let isStopping = false;
       process.on("SIGTERM", () => { if (!isStopping) setTimeout(say, 300, "slow"); isStopping = true; });`,
      0,
      ["slow"],
    ],
    [
      "a wrapper of process.emit, as an APM agent has",
      `const { emit } = process;
       process.emit = function (event, ...rest) { if (event === "SIGTERM") say("traced"); return emit.call(this, event, ...rest); };
       process.on("SIGTERM", (signal) => say(signal));`,
      0,
      ["traced", "traced", "SIGTERM"],
    ],
  ])("with %s", async (_name, code, exitCode, said) => {
    const service = await start(code);
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([exitCode, said]);
    expect(service.logs().flatMap(({ msg, servicePaths }) => (servicePaths ? [] : msg))).toEqual([
      "shutdown started",
      "shutdown finished",
    ]);
  });

  test("comes at timeoutMs, with a warning, if its listeners leave it running", async () => {
    const service = await start('process.on("SIGTERM", () => setInterval(() => {}, 1000));', {
      first: `${REGISTER} health.adopt({ timeoutMs: 800 });`,
    });
    expect([await service.stop("SIGTERM"), service.logs().at(-1).msg]).toEqual([
      1,
      expect.stringContaining("still running at timeoutMs"),
    ]);
  });

  test("has code 1 after a cut-off, and the listeners still get their time, after the hooks", async () => {
    const service = await start('process.on("SIGTERM", () => setTimeout(say, 50, "listener"));', {
      first: `${REGISTER} health.adopt({ timeoutMs: 2000, onClose: () => say("hook") });`,
    });
    await fetch(`http://127.0.0.1:${service.port}/endless`);
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([1, ["hook", "listener"]]);
  });

  test("comes at once with Ctrl-C, over a second later", async () => {
    const service = await start('process.on("SIGTERM", () => say("listener"));', {
      first: `${REGISTER} health.adopt({ drainDelayMs: 15_000 });`,
    });
    service.child.kill("SIGTERM");
    await service.printed("shutdown started").then(() => sleep(1500));
    expect([await service.stop("SIGINT"), service.said()]).toEqual([1, []]);
  });

  test.each([
    ["shutdown()", "shutdown()", 0],
    ["a crash", 'JSON.parse("")', 1],
  ])("%s passes no signal on", async (_name, action, exitCode) => {
    const service = await start(
      `process.on("SIGTERM", () => say("listener")).on("SIGUSR2", () => ${action});`,
      {
        first: `${REGISTER} const { shutdown } = health.adopt({ drainOnCrash: true });`,
      },
    );
    expect([await service.stop("SIGUSR2"), service.said()]).toEqual([exitCode, []]);
  });
});

describe("which servers", () => {
  test("HTTPS and HTTP/2 servers that listen later get the probes, and the probes' own is not drained", async () => {
    const ports = [await freePort(), await freePort(), await freePort()];
    const service = await start(
      `const tls = ${JSON.stringify({ key: tls.key.toString(), cert: tls.cert.toString() })};
       (await import("node:https")).createServer(tls).listen(${ports[0]}, "127.0.0.1");
       (await import("node:http2")).createServer(() => {}).listen(${ports[1]}, "127.0.0.1");
       await health.listen(${ports[2]}, "127.0.0.1");
       say("listening");`,
      { first: `${REGISTER} health.adopt({ onClose: () => new Promise(() => say("hook")) });` },
    );
    await service.printed("said: listening");
    const session = http2.connect(`http://127.0.0.1:${ports[1]}`);
    expect([
      (await get(ports[0], "/livez", { secure: true })).body,
      await text(session.request({ ":path": "/livez" })),
    ]).toEqual(["ok", "ok"]);
    service.child.kill("SIGTERM");
    await service.printed("said: hook");
    const statuses = ports.map((port) => statusOf(port, "/livez").catch(({ code }) => code));
    expect(await Promise.all(statuses)).toEqual(["ECONNREFUSED", "ECONNREFUSED", 200]);
  });

  test("one that already listens is adopted", async () => {
    const service = await start(
      `await new Promise((resolve) => server.on("listening", resolve));
       (await import("kube-healthz")).createHealth().adopt({ drainDelayMs: 800, maxDrainDelayMs: 9000 });`,
      { flags: [] },
    );
    await until(async () => (await get(service.port, "/readyz?verbose")).body.includes("shutdown"));
    expect(await expectStopToLoseNothing(service, service.port)).toBe(0);
  });

  test("a closed one is forgotten", async () => {
    const program = script(
      `import http from "node:http";
       import { setTimeout as sleep } from "node:timers/promises";
       const reference = new WeakRef(http.createServer().listen(0, "127.0.0.1", function () { this.close(); }));
       do await sleep(200); while (process.listenerCount("SIGTERM") > 0);
       gc();
       console.log(process.listenerCount("SIGTERM"), reference.deref());`,
      ["--expose-gc", ...PRELOAD],
    );
    expect([await program.exited, program.output]).toEqual([0, "0 undefined\n"]);
  });

  test("upgraded sockets are left to the listeners", async () => {
    const service = await start(`import { WebSocketServer } from "ws";
      const { clients } = new WebSocketServer({ server });
      process.on("SIGTERM", () => { clients.forEach((client) => client.close(4000)); server.close(() => say("closed")); });`);
    const client = new WebSocket(`ws://127.0.0.1:${service.port}`);
    await once(client, "open");
    const [[code], exitCode] = await Promise.all([once(client, "close"), service.stop("SIGTERM")]);
    expect([code, exitCode, service.said()]).toEqual([4000, 0, ["closed"]]);
  });
});

describe("the preload", () => {
  test("works with --require too", async () => {
    const service = await start("", { flags: ["--require", "kube-healthz/register"] });
    expect([(await get(service.port, "/readyz?verbose")).body, await service.stop("SIGINT")]).toEqual([
      "[+]shutdown ok\nreadyz check passed\n",
      130,
    ]);
  });

  test("leaves signals alone and loads no logger, with no server or with one in a worker thread", async () => {
    const program = node([
      ...PRELOAD,
      "-e",
      `const source = 'require("kube-healthz/register"); require("http").createServer().listen(0, "127.0.0.1", () => require("worker_threads").parentPort.postMessage(0))';
       new (require("worker_threads").Worker)(source, { eval: true }).on("message", () =>
         console.log("pino", Object.keys(require.cache).some((file) => file.includes("pino")) + "."));`,
    ]);
    expect([(await program.printed(/pino (\w+)\./))[1], await program.stop("SIGTERM")]).toEqual([
      "false",
      "SIGTERM",
    ]);
  });
});

describe("beside other healths", () => {
  test.each([
    "middleware()",
    "fetchHandler()",
    "attach(server)",
    'listen(0, "127.0.0.1")',
    "gracefulShutdown(server)",
    "adopt()",
  ])("%s works before the preload, after it, and on the preload's own health", async (use) => {
    const orders = [
      `await register(); await own.${use}`,
      `await own.${use}; await register()`,
      `await (await register()).${use}`,
    ];
    const programs = orders.map((code) =>
      script(`import http from "node:http";
        import { createHealth } from "kube-healthz";
        const [own, server] = [createHealth(), http.createServer()];
        const register = async () => (await import("kube-healthz/register")).health;
        ${code};
        process.exit(7);`),
    );
    expect(await Promise.all(programs.map(({ exited }) => exited))).toEqual([7, 7, 7]);
  });

  test.each([
    ['process.on("SIGTERM", () => process.exit(5));', 5],
    ["", "SIGTERM"],
  ])("uninstall() gives back the signal and the paths: %j", async (code, ending) => {
    const service = await start(`${code} process.on("SIGUSR2", () => say(uninstall()));`, {
      first: `${REGISTER} const { uninstall } = health.adopt();`,
    });
    service.child.kill("SIGUSR2");
    await service.printed("said:");
    expect([
      (await get(service.port, "/readyz?verbose")).body,
      await service.stop("SIGTERM"),
      service.logs(),
    ]).toEqual(["ok", ending, []]);
  });
});

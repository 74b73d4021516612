// The rule for the service's own listeners, and the verdict, in each way in. Only the shape of the times is pinned.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { io } from "socket.io-client";
import { describe, expect, test } from "vitest";
import { get, sleep } from "../support/index.js";
import { IN_A_POD, PRELOAD } from "../support/preload.js";
import { openStream, useServices } from "../support/services.js";

const startService = useServices();
const CREATE = 'const health = (await import("kube-healthz")).createHealth();';
const WAYS = {
  gracefulShutdown: (servers, options) =>
    `${CREATE} const controller = health.gracefulShutdown(${servers}, { ${options} });`,
  adopt: (_servers, options) => `${CREATE} const controller = health.adopt({ ${options} });`,
  preload: () => "",
};
const ALL = Object.keys(WAYS);
// A timeoutMs of 15 s: the listeners wait until 9 s for what may be waiting for them, and until 11.3 s for the rest.
const SHORT_POD = { ...IN_A_POD, KUBE_HEALTHZ_GRACE: "18", KUBE_HEALTHZ_DELAY: "200ms" };

const start = (
  way,
  code,
  { env, options = "", first = "const server = listen();", servers = "server" } = {},
) =>
  startService(
    `${first} ${WAYS[way](servers, options)} ${code} while (!server.listening) await sleep(5); await sleep(20); console.log("set up");`,
    {
      flags: way === "preload" ? PRELOAD : [],
      env,
      ready: /port (\d+)\.[\s\S]*set up/,
    },
  );
const bodyOf = (reply) =>
  reply.then(
    ({ body }) => body,
    ({ code }) => code,
  );
const verdictOf = (service) => service.logs().find(({ msg }) => msg === "shutdown finished")?.clean;
/** The listener says when it heard the signal. */
const TIMED = (action) => `process.on("SIGTERM", () => { say(Date.now()); ${action} });`;

describe.for(ALL)("under %s", { concurrent: true, timeout: 60_000 }, (way) => {
  test("a listener that flushes and exits waits for a request, well past the 5 s of an idle connection", async () => {
    const service = await start(way, 'process.on("SIGTERM", () => setTimeout(process.exit, 50, 0));', {
      env: IN_A_POD,
    });
    const reply = bodyOf(get(service.port, "/work/12000"));
    await service.printed("work began");
    expect([await service.stop("SIGTERM"), await reply, verdictOf(service)]).toEqual([0, "done", true]);
  });

  test.for([
    ["a GET whose reply has not begun", "/poll", "GET", SHORT_POD, 9000, 11_250],
    ["a young event stream", "/events", "GET", SHORT_POD, 9000, 11_250],
    ["a POST", "/poll", "POST", SHORT_POD, 11_250, 14_000],
    ["such a GET outside a pod", "/poll", "GET", {}, 5000, 15_000],
    ["an event stream outside a pod", "/events", "GET", {}, 0, 5000],
  ])(
    "%s holds a listener that would end it for its time",
    async ([_name, path, method, env, fromMs, beforeMs]) => {
      const service = await start(way, TIMED('held.forEach((res) => res.end("bye"));'), { env });
      const reply = bodyOf(get(service.port, path, { method }));
      await service.printed("held");
      const signalAt = Date.now();
      expect([await service.stop("SIGTERM"), await reply, verdictOf(service)]).toEqual([
        0,
        expect.stringMatching(/bye$/),
        true,
      ]);
      expect(service.said()[0] - signalAt).toSatisfy((ms) => ms >= fromMs - 20 && ms < beforeMs);
    },
  );

  test("server.close(callback) gets no error, and a silent connection from after the signal does not hold it", async () => {
    const service = await start(
      way,
      'process.on("SIGTERM", () => server.close((error) => say(error ?? "closed")));',
      {
        env: { KUBE_HEALTHZ_DELAY: "2" },
      },
    );
    const exited = service.stop("SIGTERM");
    await service.printed("shutdown started");
    const silent = net.connect(service.port, "127.0.0.1").on("error", () => {});
    expect([await exited, service.said()]).toEqual([0, ["closed"]]);
    silent.destroy();
  });

  test("a request that a listener's exit cuts makes the stop unclean, and its code 1", async () => {
    const service = await start(way, 'process.on("SIGTERM", () => process.exit(143));');
    const reply = bodyOf(get(service.port, "/poll"));
    await service.printed("held");
    expect([await service.stop("SIGTERM"), await reply, verdictOf(service)]).toEqual([
      1,
      "ECONNRESET",
      false,
    ]);
  });

  test("so does one whose connection a listener destroys", async () => {
    const service = await start(way, 'process.on("SIGTERM", () => server.close().closeAllConnections());');
    const reply = bodyOf(get(service.port, "/poll"));
    await service.printed("held");
    expect([await service.stop("SIGTERM"), await reply, verdictOf(service)]).toEqual([
      1,
      "ECONNRESET",
      false,
    ]);
  });

  test("and one whose HTTP/2 session it destroys", async () => {
    const first = `const sessions = [];
      const server = listen((await import("node:http2")).createServer(app).on("session", (each) => sessions.push(each)));`;
    const code =
      'process.on("SIGTERM", () => { server.close(); for (const each of sessions) each.destroy(); });';
    const service = await start(way, code, { first });
    const session = http2.connect(`http://127.0.0.1:${service.port}`).on("error", () => {});
    session
      .request({ ":path": "/poll" })
      .on("error", () => {})
      .resume();
    await service.printed("held");
    expect([await service.stop("SIGTERM"), verdictOf(service)]).toEqual([1, false]);
  });

  test("a young event stream is broken off at a listener's exit, with a warning, and that is no loss", async () => {
    const service = await start(way, 'process.on("SIGTERM", () => process.exit(0));');
    const { ended } = await openStream(service.port);
    expect([await service.stop("SIGTERM"), await ended, service.warnings()]).toEqual([
      0,
      "ECONNRESET",
      [expect.stringMatching(/^shutdown broke off event streams/)],
    ]);
  });

  test("a poll of socket.io, whose server we were not given, is told to connect again", async () => {
    const service = await start(way, 'new (await import("socket.io")).Server(server);');
    const client = io(`http://127.0.0.1:${service.port}`, {
      transports: ["polling"],
      reconnection: false,
      forceNew: true,
    });
    await once(client, "connect").then(() => sleep(500));
    const [[reason], exitCode] = await Promise.all([once(client, "disconnect"), service.stop("SIGTERM")]);
    expect([reason, exitCode, service.warnings()]).toEqual([
      "transport close",
      way === "preload" ? 143 : 0,
      [],
    ]);
  });
});

describe.for(["gracefulShutdown", "adopt"])("under %s", { concurrent: true, timeout: 60_000 }, (way) => {
  test("a server that no listener closes still emits close", async () => {
    const service = await start(
      way,
      'server.on("close", () => say("closed")); process.on("SIGTERM", () => {});',
    );
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["closed"]]);
  });

  test("a listener may await shutdown() beside an idle connection", async () => {
    const listener =
      'setInterval(() => {}, 1000); process.on("SIGTERM", () => controller.shutdown().then(() => process.exit(7)));';
    const service = await start(way, listener, { options: "idleGraceMs: 6000" });
    const agent = new http.Agent({ keepAlive: true });
    await get(service.port, "/work", { agent });
    expect([await service.stop("SIGTERM"), verdictOf(service)]).toEqual([7, true]);
  });

  test("a hook that a listener's exit abandons makes the stop unclean", async () => {
    const options = "timeoutMs: 3000, onDrain: () => new Promise(() => {})";
    const service = await start(way, 'process.on("SIGTERM", () => process.exit(0));', { options });
    expect([await service.stop("SIGTERM"), verdictOf(service)]).toEqual([1, false]);
  });

  test("a last hook that exits is not abandoned", async () => {
    const service = await start(way, "", { options: "onClose: [() => sleep(1), () => process.exit(0)]" });
    expect([await service.stop("SIGTERM"), verdictOf(service)]).toEqual([0, true]);
  });

  const TWO_SERVERS = {
    first: `const second = http.createServer(app).listen(0, "127.0.0.1", () => console.log("second", second.address().port + "."));
      const server = listen(http.createServer((req, res) => req.url !== "/chain" ? app(req, res) : void sleep(800).then(() =>
        http.get({ port: second.address().port, host: "127.0.0.1", path: "/work", agent: false }, (reply) => reply.pipe(res)).on("error", ({ code }) => res.end(code)))));`,
    servers: "[server, second]",
  };

  test("a late request on a kept connection can still call a second server", async () => {
    const service = await start(way, "", {
      ...TWO_SERVERS,
      options: 'idleGraceMs: 15_000, onStopListening: () => say("late")',
    });
    const agent = new http.Agent({ keepAlive: true });
    await get(service.port, "/work", { agent });
    const exited = service.stop("SIGTERM");
    await service.printed("said: late");
    expect([await bodyOf(get(service.port, "/chain", { agent })), await exited]).toEqual(["done", 0]);
  });

  test("so can one on a new connection, to a port that is open only for the second server's sake", async () => {
    const service = await start(way, "", { ...TWO_SERVERS, options: 'onStopListening: () => say("late")' });
    const busy = bodyOf(get(Number((await service.printed(/second (\d+)\./))[1]), "/work/3000"));
    await service.printed("work began");
    const exited = service.stop("SIGTERM");
    await service.printed("said: late");
    expect([await bodyOf(get(service.port, "/chain")), await busy, await exited]).toEqual([
      "done",
      "done",
      0,
    ]);
  });

  test("two servers whose callers keep coming close well before the cut-off", async () => {
    const service = await start(way, "", TWO_SERVERS);
    const ports = [service.port, Number((await service.printed(/second (\d+)\./))[1])];
    const keepCalling = async (port) => {
      const endAt = performance.now() + 40_000;
      while (performance.now() < endAt && (await bodyOf(get(port, "/work/900"))) === "done");
    };
    const calling = Promise.all(
      [0, 300, 600].flatMap((ms) => ports.map((port) => sleep(ms).then(() => keepCalling(port)))),
    );
    await sleep(1000);
    expect([await service.stop("SIGTERM"), verdictOf(service)]).toEqual([0, true]);
    await calling;
  });
});

test("a second health that adopts does not cost the first its onClose, beside a listener that exits", async () => {
  const code =
    '(await import("kube-healthz")).createHealth().adopt(); process.on("SIGTERM", () => process.exit(0));';
  const service = await start("adopt", code, { options: 'onClose: () => say("hook")' });
  const beside = await start("gracefulShutdown", code, { options: 'onClose: () => say("hook")' });
  for (const each of [service, beside])
    expect([await each.stop("SIGTERM"), each.said()]).toEqual([0, ["hook"]]);
});

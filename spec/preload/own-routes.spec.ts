import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import { text } from "node:stream/consumers";
import express from "express";
import { createHealth, Handler } from "kube-healthz";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { deferred, fakeTime, get, recordLogs, serve, sleep, statusOf, tls, until } from "../support/index.js";
import { PRELOAD } from "../support/preload.js";
import { useServices } from "../support/services.js";

const KUBELET = { headers: { "user-agent": "kube-probe/1.34" } };

async function adopt(subject, options = {}) {
  const { logger, lines } = recordLogs();
  const health = createHealth({ logger, ...options });
  const controller = health.adopt({ signals: [], drainDelayMs: 1000 });
  onTestFinished(controller.uninstall);
  const { port, server } = await serve(subject);
  const probe = (path = "/readyz", settings = {}) =>
    get(port, path, settings).then(({ status, body }) => `${status} ${body}`);
  return { ...controller, health, lines, port, server, probe };
}

const reply =
  (status, body = "", type = "text/plain") =>
  (req, res) =>
    res
      .writeHead(status, { "content-type": type })
      .end(body.replace("PATH", req.url).replace("ID", `a${Math.random()}`));
const routed = (own, other) => (req, res) => (/^\/(readyz|livez)/.test(req.url) ? own : other)(req, res);
const page = (body) => reply(200, `<!DOCTYPE html><p>${body}`, "text/html");
const throws = () => JSON.parse("");

describe("a path is the service's own", () => {
  test.each([
    ["if it fails beside a 404", reply(503, "no db"), reply(404), "503 no db", "503 no db"],
    ["if it passes beside a login wall", reply(200, "fine"), reply(401), "200 fine", "200 fine"],
    ["if it fails beside a catch-all", reply(500, "no db"), page("app"), "500 no db", "500 no db"],
    ["if its type differs", reply(200, "{}", "application/json"), reply(200, "{}"), "200 {}", "200 {}"],
    ["if its body differs", reply(200, "fine", "text/html"), page("app"), "200 fine", "200 fine"],
    ["if other paths throw", reply(200, "fine"), throws, "200 fine", "200 fine"],
    ["for readiness, if all is 503", reply(503, "busy"), reply(503, "busy"), "503 busy", "200 ok"],
    ["for readiness, if two 500s differ", reply(500, "no db"), reply(500, "no page"), "500 no db", "200 ok"],
    ["not if all is 500", reply(500, "no PATH"), reply(500, "no PATH"), "200 ok", "200 ok"],
    ["not if it is a 404", reply(404), reply(200), "200 ok", "200 ok"],
    ["not if it throws", throws, reply(404), "200 ok", "200 ok"],
    ["not behind a login wall", reply(401, "who?"), reply(401, "who??"), "200 ok", "200 ok"],
    ["not behind a redirect", reply(302), reply(302), "200 ok", "200 ok"],
    ["not for an echo with an id", reply(200, "PATH is ID"), reply(200, "PATH is ID"), "200 ok", "200 ok"],
    ["not for two pages", page("one"), page("two"), "200 ok", "200 ok"],
    ["not while it is rate-limited", reply(200, "fine"), reply(429), "200 ok", "200 ok"],
  ])("%s", async (_name, own, other, readiness, liveness) => {
    const { probe } = await adopt(routed(own, other));
    expect([await probe("/readyz", KUBELET), await probe("/livez", KUBELET)]).toEqual([readiness, liveness]);
  });

  test("if it is a Handler of ours, or another health's attach", async () => {
    const checks = { db: () => false };
    const [mounted, attached] = [
      express().use("/readyz", new Handler({ logger: false, checks }).middleware()),
      http.createServer(reply(404)),
    ];
    createHealth({ logger: false, readiness: checks }).attach(attached);
    const { probe } = await adopt(mounted);
    expect([await probe(), (await get((await serve(attached)).port, "/readyz")).body]).toEqual([
      expect.stringMatching(/^500 \[-\]db failed/),
      expect.stringContaining("[-]db failed"),
    ]);
  });

  test("over TLS and HTTP/2 too", async () => {
    const listener = routed((req, res) => res.writeHead(503).end(`${req.socket.encrypted}`), reply(404));
    const { probe } = await adopt(https.createServer(tls, listener));
    const session = http2.connect(
      `https://127.0.0.1:${(await serve(http2.createSecureServer(tls, listener))).port}`,
    );
    expect([
      await probe("/readyz", { secure: true }),
      await text(session.request({ ":path": "/readyz" })),
    ]).toEqual(["503 true", "true"]);
    session.close();
  });

  test("if it lies below ours and names none of our checks", async () => {
    const { probe } = await adopt(reply(200, "own PATH"), { liveness: { worker: () => false } });
    expect([await probe("/healthz/readiness"), await probe("/healthz/worker")]).toEqual([
      "200 own /healthz/readiness",
      expect.stringMatching(/^500 /),
    ]);
  });
});

test("the caller gets the service's headers, but our reply when our checks fail", async () => {
  const app = express().get("/readyz", (_req, res) => res.set("x-own", "yes").send("fine"));
  const { health, port, probe, shutdown } = await adopt(app);
  expect((await get(port, "/readyz")).headers["x-own"]).toBe("yes");
  health.readiness.add("db", () => false);
  expect(await probe()).toMatch(/^500 \[-\]db failed/);
  const stopping = shutdown();
  expect(await probe("/readyz?exclude=db")).toContain("[-]shutdown failed");
  await stopping;
});

test("the two requests have the probe's headers, query and address, and one line of log explains them", async () => {
  const seen = [];
  const { probe, lines } = await adopt(
    ({ url, headers, socket }, res) => {
      seen.push([url, headers["x-key"], headers["accept-encoding"], socket.remoteAddress].join());
      res.writeHead(url.startsWith("/api/ready") ? 200 : 404).end();
    },
    { paths: { readiness: "/api/ready" } },
  );
  for (const path of ["/api/ready?a=1", "/api/ready?a=1"])
    await probe(path, { headers: { "x-key": "k", "accept-encoding": "gzip" } });
  expect(seen).toEqual([
    "/api/ready?a=1,k,,127.0.0.1",
    "/api/ydaer?a=1,k,,127.0.0.1",
    "/api/ready?a=1,k,gzip,127.0.0.1",
    "/api/ready?a=1,k,gzip,127.0.0.1",
  ]);
  expect(lines).toMatchObject([
    { level: "info", servicePaths: ["/api/ready"], msg: expect.stringContaining("backwards") },
  ]);
});

test("nothing is logged for a service with no route of its own", async () => {
  const { probe, lines } = await adopt(reply(404));
  expect([await probe(), lines]).toEqual(["200 ok", []]);
});

describe("a result holds only for requests like the one that found it", () => {
  const withToken = (req, res) =>
    (req.headers.authorization ? routed(reply(200, "fine"), reply(404)) : reply(401))(req, res);

  test("so a caller with a token does not decide for the kubelet", async () => {
    const { probe } = await adopt(withToken);
    const caller = { headers: { authorization: "token" } };
    expect([
      await probe("/livez", caller),
      await probe("/livez", KUBELET),
      await probe("/livez", caller),
    ]).toEqual(["200 fine", "200 ok", "200 fine"]);
  });

  test("the first 100 are kept, whatever their headers of tracing", async () => {
    const listener = vi.fn(routed(reply(200, "fine"), reply(404)));
    const { probe } = await adopt(listener);
    const callsFor = async (headers) => {
      listener.mockClear();
      await probe("/readyz", { headers });
      return listener.mock.calls.length;
    };
    for (let tenant = 0; tenant < 102; tenant++) await callsFor({ tenant });
    const traced = { tenant: 0, traceparent: "new", "x-request-id": "new" };
    expect([await callsFor(traced), await callsFor({ tenant: 99 }), await callsFor({ tenant: 100 })]).toEqual(
      [1, 1, 3],
    );
  });

  test.each([
    ["curl/8", "502 dead tenant"],
    ["kube-probe/1.34", "200 ok"],
    ["Envoy/HC", "200 ok"],
  ])("a proxy's 502 for every path gives %s %j", async (agent, expected) => {
    const { probe } = await adopt(reply(502, "dead tenant"));
    expect(await probe("/healthz", { headers: { "user-agent": agent } })).toBe(expected);
  });
});

describe("a request that we make up is like a real one", () => {
  test.each(["end", "close"])("it emits %s, and its response and connection close", async (event) => {
    const open = new Set();
    const follow = (emitter, last) => open.add(emitter.once(last, () => open.delete(emitter)));
    const { probe, server } = await adopt((req, res) => {
      follow(req, event);
      follow(res, "close");
      reply(404)(req, res);
    });
    server.on("connection", (socket) => follow(socket, "close"));
    expect(await probe()).toBe("200 ok");
    await until(() => open.size === 0);
  });

  test.for([false, true])(
    "each connection is announced once, as Nitro needs; with TLS: %s",
    async (secure) => {
      const heard = [];
      const server = secure ? https.createServer(tls, reply(404)) : http.createServer(reply(404));
      for (const event of ["connection", "secureConnection"])
        server.on(event, (socket) => heard.push(socket));
      await (await adopt(server)).probe("/readyz", { secure });
      expect([heard.length, new Set(heard).size]).toEqual(secure ? [6, 6] : [3, 3]);
    },
  );

  test("it is of the server's classes, on a connection that the service has heard of", async () => {
    class IncomingMessage extends http.IncomingMessage {
      cipher = () => this.socket.getCipher().name;
    }
    class ServerResponse extends http.ServerResponse {
      answer = (status, body) => this.writeHead(status).end(body);
    }
    const states = new WeakMap();
    const server = https.createServer({ ...tls, IncomingMessage, ServerResponse }, (req, res) =>
      res.answer(req.url === "/livez" ? 503 : 404, `${states.get(req.socket).name} ${req.cipher()}`),
    );
    server
      .on("connection", (socket) => socket._handle.fd)
      .on("secureConnection", (socket) => states.set(socket, { name: "kept" }));
    const { probe } = await adopt(server);
    expect(await probe("/livez", { secure: true, ...KUBELET })).toMatch(/^503 kept TLS_/);
  });
});

describe("asking again", () => {
  test("a path with no route is asked for ever more rarely, and a late route is found", async () => {
    const advance = fakeTime();
    const listener = vi.fn(reply(404));
    const { probe } = await adopt(listener);
    for (let second = 0; second < 16; second++) await probe().then(() => advance(1000));
    // At 0, 1, 2, 4 and 8 s.
    expect(listener).toHaveBeenCalledTimes(10);
    listener.mockImplementation(routed(reply(503, "no db"), reply(404)));
    expect(await probe()).toBe("503 no db");
  });

  test("a page that says 503 while the service starts is not taken for a route for good", async () => {
    const listener = vi.fn(reply(503, "starting"));
    const { probe } = await adopt(listener);
    expect(await probe()).toBe("503 starting");
    listener.mockImplementation(reply(404));
    expect(await probe()).toBe("200 ok");
  });

  test("a route that has passed is kept for good", async () => {
    const listener = vi.fn(routed(reply(200, "fine"), reply(404)));
    const { probe } = await adopt(listener);
    await probe();
    listener.mockImplementation(reply(503, "no db"));
    expect([await probe(), await probe(), listener.mock.calls.length]).toEqual(["503 no db", "503 no db", 5]);
  });
});

describe("a service that is slow to answer", () => {
  test("keeps readiness waiting, but not liveness, and our checks run afterwards", async () => {
    const started = deferred();
    const { health, probe } = await adopt(
      (req, res) => void started.promise.then(() => reply(404)(req, res)),
    );
    const readiness = probe();
    expect([await probe("/livez"), await Promise.race([readiness, sleep(200, "waiting")])]).toEqual([
      "200 ok",
      "waiting",
    ]);
    health.readiness.add("db", () => false);
    started.resolve();
    expect(await readiness).toMatch(/^500/);
  });

  test("holds up neither readiness in a drain, nor the stop", async () => {
    const listener = vi.fn();
    const { probe, shutdown, finished } = await adopt(listener);
    const readiness = probe();
    await until(() => listener.mock.calls.length === 2);
    void shutdown();
    expect([await readiness, await finished]).toEqual([
      expect.stringContaining("[-]shutdown failed"),
      { clean: true },
    ]);
  });

  test("has no route if it never answers", async () => {
    const advance = fakeTime();
    const { probe, server } = await adopt(http.createServer(() => {}));
    const [readiness] = [probe(), await once(server, "request")];
    await advance(10_000);
    expect(await readiness).toBe("200 ok");
  });
});

describe.concurrent("a service that crashes on an unknown path", () => {
  const start = useServices({ flags: PRELOAD });

  test.each([
    ["at once", "crash()"],
    ["in a callback", "setTimeout(crash, 5)"],
    ["in a promise", "void sleep(5).then(crash)"],
    ["a moment after its reply", "res.writeHead(404).end(() => setTimeout(crash, 100))"],
  ])("%s survives its probes, and still crashes for a caller", async (_name, action) => {
    const service = await start(`const crash = () => JSON.parse("");
      process.on("uncaughtException", () => process.exit(9));
      listen(http.createServer((_req, res) => ${action}));`);
    expect([await statusOf(service.port, "/readyz"), await statusOf(service.port, "/livez")]).toEqual([
      200, 200,
    ]);
    expect(await Promise.race([service.exited, sleep(500, "alive")])).toBe("alive");
    await get(service.port, "/other").catch(() => {});
    expect(await service.exited).toBe(9);
  });
});

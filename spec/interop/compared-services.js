// Services that work without the preload. support/comparison.js says what each field means.

export const PACKAGES = [
  "@apollo/server@5",
  "@nestjs/common@11",
  "@nestjs/core@11",
  "@nestjs/platform-express@11",
  "@nestjs/terminus@11",
  "@stoplight/prism-cli@5",
  "configurable-http-proxy@5",
  "express@5",
  "fastify@5",
  "graphql@16",
  "http-proxy@1",
  "node-red@4",
  "signal-exit@4",
  "tsx@4",
];

export const GIVENS = `import { setTimeout as sleep } from "node:timers/promises";
  import express from "express";
  const [port, host] = [Number(process.env.PORT), "127.0.0.1"];
  const say = (text) => console.log("said:", text);
  const app = express().get("/work", (_req, res) => void setTimeout(() => res.send("done"), Math.random() * 20));
  const listen = () => app.listen(port, host);
  const closeOnSignal = (server) => process.on("SIGTERM", () => server.close(() => say("closed")));
`;

const work = "/work";
const PASSES = { "/readyz": "pass", "/healthz": "pass" };
const UNREADY = { "/readyz": "fail", "/healthz": "pass" };
const holding = (begin) => `const held = [];
  app.get("/hold", (_req, res) => { ${begin} held.push(res); });
  const server = listen();
  process.on("SIGTERM", () => { for (const res of held) res.end("goodbye"); server.close(); });`;
const EVENT_STREAM = holding('res.type("text/event-stream").write("data: hello");');

export const SERVICES = [
  {
    name: "a listener that finishes a 32 s job",
    code: 'const server = listen(); process.on("SIGTERM", () => server.close(() => setTimeout(say, 32_000, "job done")));',
    work,
  },
  // In a pod, a stream that may be finite holds the listeners until 15 s.
  { name: "a goodbye to event streams, in a pod", code: EVENT_STREAM, hold: "/hold", waitsMs: 5000 },
  { name: "a goodbye to event streams, under Docker", code: EVENT_STREAM, hold: "/hold", isInPod: false },
  { name: "an answer to long polls, under Docker", code: holding(""), hold: "/hold", isInPod: false },
  {
    name: "its own failing /readyz and /healthz",
    code: 'app.get(["/readyz", "/healthz"], (_req, res) => res.sendStatus(503)); closeOnSignal(listen());',
    probes: { "/readyz": "fail", "/healthz": "fail", "/livez": "pass" },
    work,
  },
  {
    name: "its own Handler",
    code: `import { Handler } from "kube-healthz";
      app.use("/readyz", new Handler({ failureStatus: 503, checks: { db: () => false } }).middleware());
      closeOnSignal(listen());`,
    probes: UNREADY,
  },
  {
    name: "its own /healthz/readiness",
    code: 'app.get(["/healthz", "/healthz/readiness"], (_req, res) => res.json({ status: "ok" })); closeOnSignal(listen());',
    probes: { "/healthz": "pass", "/healthz/readiness": "pass" },
  },
  {
    name: "gracefulShutdown, under NODE_OPTIONS",
    code: `import { createHealth } from "kube-healthz";
      const health = createHealth({ readiness: { db: () => false } });
      health.gracefulShutdown(health.attach(listen()), { onClose: () => say("pool ended") });`,
    inNodeOptions: true,
    probes: UNREADY,
    work,
  },
  {
    name: "a service that tsx starts",
    code: 'const server: import("node:http").Server = listen(); process.on("SIGTERM", () => setTimeout(() => server.close(() => say("closed")), 1000));',
    isTypeScript: true,
    inNodeOptions: true,
    probes: PASSES,
    work,
  },
  { name: "a Job with a metrics port", code: 'listen(); await sleep(60_000); say("job done");' },
  {
    name: "a command that closes its server and computes",
    code: 'const server = listen(); await sleep(100); server.close(); await sleep(500); console.log("computing"); for (;;);',
    before: "computing",
    signal: "SIGINT",
    isInPod: false,
  },
  {
    name: "a fork in another folder",
    code: `import { fork } from "node:child_process";
      if (process.send) say("child ran");
      else fork(import.meta.filename, { cwd: "/" }).on("exit", (code) => { say(code); closeOnSignal(listen()); });`,
    work,
  },
  {
    name: "node:cluster",
    code: `import cluster from "node:cluster";
      if (cluster.isPrimary) for (const _worker of [1, 2]) cluster.fork();
      else listen();`,
    probes: PASSES,
    work,
  },
  {
    name: "signal-exit",
    code: '(await import("signal-exit")).onExit(() => say("cleaned up")); listen();',
    work,
  },
  {
    name: "Fastify",
    code: `const server = (await import("fastify")).default().get("/work", () => sleep(10, "done")).get("/readyz", async () => ({ ok: true }));
      await server.addHook("onClose", async () => say("closed")).listen({ port, host });
      process.on("SIGTERM", () => server.close());`,
    probes: PASSES,
    work,
  },
  {
    name: "Apollo Server, which answers every path",
    code: `import { ApolloServer } from "@apollo/server";
      import { startStandaloneServer } from "@apollo/server/standalone";
      const plugins = [{ serverWillStart: async () => ({ serverWillStop: async () => say("stopped") }) }];
      const apollo = new ApolloServer({ typeDefs: "type Query { a: Int }", plugins, csrfPrevention: false });
      await startStandaloneServer(apollo, { listen: { port, host } });`,
    hasCatchAll: true,
    probes: PASSES,
    work: "/?query=%7Ba%7D",
  },
  {
    name: "Nest, with @nestjs/terminus",
    code: `import { Controller, Get, Module } from "@nestjs/common";
      import { NestFactory } from "@nestjs/core";
      import { HealthCheckService, TerminusModule } from "@nestjs/terminus";
      class Probes {
        readyz() { return nest.get(HealthCheckService).check([() => ({ db: { status: "down" } })]); }
        healthz() { return nest.get(HealthCheckService).check([]); }
        work() { return sleep(10, "done"); }
        onApplicationShutdown() { say("cleaned up"); }
      }
      for (const name of ["readyz", "healthz", "work"]) Get(name)(Probes.prototype, name, Object.getOwnPropertyDescriptor(Probes.prototype, name));
      Controller()(Probes);
      class App {}
      Module({ imports: [TerminusModule], controllers: [Probes] })(App);
      const nest = await NestFactory.create(App, { logger: false });
      await nest.enableShutdownHooks().listen(port, host);`,
    probes: UNREADY,
    work,
  },
  {
    name: "an http-proxy gateway",
    code: `import { createServer } from "node:http";
      import httpProxy from "http-proxy";
      const upstream = app.get("/readyz", (_req, res) => res.sendStatus(503)).listen(0, host, () => {
        const proxy = httpProxy.createProxyServer({ target: \`http://\${host}:\${upstream.address().port}\` });
        createServer((req, res) => proxy.web(req, res)).listen(port, host);
      });`,
    probes: UNREADY,
    work,
  },
  {
    name: "a /healthz that only a caller with a token sees",
    code: `app.use((req, res, next) => (req.headers.authorization ? next() : res.sendStatus(401)));
      app.get("/healthz", (_req, res) => res.json({ ok: true })); closeOnSignal(listen());`,
    calls: [{ path: "/healthz", headers: { authorization: "Bearer a" }, status: 200 }],
    hasCatchAll: true,
    probes: PASSES,
  },
  {
    name: "a proxy with a dead tenant",
    code: 'app.use((req, res, next) => (req.hostname === "dead.test" ? res.sendStatus(502) : next())); closeOnSignal(listen());',
    calls: [{ path: "/healthz", headers: { host: "dead.test" }, status: 502 }],
    probes: PASSES,
  },
  {
    name: "a count of open requests, by their end and their close",
    code: `let unfinished = 0;
      app.use((req, res) => {
        res.sendStatus(req.url !== "/load" ? 404 : unfinished > 0 ? 429 : 200);
        unfinished += 2;
        req.on("end", () => unfinished--).on("close", () => unfinished--).resume();
      });
      closeOnSignal(listen());`,
    calls: [{ path: "/load", status: 200 }],
    probes: PASSES,
  },
  {
    name: "a route that uses its connection's state and the server's own classes",
    code: `import http from "node:http";
      class Reply extends http.ServerResponse { send(status) { this.writeHead(status).end(); } }
      const sessions = new WeakMap();
      const server = http.createServer({ ServerResponse: Reply }, (req, res) => {
        sessions.get(req.socket).requests++;
        res.send(req.url === "/readyz" ? 503 : 404);
      });
      closeOnSignal(server.on("connection", (socket) => sessions.set(socket, { requests: 0 })).listen(port, host));`,
    probes: UNREADY,
  },
  {
    name: "a handler that throws a moment after it answers an unknown path",
    code: `app.get("/readyz", (_req, res) => res.send("ok"));
      app.use((_req, res) => { res.sendStatus(404); setTimeout(() => { throw new Error("a bug"); }, 20); });
      closeOnSignal(listen());`,
    probes: { "/readyz": "pass" },
    work,
  },
  {
    name: "configurable-http-proxy, with a live tenant and a dead one",
    code: `import { once } from "node:events";
      const [upstream, spare, dead] = [0, 1, 2].map(() => app.listen(0, host));
      await once(dead, "listening");
      const [live, api, gone] = [upstream, spare, dead].map((server) => server.address().port);
      await once(spare.close(), "close");
      process.argv = [process.execPath, "proxy", "--ip", host, "--port", String(port), "--api-ip", host, "--api-port", String(api),
        "--host-routing", "--default-target", \`http://\${host}:\${live}\`];
      await import("./node_modules/configurable-http-proxy/bin/configurable-http-proxy");
      await sleep(200);
      await fetch(\`http://\${host}:\${api}/api/routes/dead.test\`, { method: "POST", body: JSON.stringify({ target: \`http://\${host}:\${gone}\` }) });
      dead.close(() => console.log("routes are set"));`,
    before: "routes are set",
    calls: [{ path: "/healthz", headers: { host: "dead.test" }, status: 503 }],
    probes: PASSES,
    work,
  },
  {
    name: "Prism, which mocks a failing /readyz",
    code: `import { writeFileSync } from "node:fs";
      const gives = (status) => ({ get: { responses: { [status]: { description: "mocked" } } } });
      const paths = { "/work": gives(200), "/readyz": gives(503) };
      writeFileSync(port + ".json", JSON.stringify({ openapi: "3.0.0", info: { title: "a", version: "1" }, paths }));
      process.argv.splice(2, Infinity, "mock", port + ".json", "--host", host, "--port", String(port));
      await import("@stoplight/prism-cli");`,
    calls: [{ path: "/readyz", status: 503 }],
    probes: UNREADY,
    work,
  },
];

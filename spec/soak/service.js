// The game day's service. It uses the whole library, and misbehaves on request.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@grpc/grpc-js";
import express from "express";
import { createHealth } from "kube-healthz";
import { memoryCheck, postgresCheck } from "kube-healthz/checks";
import { addHealthService } from "kube-healthz/grpc";
import { registerMetrics } from "kube-healthz/prometheus";
import { startWatchdog } from "kube-healthz/watchdog";
import pg from "pg";
import { register } from "prom-client";
import { WebSocketServer } from "ws";
import { heapAfterGc } from "../bench/tools.js";
import { bind, workDefinition } from "../support/grpc.js";

const { dbPort, terminationLog, adopts, hasListener, maxStallMs, blockMs, drain } = JSON.parse(
  process.argv[2],
);
const host = "127.0.0.1";

const pool = new pg.Pool({
  host,
  port: dbPort,
  user: "app",
  database: "postgres",
  connectionTimeoutMillis: 2000,
});

const db = postgresCheck(pool);
const state = { hasCache: true, isAlive: true, calls: 0 };
const health = createHealth({
  terminationLog,
  startup: { db },
  liveness: { worker: () => state.isAlive },
  readiness: {
    db: { check: db, optional: true },
    cache: () => state.hasCache,
    memory: memoryCheck(),
  },
});
registerMetrics(health);

/** "no database" is an answer too. The game day accepts it only during an outage. */
async function work() {
  await sleep(Math.random() * 20);
  return pool.query("select 1").then(
    () => "done",
    () => "no database",
  );
}

/** WebSockets stay on an unready pod, so only the other two protocols are counted. */
function countedWork() {
  state.calls++;
  return work();
}

const misbehave = {
  block() {
    const endAt = Date.now() + blockMs;
    while (Date.now() < endAt);
  },
  spinForEver() {
    while (true);
  },
  crash() {
    throw new Error("a bug in a timer");
  },
  pause: () => health.pause("game day"),
  resume: () => health.resume(),
  breakCache: () => Object.assign(state, { hasCache: false }),
  mendCache: () => Object.assign(state, { hasCache: true }),
  stopWorker: () => Object.assign(state, { isAlive: false }),
};

const app = express()
  .post("/work", async (_req, res) => res.send(await countedWork()))
  .get("/large", (_req, res) => res.end(Buffer.alloc(2_000_000)))
  .get("/report", async (_req, res) => {
    res.flushHeaders();
    await sleep(2000);
    console.log("report:", await work());
    res.end();
  })
  .get("/calls", (_req, res) => res.json(state.calls))
  .get("/metrics", async (_req, res) => res.send(await register.metrics()))
  .get("/heap", (_req, res) => res.json(heapAfterGc()))
  .get("/do/:action", (req, res) => res.end(() => setTimeout(() => misbehave[req.params.action](), 10)));
const server = Object.assign(app.listen(0, host), { keepAliveTimeout: 60_000 });
const listening = once(server, "listening");

const webSockets = new WebSocketServer({ server }).on("connection", (socket) =>
  socket.on("message", () => void health.track(work()).then((result) => socket.send(result))),
);

const grpcServer = new Server();
grpcServer.addService(workDefinition, {
  Do: (_call, reply) => void countedWork().then((result) => reply(null, result)),
});
addHealthService(grpcServer, health);

const step = (name) => () => console.log(`step ${name}`);
const endPool = () => pool.end().then(step("pool ended"));
const options = {
  ...drain,
  drainOnCrash: true,
  shedWhenUnready: true,
  onDrain: step("onDrain"),
  onStopListening: step("onStopListening"),
};
if (adopts) {
  health.adopt({ ...options, servers: [server, webSockets, grpcServer] });
} else if (hasListener) {
  health.gracefulShutdown([server, webSockets, grpcServer], options);
} else {
  health.gracefulShutdown([server, webSockets, grpcServer], { ...options, onClose: endPool });
}
// As a framework or a library would. If it heard the signal at once, it would end the pool under the requests.
if (adopts || hasListener) process.on("SIGTERM", () => void endPool().then(() => process.exit()));

const [grpc] = await Promise.all([bind(grpcServer), listening]);
const { port: probes } = await startWatchdog(health, { port: 0, host, maxStallMs });
console.log(`ports ${JSON.stringify({ http: server.address().port, grpc, probes })}`);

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

const { dbPort, without, maxStallMs, blockMs, drain } = JSON.parse(process.argv[2]);
const host = "127.0.0.1";

const pool = new pg.Pool({
  host,
  port: dbPort,
  user: "app",
  database: "postgres",
  connectionTimeoutMillis: 2000,
});
pool.on("error", () => {});

const db = postgresCheck(pool);
const health = createHealth({
  startup: { db },
  readiness: { db: { check: db, optional: true }, memory: memoryCheck({ maxHeapRatio: 0.75 }) },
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
};

const app = express()
  .post("/work", async (_req, res) => res.send(await work()))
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
  Do: (_call, reply) => void work().then((result) => reply(null, result)),
});
addHealthService(grpcServer, health);

if (without !== "drain")
  health.gracefulShutdown([server, webSockets, grpcServer], {
    ...drain,
    drainOnCrash: true,
    onClose: () => pool.end(),
  });

const [grpc] = await Promise.all([bind(grpcServer), listening]);
const { port: probes } =
  without === "watchdog"
    ? (await health.listen(0, host)).address()
    : await startWatchdog(health, { port: 0, host, maxStallMs });
console.log(`ports ${JSON.stringify({ http: server.address().port, grpc, probes })}`);

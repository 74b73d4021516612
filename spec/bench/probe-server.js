// One server under measurement: a library, on a stack, with some checks.
import { once } from "node:events";
import http from "node:http";
import { cpuMicros, serveParent } from "./tools.js";

const { library, stack = "node:http", count = 1, kind = "plain", redisPort } = JSON.parse(process.argv[2]);

const nextTurn = () => new Promise(setImmediate);
let pings = 0;
const redis = redisPort && new (await import("ioredis")).Redis(redisPort, "127.0.0.1");
const makeCheck = {
  plain: () => async () => {},
  io: () => () => nextTurn(),
  "io, one failing": (index) => async () => {
    await nextTurn();
    if (index === 0) throw new Error("connect ECONNREFUSED");
  },
  "100 rows": () => {
    const rows = Array.from({ length: 100 }, (_, index) => ({
      name: `job-${index}`,
      state: "done",
      tries: index,
    }));
    return () => nextTurn().then(() => rows);
  },
  redis: () => async () => {
    pings++;
    await redis.ping();
  },
}[kind];
const checks = Object.fromEntries(Array.from({ length: count }, (_, i) => [`check${i}`, makeCheck(i)]));

const app = stack === "express" ? (await import("express")).default() : undefined;
function serve(listener) {
  return http.createServer(app ? app.use("/readyz", listener) : listener);
}

function ok(_req, res) {
  res.writeHead(200, {
    "Content-Type": "text/plain; charset=utf-8",
    "Content-Length": "2",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
  });
  res.end("ok");
}

/**
 * An application with some of `createHealth` around it. `parts` is any of "attach", "drain", "adopt" and "watchdog".
 * With "paused" it is paused until the first question from its parent.
 */
async function withHealth(...parts) {
  const health = (await import("kube-healthz")).createHealth({ readiness: checks, logger: false });
  const server = http.createServer(app ?? ok);
  if (parts.includes("attach")) health.attach(server);
  if (parts.includes("drain")) health.gracefulShutdown(server);
  if (parts.includes("adopt")) health.adopt();
  if (parts.includes("watchdog"))
    await (await import("kube-healthz/watchdog")).startWatchdog(health, { port: 0, host: "127.0.0.1" });
  if (parts.includes("paused")) {
    health.pause();
    process.once("message", () => health.resume());
  }
  return server;
}

const libraries = {
  bare: () => serve(ok),
  "createHealth alone": () => withHealth(),
  drain: () => withHealth("drain"),
  "attach and drain": () => withHealth("attach", "drain"),
  adopt: () => withHealth("adopt"),
  "adopt, after a probe": () => withHealth("adopt"),
  "attach and drain, after resume()": () => withHealth("attach", "drain", "paused"),
  watchdog: () => withHealth("watchdog"),

  async "kube-healthz"() {
    const { Handler } = await import("kube-healthz");
    return serve(new Handler({ checks, logger: false }).middleware(app ? {} : { path: "/readyz" }));
  },

  // It takes one function for each path, and answers ahead of Express.
  async terminus() {
    const { createTerminus } = await import("@godaddy/terminus");
    const all = Object.values(checks);
    const readyz = async () => {
      await Promise.all(all.map((check) => check()));
    };
    return createTerminus(http.createServer(app ?? (() => {})), { healthChecks: { "/readyz": readyz } });
  },
};

const server = (await libraries[library]()).listen(0, "127.0.0.1");
await once(server, "listening");
serveParent({ port: server.address().port, rss: process.memoryUsage.rss() }, () => ({
  cpu: cpuMicros(),
  pings,
}));

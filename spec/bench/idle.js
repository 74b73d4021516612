// What a stop costs with many idle connections or idle event streams, beside what Node needs to close them.
import { once } from "node:events";
import net from "node:net";
import { launch } from "../support/processes.js";
import { median } from "./tools.js";

const CONNECTIONS = 10_000;
const ROUNDS = 3;

const SHUTDOWNS = {
  // It watches each stream until that is 25 s old, or until the cut-off at 24 s.
  "kube-healthz": "createHealth({ logger: false }).gracefulShutdown(server)",
  "closeAllConnections()": 'process.on("SIGTERM", () => server.close().closeAllConnections())',
};

const serviceWith = (shutdown) => `import { createServer } from "node:http";
  import { createHealth } from "kube-healthz";
  const server = createServer((req, res) => req.url === "/events" ? res.writeHead(200, { "content-type": "text/event-stream" }).write(":") : res.end());
  server.keepAliveTimeout = 60_000;
  let atSignal;
  ${shutdown};
  process.on("SIGUSR2", () => { atSignal = process.cpuUsage(); process.kill(process.pid); });
  process.on("exit", () => { const { user, system } = process.cpuUsage(atSignal); console.log("cpu", user + system); });
  server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`;

async function stop(shutdown, count, path) {
  const service = launch(process.execPath, ["--input-type=module", "-e", serviceWith(shutdown)]);
  const port = Number((await service.printed(/port (\d+)\./))[1]);
  const sockets = [];
  while (sockets.length < count) {
    const batch = Array.from({ length: 250 }, () => net.connect(port, "127.0.0.1").on("error", () => {}));
    for (const socket of batch) socket.write(`GET ${path} HTTP/1.1\r\nHost: pod\r\n\r\n`);
    await Promise.all(batch.map((socket) => once(socket, "data")));
    sockets.push(...batch);
  }
  if (sockets.some(({ destroyed }) => destroyed)) throw new Error("connections timed out before the stop");
  const startedAt = performance.now();
  await service.stop("SIGUSR2");
  const ms = performance.now() - startedAt;
  for (const socket of sockets) socket.destroy();
  return { ms, cpuMs: Number(/cpu (\d+)/.exec(service.output)?.[1]) / 1000 };
}

export async function run() {
  const rows = {};
  for (const [name, count, path] of [
    ["no connection", 0],
    [`${CONNECTIONS} idle connections`, CONNECTIONS, "/"],
    [`${CONNECTIONS} idle event streams`, CONNECTIONS, "/events"],
  ]) {
    for (const [by, shutdown] of Object.entries(SHUTDOWNS)) {
      const stops = [];
      while (stops.length < ROUNDS) stops.push(await stop(shutdown, count, path));
      const medianOf = (key) => Math.round(median(stops.map((each) => each[key])));
      rows[`${name}, ${by}`] = { "stop, ms": medianOf("ms"), "CPU time, ms": medianOf("cpuMs") };
    }
  }
  console.table(rows);
}

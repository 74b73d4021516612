// How much more a stop costs with many idle connections, or idle event streams, than with none.
import { once } from "node:events";
import net from "node:net";
import { launch } from "../support/processes.js";
import { median } from "./tools.js";

const CONNECTIONS = 10_000;
const ROUNDS = 5;

// The streams are younger than `timeoutMs`, so the stop watches them until its cut-off, at 24 s.
const SERVICE = `import { createServer } from "node:http";
  import { createHealth } from "kube-healthz";
  const server = createServer((req, res) => req.url === "/events" ? res.writeHead(200, { "content-type": "text/event-stream" }).write(":") : res.end());
  server.keepAliveTimeout = 60_000;
  let atSignal;
  createHealth({ logger: false }).gracefulShutdown(server);
  process.on("SIGUSR2", () => { atSignal = process.cpuUsage(); process.kill(process.pid); });
  process.on("exit", () => { const { user, system } = process.cpuUsage(atSignal); console.log("cpu", user + system); });
  server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + "."));`;

async function stop(count, path) {
  const service = launch(process.execPath, ["--input-type=module", "-e", SERVICE]);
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
    const stops = [];
    while (stops.length < ROUNDS) stops.push(await stop(count, path));
    const medianOf = (key) => Math.round(median(stops.map((each) => each[key])));
    rows[name] = { "stop, ms": medianOf("ms"), "CPU time, ms": medianOf("cpuMs") };
  }
  console.table(rows);
}

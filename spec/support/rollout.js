import http from "node:http";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { get, statusOf } from "./http.js";
import { launch } from "./processes.js";

const SERVICE = fileURLToPath(new URL("../fixtures/service.js", import.meta.url));
const MAX_LOAD_MS = 180_000;

export async function startService(options = {}, env = {}) {
  const program = launch(process.execPath, [SERVICE, JSON.stringify(options)], { env });
  const [, port, probePort] = await program.printed(/ports (\d+) (\d+)\./).catch(async (error) => {
    await program.stop();
    throw error;
  });
  return Object.assign(program, { port: Number(port), probePort: Number(probePort) });
}

/** Keep-alive clients that never retry. `stop` resolves to their tally. */
export function startLoad(port, { clients, maxPauseMs = 0 }) {
  const tally = { served: 0, failures: [], servers: new Set() };
  const endAt = performance.now() + MAX_LOAD_MS;
  let running = true;
  const client = async () => {
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    while (running && performance.now() < endAt) {
      const { status, body } = await get(port, "/work", { agent, method: "POST", body: "job" }).catch(
        (error) => ({ status: error.code }),
      );
      if (status === 200) {
        tally.served++;
        tally.servers.add(body);
      } else {
        tally.failures.push(status);
      }
      if (maxPauseMs) await sleep(Math.random() * maxPauseMs);
    }
    agent.destroy();
  };
  const finished = Promise.all(Array.from({ length: clients }, client));
  const stop = async () => {
    running = false;
    await finished;
    return tally;
  };
  return { tally, stop };
}

/**
 * A balancer in the manner of kube-proxy: an unready backend gets no new connections, and keeps
 * those that it has. Bytes and closes take `latencyMs` each way.
 */
export function balancer(ports, latencyMs = 0) {
  let ready = [...ports];
  let turn = 0;
  const later = (action) => (latencyMs ? setTimeout(() => action(), latencyMs) : action());
  const relay = (from, to) => {
    from.on("data", (bytes) => later(() => to.write(bytes)));
    from.on("end", () => later(() => to.end()));
    from.on("error", () => later(() => to.destroy()));
  };
  const server = net.createServer({ allowHalfOpen: true, noDelay: true }, (client) => {
    const port = ready[turn++ % ready.length] ?? ports[0];
    const backend = net.connect({ port, host: "127.0.0.1", allowHalfOpen: true, noDelay: true });
    relay(client, backend);
    relay(backend, client);
  });
  const poll = async () => {
    const statuses = await Promise.all(ports.map((port) => statusOf(port, "/readyz").catch(() => 0)));
    ready = ports.filter((_port, index) => statuses[index] === 200);
  };
  const timer = setInterval(() => void poll(), 100).unref();
  server.on("close", () => clearInterval(timer));
  return Object.assign(server, { ready: () => ready });
}

// How much longer a stop takes with many idle connections than with none.
import { once } from "node:events";
import net from "node:net";
import { startService } from "../support/rollout.js";
import { median } from "./tools.js";

const CONNECTIONS = 10_000;
const ROUNDS = 5;

async function stopMs(count) {
  const service = await startService();
  const sockets = [];
  while (sockets.length < count) {
    const batch = Array.from({ length: 250 }, () =>
      net.connect(service.port, "127.0.0.1").on("error", () => {}),
    );
    for (const socket of batch) socket.write("GET /livez HTTP/1.1\r\nHost: pod\r\n\r\n");
    await Promise.all(batch.map((socket) => once(socket, "data")));
    sockets.push(...batch);
  }
  if (sockets.some(({ destroyed }) => destroyed)) throw new Error("connections timed out before the stop");
  const startedAt = performance.now();
  await service.stop("SIGTERM");
  for (const socket of sockets) socket.destroy();
  return performance.now() - startedAt;
}

export async function run() {
  const [none, many] = [[], []];
  while (none.length < ROUNDS) {
    none.push(await stopMs(0));
    many.push(await stopMs(CONNECTIONS));
  }
  console.log(
    `\nA stop takes ${median(none).toFixed(0)} ms, and ${median(many).toFixed(0)} ms with ${CONNECTIONS} idle connections`,
  );
}

import { once } from "node:events";
import net from "node:net";

export const median = (values) => quantile(values, 0.5);
export const quantile = (values, q) => values.toSorted((a, b) => a - b)[Math.round((values.length - 1) * q)];
export const megabytes = (bytes) => Number((bytes / 2 ** 20).toFixed(2));

export function shuffled(items, random = Math.random) {
  return items
    .map((item) => [random(), item])
    .sort(([a], [b]) => a - b)
    .map(([, item]) => item);
}

export function cpuMicros() {
  const { user, system } = process.cpuUsage();
  return user + system;
}

export function heapAfterGc() {
  globalThis.gc();
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

/** The other side of `worker`. It ends with its parent. */
export function serveParent(ready, answer) {
  process.on(
    "message",
    (question) => void Promise.resolve(answer(question)).then((reply) => process.send(reply)),
  );
  process.on("disconnect", () => process.exit());
  process.send(ready);
}

/**
 * Probes over keep-alive connections, one at a time on each, until either limit is reached.
 * Returns how many were answered, and throws on any status but 200, or with `fails`, on any but a server's error.
 */
export async function probeMany(port, { probes, ms, connections = 16, path = "/readyz", fails = false }) {
  const userAgent = path === "/readyz" ? "kube-probe/1.34" : "node";
  const request = `GET ${path} HTTP/1.1\r\nHost: 127.0.0.1\r\nUser-Agent: ${userAgent}\r\nAccept: */*\r\n\r\n`;
  const endAt = performance.now() + ms;
  let sent = 0;
  const drive = async () => {
    const socket = net.connect({ port, host: "127.0.0.1", noDelay: true }).setEncoding("latin1");
    const next = () => {
      if (sent >= probes || performance.now() > endAt) return socket.end();
      sent++;
      return socket.write(request);
    };
    let reply = "";
    socket.setTimeout(10_000, () => socket.destroy(new Error("no reply")));
    socket.on("data", (text) => {
      reply += text;
      if (!isWhole(reply)) return;
      if (!reply.startsWith(fails ? "HTTP/1.1 50" : "HTTP/1.1 200"))
        socket.destroy(new Error(`unexpected reply: ${reply}`));
      reply = "";
      next();
    });
    next();
    await once(socket, "close");
  };
  await Promise.all(Array.from({ length: connections }, drive));
  return sent;
}

function isWhole(reply) {
  const length = /content-length: (\d+)/i.exec(reply)?.[1];
  const headEnd = reply.indexOf("\r\n\r\n");
  return length
    ? headEnd > 0 && reply.length === headEnd + 4 + Number(length)
    : reply.endsWith("\r\n0\r\n\r\n");
}

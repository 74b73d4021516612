// Loopback targets for the prober, a port each. Every tenth never answers.
import { once } from "node:events";
import net from "node:net";
import { serveParent } from "./tools.js";

const { count } = JSON.parse(process.argv[2]);
const host = "127.0.0.1";
let probes = 0;

async function listen(_, index) {
  const hangs = index % 10 === 9;
  const server = net.createServer((socket) => {
    probes++;
    socket.on("error", () => {});
    socket.once("data", () => hangs || socket.end("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"));
  });
  await once(server.listen(0, host), "listening");
  return { host, port: server.address().port, hangs };
}

serveParent({ targets: await Promise.all(Array.from({ length: count }, listen)) }, () => ({ probes }));

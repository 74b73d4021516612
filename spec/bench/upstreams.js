// Loopback targets for the prober, told apart by the number in their host name.
import { once } from "node:events";
import net from "node:net";
import { serveParent } from "./tools.js";

const PORTS = 100;
const { hangEvery } = JSON.parse(process.argv[2]);
let broken = new Set();
let probes = 0;

function answer(socket) {
  probes++;
  socket.on("error", () => {});
  socket.once("data", (request) => {
    const number = Number(/^host: upstream-(\d+)/im.exec(request)[1]);
    if (number % hangEvery === 0) return;
    socket.end(`HTTP/1.1 ${broken.has(number) ? 500 : 200} \r\nContent-Length: 0\r\n\r\n`);
  });
}

async function listen() {
  const server = net.createServer(answer).listen(0, "127.0.0.1");
  await once(server, "listening");
  return server.address().port;
}

serveParent({ ports: await Promise.all(Array.from({ length: PORTS }, listen)) }, ({ toBreak }) => {
  if (toBreak) broken = new Set(toBreak);
  return { probes };
});

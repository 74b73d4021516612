// Runs in a network namespace of its own, and starts a service in a second one. As a container runtime does, it
// removes the link between them when the service exits. Prints how many bytes of a reply a slow caller got.
import { execFileSync, spawnSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import http from "node:http";
import http2 from "node:http2";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { launch } from "../support/processes.js";

const BYTES_A_MS = 40;
const MAX_READ_MS = 20_000;
const POD = { host: "10.0.0.2", port: 3000 };
const { protocol, connection, bytes, isPlain } = JSON.parse(process.argv[2]);

const SERVICE = `import { createServer } from "node:${protocol}";
  import { createHealth } from "kube-healthz";
  const server = createServer((_req, res) => res.end(Buffer.alloc(${bytes})));
  server.listen(${JSON.stringify(POD)}, () => console.log("listening"));
  if (${Boolean(isPlain)}) process.on("SIGTERM", () => server.close(() => process.exit()));
  else createHealth().gracefulShutdown(server);`;

const ip = (line) => execFileSync("ip", line.split(" "));

async function startPod() {
  // The service's kernel takes the whole reply at once, and the caller's little of it.
  writeFileSync("/proc/sys/net/ipv4/tcp_rmem", "4096 32768 32768");
  const script = `echo 4096 1048576 4194304 >/proc/sys/net/ipv4/tcp_wmem; echo apart; read -r _; ip addr add ${POD.host}/24 dev pod; ip link set pod up; exec "$@"`;
  const pod = launch("unshare", [
    "--net",
    "sh",
    "-c",
    script,
    "sh",
    process.execPath,
    "--input-type=module",
    "-e",
    SERVICE,
  ]);
  await pod.printed("apart");
  ip(`link add node type veth peer name pod netns ${pod.child.pid}`);
  for (const line of ["addr add 10.0.0.1/24 dev node", "link set node up", "link set lo up"]) ip(line);
  pod.child.stdin.write("\n");
  await pod.printed("listening");
  // With nothing left to send, the kernel may have removed it already.
  void pod.exited.then(() => spawnSync("ip", ["link", "del", "node"]));
  return pod;
}

/** Slow below the protocol, so that HTTP/2's own flow control does not hold the reply back in the service. */
async function startSlowRelay() {
  const relay = net.createServer((caller) => {
    const pod = net.connect(POD).on("error", () => {});
    caller.on("error", () => {}).pipe(pod);
    pod.on("data", (chunk) => {
      caller.write(chunk);
      pod.pause();
      setTimeout(() => pod.resume(), chunk.length / BYTES_A_MS);
    });
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${relay.address().port}`;
}

async function begin(url) {
  if (protocol === "http") return (await once(http.get(url, { headers: { connection } }), "response"))[0];
  const session = http2.connect(url, { settings: { initialWindowSize: 2 * bytes } });
  await once(session, "connect");
  session.setLocalWindowSize(2 * bytes);
  const stream = session.request({ ":path": "/" });
  await once(stream, "response");
  return stream;
}

const pod = await startPod();
const reply = await begin(await startSlowRelay());
let received = 0;
reply.on("data", (chunk) => {
  received += chunk.length;
});
pod.child.kill("SIGTERM");
await Promise.race([once(reply, "end").catch(() => {}), sleep(MAX_READ_MS)]);
await pod.stop();
console.log(`${received}`);
process.exit();

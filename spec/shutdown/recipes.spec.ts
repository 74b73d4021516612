import { once } from "node:events";
import grpc from "@grpc/grpc-js";
import { expect, onTestFinished, test } from "vitest";
import { programFile, recipe } from "../support/docs.js";
import { bind, workClient, workDefinition } from "../support/grpc.js";
import { connect, freePort, node, serve, sleep, tls, until } from "../support/index.js";
import {
  eventStreamClient,
  grpcClient,
  http2Client,
  socketIoClient,
  webSocketClient,
} from "../support/protocol-clients.js";
import { httpClient, relay, repeatCalls } from "../support/rollout.js";
import { install } from "../support/shutdown.js";

const printed = (heading) => recipe("docs/shutdown.md", heading);

// What the recipes take as given. The cut-off is so far away that a shutdown which waits for it fails the test.
const GIVENS = `
  import { setTimeout as sleep } from "node:timers/promises";
  import { createHealth } from "kube-healthz";
  const [port, host] = [Number(process.env.PORT), "127.0.0.1"];
  const { key, cert } = ${JSON.stringify({ key: tls.key.toString(), cert: tls.cert.toString() })};
  const doWork = () => sleep(Math.random() * 20, process.env.PORT);
  const real = createHealth();
  const timings = { drainDelayMs: 1000, idleGraceMs: 1000, timeoutMs: 600_000 };
  const health = { ...real, gracefulShutdown: (servers, options) => real.gracefulShutdown(servers, { ...timings, ...options }) };`;

const GRPC_GIVENS = `
  import { workDefinition as definition } from "../support/grpc.js";
  const implementation = { Do: (_call, reply) => doWork().then((result) => reply(null, result)) };`;

const GRAPHQL = {
  path: "/graphql",
  headers: { "content-type": "application/json" },
  body: '{"query":"{work}"}',
};

test.each([
  {
    name: "HTTP/2 in clear",
    code: printed("HTTP/2").replaceAll("createSecureServer", "createServer"),
    client: (port) => http2Client(`http://127.0.0.1:${port}`),
  },
  {
    name: "HTTP/2 and HTTP/1 over TLS",
    code: printed("HTTP/2"),
    client: (port, index) =>
      index % 2 ? http2Client(`https://127.0.0.1:${port}`) : httpClient(port, { secure: true }),
  },
  { name: "gRPC", code: GRPC_GIVENS + printed("gRPC"), client: (port) => grpcClient(port) },
  { name: "ws", code: printed("WebSockets"), client: webSocketClient },
  {
    name: "socket.io over WebSocket",
    code: printed("socket.io"),
    client: (port) => socketIoClient(port, "websocket"),
  },
  {
    name: "socket.io by polling",
    code: printed("socket.io"),
    client: (port) => socketIoClient(port, "polling"),
    isSticky: true,
  },
  { name: "an event stream", code: printed("Event streams and long polls"), client: eventStreamClient },
  {
    name: "Apollo Server",
    code: recipe("docs/servers.md", "Apollo Server"),
    client: (port) => httpClient(port, GRAPHQL),
  },
  { name: "node:cluster", code: printed("node:cluster"), client: (port) => httpClient(port) },
])("$name loses nothing in a rolling restart", { timeout: 90_000 }, async ({ code, client, isSticky }) => {
  const file = programFile(GIVENS + code);
  const endpoints = [];
  const start = async () => {
    const port = await freePort();
    const program = node([file], { PORT: `${port}` });
    await until(() => connect(port).then((socket) => socket.destroy()), 30_000);
    endpoints.push(port);
    return Object.assign(program, { port });
  };
  const [first, second] = await Promise.all([start(), start()]).then((both) =>
    both.sort((a, b) => endpoints.indexOf(a.port) - endpoints.indexOf(b.port)),
  );
  let turn = 0;
  const front = await serve(relay(() => endpoints[isSticky ? 0 : turn++ % endpoints.length], 2));
  const load = repeatCalls((index) => client(front.port, index), { clients: 8 });
  onTestFinished(() => void load.stop());

  for (const leaving of [first, second]) {
    await until(() => load.hasReached(leaving.port));
    const exited = leaving.stop("SIGTERM");
    // As in Kubernetes, the balancer hears a little later, and stops only new connections.
    await sleep(100);
    endpoints.shift();
    expect([await exited, leaving.logs().at(-1)]).toMatchObject([
      0,
      { msg: "shutdown finished", clean: true },
    ]);
    if (leaving === first) await start();
  }
  // Clients whose last message crossed the close may still be on their way to the last instance.
  await until(() => load.hasReached(endpoints[0]));
  const { failures, servers } = await load.stop();
  expect([failures, servers.size]).toEqual([[], 3]);
});

test("a worker takes no job once the drain begins, and finishes the one it has", async () => {
  const program = node([
    programFile(`${GIVENS}
      let serial = 0;
      const queue = { take: ({ signal }) => sleep(10, { id: serial++ }, { signal }).catch(() => undefined) };
      async function runJob({ id }) {
        console.log("job began", id);
        if (id === 2) { process.kill(process.pid); await sleep(500); }
        console.log("job ended", id);
      }
      const handle = runJob;
      ${recipe("docs/consumers.md", "A loop of your own", "js")}`),
  ]);
  expect([await program.exited, program.output.match(/job .*/g).slice(4)]).toEqual([
    0,
    ["job began 2", "job ended 2"],
  ]);
});

test.each([1, 0])("an endless gRPC stream is cut off and counted, with channelz %i", async (channelz) => {
  const server = new grpc.Server({ "grpc.enable_channelz": channelz });
  server.addService(workDefinition, { Endless: (call) => call.write("first") });
  const client = workClient(await bind(server));
  onTestFinished(() => client.close());
  const stream = client.Endless("job");
  await once(stream, "data");
  const cut = once(stream, "error");
  const { shutdown, finished, lines } = install(server, { timeoutMs: 300 });
  await Promise.all([shutdown(), cut]);
  expect([await finished, lines[1]]).toMatchObject([{ clean: false }, { level: "warn", grpcServers: 1 }]);
});

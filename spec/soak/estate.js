// Everything that the game day runs: a database, two pods, a balancer for each port, and the load.
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { freePort, launch, until } from "../support/processes.js";
import { grpcClient, webSocketClient } from "../support/protocol-clients.js";
import { initPostgres, scratchFolder } from "../support/real-servers.js";
import { httpClient, relay, repeatCalls } from "../support/rollout.js";
import { GRACE_MS, Pod } from "./kubelet.js";

const SERVICE = fileURLToPath(new URL("service.js", import.meta.url));
const LOAD = { clients: 6, maxPauseMs: 40, maxMs: 3 * 3_600_000 };
const CALLS_PER_CONNECTION = 10;
const MAX_ROUTING_LAG_MS = 300;
// After a crash only two readiness probes withdraw the pod. That takes longer than this delay, so it must follow the callers.
const DRAIN = { drainDelayMs: 700, maxDrainDelayMs: 2500, idleGraceMs: 500, timeoutMs: GRACE_MS - 1000 };
// A block outlasts three liveness probes that time out, and ends before the watchdog gives up.
const STALLS = { blockMs: 4000, maxStallMs: 5500 };

/** Every other client connects anew now and then. Otherwise they would all end up on the older pod, for good. */
function startLoad(connect) {
  const makeClient = (index) => {
    let [client, calls] = [connect(), 0];
    const call = () => {
      if (index % 2 === 1 && ++calls % CALLS_PER_CONNECTION === 0) {
        client.close();
        client = connect();
      }
      return client.call();
    };
    return { call, close: () => client.close() };
  };
  return repeatCalls(makeClient, LOAD);
}

export async function startEstate(random) {
  const [folder, dbPort, programs] = [scratchFolder(), await freePort(), new Set()];
  // However this process ends. PostgreSQL takes its own children with it on SIGQUIT.
  let database;
  process.once("exit", () => {
    for (const { child } of programs) child.kill("SIGKILL");
    database?.child.kill("SIGQUIT");
    folder.remove();
  });
  const startPostgres = initPostgres(folder.path);
  const startDatabase = async () => {
    database = await startPostgres(dbPort);
  };
  await startDatabase();

  let serial = 0;
  const startContainer = async () => {
    const terminationLog = join(folder.path, `termination-log-${++serial}`);
    writeFileSync(terminationLog, "");
    const config = JSON.stringify({
      dbPort,
      terminationLog,
      adopts: random() < 0.4,
      hasListener: random() < 0.5,
      drain: DRAIN,
      ...STALLS,
    });
    const program = launch(process.execPath, ["--expose-gc", SERVICE, config]);
    programs.add(program);
    void program.exited.then(() => programs.delete(program));
    const ports = JSON.parse((await program.printed(/ports (.*)\n/, 60_000))[1]);
    return Object.assign(program, { ports, lastWords: () => readFileSync(terminationLog, "utf8") });
  };
  const pods = new Set();
  const addPod = async () => {
    const pod = new Pod(startContainer, random() * MAX_ROUTING_LAG_MS);
    pods.add(pod);
    await until(() => pod.isReady, 60_000);
    return pod;
  };
  await Promise.all([addPod(), addPod()]);
  await until(() => [...pods].every(({ isRouted }) => isRouted));

  let turn = 0;
  const startBalancer = async (port) => {
    const choose = () => {
      const routed = [...pods].filter(({ isRouted }) => isRouted);
      return routed[turn++ % routed.length]?.container.ports[port];
    };
    const server = relay(choose, 1).listen(0, "127.0.0.1").unref();
    await once(server, "listening");
    return server.address().port;
  };
  const [http, grpc] = [await startBalancer("http"), await startBalancer("grpc")];
  const loads = {
    http: startLoad(() => httpClient(http)),
    webSocket: startLoad(() => webSocketClient(http)),
    grpc: startLoad(() => grpcClient(grpc)),
  };

  return {
    pods,
    loads,
    addPod,
    startDatabase,
    stopDatabase: () => database.stop("SIGINT"),
    async stop() {
      await Promise.all(Object.values(loads).map((load) => load.stop()));
      await Promise.all(Array.from(pods, (pod) => pod.delete()));
      await database.stop("SIGINT");
    },
  };
}

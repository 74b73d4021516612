// Server CPU per probe, as a ratio to a peer's that is measured in the same round.
import { setTimeout as sleep } from "node:timers/promises";
import { get } from "../support/http.js";
import { worker } from "../support/processes.js";
import { median, probeMany, quantile, shuffled } from "./tools.js";

export const SERVER = new URL("probe-server.js", import.meta.url);
// The compiler's choices differ from one process to the next, so each server is started several times.
const STARTS = 4;
const ROUNDS_PER_START = 15;
const WARM_UP = { probes: 30_000, ms: 4000 };
const ROUND = { probes: 8000, ms: 500 };

const COLD = { starts: 9, probes: 40, pauseMs: 25 };

const OURS = "kube-healthz";

const ON_NODE_HTTP = [
  { count: 10, kind: "plain" },
  { count: 3, kind: "io" },
  { count: 10, kind: "io" },
  { count: 3, kind: "io, one failing" },
].map((checks) => ({ stack: "node:http", libraries: ["terminus", OURS], ...checks }));

// Each ratio is to the first of `libraries`.
const SCENARIOS = [
  ...ON_NODE_HTTP.map((scenario) => ({ ...scenario, target: 1.15 })),
  ...ON_NODE_HTTP.map((scenario) => ({ ...scenario, isCold: true, target: 1.3 })),
  { stack: "node:http", count: 1, kind: "100 rows", libraries: ["terminus", OURS] },
  { stack: "express", count: 3, kind: "io", target: 1, libraries: ["terminus", "attach and drain"] },
];

/** As the kubelet sends them: each on a new connection, after a pause, to a process that has seen few. */
async function coldRounds(configs) {
  const samples = configs.map(() => []);
  for (let start = 0; start < COLD.starts; start++) {
    const servers = await Promise.all(configs.map((config) => worker(SERVER, config)));
    const probeEach = async () => {
      for (const { port } of shuffled(servers))
        await get(port, "/readyz", { headers: { "user-agent": "kube-probe/1.34" } });
      await sleep(COLD.pauseMs);
    };
    // The first one loads code, once in a process's life.
    await probeEach();
    const before = await Promise.all(servers.map((server) => server.ask()));
    for (let probe = 0; probe < COLD.probes; probe++) await probeEach();
    for (const [index, server] of servers.entries()) {
      samples[index].push(((await server.ask()).cpu - before[index].cpu) / COLD.probes);
      server.stop();
    }
  }
  return samples;
}

/** For each configuration, what `measure` gave in each round. The order within a round is random. */
export async function pairedRounds(configs, measure, starts = STARTS) {
  const samples = configs.map(() => []);
  for (let start = 0; start < starts; start++) {
    const servers = await Promise.all(configs.map((config) => worker(SERVER, config)));
    for (const [index, server] of servers.entries()) {
      const { path, kind } = configs[index];
      // Probes go one at a time. Concurrent ones would share their calls with us, and not with a peer.
      server.probes = { path, connections: path ? undefined : 1, fails: kind?.includes("failing") };
      // From this process: a client in the server's own would change how V8 compiles Node's HTTP code there.
      if (configs[index].library.includes("after")) {
        for (const first of ["/readyz", "/orders"]) await get(server.port, first);
        await server.ask();
      }
      await probeMany(server.port, { ...WARM_UP, ...server.probes });
    }
    for (let round = 0; round < ROUNDS_PER_START; round++) {
      for (const [index, server] of shuffled([...servers.entries()]))
        samples[index].push(await measure(server));
    }
    for (const server of servers) server.stop();
  }
  return samples;
}

export async function cpuPerProbe(server) {
  const before = await server.ask();
  const probes = await probeMany(server.port, { ...ROUND, ...server.probes });
  return ((await server.ask()).cpu - before.cpu) / probes;
}

export async function run(scenarios = SCENARIOS) {
  for (const { target, libraries, isCold, ...scenario } of scenarios) {
    const configs = libraries.map((library) => ({ ...scenario, library }));
    const samples = await (isCold ? coldRounds(configs) : pairedRounds(configs, cpuPerProbe));
    const { stack, count, kind, path = "/readyz" } = scenario;
    console.log(
      `\n${isCold ? "Cold" : "Warm"}: ${path} on ${stack}, ${count} checks (${kind}); target ${target ?? "none"}`,
    );
    const rows = samples.map((micros, index) => {
      const ratios = micros.map((value, round) => value / samples[0][round]);
      const row = {
        "µs each": median(micros).toFixed(1),
        [`times ${libraries[0]}`]: median(ratios).toFixed(2),
        quartiles: [0.25, 0.75].map((q) => quantile(ratios, q).toFixed(2)).join(" to "),
      };
      return [libraries[index], row];
    });
    console.table(Object.fromEntries(rows));
  }
}

// Server CPU per probe, as a ratio to a bare reply measured in the same round.
import { worker } from "../support/processes.js";
import { median, probeMany, quantile, shuffled } from "./tools.js";

const SERVER = new URL("probe-server.js", import.meta.url);
const PEERS = ["terminus", "health-connect"];
// The compiler's choices differ from one process to the next, so each server is started several times.
const STARTS = 4;
const ROUNDS_PER_START = 15;
const WARM_UP = { probes: 30_000, ms: 4000 };
const ROUND = { probes: 8000, ms: 500 };

const SCENARIOS = [
  { stack: "node:http", count: 10, kind: "plain", target: 1.15, peers: PEERS },
  { stack: "node:http", count: 100, kind: "plain", target: 1.8, peers: PEERS },
  { stack: "express", count: 10, kind: "plain", target: 1.1, peers: PEERS },
  { stack: "node:http", count: 100, kind: "background", target: 1.15, peers: [] },
  { stack: "node:http", count: 10, kind: "signal", peers: [] },
];

/** For each configuration, what `measure` gave in each round. The order within a round is random. */
export async function pairedRounds(configs, measure, starts = STARTS) {
  const samples = configs.map(() => []);
  for (let start = 0; start < starts; start++) {
    const servers = await Promise.all(configs.map((config) => worker(SERVER, config)));
    for (const server of servers) await probeMany(server.port, WARM_UP);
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
  const probes = await probeMany(server.port, ROUND);
  return ((await server.ask()).cpu - before.cpu) / probes;
}

export async function run(scenarios = SCENARIOS) {
  for (const { target, peers, ...scenario } of scenarios) {
    const libraries = ["bare", "kube-healthz", ...peers];
    const samples = await pairedRounds(
      libraries.map((library) => ({ ...scenario, library })),
      cpuPerProbe,
    );
    console.log(`\n${scenario.stack}, ${scenario.count} ${scenario.kind} checks; target ${target ?? "none"}`);
    const rows = samples.map((micros, index) => {
      const ratios = micros.map((value, round) => value / samples[0][round]);
      const row = {
        "µs per probe": median(micros).toFixed(1),
        "times bare": median(ratios).toFixed(2),
        quartiles: [0.25, 0.75].map((q) => quantile(ratios, q).toFixed(2)).join(" to "),
      };
      return [libraries[index], row];
    });
    console.table(Object.fromEntries(rows));
  }
}

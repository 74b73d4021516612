// Server CPU per probe, as a ratio to a bare reply measured in the same round.
import { get } from "../support/http.js";
import { worker } from "../support/processes.js";
import { median, probeMany, quantile, shuffled } from "./tools.js";

export const SERVER = new URL("probe-server.js", import.meta.url);
// The compiler's choices differ from one process to the next, so each server is started several times.
const STARTS = 4;
const ROUNDS_PER_START = 15;
const WARM_UP = { probes: 30_000, ms: 4000 };
const ROUND = { probes: 8000, ms: 500 };

const OURS = "kube-healthz";

// Each ratio is to the first of `libraries`.
const SCENARIOS = [
  { stack: "node:http", count: 10, target: 1.15, libraries: ["bare", OURS, "terminus"] },
  { stack: "node:http", count: 100, target: 1.65, libraries: ["bare", OURS, "terminus"] },
  { stack: "express", count: 10, target: 1.1, libraries: ["bare", OURS, "terminus"] },
  { stack: "express", count: 10, target: 0.8, libraries: ["terminus", "attach and drain"] },
  { stack: "node:http", count: 10, libraries: ["attach and drain", "adopt"] },
];

/** For each configuration, what `measure` gave in each round. The order within a round is random. */
export async function pairedRounds(configs, measure, starts = STARTS) {
  const samples = configs.map(() => []);
  for (let start = 0; start < starts; start++) {
    const servers = await Promise.all(configs.map((config) => worker(SERVER, config)));
    for (const [index, server] of servers.entries()) {
      server.path = configs[index].path;
      // From this process: a client in the server's own would change how V8 compiles Node's HTTP code there.
      if (configs[index].library.includes("after")) {
        for (const path of ["/readyz", "/orders"]) await get(server.port, path);
        await server.ask();
      }
      await probeMany(server.port, { ...WARM_UP, path: server.path });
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
  const probes = await probeMany(server.port, { ...ROUND, path: server.path });
  return ((await server.ask()).cpu - before.cpu) / probes;
}

export async function run(scenarios = SCENARIOS) {
  for (const { target, libraries, ...scenario } of scenarios) {
    const samples = await pairedRounds(
      libraries.map((library) => ({ ...scenario, library })),
      cpuPerProbe,
    );
    const { stack, count, path = "/readyz" } = scenario;
    console.log(`\n${path} on ${stack}, ${count} plain checks; target ${target ?? "none"}`);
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

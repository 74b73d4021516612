// What 64 concurrent probes cost a real Redis.
import { freePort } from "../support/processes.js";
import { startRedis } from "../support/real-servers.js";
import { pairedRounds } from "./probes.js";
import { median, probeMany } from "./tools.js";

const LIBRARIES = ["kube-healthz", "terminus"];

async function measure(server) {
  const [before, startedAt] = [await server.ask(), performance.now()];
  const probes = await probeMany(server.port, { probes: 50_000, ms: 1000, connections: 64 });
  const perSecond = (probes * 1000) / (performance.now() - startedAt);
  return { perSecond, pings: ((await server.ask()).pings - before.pings) / probes };
}

export async function run() {
  const redisPort = await freePort();
  const redis = await startRedis(redisPort);
  try {
    const samples = await pairedRounds(
      LIBRARIES.map((library) => ({ library, kind: "redis", redisPort })),
      measure,
      2,
    );
    const rows = samples.map((rounds) => ({
      "probes a second": Math.round(median(rounds.map(({ perSecond }) => perSecond))),
      "pings per probe": median(rounds.map(({ pings }) => pings)).toFixed(3),
    }));
    console.log("\nOne Redis ping, 64 concurrent probes");
    console.table(Object.fromEntries(LIBRARIES.map((library, index) => [library, rows[index]])));
  } finally {
    await redis.stop();
  }
}

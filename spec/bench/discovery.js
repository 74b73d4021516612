// The cost of `pick()`, with few instances and with many.
import { once } from "node:events";
import http from "node:http";
import { EurekaDiscovery } from "kube-healthz/eureka";
import { median, shuffled } from "./tools.js";

const COUNTS = [10, 1000];
const ROUNDS = 31;
const PICKS = 2_000_000;

function listInstances(req, res) {
  const instance = Array.from({ length: Number(req.url.split("/").at(-1)) }, (_, index) => ({
    hostName: `host-${index}`,
    status: "UP",
    port: { $: 8080, "@enabled": "true" },
    metadata: { zone: index % 2 ? "a" : "b" },
  }));
  res.end(JSON.stringify({ application: { instance } }));
}

function nanosPerPick(discovery) {
  const startedAt = performance.now();
  let characters = 0;
  for (let pick = 0; pick < PICKS; pick++) characters += discovery.pick().url.length;
  // The result is used, or the compiler could skip the loop.
  return characters && ((performance.now() - startedAt) * 1e6) / PICKS;
}

export async function run() {
  const registry = http.createServer(listInstances).listen(0, "127.0.0.1");
  await once(registry, "listening");
  const serviceUrls = `http://127.0.0.1:${registry.address().port}/eureka/`;
  const subjects = COUNTS.map((count) => ({
    count,
    discovery: new EurekaDiscovery({ serviceUrls, app: `${count}`, zone: "a" }),
    nanos: [],
  }));
  for (const { discovery } of subjects) await discovery.start().then(() => discovery.stop());
  registry.close();

  for (let round = 0; round < ROUNDS; round++)
    for (const { discovery, nanos } of shuffled(subjects)) nanos.push(nanosPerPick(discovery));
  const ratioToFirst = (nanos) => median(nanos.map((value, round) => value / subjects[0].nanos[round]));
  console.log("\nEurekaDiscovery");
  console.table(
    subjects.map(({ count, nanos }) => ({
      instances: count,
      "ns per pick": median(nanos).toFixed(1),
      [`times ${COUNTS[0]}`]: ratioToFirst(nanos).toFixed(2),
    })),
  );
}

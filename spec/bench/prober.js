// The prober at its default timings for 60 s, with a tenth of its targets hanging.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { HttpProber } from "kube-healthz/prober";
import { worker } from "../support/processes.js";
import { cpuMicros, heapAfterGc, megabytes } from "./tools.js";

async function watch(count) {
  const upstreams = await worker(new URL("upstreams.js", import.meta.url), { count });
  const hanging = new Set(upstreams.targets.filter(({ hangs }) => hangs).map(({ port }) => port));
  const targets = upstreams.targets.map(({ host, port }) => ({ host, port }));
  const prober = new HttpProber({ targets, path: "/readyz", logger: false });
  let wronglyDown = 0;
  prober.on("change", ({ port, healthy }) => healthy || hanging.has(port) || wronglyDown++);

  const cpuBefore = cpuMicros();
  prober.start();
  const heaps = [];
  for (let third = 0; third < 3; third++) {
    await sleep(20_000);
    heaps.push(megabytes(heapAfterGc()));
  }
  prober.stop();
  const cpu = cpuMicros() - cpuBefore;
  const { probes } = await upstreams.ask();
  upstreams.stop();

  assert.ok(
    prober.states().every(({ port, healthy }) => healthy !== hanging.has(port)),
    "a final state is wrong",
  );
  return {
    targets: count,
    probes,
    "µs per probe": Math.round(cpu / probes),
    "healthy marked down": wronglyDown,
    "heap MB at 20, 40, 60 s": heaps.join(", "),
  };
}

export async function run() {
  console.log("\nHttpProber");
  console.table([await watch(100), await watch(1000)]);
}

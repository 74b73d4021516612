// The prober at its default timings, for 60 s after its first pass. Every target has a host name of its own.
import assert from "node:assert/strict";
import dns from "node:dns";
import { setTimeout as sleep } from "node:timers/promises";
import { HttpProber } from "kube-healthz/prober";
import { until, worker } from "../support/processes.js";
import { cpuMicros, heapAfterGc, megabytes } from "./tools.js";

const HANG_EVERY = 10;
const BREAK_EVERY = 20;
const numberOf = ({ host }) => Number(host.split("-")[1]);

/** No query may leave the machine, so each name costs a real lookup of "localhost", and then `delayMs` more. */
function resolveLocally(delayMs) {
  const { lookup } = dns;
  dns.lookup = (_name, options, done) =>
    lookup("localhost", { ...options, family: 4 }, (...answer) =>
      delayMs ? setTimeout(done, delayMs, ...answer) : done(...answer),
    );
  return () => Object.assign(dns, { lookup });
}

async function watch(count, lookupDelayMs) {
  const restoreLookup = resolveLocally(lookupDelayMs);
  const upstreams = await worker(new URL("upstreams.js", import.meta.url), { hangEvery: HANG_EVERY });
  const targets = Array.from({ length: count }, (_, number) => ({
    host: `upstream-${number}-of-${count}-in-${lookupDelayMs}.test`,
    port: upstreams.ports[number % upstreams.ports.length],
  }));
  const toBreak = new Set(targets.map(numberOf).filter((number) => number % BREAK_EVERY === 1));
  const prober = new HttpProber({ targets, path: "/readyz", logger: false });
  let [judged, wronglyDown, brokeAt, slowestMs] = [0, 0, undefined, 0];
  prober.on("change", (change) => {
    if (change.previous === undefined) judged++;
    if (change.healthy || numberOf(change) % HANG_EVERY === 0) return;
    if (brokeAt && toBreak.has(numberOf(change))) slowestMs = performance.now() - brokeAt;
    else wronglyDown++;
  });

  const startedAt = performance.now();
  prober.start();
  await until(() => judged === count, 180_000);
  const firstPassMs = performance.now() - startedAt;
  const [cpuBefore, before] = [cpuMicros(), await upstreams.ask()];
  const heaps = [];
  for (let third = 0; third < 3; third++) {
    if (third === 2) {
      brokeAt = performance.now();
      await upstreams.ask({ toBreak: [...toBreak] });
    }
    await sleep(20_000);
    heaps.push(megabytes(heapAfterGc()));
  }
  prober.stop();
  const [cpu, probes] = [cpuMicros() - cpuBefore, (await upstreams.ask()).probes - before.probes];
  upstreams.stop();
  await sleep(100);
  restoreLookup();

  const isWell = (state) => numberOf(state) % HANG_EVERY !== 0 && !toBreak.has(numberOf(state));
  assert.ok(
    prober.states().every((state) => state.healthy === isWell(state)),
    "a final state is wrong",
  );
  return {
    targets: count,
    "lookup +ms": lookupDelayMs,
    "first pass s": (firstPassMs / 1000).toFixed(1),
    probes,
    "µs per probe": Math.round(cpu / probes),
    "healthy marked down": wronglyDown,
    "slowest detection s": (slowestMs / 1000).toFixed(1),
    "heap MB at 20, 40, 60 s": heaps.join(", "),
  };
}

export async function run() {
  console.log("\nHttpProber");
  console.table([await watch(1000, 0), await watch(1000, 5), await watch(10_000, 0)]);
}

// Faults in a seeded order, one at a time, under steady load. It stops at the first broken promise.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { megabytes, shuffled } from "../bench/tools.js";
import { get } from "../support/http.js";
import { startEstate } from "./estate.js";
import { faults } from "./faults.js";

const SURVIVABLE = ["database outage", "blocked loop", "pause", "unready pod"];
const ROLLOUTS = Object.keys(faults).filter((name) => name.startsWith("rollout"));
const ROLLOUTS_PER_FAULT = 25;
// Compiled code adds about 2 MB to a new process's heap, usually within this many rounds.
const WARM_UP_ROUNDS = 3;
const MAX_GROWTH_MB = 2;
const SETTLE_MS = 300;

function seeded(seed) {
  let count = 0;
  return () => createHash("sha256").update(`${seed} ${count++}`).digest().readUInt32BE() / 2 ** 32;
}

function plan(rollouts, rounds, random) {
  const steps = Array.from({ length: rollouts }, (_, index) => ROLLOUTS[index % ROLLOUTS.length]);
  for (let round = 0; round < rounds; round++)
    steps.push(...SURVIVABLE, "endless loop", "crash", "failed liveness");
  return shuffled(steps, random);
}

/** Applies one fault, and judges what the clients and the kubelet saw meanwhile. */
async function apply(name, estate, random) {
  const tallies = Object.entries(estate.loads).map(([protocol, { tally }]) => ({
    protocol,
    tally,
    before: tally.served,
  }));
  const pod = [...estate.pods][Math.floor(random() * estate.pods.size)];
  const problems = (await faults[name](estate, pod, random).catch(({ message }) => [message])) ?? [];
  await sleep(SETTLE_MS);

  const counts = { times: 1, answered: 0, lost: 0, crossed: 0 };
  for (const { protocol, tally, before } of tallies) {
    const lost = tally.failures.splice(0);
    counts.answered += tally.served - before;
    counts.lost += lost.length;
    counts.crossed += tally.crossed;
    tally.crossed = 0;
    if (tally.served === before) problems.push(`no ${protocol} request was answered`);
    // Nothing can save the requests that are inside a process which never runs again.
    if (lost.length > 0 && name !== "endless loop")
      problems.push(`${lost.length} ${protocol} requests were lost: ${lost[0]}`);
    if (tally.servers.delete("no database") && name !== "database outage")
      problems.push(`a ${protocol} request found no database`);
  }
  for (const { restarts } of estate.pods) problems.push(...restarts.map((why) => `a restart for ${why}`));
  assert.ok(problems.length === 0, `${name}: ${problems.join("; ")}`);
  return counts;
}

export async function run({ seed, rollouts }) {
  const [random, startedAt, totals] = [seeded(seed), performance.now(), {}];
  const rounds = Math.ceil(rollouts / ROLLOUTS_PER_FAULT);
  const steps = plan(rollouts, rounds, random);
  const estate = await startEstate(random);
  const play = async (names) => {
    for (const name of names) {
      const counts = await apply(name, estate, random);
      for (const key of Object.keys(counts)) counts[key] += totals[name]?.[key] ?? 0;
      totals[name] = counts;
    }
  };
  console.log(`Game day: seed ${seed}, ${rollouts} rollouts`);
  await play(steps);

  // A rollout hides a leak, so the last two processes live on through the faults that need no restart.
  const heaps = () =>
    Promise.all(
      Array.from(estate.pods, async ({ container }) =>
        Number((await get(container.ports.http, "/heap")).body),
      ),
    );
  for (let round = 0; round < WARM_UP_ROUNDS; round++) await play(SURVIVABLE);
  const warm = await heaps();
  for (let round = 0; round < rounds; round++) await play(SURVIVABLE);
  const growthMb = (await heaps()).map((bytes, index) => megabytes(bytes - warm[index]));
  await estate.stop();

  console.table(totals);
  console.log({
    minutes: ((performance.now() - startedAt) / 60_000).toFixed(1),
    heapMb: warm.map(megabytes),
    growthMb,
  });
  assert.ok(Math.max(...growthMb) <= MAX_GROWTH_MB, `a heap grew by more than ${MAX_GROWTH_MB} MB`);
}

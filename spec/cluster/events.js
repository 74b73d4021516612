// The events of a pod's life. Each happens under load, and resolves to what the callers saw.
import { setTimeout as sleep } from "node:timers/promises";

const WARM_UP_MS = 2000;
const TIME_TO_LEAVE_MS = 15_000;
const SAMPLE_MS = 5000;
const LATER_MS = 20_000;
const OUTAGE_MS = 25_000;
const TIME_TO_SPREAD_MS = 60_000;

export const countOf = (counts) => Object.values(counts).reduce((sum, count) => sum + count, 0);

export const lost = (...tallies) => countOf(tallies.map(({ failures }) => countOf(failures)));
export const lostOf = (...tallies) =>
  `${lost(...tallies)} of ${countOf(tallies.map(({ requests }) => requests))}`;

async function underLoad(deployment, shape, event) {
  const load = await deployment.call("/orders", shape);
  await sleep(WARM_UP_MS);
  await event(await deployment.pods());
  await sleep(WARM_UP_MS);
  return load.stop();
}

export const rollout = (deployment, shape, times = 1) =>
  underLoad(deployment, shape, async () => {
    for (let count = 0; count < times; count++) {
      await deployment.kubectl("rollout", "restart", deployment.resource);
      await deployment.rolledOut();
    }
  });

export async function scaleDown(deployment, shape) {
  const scale = async (replicas) => {
    await deployment.kubectl("scale", deployment.resource, `--replicas=${replicas}`);
    await deployment.settled(replicas);
  };
  const tally = await underLoad(deployment, shape, () => scale(2));
  await scale(3);
  return tally;
}

export const deletePod = (deployment, shape) =>
  underLoad(deployment, shape, async ([pod]) => {
    await deployment.kubectl("delete", "pod", pod.name);
    await deployment.settled();
  });

/** Deletes a pod while one caller of `inside/callers.js` talks to it directly. Resolves to that caller's outcome. */
export async function deletePodUnder(deployment, caller, settings) {
  const [pod] = await deployment.pods();
  const { outcome } = await deployment.callPod(pod, caller, settings);
  const [result] = await Promise.all([outcome(), deployment.kubectl("delete", "pod", pod.name)]);
  await deployment.settled();
  return result;
}

/** As a library does that exits at SIGTERM. */
export async function rolloutBesideListener(deployment, shape) {
  for (const pod of await deployment.pods()) await deployment.order(pod, "addExitingListener");
  return rollout(deployment, shape);
}

/** `order` ends the container of one pod, which the kubelet starts again in place. */
export async function restart(deployment, shape, order) {
  let restarted;
  const tally = await underLoad(deployment, shape, async (pods) => {
    // A second restart of the same pod would be held back.
    const pod = pods.find(({ restarts }) => restarts === 0);
    await deployment.order(pod, order);
    restarted = await deployment.untilPod(pod, ({ restarts, isReady }) => restarts > 0 && isReady);
  });
  return { ...tally, lastEnd: restarted.lastEnd };
}

/** `leaving` is the first 15 s, `later` seconds 15 to 35, and `recovered` the first seconds of being ready again. */
export async function oneUnready(deployment, shape, [begin, end]) {
  const load = await deployment.call("/orders", shape);
  await sleep(WARM_UP_MS);
  const [pod] = await deployment.pods();
  const before = await load.take();
  await deployment.order(pod, begin);
  const leaving = await sleep(TIME_TO_LEAVE_MS).then(load.take);
  const later = await sleep(LATER_MS).then(load.take);
  await deployment.order(pod, end);
  await deployment.settled();
  await load.take();
  return { pod: pod.name, before, leaving, later, recovered: await sleep(SAMPLE_MS).then(load.stop) };
}

/** The callers use a route that needs no database. `afterwards` ends a minute after the pods are ready again. */
export async function allUnready(deployment, shape) {
  const load = await deployment.call("/static", shape);
  await sleep(WARM_UP_MS);
  const before = await deployment.pods();
  await Promise.all(before.map((pod) => deployment.order(pod, "breakDatabase")));
  await Promise.all([sleep(OUTAGE_MS), deployment.until((pods) => pods.every(({ isReady }) => !isReady))]);
  // One comes back well before the others, and so collects every caller that has left.
  await deployment.order(before[0], "mendDatabase");
  await deployment.untilPod(before[0], ({ isReady }) => isReady);
  await Promise.all(before.map((pod) => deployment.order(pod, "mendDatabase")));
  await deployment.settled();
  const outage = await sleep(TIME_TO_SPREAD_MS - SAMPLE_MS).then(load.take);
  const afterwards = await sleep(SAMPLE_MS).then(load.stop);
  const restartsOf = (pods) => countOf(pods.map(({ restarts }) => restarts));
  return { outage, afterwards, restarts: restartsOf(await deployment.pods()) - restartsOf(before) };
}

/** Resolves to whether the kubelet restarted a pod for a 35 s block of its event loop. */
export async function blockedLoop(deployment) {
  const pod = (await deployment.pods()).find(({ restarts }) => restarts === 0);
  await deployment.order(pod, "buildReport");
  await deployment.untilPod(pod, ({ isReady }) => !isReady);
  await sleep(35_000);
  return (await deployment.untilPod(pod, ({ isReady }) => isReady)).restarts > 0;
}

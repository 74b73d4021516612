// What the game day does to the estate. Each resolves once all is well again, and throws if a promise was broken.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { healthClient } from "../support/grpc.js";
import { get } from "../support/http.js";
import { until } from "../support/processes.js";
import { impatientCaller, poolingBalancer, slowReader } from "./hard-callers.js";

const OUTAGE_MS = 4000;
// A gRPC session is sent away once it is 2 s old.
const TIME_TO_LEAVE_MS = 2500;
const STEPS = "step onDrain,step onStopListening,step pool ended";
const PATIENCE_MS = 30_000;

const order = (pod, action) => get(pod.container.ports.http, `/do/${action}`);
const expectSoon = (condition, problem) => until(condition, PATIENCE_MS).catch(() => assert.fail(problem));
const withdrawn = (pod) => expectSoon(() => !pod.isRouted, "a pod that cannot serve kept its traffic");
const routed = (pod) => expectSoon(() => pod.isRouted, "a pod did not become ready again");

/** As a Deployment does with a surge of one: it does not wait for an old pod to exit before it adds the next. */
async function replacePods({ pods, addPod }, { beforeSignal, afterSignal } = {}) {
  const exits = [];
  for (const old of Array.from(pods)) {
    await addPod();
    const judge = await beforeSignal?.(old.container);
    const deleted = old.delete();
    exits.push(
      Promise.all([deleted, judge?.(deleted)]).then(([exitCode, problem]) => ({ old, exitCode, problem })),
    );
    await afterSignal?.(old);
  }
  const stops = await Promise.all(exits);
  for (const { old } of stops) pods.delete(old);
  const stepsOf = ({ container }) => String(container.output.match(/^step .*/gm));
  return stops.flatMap(({ old, exitCode, problem }) => [
    ...(problem ? [problem] : []),
    ...(stepsOf(old) === STEPS ? [] : [`a planned stop went through ${stepsOf(old)}`]),
    ...(old.container.lastWords() === "" ? [] : [`a planned stop left ${old.container.lastWords()}`]),
    ...(exitCode === 0 ? [] : [`a planned stop ended with ${exitCode}`]),
    ...old.restarts.map((why) => `a restart for ${why}`),
  ]);
}

async function restartedAfter(pod, action, why, lastWords) {
  const { container } = pod;
  await order(pod, action);
  await expectSoon(() => pod.restarts.length > 0, "a dead process was left running");
  assert.deepEqual(pod.restarts.splice(0), [why]);
  assert.match(container.lastWords(), lastWords, "the termination log does not give the cause");
  await routed(pod);
}

async function outOfRotation(pod, begin, end) {
  const { ports } = pod.container;
  const [client, calls] = [healthClient(ports.grpc), async () => (await get(ports.http, "/calls")).body];
  await order(pod, begin);
  await withdrawn(pod);
  assert.deepEqual([await client.check(), await client.check("liveness")], ["NOT_SERVING", "SERVING"]);
  client.close();
  await sleep(TIME_TO_LEAVE_MS);
  assert.equal(await calls(), await sleep(500).then(calls), "callers stayed on an unready pod");
  await order(pod, end);
  await routed(pod);
}

/** Each is given the estate, one pod of it and the random numbers. It may resolve to a list of problems. */
export const faults = {
  rollout: (estate) => replacePods(estate),

  "rollout with doubled signals": (estate, _pod, random) =>
    replacePods(estate, {
      async afterSignal({ container }) {
        await sleep(random() * 1500);
        container.child.kill("SIGTERM");
      },
    }),

  "rollout with a pooling balancer": (estate) => replacePods(estate, { beforeSignal: poolingBalancer }),
  "rollout with a slow reader": (estate) => replacePods(estate, { beforeSignal: slowReader }),
  "rollout with a caller that hangs up": (estate) => replacePods(estate, { beforeSignal: impatientCaller }),

  async "database outage"({ stopDatabase, startDatabase }, pod) {
    const gaugeIs = (value) => async () =>
      (await get(pod.container.ports.http, "/metrics")).body.includes(
        `kubernetes_healthcheck{name="db",type="readyz"} ${value}`,
      );
    await stopDatabase();
    await Promise.all([sleep(OUTAGE_MS), expectSoon(gaugeIs(0), "the metrics missed the outage")]);
    await startDatabase();
    await expectSoon(gaugeIs(1), "the check did not recover");
  },

  async "blocked loop"(_estate, pod) {
    await order(pod, "block");
    await withdrawn(pod);
    await routed(pod);
    // A restart that the block has earned would come only after the drain.
    assert.equal(pod.container.failedProbe, undefined, "a process that was only busy is being restarted");
  },

  async "endless loop"(_estate, pod) {
    const { container } = pod;
    await restartedAfter(pod, "spinForEver", "liveness", /at spinForEver/);
    assert.match(container.output, /at spinForEver/, "the log does not say where the process was stuck");
  },

  crash: (_estate, pod) => restartedAfter(pod, "crash", "exit 1", /crashed: Error: a bug in a timer/),
  "failed liveness": (_estate, pod) => restartedAfter(pod, "stopWorker", "liveness", /check "worker" failed/),
  pause: (_estate, pod) => outOfRotation(pod, "pause", "resume"),
  "unready pod": (_estate, pod) => outOfRotation(pod, "breakCache", "mendCache"),
};

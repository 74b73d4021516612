// The events of a pod's life, put to each library side by side on a real cluster.
import { startCluster } from "../cluster/cluster.js";
import { containerLines, deploy, WATCHDOG } from "../cluster/deployment.js";
import * as events from "../cluster/events.js";

const { lost, lostOf } = events;
const LOAD = { callers: 60, maxPauseMs: 400 };
const ROLLOUTS = 5;

// As in lightship's README.
const onItsPort = (path, timings) => ({ httpGet: { path, port: 9000 }, timeoutSeconds: 5, ...timings });
const live = onItsPort("/live", { initialDelaySeconds: 10, periodSeconds: 30, failureThreshold: 3 });
const ready = onItsPort("/ready", { initialDelaySeconds: 5, periodSeconds: 5, failureThreshold: 1 });

const LIBRARIES = {
  "kube-healthz": {},
  "with its options on": {
    options: { drainOnCrash: true, shedWhenUnready: true, watchdog: { maxStallMs: 60_000 } },
    lines: containerLines(...WATCHDOG),
  },
  terminus: { service: "peers.terminus" },
  lightship: {
    service: "peers.lightship",
    lines: { readinessProbe: ready, livenessProbe: live, startupProbe: live },
  },
  "hand-written": { service: "peers.handWritten" },
};

async function putThroughEvents(cluster, setup) {
  const orders = await deploy(cluster, setup);
  const column = {};
  column[`${ROLLOUTS} rollouts`] = lostOf(await events.rollout(orders, LOAD, ROLLOUTS));
  column["scale-down, deleted pod"] = lostOf(
    await events.scaleDown(orders, LOAD),
    await events.deletePod(orders, LOAD),
  );
  column["a pooling balancer, 10 s late"] =
    `${await events.deletePodUnder(orders, "pool", { lateMs: 10_000 })} of 50`;
  column["a slow reader: bytes of 2,000,000"] = await events.deletePodUnder(orders, "readSlowly");
  column["a library's listener: one rollout"] = lostOf(await events.rolloutBesideListener(orders, LOAD));
  column.crash = lost(await events.restart(orders, LOAD, "crashAfterProbe"));
  column["failed liveness"] = lost(await events.restart(orders, LOAD, "failLiveness"));

  const paused = await events.oneUnready(orders, LOAD, ["pause", "resume"]);
  column["pause: served there after 15 s"] = paused.later.kept[paused.pod] ?? 0;
  const broken = await events.oneUnready(orders, { ...LOAD, isMixed: true }, [
    "breakDatabase",
    "mendDatabase",
  ]);
  column["one database broken: first 15 s"] = lost(broken.leaving);
  column["one database broken: seconds 15 to 35"] = lost(broken.later);
  const { outage, afterwards } = await events.allUnready(orders, LOAD);
  column["all unready: kept callers refused"] = outage.failures["kept ECONNREFUSED"] ?? 0;
  column["all unready: pods in use afterwards"] = Object.keys(afterwards.kept).length;
  column["35 s block: restarted"] = await events.blockedLoop(orders);
  await orders.putBehindIngress();
  const behindIngress = await events.rollout(orders, LOAD, ROLLOUTS);
  column[`${ROLLOUTS} rollouts behind Traefik`] = lostOf(behindIngress);
  column["the same, by kind of failure"] = Object.entries(behindIngress.failures).join(" ");
  await orders.remove();

  const alone = await deploy(cluster, { ...setup, replicas: 1 });
  column["a crash of the only pod"] = lost(await events.restart(alone, LOAD, "crashAfterProbe"));
  await alone.remove();
  return column;
}

export async function run() {
  const cluster = await startCluster(["@godaddy/terminus@4", "lightship@9"]);
  try {
    const columns = await Promise.all(
      Object.values(LIBRARIES).map((setup) => putThroughEvents(cluster, setup)),
    );
    const rowOf = (event) =>
      Object.fromEntries(Object.keys(LIBRARIES).map((name, index) => [name, columns[index][event]]));
    console.log("\nFailed requests on a real cluster");
    console.table(Object.fromEntries(Object.keys(columns[0]).map((event) => [event, rowOf(event)])));
  } finally {
    await cluster.stop();
  }
}

import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { until } from "../support/processes.js";
import { rehearse } from "../support/rehearse.js";
import { startCluster } from "./cluster.js";
import { addFleetComponent, containerLines, deploy, WATCHDOG } from "./deployment.js";
import {
  allUnready,
  blockedLoop,
  countOf,
  deletePod,
  deletePodUnder,
  lostOf,
  oneUnready,
  restart,
  rollout,
  rolloutBesideListener,
  scaleDown,
} from "./events.js";

const PACKAGES = ["@grpc/grpc-js@1", "grpc-health-check@2", "@nestjs/core@11", "@nestjs/platform-express@11"];
// With 30 that keep their connection, chance leaves a pod with none of them in one run of 60,000.
const LOAD = { callers: 60, maxPauseMs: 1000 };
// With many requests in flight, so that a service which cuts them surely loses one.
const BUSY = { callers: 20, maxPauseMs: 60 };
const DATABASE = ["breakDatabase", "mendDatabase"];

let cluster = { stop() {} };
beforeAll(async () => {
  cluster = await startCluster(PACKAGES);
});
afterAll(() => cluster.stop());

/** A test with a Deployment of its own. The longest come first. */
function row(name, setup, run) {
  test(name, async ({ onTestFinished }) => {
    const deployment = await deploy(cluster, setup);
    onTestFinished(() => deployment.remove(), 60_000);
    await run(deployment);
  });
}

function expectNothingLost({ requests, failures }) {
  expect(failures).toEqual({});
  expect(requests).toBeGreaterThan(200);
}

function expectCallersToLeaveAndReturn({ pod, before, later, recovered }) {
  expect(before.kept[pod]).toBeGreaterThan(0);
  expect([later.kept[pod], later.fresh[pod], later.failures]).toEqual([undefined, undefined, {}]);
  expect(recovered.fresh[pod]).toBeGreaterThan(0);
}

function rehearseHere(service) {
  const source = `import("${join(cluster.project, "inside/services.js")}").then((all) => all.${service}())`;
  return rehearse([process.execPath, "-e", source], [], {
    url: "127.0.0.1:PORT/orders",
    env: { HOST: "127.0.0.1" },
  });
}

const expectLosses = ({ failures }) => expect(countOf(failures)).toBeGreaterThan(0);

const UNCHANGED = { lacksPackage: true, replicas: 2 };
const NO_HEALTH_ROUTES = {
  startupProbe: undefined,
  livenessProbe: undefined,
  readinessProbe: { tcpSocket: { port: "http" }, periodSeconds: 2 },
};

describe.concurrent("on a real cluster", () => {
  row(
    "one ConfigMap and one label save the rollouts of services that lack the package",
    {
      ...UNCHANGED,
      service: "closingAtTheSignal",
      lines: { ...NO_HEALTH_ROUTES, env: [{ name: "NODE_OPTIONS", value: "--title=orders" }] },
    },
    async (orders) => {
      const [ledger, unlabelled] = await Promise.all([
        deploy(cluster, {
          ...UNCHANGED,
          beside: orders,
          name: "ledger",
          kind: "StatefulSet",
          service: "withOwnRoutes",
          podLines: { terminationGracePeriodSeconds: 60 },
          lines: {
            env: [{ name: "KUBE_HEALTHZ_GRACE", value: "1m" }],
            securityContext: { runAsNonRoot: true, runAsUser: 1000, readOnlyRootFilesystem: true },
          },
        }),
        deploy(cluster, {
          ...UNCHANGED,
          beside: orders,
          name: "reports",
          service: "withOwnRoutes",
          replicas: 1,
        }),
      ]);
      const rollOutBoth = () => Promise.all([orders, ledger].map((each) => rollout(each, BUSY, 2)));
      const stateOfUnlabelled = async () => [
        await unlabelled.pods(),
        await unlabelled.kubectl("get", unlabelled.resource, "--output=jsonpath={.spec}"),
      ];
      const stateBefore = await stateOfUnlabelled();
      const before = await rollOutBoth();
      before.forEach(expectLosses);

      expect(await orders.runRecipe("fleet", "Look first")).toBe("--title=orders\n");
      await addFleetComponent(cluster, [orders, ledger], [unlabelled]);
      expect(await orders.runRecipe("fleet", "Look first")).toBe(
        "--require=/kube-healthz/guard.cjs --title=orders\n",
      );
      const [after, log] = await Promise.all([rollOutBoth(), ledger.kubectl("logs", "--follow", "ledger-1")]);
      console.log("before and after the component:", ...[...before, ...after].map((tally) => lostOf(tally)));
      after.forEach(expectNothingLost);
      expect(log).toContain('"timeoutMs":55000');
      expect(await stateOfUnlabelled()).toEqual(stateBefore);

      // A change to the pod has the kubelet update its files at once, and not within a minute.
      const [{ name }] = await orders.pods();
      const broken = 'throw new Error("changed");';
      await orders.kubectl(
        "patch",
        "configmap/kube-healthz",
        `--patch=${JSON.stringify({ data: { "drain.cjs": broken } })}`,
      );
      await orders.kubectl("annotate", "pod", name, "touched=yes");
      await until(
        async () => (await orders.kubectl("exec", name, "--", "cat", "/kube-healthz/drain.cjs")) === broken,
        120_000,
        2000,
      );
      expectNothingLost(await deletePod(orders, BUSY));
      await Promise.all([ledger.remove(), unlabelled.remove()]);
    },
  );

  row(
    "with shedWhenUnready, callers leave a broken pod, and spread again after a full outage",
    { options: { shedWhenUnready: true } },
    async (orders) => {
      expectCallersToLeaveAndReturn(await oneUnready(orders, LOAD, DATABASE));
      const { afterwards, restarts } = await allUnready(orders, LOAD);
      expect([Object.keys(afterwards.kept).length, afterwards.failures, restarts]).toEqual([3, {}, 0]);
    },
  );

  row(
    "by default, callers that a broken pod only fails leave it, and others are served through a full outage",
    {},
    async (orders) => {
      expectCallersToLeaveAndReturn(await oneUnready(orders, LOAD, DATABASE));
      const { outage, restarts } = await allUnready(orders, LOAD);
      expect([Object.keys(outage.failures), restarts]).toEqual([["fresh ECONNREFUSED"], 0]);
      expect(countOf(outage.kept)).toBeGreaterThan(2000);
    },
  );

  row("a rollout, a scale-down, a deleted pod and a pause lose nothing", {}, async (orders) => {
    for (const event of [rollout, scaleDown, deletePod]) expectNothingLost(await event(orders, LOAD));
    const paused = await oneUnready(orders, LOAD, ["pause", "resume"]);
    expectCallersToLeaveAndReturn(paused);
    expectNothingLost(paused.leaving);
    expect(await rehearseHere("ours")).toMatchObject({ ok: true });
  });

  row("behind Traefik, rollouts lose nothing", {}, async (orders) => {
    await orders.putBehindIngress();
    expectNothingLost(await rollout(orders, BUSY, 2));
  });

  row(
    "behind Traefik, a plain server.close() loses requests",
    { service: "closingAtTheSignal" },
    async (orders) => {
      await orders.putBehindIngress();
      expectLosses(await rollout(orders, BUSY, 2));
    },
  );

  row("a pooling balancer, a slow reader and a listener that exits lose nothing", {}, async (orders) => {
    expect(await deletePodUnder(orders, "pool", { lateMs: 12_000 })).toBe(0);
    expect(await deletePodUnder(orders, "readSlowly")).toBe(2_000_000);
    expectNothingLost(await rolloutBesideListener(orders, LOAD));
  });

  row(
    "a crash and a failed liveness lose nothing, and the pod says why it restarted",
    { options: { drainOnCrash: true } },
    async (orders) => {
      const crash = await restart(orders, LOAD, "crashAfterProbe");
      expectNothingLost(crash);
      expect(crash.lastEnd).toMatchObject({
        exitCode: 1,
        message: expect.stringMatching(
          /^kube-healthz: crashed: Error: a bug in a timer\n {2}at .*application.js/,
        ),
      });
      const liveness = await restart(orders, LOAD, "failLiveness");
      expectNothingLost(liveness);
      const cause = 'kube-healthz: liveness check "worker" failed: the worker has stopped';
      expect(liveness.lastEnd).toMatchObject({ exitCode: 0, message: `${cause}\n` });
      expect(await orders.kubectl("describe", "pods")).toContain(cause);
    },
  );

  row(
    "with the watchdog, a blocked loop causes no restart",
    { lines: containerLines(...WATCHDOG), options: { watchdog: { maxStallMs: 60_000 } } },
    async (reports) => {
      expect(await blockedLoop(reports)).toBe(false);
    },
  );

  row(
    "after an endless loop, the pod names the function",
    { lines: containerLines(...WATCHDOG), options: { watchdog: { maxStallMs: 3000 } } },
    async (reports) => {
      const [pod] = await reports.pods();
      await reports.order(pod, "loopForEver");
      expect((await reports.untilPod(pod, ({ lastEnd }) => lastEnd)).lastEnd).toMatchObject({
        exitCode: 137,
        message: expect.stringMatching(
          /^kube-healthz: the event loop was blocked, and liveness failed.*at loopForEver /s,
        ),
      });
    },
  );

  row(
    "Nest, as process 1 with only the preload, loses nothing in a rollout",
    { service: "nest", lines: containerLines("preload", "Probes and a drain, with no change of code") },
    async (orders) => {
      const [{ name }] = await orders.pods();
      const [tally, log] = await Promise.all([
        rollout(orders, LOAD),
        orders.kubectl("logs", "--follow", name),
      ]);
      expectNothingLost(tally);
      expect(log.match(/"clean":\w+|Nest cleaned up|still running/g)).toEqual([
        "Nest cleaned up",
        '"clean":true',
      ]);
    },
  );

  row(
    "with a preStop sleep, a rollout loses nothing",
    { options: { timeoutMs: 20_000 }, lines: { lifecycle: { preStop: { sleep: { seconds: 5 } } } } },
    async (orders) => expectNothingLost(await rollout(orders, LOAD)),
  );

  for (const [kind, page, heading] of [
    ["grpc", "kubernetes", "Probe a gRPC service"],
    ["exec", "kubernetes", "Probe from inside the container"],
  ]) {
    row(
      `the kubelet's ${kind} probes pass and fail with the checks`,
      { options: { grpc: kind === "grpc" }, lines: containerLines(page, heading) },
      async (orders) => {
        const [unready, dead] = await orders.pods();
        await Promise.all([orders.order(unready, "breakDatabase"), orders.order(dead, "failLiveness")]);
        await orders.untilPod(unready, ({ isReady }) => !isReady);
        await orders.order(unready, "mendDatabase");
        await orders.untilPod(dead, ({ restarts }) => restarts > 0);
        expect((await orders.settled()).map(({ restarts }) => restarts)).toEqual([0, 1, 0]);
      },
    );
  }

  row(
    "with a fixed delay, a crash has callers refused",
    { options: { drainOnCrash: true, drainDelayMs: 5000 } },
    async (orders) => {
      const { failures } = await restart(orders, LOAD, "crashAfterProbe");
      expect(failures["fresh ECONNREFUSED"]).toBeGreaterThan(0);
    },
  );

  row(
    "the pod tells of a plain crash and of an unclean shutdown, and of nothing after a clean one",
    { options: { timeoutMs: 8000 } },
    async (orders) => {
      const [crashed, unclean, clean] = await orders.pods();
      const stream = orders.get(unclean, "/endless").catch(() => {});
      await orders.order(crashed, "crash");
      await Promise.all([orders.order(unclean, "terminate"), orders.order(clean, "terminate"), stream]);
      const pods = await orders.until((all) => all.every(({ lastEnd }) => lastEnd));
      expect(pods.map(({ lastEnd }) => [lastEnd.exitCode, lastEnd.message])).toEqual([
        [1, expect.stringMatching(/^kube-healthz: crashed: Error: a bug in a timer/)],
        [
          1,
          expect.stringMatching(
            /^kube-healthz: the shutdown was unclean:\n {2}shutdown cut off .*"\/endless"/,
          ),
        ],
        [0, undefined],
      ]);
    },
  );

  row(
    "a service with no handler fails here, as in a rehearsal",
    { service: "withNoHandler" },
    async (orders) => {
      const [[pod], startedAt] = [await orders.pods(), performance.now()];
      await orders.kubectl("delete", "pod", pod.name);
      // Process 1 ignores a signal that it has no handler for, so here it is killed, where there it dies at once.
      expect(performance.now() - startedAt).toBeGreaterThan(29_000);
      expect(await rehearseHere("withNoHandler")).toMatchObject({ ok: false, exitSignal: "SIGTERM" });
    },
  );

  row(
    "a service that ends its pool first fails here, as in a rehearsal",
    { service: "endingItsPoolFirst" },
    async (orders) => {
      expect((await deletePod(orders, LOAD)).failures["kept 503"]).toBeGreaterThan(0);
      expect((await rehearseHere("endingItsPoolFirst")).lostByKind["5xx"]).toBeGreaterThan(0);
    },
  );
});

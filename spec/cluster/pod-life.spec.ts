import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { rehearse } from "../support/rehearse.js";
import { startCluster } from "./cluster.js";
import { containerLines, deploy, WATCHDOG } from "./deployment.js";
import {
  allUnready,
  blockedLoop,
  countOf,
  deletePod,
  deletePodUnder,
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

describe.concurrent("on a real cluster", () => {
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

  const UNCHANGED = { lacksPackage: true, replicas: 2 };
  const expectLosses = ({ failures }) => expect(countOf(failures)).toBeGreaterThan(0);

  row(
    "the fleet's component saves the rollouts of a locked-down service with no health routes",
    {
      ...UNCHANGED,
      service: "withNoHandler",
      lines: {
        startupProbe: undefined,
        livenessProbe: undefined,
        readinessProbe: { tcpSocket: { port: "http" }, periodSeconds: 2 },
        securityContext: { runAsNonRoot: true, runAsUser: 1000, readOnlyRootFilesystem: true },
      },
    },
    async (orders) => {
      expectLosses(await rollout(orders, BUSY));
      await orders.addFleetComponent();
      expectNothingLost(await rollout(orders, BUSY));
    },
  );

  row(
    "the fleet's component saves those of one with its own routes, which still count",
    {
      ...UNCHANGED,
      service: "withOwnRoutes",
      lines: { env: [{ name: "NODE_OPTIONS", value: "--title=orders" }] },
      podLines: { terminationGracePeriodSeconds: 60 },
    },
    async (orders) => {
      expectLosses(await rollout(orders, BUSY));
      await orders.addFleetComponent("Tell it the grace period");
      const [first] = await orders.pods();
      expect((await orders.get(first, "/title")).body).toBe("orders");
      const [tally, log] = await Promise.all([
        rollout(orders, BUSY),
        orders.kubectl("logs", "--follow", first.name),
      ]);
      expectNothingLost(tally);
      expect(log).toContain('"timeoutMs":55000');

      const { pod, before, later } = await oneUnready(orders, LOAD, DATABASE);
      expect([before.fresh[pod] > 0, later.fresh[pod]]).toEqual([true, undefined]);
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
    "Nest, as process 1 with only the flag, loses nothing in a rollout",
    { service: "nest", lines: containerLines("flag", "Any Node service, with one flag") },
    async (orders) => {
      const [{ name }] = await orders.pods();
      const [tally, log] = await Promise.all([
        rollout(orders, LOAD),
        orders.kubectl("logs", "--follow", name),
      ]);
      expectNothingLost(tally);
      expect(log.match(/"clean":\w+|Nest cleaned up|still running/g)).toEqual([
        '"clean":true',
        "Nest cleaned up",
      ]);
    },
  );

  row(
    "with a preStop sleep, a rollout loses nothing",
    { options: { timeoutMs: 20_000 }, lines: { lifecycle: { preStop: { sleep: { seconds: 5 } } } } },
    async (orders) => expectNothingLost(await rollout(orders, LOAD)),
  );

  for (const [kind, page, heading] of [
    ["grpc", "grpc", "Probe a gRPC service"],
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

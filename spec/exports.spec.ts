import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { expect, test } from "vitest";
import { fromRoot, node } from "./support/index.js";

const ENTRY_POINTS = {
  "": {
    values: "Handler createHealth ping verdict",
    types: `AdoptOptions DrainableServer HandlerEvents NestLogger ServiceInfo Check CheckChange CheckContext CheckPolicy CheckResult Checker Checks FetchHandler HandlerOptions Health
      HealthOptions Logger Middleware Report ShutdownController ShutdownHook ShutdownOptions Status Verdict`,
  },
  "/checks": {
    values:
      "certificateCheck diskCheck dnsCheck eventLoopCheck heartbeatCheck httpCheck memoryCheck mongoCheck mysqlCheck postgresCheck redisCheck stuckCheck tcpCheck",
    types:
      "DiskCheckOptions EventLoopCheckOptions HeartbeatChecker HttpCheckOptions MemoryCheckOptions RedisCheckOptions StuckChecker",
  },
  "/eureka": {
    values:
      "CallbackBridge EurekaClient EurekaDiscovery EurekaHealthCheckHandler aggregateStatus replicaStatus toInstanceStatus",
    types: `DiscoveredInstance EurekaDiscoveryOptions EurekaClientOptions EurekaHealthCheckOptions HealthCheckHandler InstanceOptions InstanceStatus
      RegisteredInstance ReplicaStatus ReplicaStatusOptions`,
  },
  "/grpc": { values: "addHealthService", types: "HealthServiceOptions" },
  "/watchdog": { values: "startWatchdog", types: "Watchdog WatchdogOptions" },
  "/prober": { values: "HttpProber", types: "HttpProberOptions Target TargetChange TargetState" },
  "/prometheus": { values: "registerMetrics", types: "MetricsOptions" },
};

const words = (text) => new Set(text.match(/\w+/g));
const require = createRequire(import.meta.url);

test.each(Object.entries(ENTRY_POINTS))(
  "kube-healthz%s exports what it promises, and no more",
  async (entry, { values, types }) => {
    expect(new Set(Object.keys(await import(fromRoot(`lib${entry}/index.ts`))))).toEqual(words(values));
    expect(new Set(Object.keys(require(`kube-healthz${entry}`)))).toEqual(words(values));
    const declarations = readFileSync(fromRoot(`dist/esm${entry}/index.d.ts`), "utf8");
    const declared = declarations
      .match(/\{[^}]*\}/g)
      .join()
      .replaceAll("type ", "");
    expect(words(declared)).toEqual(words(`${values} ${types}`));
  },
);

test.each(Object.keys(ENTRY_POINTS))("kube-healthz%s loads no other entry point", async (entry) => {
  const program = node(["-p", `require("kube-healthz${entry}"); Object.keys(require.cache).join("\\n")`]);
  await program.exited;
  const loaded = Object.keys(ENTRY_POINTS).filter((each) =>
    program.output.includes(require.resolve(`kube-healthz${each}`)),
  );
  expect(loaded).toEqual([entry]);
  expect(program.output.includes("node_modules")).toBe(["/prometheus", "/grpc"].includes(entry));
});

test("kube-healthz/register exports one health, the same from either copy", async () => {
  const program = node([
    "-e",
    `import("kube-healthz/register").then((esm) => {
      const cjs = require("kube-healthz/register");
      console.log(JSON.stringify({ names: [esm, cjs].map(Object.keys), isSame: esm.health === cjs.health }));
    })`,
  ]);
  await program.exited;
  expect(program.logs()).toEqual([{ names: [["health"], ["health"]], isSame: true }]);
});

test("kube-healthz/drain exports nothing", async () => {
  const program = node(["-p", 'Object.keys(require("kube-healthz/drain")).length']);
  expect([await program.exited, program.output]).toEqual([0, "0\n"]);
});

test("the preload's handlers are of the main entry point's class", async () => {
  const program = node([
    "-p",
    'require("kube-healthz/register").health.readiness instanceof require("kube-healthz").Handler',
  ]);
  expect([await program.exited, program.output]).toEqual([0, "true\n"]);
});

test("a Handler from one copy of the package works with the other's entry points", async () => {
  const { Handler } = require("kube-healthz");
  const { EurekaClient } = require("kube-healthz/eureka");
  const { EurekaHealthCheckHandler } = await import("kube-healthz/eureka");
  const client = new EurekaClient({
    serviceUrls: "http://127.0.0.1:1",
    instance: { app: "a", port: 1 },
    logger: false,
  });
  const handler = new Handler({ logger: false, checks: { registry: client.checker() } });
  expect(await new EurekaHealthCheckHandler(handler).getStatus()).toBe("UP");
});

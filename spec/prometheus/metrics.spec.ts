import { createRequire } from "node:module";
import { createHealth, Handler, ping, verdict } from "kube-healthz";
import { registerMetrics } from "kube-healthz/prometheus";
import { AggregatorRegistry, Registry, register } from "prom-client";
import { expect, onTestFinished, test, vi } from "vitest";
import { deferred, fail, get, serve, sleep } from "../support/index.js";

function metered(checks) {
  const registry = new Registry();
  const handler = new Handler({ logger: false, name: "readyz", checks });
  registerMetrics(handler, { registry });
  const scrape = async () =>
    (await registry.metrics())
      .split("\n")
      .filter((line) => /^kubernetes(?!.*_(bucket|sum|endpoint)\{)/.test(line));
  return { handler, registry, scrape };
}

test("probes feed the series, whose labels never come from a request, and a scrape runs no check", async () => {
  const db = vi.fn().mockReturnValueOnce(false);
  const { handler, scrape } = metered({ db, 'a"b': { check: fail(), optional: true, cacheMs: 60_000 } });
  const { port } = await serve(handler.middleware());
  for (const path of ["/", "/db", "/?exclude=forged", "/forged"]) await get(port, path);
  expect(await scrape()).toEqual([
    'kubernetes_healthcheck{name="a\\"b",type="readyz"} 0',
    'kubernetes_healthcheck{name="db",type="readyz"} 1',
    'kubernetes_healthchecks_total{name="a\\"b",status="success",type="readyz"} 0',
    'kubernetes_healthchecks_total{name="a\\"b",status="error",type="readyz"} 1',
    'kubernetes_healthchecks_total{name="db",status="success",type="readyz"} 2',
    'kubernetes_healthchecks_total{name="db",status="error",type="readyz"} 1',
    'kubernetes_healthcheck_duration_seconds_count{name="a\\"b",type="readyz"} 1',
    'kubernetes_healthcheck_duration_seconds_count{name="db",type="readyz"} 3',
  ]);
  expect(db).toHaveBeenCalledTimes(3);
});

test("one series gives the endpoint's status, from the time that it has one", async () => {
  const db = vi.fn();
  const { handler, registry } = metered({ db, mail: { check: fail(), optional: true } });
  const statuses = async () =>
    (await registry.metrics()).match(/(?<=^kubernetes_healthcheck_endpoint\{type="readyz",status=).*/gm);
  expect(await statuses()).toBeNull();
  await handler.run();
  expect(await statuses()).toEqual(['"pass"} 0', '"warn"} 1', '"fail"} 0']);
  db.mockReturnValue(false);
  await handler.run();
  expect(await statuses()).toEqual(['"pass"} 0', '"warn"} 0', '"fail"} 1']);
});

test("a warning is 1 in the gauge, and a success", async () => {
  const { handler, scrape } = metered({ db: () => verdict.warn("busy") });
  await handler.run();
  expect((await scrape()).slice(0, 2)).toEqual([
    'kubernetes_healthcheck{name="db",type="readyz"} 1',
    'kubernetes_healthchecks_total{name="db",status="success",type="readyz"} 1',
  ]);
});

test("durations are in seconds", async () => {
  const { handler, registry } = metered({ db: () => sleep(40) });
  await handler.run();
  expect(await registry.metrics()).toMatch(
    /_bucket\{le="0.025",name="db",type="readyz"\} 0[\s\S]*_bucket\{le="10",name="db",type="readyz"\} 1/,
  );
});

test("an added check's series appear, and a removed one's go, even with a call still out", async () => {
  const { handler, scrape } = metered({});
  const late = deferred();
  handler.add("db", vi.fn(() => late.promise).mockReturnValueOnce(true));
  expect(await scrape()).toHaveLength(2);
  await handler.run();
  expect(await scrape()).toHaveLength(4);
  const inFlight = handler.run();
  handler.remove("db");
  late.resolve();
  await inFlight;
  expect(await scrape()).toEqual([]);
});

test("takes a createHealth result, and by default the global registry", async () => {
  onTestFinished(() => register.clear());
  const health = createHealth({ logger: false, liveness: { ping }, startup: { ping } });
  registerMetrics(health);
  await Promise.all([health.liveness.run(), health.readiness.run()]);
  const { values } = await register.getSingleMetric("kubernetes_healthcheck").get();
  expect(values.map(({ labels }) => `${labels.type}/${labels.name}`)).toEqual([
    "healthz/ping",
    "readyz/shutdown",
    "readyz/startup",
    "startupz/ping",
  ]);
  expect(() => registerMetrics(health)).toThrow(/pass all the Handlers to one call/);
});

test("refuses what would mix up series", () => {
  const twins = [new Handler({ logger: false }), new Handler({ logger: false })];
  expect(() => registerMetrics(twins)).toThrow(/two Handlers are named "healthz"/);
  expect(() => registerMetrics({})).toThrow(/must be a Handler/);
  expect(() => registerMetrics(twins[0], { registry: {} })).toThrow(/must be a Registry of/);
});

test("over the workers of a cluster, the state is the worst and the calls add up", async () => {
  const workers = [true, true, false].map((passes) => metered({ db: () => passes, ping }));
  for (const { handler } of workers) await handler.run();
  const reports = await Promise.all(workers.map(({ registry }) => registry.getMetricsAsJSON()));
  const text = await AggregatorRegistry.aggregate(reports).metrics();
  expect(text).toContain('kubernetes_healthcheck{name="db",type="readyz"} 0');
  expect(text).toContain('kubernetes_healthcheck{name="ping",type="readyz"} 1');
  expect(text).toContain('kubernetes_healthchecks_total{name="db",status="success",type="readyz"} 2');
});

test("takes a Handler from the package's other copy", async () => {
  const other = createRequire(import.meta.url)("kube-healthz");
  const [registry, handler] = [new Registry(), new other.Handler({ logger: false, checks: { ping } })];
  registerMetrics(handler, { registry });
  await handler.run();
  expect(await registry.metrics()).toContain('kubernetes_healthcheck{name="ping",type="healthz"} 1');
});

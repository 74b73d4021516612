import https from "node:https";
import { Handler } from "kube-healthz";
import { EurekaDiscovery } from "kube-healthz/eureka";
import { HttpProber } from "kube-healthz/prober";
import { expect, onTestFinished, test, vi } from "vitest";
import { fakeEureka } from "../support/fake-eureka.js";
import { deferred, fakeTime, recordLogs, script, serve, sleep, times, tls, until } from "../support/index.js";

const on = (port) => ({ $: port, "@enabled": "true" });

function list(fake, id, fields = {}) {
  const common = { app: "BILLING", vipAddress: "billing-vip", status: "UP", port: on(8080) };
  fake.instances.set(id, { ...common, instanceId: id, hostName: id, ...fields });
}

async function discover(fake, options = { app: "billing" }) {
  const { logger, lines } = recordLogs();
  const discovery = new EurekaDiscovery({ serviceUrls: fake.url, refreshMs: 10, logger, ...options });
  onTestFinished(() => discovery.stop());
  await discovery.start();
  const urls = () => discovery.instances().map(({ url }) => url);
  const picks = (count) => times(count, () => discovery.pick().instanceId);
  return { discovery, lines, urls, picks };
}

/** Lets the fake clock run to the next refresh, and waits until that has ended. Gives the time that passed. */
async function nextRefresh() {
  const [before, random] = [performance.now(), vi.spyOn(Math, "random").mockClear()];
  await vi.advanceTimersToNextTimerAsync();
  // A refresh ends by drawing the jitter for the next.
  while (random.mock.calls.length === 0) await sleep(5);
  return performance.now() - before;
}

test.each([{ app: " Billing" }, { vipAddress: "billing-vip" }])(
  "%j gives the UP instances, with their URLs",
  async (name) => {
    const fake = await fakeEureka();
    list(fake, "b");
    list(fake, "a", { securePort: on(8443) });
    list(fake, "six", { hostName: "::1", port: on(80) });
    list(fake, "down", { status: "DOWN" });
    list(fake, "other", { app: "ORDERS", vipAddress: "orders" });
    const { urls, picks } = await discover(fake, name);
    expect(urls()).toEqual(["http://[::1]", "http://b:8080", "https://a:8443"]);
    expect(picks(4)).toEqual(["six", "b", "a", "six"]);
  },
);

test.each([
  { hostName: undefined },
  { hostName: 7 },
  { hostName: "evil.example/path" },
  { hostName: "user@evil.example" },
  { port: undefined },
  { port: on("many") },
  { port: on(70_000) },
  { metadata: "text", hostName: "" },
])("an entry with %j does not hide the others", async (fields) => {
  const fake = await fakeEureka();
  list(fake, "bad", fields);
  list(fake, "good");
  expect((await discover(fake)).urls()).toEqual(["http://good:8080"]);
});

test("keeps to its zone while that has an instance, and tells of each different list", async () => {
  const fake = await fakeEureka();
  list(fake, "near", { metadata: { zone: "a" } });
  list(fake, "far", { metadata: { zone: "b" } });
  const { discovery, picks } = await discover(fake, { app: "billing", zone: "a" });
  const changed = vi.fn();
  discovery.on("change", changed);
  expect(picks(2)).toEqual(["near", "near"]);

  // The same list in another order is no change.
  fake.instances = new Map([...fake.instances].reverse());
  await until(() => fake.requests.length > 4);
  list(fake, "near", { status: "DOWN" });
  await until(() => changed.mock.calls.length > 0);
  expect([picks(2), changed.mock.calls]).toMatchObject([["far", "far"], [[[{ instanceId: "far" }]]]]);
});

test("costs one request for each refresh, with jitter, whatever the traffic, and two more after a 404", async () => {
  const fake = await fakeEureka();
  list(fake, "a");
  fakeTime();
  const { picks } = await discover(fake, { app: "billing", refreshMs: undefined });
  const gaps = [];
  for (let round = 0; round < 5; round++) {
    picks(1000);
    gaps.push(await nextRefresh());
  }
  expect(fake.requests).toHaveLength(6);
  expect(gaps.every((gap) => gap >= 9000 && gap <= 11_000) && new Set(gaps).size > 1).toBe(true);
  fake.instances.clear();
  await nextRefresh();
  expect(fake.requests).toHaveLength(9);
});

test("keeps its list through an outage, and believes an empty registry only after 90 s", async () => {
  const fake = await fakeEureka();
  list(fake, "a");
  vi.spyOn(Math, "random").mockReturnValue(0.5);
  fakeTime();
  const { discovery, urls, lines } = await discover(fake, { app: "billing", refreshMs: 40_000 });
  const countsAfter = async (refreshes) => {
    const counts = [];
    while (counts.length < refreshes) counts.push(await nextRefresh().then(() => urls().length));
    return counts;
  };
  fake.intercept = (_request, res) => res.writeHead(503).end();
  expect(await countsAfter(5)).toEqual([1, 1, 1, 1, 1]);
  fake.intercept = undefined;
  fake.instances.clear();
  expect(await countsAfter(4)).toEqual([1, 1, 1, 0]);
  expect(() => discovery.pick()).toThrow("no instance of billing to call: the registry lists none");
  expect(lines.map(({ msg }) => msg)).toEqual(["eureka discovery failed", "eureka discovery recovered"]);
});

test("when the registry lists none, it drops at once those that were deleted, and keeps the others", async () => {
  const fake = await fakeEureka();
  for (const id of ["a", "b"]) list(fake, id);
  const { urls } = await discover(fake);
  fake.deleted = [fake.instances.get("a"), { ...fake.instances.get("b"), app: "OTHER" }];
  fake.instances.clear();
  await until(() => urls().length < 2);
  expect(urls()).toEqual(["http://b:8080"]);
});

test("with nothing to pick, the error and the checker name the cause", async () => {
  const fake = await fakeEureka();
  const discovery = new EurekaDiscovery({
    serviceUrls: fake.url,
    app: "billing",
    refreshMs: 10,
    logger: false,
  });
  onTestFinished(() => discovery.stop());
  const handler = new Handler({ logger: false, checks: { billing: discovery.checker() } });
  const says = (text) =>
    until(async () => ((await handler.run()).checks[0].error?.message ?? "pass").includes(text));
  expect(() => discovery.pick()).toThrow(/billing.*await start\(\)/);
  fake.intercept = (_request, res) => res.writeHead(401).end();
  await discovery.start();
  await says("HTTP status 401");
  fake.intercept = undefined;
  list(fake, "a", { status: "STARTING" });
  await says("none of the 1 in the registry is UP");
  list(fake, "a");
  await says("pass");
});

test("with a prober, it skips what fails long before the registry knows, and stops the prober", async () => {
  const fake = await fakeEureka();
  const firstProbe = deferred();
  const statuses = { a: 200, b: 200 };
  for (const id of ["a", "b"]) {
    const { port } = await serve(
      (_req, res) => void firstProbe.promise.then(() => res.writeHead(statuses[id]).end()),
    );
    list(fake, id, { hostName: "127.0.0.1", port: on(port) });
  }
  const interval = { minMs: 5, maxMs: 5 };
  const prober = new HttpProber({ targets: [], path: "/readyz", interval, timeoutMs: 20_000, logger: false });
  const { discovery, picks } = await discover(fake, { app: "billing", prober });
  const picked = () => ["a", "b"].filter((id) => picks(2).includes(id)).join();
  expect(picked()).toBe("a,b");

  firstProbe.resolve();
  statuses.a = 500;
  await until(() => picked() === "b");
  statuses.b = 500;
  await until(() => prober.states().every(({ healthy }) => !healthy));
  expect(() => discovery.pick()).toThrow("the prober finds none of its 2 healthy");
  statuses.a = 200;
  await until(() => picked() === "a");
  fake.instances.delete("b");
  await until(() => prober.states().length === 1);

  discovery.stop();
  statuses.a = 500;
  await sleep(100);
  expect(picked()).toBe("a");
});

test("its timers keep no process alive", async () => {
  const fake = await fakeEureka();
  list(fake, "a");
  const program = script(`import { EurekaDiscovery } from "kube-healthz/eureka";
    const billing = new EurekaDiscovery({ serviceUrls: "${fake.url}", app: "billing" });
    await billing.start();
    console.log(billing.pick().url);`);
  expect([await program.exited, program.output]).toEqual([0, "http://a:8080\n"]);
});

test.each([
  [{}, /exactly one of app and vipAddress/],
  [{ app: "a", vipAddress: "a" }, /exactly one of app and vipAddress/],
  [{ app: "a", prober: {} }, /prober must be an HttpProber/],
  [{ app: "a", registryFetchInterval: 1 }, /use .*refreshMs/],
])("refuses %j", (options, message) => {
  expect(() => new EurekaDiscovery({ serviceUrls: "http://a/", ...options })).toThrow(message);
});

test("the prober gets each instance's scheme, and waits for a service whose check times out", async () => {
  const fake = await fakeEureka();
  const degraded = new Handler({
    logger: false,
    checks: { cache: { check: () => new Promise(() => {}), optional: true } },
  });
  const [plain, secure] = [
    await serve(degraded.middleware()),
    await serve(https.createServer(tls, (_req, res) => res.end())),
  ];
  list(fake, "plain", { hostName: "127.0.0.1", port: on(plain.port) });
  list(fake, "secure", { hostName: "127.0.0.1", securePort: on(secure.port) });
  const prober = new HttpProber({ targets: [], path: "/", logger: false });
  const { picks } = await discover(fake, { app: "billing", prober });
  await until(() => prober.states().filter(({ healthy }) => healthy).length === 2, 20_000);
  expect(picks(2)).toEqual(["plain", "secure"]);
});

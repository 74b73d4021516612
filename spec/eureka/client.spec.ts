import { getEventListeners } from "node:events";
import { hostname } from "node:os";
import { Handler } from "kube-healthz";
import { CallbackBridge, EurekaClient, EurekaHealthCheckHandler } from "kube-healthz/eureka";
import { describe, expect, test, vi } from "vitest";
import { eurekaClient, instance } from "../support/eureka-client.js";
import { fakeEureka } from "../support/fake-eureka.js";
import { deferred, fail, fakeTime, freePort, hang, script, sleep, until } from "../support/index.js";

const ID = "web-1:orders:8080";
const refuseAll = (_request, res) => res.writeHead(503).end();
const beats = (fake, count) => {
  const goal = fake.sent("PUT").length + count;
  return until(() => fake.sent("PUT").length >= goal);
};

describe("registration", () => {
  test("in a pod, the host name is the address; a port may be text, and a status in lower case", async () => {
    vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    const fake = await fakeEureka();
    const options = {
      instance: { app: "orders", port: " 8080", ipAddr: "127.0.0.9" },
      health: { getStatus: async () => "up" },
    };
    await eurekaClient(fake.url, options).start();
    expect(await until(() => fake.instances.get("127.0.0.9:orders:8080"))).toMatchObject({
      hostName: "127.0.0.9",
      port: { $: 8080 },
      status: "UP",
    });
  });

  test("sends the document that the server expects, then heartbeats with its timestamp", async () => {
    const fake = await fakeEureka();
    const client = eurekaClient(fake.url, { instance: { ...instance, metadata: { zone: "a" } } });
    expect(client.status).toBe("STARTING");
    await Promise.all([client.start(), client.start()]);
    await beats(fake, 2);
    const [{ url, headers, body }] = fake.requests;
    expect([url.pathname, headers["content-type"], headers.accept, headers["accept-encoding"]]).toEqual([
      "/eureka/apps/ORDERS",
      "application/json",
      "application/json",
      "gzip",
    ]);
    expect(body).toEqual({
      instanceId: ID,
      app: "ORDERS",
      hostName: "web-1",
      ipAddr: "127.0.0.1",
      status: "UP",
      overriddenstatus: "UNKNOWN",
      vipAddress: "orders",
      secureVipAddress: "orders",
      port: { $: 8080, "@enabled": "true" },
      securePort: { $: 443, "@enabled": "false" },
      dataCenterInfo: { "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", name: "MyOwn" },
      leaseInfo: { renewalIntervalInSecs: 1, durationInSecs: 3 },
      metadata: { zone: "a" },
      homePageUrl: "http://web-1:8080/",
      statusPageUrl: "http://web-1:8080/healthz",
      healthCheckUrl: "http://web-1:8080/healthz",
      lastDirtyTimestamp: expect.stringMatching(/^\d{13}$/),
    });
    expect(fake.sent("PUT")[1].url.href).toBe(
      `http://fake/eureka/apps/ORDERS/${ID}?status=UP&lastDirtyTimestamp=${body.lastDirtyTimestamp}`,
    );
    expect([fake.writes(), client.status]).toEqual([["UP"], "UP"]);
  });

  test("has defaults, a secure port, and an id that stays one path segment", async () => {
    const fake = await fakeEureka();
    const client = eurekaClient(fake.url, {
      heartbeatMs: undefined,
      instance: { app: "a", port: 443, securePort: 443, instanceId: "é ?#x" },
    });
    await client.start();
    await until(() => fake.instances.size === 1);
    expect(fake.instances.get("é ?#x")).toMatchObject({
      hostName: hostname(),
      ipAddr: expect.stringMatching(/^[\d.]+$/),
      port: { "@enabled": "false" },
      securePort: { $: 443, "@enabled": "true" },
      leaseInfo: { renewalIntervalInSecs: 30, durationInSecs: 90 },
    });
    await client.stop();
    expect(fake.instances.size).toBe(0);
  });

  test("registers again after each 404, and keeps one timer for each job", async () => {
    const fake = await fakeEureka();
    const advance = fakeTime();
    await eurekaClient(fake.url, { heartbeatMs: 30_000, healthCheckMs: 600_000 }).start();
    const settled = async () => {
      const isDone = () =>
        fake.instances.size === 1 && fake.requests.at(-1).method === "GET" && fake.sockets.size === 0;
      for (let tries = 0; tries < 1000 && !isDone(); tries++) await sleep(5);
    };
    for (let round = 0; round < 3; round++) {
      fake.instances.clear();
      await advance(30_000);
      await settled();
    }
    const writes = fake.requests.map(({ method }) => method).filter((method) => method !== "GET");
    expect(writes.join(" ")).toBe("POST PUT POST PUT POST PUT POST");
    expect(new Set(fake.sent("POST").map(({ body }) => body.lastDirtyTimestamp)).size).toBe(4);
    expect(vi.getTimerCount()).toBe(2);
  });

  test("its timers keep no process alive", async () => {
    const { url } = await fakeEureka();
    const program = script(`import { EurekaClient } from "kube-healthz/eureka";
      await new EurekaClient({ serviceUrls: "${url}", instance: { app: "a", port: 1 } }).start();`);
    expect(await program.exited).toBe(0);
  });
});

describe("health", () => {
  test("is asked first, and each change is one registration with a newer timestamp", async () => {
    vi.spyOn(Date, "now").mockReturnValue(1_700_000_000_000);
    const fake = await fakeEureka();
    const first = deferred();
    const getStatus = vi.fn(() => first.promise);
    void eurekaClient(fake.url, { health: { getStatus } }).start();
    await sleep(50);
    expect(fake.requests).toEqual([]);
    first.resolve("STARTING");
    for (const status of ["STARTING", "UP", "OUT_OF_SERVICE", "UNKNOWN", null, "UP", null]) {
      getStatus.mockClear().mockResolvedValue(status);
      await until(() => getStatus.mock.calls.length > 1);
      await beats(fake, 1);
    }
    expect(fake.writes()).toEqual(["STARTING", "UP", "DOWN", "UP"]);
    expect(fake.sent("POST").map(({ body }) => body.lastDirtyTimestamp - 1_700_000_000_000)).toEqual([
      0, 1, 2, 3,
    ]);
    expect(fake.requests.filter(({ url }) => url.pathname.endsWith("/status"))).toEqual([]);
  });

  test.each([
    ["throws", { getStatus: () => JSON.parse("") }, "DOWN"],
    ["rejects", { getStatus: fail() }, "DOWN"],
    ["hangs", { getStatus: hang }, "DOWN"],
    ["bridges true", new CallbackBridge(() => true), "UP"],
    ["bridges false", new CallbackBridge(() => false), "DOWN"],
  ])("a handler that %s", async (_name, health, expected) => {
    const fake = await fakeEureka();
    await eurekaClient(fake.url, { health, timeoutMs: 300 }).start();
    expect(await until(() => fake.writes()[0])).toBe(expected);
  });

  test("is told the current status, and the log has each change but no heartbeat", async () => {
    const fake = await fakeEureka();
    const getStatus = vi.fn(fail("no answer")).mockResolvedValueOnce("STARTING");
    const client = eurekaClient(fake.url, { health: { getStatus } });
    await client.start();
    await until(() => getStatus.mock.calls.length >= 3);
    await beats(fake, 3);
    await client.stop();
    expect(getStatus.mock.calls.slice(0, 3)).toEqual([["UP"], ["STARTING"], ["DOWN"]]);
    const changed = { instanceId: ID, msg: "eureka status changed" };
    expect(client.lines.filter(({ status }) => status)).toMatchObject([
      { ...changed, level: "info", status: "STARTING" },
      { ...changed, level: "warn", status: "DOWN", previous: "STARTING", err: { message: "no answer" } },
    ]);
    expect(client.lines.filter(({ status }) => !status)).toEqual([
      { instanceId: ID, level: "info", msg: "eureka instance registered" },
      { instanceId: ID, level: "info", msg: "eureka instance deregistered" },
    ]);
  });

  test("is asked again and again with no pile of abort listeners", async () => {
    const listen = vi.spyOn(AbortSignal.prototype, "addEventListener");
    const getStatus = vi.fn(async () => "UP");
    await eurekaClient((await fakeEureka()).url, { health: { getStatus } }).start();
    await until(() => getStatus.mock.calls.length > 10);
    const counts = listen.mock.contexts.map((signal) => getEventListeners(signal, "abort").length);
    expect(counts.length).toBeGreaterThan(10);
    expect(Math.max(...counts)).toBeLessThan(5);
  });

  test("a change during a request follows it at once, and never overtakes it", async () => {
    const fake = await fakeEureka();
    const held = [];
    fake.intercept = (_request, _res, answer) => held.length === 0 && held.push(answer);
    const getStatus = vi.fn(async () => "UP");
    const client = eurekaClient(fake.url, { health: { getStatus }, heartbeatMs: 600_000 });
    void client.start();
    await until(() => held.length === 1);
    getStatus.mockResolvedValue("DOWN");
    await until(() => client.status === "DOWN");
    await sleep(50);
    expect(fake.writes()).toEqual(["UP"]);
    held[0]();
    await until(() => fake.instances.get(ID).status === "DOWN");
  });

  test("a registry that lists a DOWN instance as UP is corrected, but an override is left alone", async () => {
    const fake = await fakeEureka();
    await eurekaClient(fake.url, { health: new CallbackBridge(() => false) }).start();
    await beats(fake, 1);
    fake.instances.set(ID, { status: "OUT_OF_SERVICE" });
    await beats(fake, 3);
    expect(fake.writes()).toEqual(["DOWN"]);
    fake.instances.set(ID, { status: "UP" });
    await beats(fake, 3);
    expect(fake.writes()).toEqual(["DOWN", "DOWN"]);
  });

  test("a failed read of its own entry changes nothing, and a missing entry is no fault of the node", async () => {
    const [fake, spare] = [await fakeEureka(), await fakeEureka()];
    const health = new CallbackBridge(() => false);
    fake.intercept = ({ method }, res) => method === "GET" && res.writeHead(404).end();
    const client = eurekaClient([fake.url, spare.url], { health });
    await client.start();
    await beats(fake, 3);
    expect(spare.requests).toEqual([]);
    spare.close();
    fake.intercept = ({ method }, res) => method === "GET" && res.writeHead(500).end();
    await beats(fake, 3);
    expect([fake.writes(), client.lines.filter(({ level }) => level === "warn")]).toEqual([["DOWN"], []]);
  });

  test("the client's own checker follows it, and does not feed back", async () => {
    const fake = await fakeEureka();
    const db = vi.fn(() => false);
    const handler = new Handler({ logger: false, checks: { db } });
    const client = eurekaClient(fake.url, { health: new EurekaHealthCheckHandler(handler) });
    handler.add("registry", { check: client.checker(), timeoutMs: 50 });
    const reason = async () => (await handler.run()).checks[1].error?.message ?? "none";
    expect(await reason()).toBe("not registered yet");
    await client.start();
    await until(async () => (await reason()) === "the instance is DOWN");
    db.mockReturnValue(true);
    await until(async () => (await reason()) === "none");
    fake.intercept = refuseAll;
    await until(async () => (await reason()).includes("HTTP status 503"));
  });
});

describe("a registry that is away", () => {
  test("does not hold up the start, refusing or silent", async () => {
    const silent = await fakeEureka();
    silent.intercept = () => true;
    const urls = [silent.url, `http://127.0.0.1:${await freePort()}/eureka`];
    const clients = urls.map((url) => eurekaClient(url, { timeoutMs: 600_000 }));
    await Promise.all(clients.map((client) => client.start()));
    expect(clients.map(({ status }) => status)).toEqual(["UP", "UP"]);
    silent.close();
  });

  test("is retried with backoff and jitter, and logged once each way", async () => {
    const fake = await fakeEureka();
    fake.intercept = refuseAll;
    vi.spyOn(Math, "random").mockReturnValue(0.5);
    fakeTime();
    const client = eurekaClient(fake.url, { heartbeatMs: 20_000, healthCheckMs: 600_000 });
    await client.start();
    const nextGap = async () => {
      const [before, sent] = [performance.now(), fake.requests.length];
      await vi.advanceTimersToNextTimerAsync();
      for (let tries = 0; tries < 1000 && (fake.requests.length === sent || fake.sockets.size > 0); tries++)
        await sleep(5);
      await sleep(10);
      return performance.now() - before;
    };
    const gaps = [];
    for (let retry = 0; retry < 10; retry++) {
      fake.intercept = retry === 6 ? undefined : refuseAll;
      gaps.push(await nextGap());
    }
    expect(gaps).toEqual([750, 1500, 3000, 6000, 12_000, 22_500, 22_500, 20_000, 750, 1500]);
    expect(client.lines.map(({ level, msg }) => `${level} ${msg}`)).toEqual([
      "info eureka status changed",
      "warn eureka contact failed",
      "info eureka instance registered",
      "warn eureka contact failed",
    ]);
    expect(client.lines.map(({ instanceId }) => instanceId)).toEqual([ID, ID, ID, ID]);
  });
});

describe("stop", () => {
  test("goes DOWN, cancels and lets go, once", async () => {
    const fake = await fakeEureka();
    const getStatus = vi.fn(async () => "UP");
    const client = eurekaClient(fake.url, { health: { getStatus } });
    await client.start();
    await beats(fake, 1);
    await Promise.all([client.stop(), client.stop()]);
    const counts = () => [fake.requests.length, getStatus.mock.calls.length];
    const before = counts();
    await client.start();
    await sleep(100);
    await until(() => fake.sockets.size === 0);
    expect([fake.writes(), client.status, counts()]).toEqual([["UP", "DOWN", "DELETE"], "DOWN", before]);
    expect(client.checker()()).toEqual(new Error("deregistered"));
  });

  test.each([
    ["a registration", "POST", (_res, answer) => answer(), ["UP", "DOWN", "DELETE"]],
    ["a heartbeat that gets 404", "PUT", (res) => res.writeHead(404).end(), ["UP", "DELETE"]],
    ["a registration whose reply is lost", "POST", (res) => res.destroy(), ["UP", "DELETE"]],
  ])("waits for %s, which does not bring the instance back", async (_name, method, release, writes) => {
    const fake = await fakeEureka();
    const held = [];
    fake.intercept = (request, res, answer) =>
      request.method === method && held.length === 0 && held.push(() => release(res, answer));
    const client = eurekaClient(fake.url);
    void client.start();
    await until(() => held.length === 1);
    const stopped = client.stop();
    await sleep(50);
    expect(fake.writes()).toEqual(["UP"]);
    held[0]();
    await stopped;
    await sleep(100);
    expect([fake.writes(), fake.instances.size, fake.requests.at(-1).method]).toEqual([writes, 0, "DELETE"]);
    expect(client.lines.filter(({ level }) => level !== "info")).toEqual([]);
  });

  test("sends nothing if it comes before the first answer of health", async () => {
    const fake = await fakeEureka();
    const answer = deferred();
    const client = eurekaClient(fake.url, { health: { getStatus: () => answer.promise } });
    const started = client.start();
    await client.stop();
    answer.resolve("UP");
    await started;
    await sleep(50);
    expect([fake.requests, client.status, client.lines]).toEqual([[], "DOWN", []]);
  });

  test("leaves no timer when a heartbeat and a question of health are both out", async () => {
    const fake = await fakeEureka();
    const advance = fakeTime();
    const held = [];
    fake.intercept = ({ method }, _res, answer) => method === "PUT" && held.push(answer);
    const health = { getStatus: vi.fn(hang).mockResolvedValueOnce("UP") };
    const client = eurekaClient(fake.url, { health, heartbeatMs: 100, healthCheckMs: 100 });
    await client.start();
    await advance(100);
    await until(() => held.length === 1);
    const stopped = client.stop();
    held[0]();
    await stopped;
    expect([health.getStatus.mock.calls.length, vi.getTimerCount()]).toEqual([2, 0]);
  });

  test("gives each step one deadline however many nodes hang, and only logs", async () => {
    const fakes = await Promise.all([1, 2, 3, 4, 5, 6, 7].map(() => fakeEureka()));
    const client = eurekaClient(
      fakes.map(({ url }) => url),
      { timeoutMs: 500, heartbeatMs: 600_000 },
    );
    await client.start();
    for (const fake of fakes) fake.intercept = () => true;
    await client.stop();
    expect(fakes.flatMap((fake) => fake.writes()).length).toBeLessThanOrEqual(5);
    expect(client.lines.at(-1)).toMatchObject({
      level: "warn",
      msg: "eureka deregistration failed",
      instanceId: ID,
      err: { message: expect.stringContaining("timed out") },
    });
    await until(() => fakes.every(({ sockets }) => sockets.size === 0));
  });
});

test.each([
  [{ serviceUrls: undefined }, /serviceUrls must be one or more URLs/],
  [{ serviceUrls: " , " }, /serviceUrls must be one or more URLs/],
  [{ serviceUrls: "http://a/,admin:hunter2@b:8761" }, /serviceUrls\[1\] must start with http/],
  [{ serviceUrls: "http://admin:hunter2@a:99999/" }, /bad host or port/],
  [{ serviceUrls: "http://admin:12/hunter2@a/" }, /percent-encode/],
  [{ serviceUrls: "http://admin:hunter2%@a/" }, /credentials that cannot be decoded/],
  [{ serviceUrls: "http://a/eureka http://b/eureka" }, /commas between URLs/],
  [{ instance: { app: "a", port: "0x50" } }, /instance.port must be an integer from 1 to 65535/],
  [
    { instance: { ...instance, hostName: "0.0.0.0" } },
    /hostName must be an address that callers can connect to/,
  ],
  [{ instance: { ...instance, ipAddr: "::" } }, /ipAddr must be an address that callers/],
  [{ instance: { app: "a/b", port: 80 } }, /instance.app must be an application name/],
  [{ instance: { ...instance, instanceId: "a/b" } }, /instanceId must be an id with no/],
  [{ instance: { ...instance, instanceId: "a;b" } }, /instanceId must be/],
  [{ instance: { ...instance, instanceId: ".." } }, /instanceId must be/],
  [{ instance: { ...instance, hostName: "http://a" } }, /hostName must be a host name/],
  [{ instance: { ...instance, metadata: { a: {} } } }, /metadata.a must be a string/],
  [{ instance: { ...instance, homePageUrl: "http://u:hunter2@a/" } }, /remove its credentials/],
  [{ instance: { ...instance, leaseDurationMs: 30_000 } }, /must be more than heartbeatMs/],
  [{ health: null }, /EurekaClient options.health must be an object with getStatus/],
  [{ health: new Handler({ logger: false }) }, /such as new EurekaHealthCheckHandler/],
])("refuses %j", (options, message) => {
  const construct = () => new EurekaClient({ serviceUrls: "http://a/", instance, ...options });
  expect(construct).toThrow(message);
  expect(construct).not.toThrow(/hunter2/);
});

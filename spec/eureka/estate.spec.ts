// What a client meets in a registry that others use too: operators, predecessors, proxies and old settings.
import { EurekaClient, EurekaDiscovery, replicaStatus } from "kube-healthz/eureka";
import { describe, expect, test, vi } from "vitest";
import { eurekaClient, instance } from "../support/eureka-client.js";
import { fakeEureka } from "../support/fake-eureka.js";
import { fail, sleep, times, until } from "../support/index.js";

const ID = "web-1:orders:8080";

describe("the service URL", () => {
  test.each(["apps/", "apps"])("may end in %s", async (end) => {
    const fake = await fakeEureka();
    const client = eurekaClient(fake.url + end);
    await client.start();
    await until(() => fake.instances.size === 1);
    expect(await client.instances("orders")).toHaveLength(1);
  });

  test.each(["/", "/eurika/", "/eureka/v3/"])(
    "ending in %s is an error that names the cause",
    async (path) => {
      const { url } = await fakeEureka();
      const client = eurekaClient(new URL(path, url).href);
      await expect(client.instances("orders")).rejects.toThrow(/not a Eureka service URL.*"\/eureka\/"/);
      await client.start();
      const { err } = await until(() => client.lines.find(({ level }) => level === "warn"));
      expect(err.message).toMatch(/HTTP status 404: this is not a Eureka service URL/);
    },
  );

  test("of a server that answers everything with other JSON is an error too", async () => {
    const fake = await fakeEureka();
    fake.intercept = ({ url }, res) => res.writeHead(url.pathname.includes("vips") ? 200 : 404).end("{}");
    await expect(eurekaClient(fake.url).instances("orders")).rejects.toThrow(/not a Eureka service URL/);
  });
});

test.each([
  [(res) => res.writeHead(400).end("Missing\nip address"), /HTTP status 400: Missing ip address\)$/],
  [
    (res) => res.writeHead(400).end(`bad token hunter2-hunter2 ${"x".repeat(999)}`),
    /400: bad token \*\*\* x{186}\)$/,
  ],
  [
    (res) =>
      res.writeHead(302, { location: "https://u:hunter2@sso/login;jsessionid=hunter2?t=hunter2" }).end(),
    /302: a redirect to https:\/\/sso\/\*{3}, which is not followed/,
  ],
])("an error says what the server said: %#", async (reply, message) => {
  const fake = await fakeEureka();
  fake.intercept = (_request, res) => reply(res);
  const client = eurekaClient(fake.url, { headers: { authorization: "Bearer hunter2-hunter2" } });
  await expect(client.instances("a")).rejects.toThrow(message);
  expect(fake.requests).toHaveLength(1);
});

describe("headers", () => {
  test("go with each request of the client, of discovery and of replicaStatus", async () => {
    const fake = await fakeEureka();
    let serial = 0;
    const headers = async () => ({ " Authorization ": `Bearer ${serial++}` });
    const client = eurekaClient(fake.url, { headers, heartbeatMs: 600_000 });
    await client.start();
    await client.stop();
    const discovery = new EurekaDiscovery({ serviceUrls: fake.url, app: "a", headers });
    await discovery.start();
    discovery.stop();
    await replicaStatus({ serviceUrls: fake.url, self: fake.url, appName: "eureka", headers });
    expect(fake.requests.map((request) => request.headers.authorization)).toEqual(
      times(serial, (n) => `Bearer ${n}`),
    );
    expect(serial).toBeGreaterThan(6);
  });

  test.each([
    [fail("the vault is sealed"), /the vault is sealed/],
    [() => new Promise(() => {}), /timed out after 200 ms/],
    [() => ({ authorization: "Bearer a\nb" }), /authorization must be one line/],
  ])("that cannot be had fail the request, and nothing else: %#", async (headers, message) => {
    const fake = await fakeEureka();
    await expect(eurekaClient(fake.url, { headers, timeoutMs: 200 }).instances("a")).rejects.toThrow(message);
    expect(fake.requests).toEqual([]);
  });
});

test("shuffle spreads clients over the nodes, and without it each starts at the first", async () => {
  const fakes = await Promise.all(times(3, () => fakeEureka()));
  const urls = fakes.map(({ url }) => url);
  const wereAsked = async (options) => {
    for (let client = 0; client < 60; client++) await eurekaClient(urls, options).instances("a");
    return fakes.map(({ requests }) => requests.splice(0).length > 0);
  };
  expect(await wereAsked({})).toEqual([true, false, false]);
  expect(await wereAsked({ shuffle: true })).toEqual([true, true, true]);
});

test("stop() reaches the one healthy node behind two that hang", async () => {
  const fakes = await Promise.all(times(3, () => fakeEureka()));
  const client = eurekaClient(
    fakes.map(({ url }) => url),
    { timeoutMs: 2000, heartbeatMs: 600_000 },
  );
  await client.start();
  await until(() => fakes[0].sent("GET").length === 1);
  for (const fake of fakes.slice(0, 2)) fake.intercept = () => true;
  await client.stop();
  expect([fakes[2].writes(), client.lines.at(-1).msg]).toEqual([
    ["DOWN", "DELETE"],
    "eureka instance deregistered",
  ]);
});

describe("its entry", () => {
  const withStatus = (fake, getStatus) =>
    eurekaClient(fake.url, {
      health: { getStatus },
      instance: { ...instance, metadata: { zone: "a", old: "1" } },
    });

  test("replaces that of a predecessor whose clock was ahead, and takes none of its metadata", async () => {
    const fake = await fakeEureka();
    const lastDirtyTimestamp = `${Date.now() + 3_600_000}`;
    fake.instances.set(ID, { status: "DOWN", lastDirtyTimestamp, metadata: { version: "old" } });
    const getStatus = vi.fn(async () => "UP");
    await withStatus(fake, getStatus).start();
    for (const status of ["UP", "DOWN"]) {
      getStatus.mockResolvedValue(status);
      await until(() => fake.instances.get(ID).status === status);
      expect(fake.instances.get(ID).metadata).toEqual({ zone: "a", old: "1" });
    }
  });

  test("keeps what an operator did to its metadata through changes of status", async () => {
    const fake = await fakeEureka();
    const getStatus = vi.fn(async () => "UP");
    await withStatus(fake, getStatus).start();
    await until(() => fake.instances.has(ID));
    fake.instances.get(ID).metadata = { zone: "b", old: "1", weight: "10" };
    for (const status of ["DOWN", "UP"]) {
      getStatus.mockResolvedValue(status);
      await until(() => fake.instances.get(ID).status === status);
      expect(fake.instances.get(ID).metadata).toEqual({ zone: "b", old: "1", weight: "10" });
    }
  });

  test("tells of an override being set and cleared, and is read only while someone listens", async () => {
    const fake = await fakeEureka();
    const [client, heard] = [eurekaClient(fake.url), vi.fn()];
    await client.on("override", heard).start();
    await until(() => fake.instances.has(ID));
    for (const [index, overriddenStatus] of ["OUT_OF_SERVICE", "UNKNOWN"].entries()) {
      Object.assign(fake.instances.get(ID), { overriddenStatus });
      await until(() => heard.mock.calls.length > index);
    }
    expect(heard.mock.calls).toEqual([[{ status: "OUT_OF_SERVICE" }], [{ status: undefined }]]);

    client.off("override", heard);
    const beats = fake.sent("PUT").length;
    await until(() => fake.sent("PUT").length > beats + 1);
    const reads = fake.sent("GET").length;
    await sleep(100);
    expect(fake.sent("GET")).toHaveLength(reads);
  });
});

describe("settings as people type them", () => {
  test("numbers and booleans in metadata are text, and an empty hostName is unset", async () => {
    const fake = await fakeEureka();
    const typed = { ...instance, hostName: " ", ipAddr: "10.0.0.7", metadata: { weight: 2, canary: false } };
    const plain = { ...typed, hostName: undefined };
    for (const each of [typed, plain]) {
      const client = eurekaClient(fake.url, { instance: each });
      await client.start();
      await until(() => fake.instances.size === 1);
      await client.stop();
    }
    const [first, second] = fake.sent("POST").map(({ body }) => body);
    expect(first).toMatchObject({ hostName: second.hostName, metadata: { weight: "2", canary: "false" } });
  });

  test.each([
    [{ serviceUrls: "http://a/eureka/;http://b/eureka/" }, /joined by ";"; put a comma/],
    [{ heartbeatMs: 30 }, /heartbeatMs must be a number of milliseconds from 100/],
    [{ heartbeatInterval: 30_000 }, /unknown key "heartbeatInterval"; use .*heartbeatMs/],
  ])("%j is refused", (options, message) => {
    expect(() => new EurekaClient({ serviceUrls: "http://a/", instance, ...options })).toThrow(message);
  });
});

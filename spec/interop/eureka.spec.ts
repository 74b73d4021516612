import { createHealth } from "kube-healthz";
import { EurekaDiscovery, EurekaHealthCheckHandler, replicaStatus } from "kube-healthz/eureka";
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from "vitest";
import { programFile } from "../support/docs.js";
import { eurekaClient, instance } from "../support/eureka-client.js";
import { freePort, get, node, sleep, until } from "../support/index.js";
import { buildSpring, startEureka } from "../support/spring.js";

const urlOn = async (host) => `http://${host}:${await freePort(host)}/eureka/`;
const eventually = (condition) => until(condition, 90_000, 100);

function call(base, path, method = "GET", accept = "application/json") {
  const { hostname, port, pathname } = new URL(base);
  return get(port, pathname + path, { host: hostname, method, headers: { accept } });
}

/** From the route that the server does not cache. */
async function statusOn(base, id) {
  const { status, body } = await call(base, `instances/${encodeURIComponent(id)}`);
  return status === 404 ? "absent" : JSON.parse(body).instance.status;
}

const shows = (base, id, status) => eventually(async () => (await statusOn(base, id)) === status);

async function register(urls, instanceId, options = {}) {
  const db = vi.fn(() => true);
  const health = createHealth({ logger: false, readiness: { db }, ...options });
  const client = eurekaClient(urls, {
    instance: { ...instance, instanceId, metadata: { zone: "é" } },
    health: new EurekaHealthCheckHandler(health.readiness),
    // Nodes replicate a heartbeat once it has waited 500 ms, and each new one starts that wait again.
    heartbeatMs: Array.isArray(urls) ? 1000 : 200,
    healthCheckMs: 50,
  });
  await client.start();
  return { client, db };
}

beforeAll(buildSpring);

describe("one node", () => {
  let url = "";
  let server = { async stop() {} };
  beforeAll(async () => {
    url = await urlOn("127.0.0.1");
    server = await startEureka(url);
  });
  afterAll(() => server.stop());

  test("shows STARTING, UP, DOWN and UP as the checks change", async () => {
    const warm = vi.fn(() => false);
    const { client, db } = await register(url, "cycle", { startup: { warm } });
    await shows(url, "cycle", "STARTING");
    warm.mockReturnValue(true);
    await shows(url, "cycle", "UP");
    db.mockReturnValue(false);
    await shows(url, "cycle", "DOWN");
    db.mockReturnValue(true);
    await shows(url, "cycle", "UP");
    expect(await client.instances("orders")).toEqual([
      {
        instanceId: "cycle",
        app: "ORDERS",
        hostName: "web-1",
        ipAddr: "127.0.0.1",
        status: "UP",
        port: 8080,
        metadata: { zone: "é" },
      },
    ]);
    expect(await client.instances("nobody")).toEqual([]);
  });

  test("keeps an operator's OUT_OF_SERVICE through heartbeats and changes, until it is cleared", async () => {
    const { db } = await register(url, "held");
    await shows(url, "held", "UP");
    expect((await call(url, "apps/ORDERS/held/status?value=OUT_OF_SERVICE", "PUT")).status).toBe(200);
    await sleep(1000);
    expect(await statusOn(url, "held")).toBe("OUT_OF_SERVICE");
    db.mockReturnValue(false);
    await shows(url, "held", "DOWN");
    db.mockReturnValue(true);
    await shows(url, "held", "OUT_OF_SERVICE");
    await sleep(1000);
    expect(await statusOn(url, "held")).toBe("OUT_OF_SERVICE");
    await call(url, "apps/ORDERS/held/status", "DELETE");
    await shows(url, "held", "UP");
  });

  test("is put right when an operator's clearing claims UP for an instance that is DOWN", async () => {
    const { db } = await register(url, "cleared");
    await shows(url, "cleared", "UP");
    await call(url, "apps/ORDERS/cleared/status?value=OUT_OF_SERVICE", "PUT");
    db.mockReturnValue(false);
    await shows(url, "cleared", "DOWN");
    await call(url, "apps/ORDERS/cleared/status?value=UP", "DELETE");
    expect(await shows(url, "cleared", "DOWN")).toBe(true);
  });

  test("tells the client of an override being set and cleared", async () => {
    const [{ client }, heard] = [await register(url, "told"), []];
    client.on("override", ({ status }) => heard.push(status));
    await shows(url, "told", "UP");
    await call(url, "apps/ORDERS/told/status?value=OUT_OF_SERVICE", "PUT");
    await eventually(() => heard.length === 1);
    await call(url, "apps/ORDERS/told/status", "DELETE");
    await eventually(() => heard.length === 2);
    expect(heard).toEqual(["OUT_OF_SERVICE", undefined]);
  });

  test("replaces a predecessor whose clock was ahead, and keeps only its own operator's metadata", async () => {
    const metadata = async () => JSON.parse((await call(url, "instances/heir")).body).instance.metadata;
    const clock = vi.spyOn(Date, "now").mockReturnValue(Date.now() + 3_600_000);
    await eurekaClient(url, {
      instance: { ...instance, instanceId: "heir", metadata: { version: "old" } },
      heartbeatMs: 600_000,
    }).start();
    await shows(url, "heir", "UP");
    clock.mockRestore();

    const { db } = await register(url, "heir");
    await eventually(async () => (await metadata()).zone);
    await call(url, "apps/ORDERS/heir/metadata?weight=10", "PUT");
    db.mockReturnValue(false);
    await shows(url, "heir", "DOWN");
    expect(await metadata()).toEqual({ zone: "é", weight: "10" });
  });

  test("is told apart from a wrong URL, and is found by a VIP and under /eureka/apps/", async () => {
    await register(`${url}apps/`, "found");
    const discovery = new EurekaDiscovery({
      serviceUrls: url,
      vipAddress: "orders",
      refreshMs: 100,
      logger: false,
    });
    onTestFinished(() => discovery.stop());
    await discovery.start();
    await eventually(() => discovery.instances().some(({ instanceId }) => instanceId === "found"));
    for (const wrong of ["/", "/eurika/", "/eureka/v3/"]) {
      const client = eurekaClient(new URL(wrong, url).href);
      await expect(client.instances("orders")).rejects.toThrow(/not a Eureka service URL/);
    }
  });

  test.each(["web-1:orders:8080", "é ?#+&=@[::1]"])("renews and cancels the id %j", async (id) => {
    const { client } = await register(url, id);
    const lease = async () =>
      JSON.parse((await call(url, `instances/${encodeURIComponent(id)}`)).body).instance.leaseInfo;
    const first = await eventually(lease);
    await eventually(async () => (await lease()).lastRenewalTimestamp > first.lastRenewalTimestamp);
    expect((await lease()).registrationTimestamp).toBe(first.registrationTimestamp);
    await client.stop();
    expect(await statusOn(url, id)).toBe("absent");
  });

  test("loses the example service on SIGTERM", async () => {
    const example = node(["examples/eureka.js"], { PORT: "0", EUREKA_URL: url });
    const id = `127.0.0.1:example:${(await example.printed(/Listening on .*:(\d+)\n/))[1]}`;
    await shows(url, id, "UP");
    expect([await example.stop("SIGTERM"), await statusOn(url, id)]).toEqual([0, "absent"]);
  });

  async function discover(app) {
    const discovery = new EurekaDiscovery({ serviceUrls: url, app, refreshMs: 100, logger: false });
    onTestFinished(() => discovery.stop());
    await discovery.start();
    await eventually(() => discovery.instances().length > 0);
    return discovery;
  }

  test("loses a service's last instance, and discovery drops it long before 90 s", async () => {
    const client = eurekaClient(url, { instance: { ...instance, app: "lonely" } });
    await client.start();
    const discovery = await discover("lonely");
    // Between two refreshes, so that discovery never sees the instance as DOWN.
    discovery.stop();
    await client.stop();
    await eventually(async () => (await call(url, "apps/LONELY")).status === 404);
    await discovery.start();
    await until(() => discovery.instances().length === 0, 15_000);
    expect(discovery.checker()).toThrow("the registry lists none");
  });

  test("keeps the other workers of a node:cluster when one stops", async () => {
    const program = node([
      programFile(`import cluster from "node:cluster";
        import { EurekaClient } from "kube-healthz/eureka";
        if (cluster.isPrimary) {
          const [first] = [cluster.fork(), cluster.fork()];
          process.stdin.on("data", () => first.send("stop"));
        } else {
          const instance = { app: "forked", port: 8080, hostName: "web-1" };
          const eureka = new EurekaClient({ serviceUrls: "${url}", instance, logger: false });
          process.on("message", () => eureka.stop());
          await eureka.start();
        }`),
    ]);
    for (const worker of [1, 2]) await shows(url, `web-1:forked:8080:${worker}`, "UP");
    program.child.stdin.write("stop");
    await shows(url, "web-1:forked:8080:1", "absent");
    expect(await statusOn(url, "web-1:forked:8080:2")).toBe("UP");
  });

  test("gets the instance back after its own restart, in which discovery drops nobody", async () => {
    const { client } = await register(url, "returns");
    // With its next heartbeat far off, the restarted registry does not know this one.
    await eurekaClient(url, { instance: { ...instance, app: "slow" }, heartbeatMs: 600_000 }).start();
    const discovery = await discover("slow");
    await shows(url, "returns", "UP");
    await server.stop();
    server = await startEureka(url);
    await shows(url, "returns", "UP");
    expect(client.lines.filter(({ level }) => level === "warn")).toHaveLength(1);
    await sleep(2000);
    expect([(await call(url, "apps/SLOW")).status, discovery.instances().length]).toEqual([404, 1]);
  });
});

describe("three nodes", () => {
  let urls = [];
  const servers = [];
  beforeAll(async () => {
    urls = await Promise.all(["127.0.0.1", "127.0.0.2", "127.0.0.3"].map(urlOn));
    const starts = urls.map(async (url, index) => {
      servers[index] = await startEureka(url, { zone: urls.join() });
    });
    await Promise.allSettled(starts);
    await Promise.all(starts);
  });
  afterAll(() => Promise.all(servers.map((server) => server.stop())));

  /** The server's own three lists, which it shuffles. */
  async function listsOn(url) {
    const { body } = await call(url, "status", "GET", "application/xml");
    const list = (name) =>
      new RegExp(`<${name}-replicas>([^<]*)`).exec(body)[1].split(/[, ]+/).filter(Boolean).sort();
    return { registered: list("registered"), available: list("available"), unavailable: list("unavailable") };
  }

  async function expectReplicas(self, expected) {
    const options = { serviceUrls: urls.join(" , "), self, appName: "eureka" };
    const lists = await Promise.all([
      listsOn(self),
      replicaStatus(options),
      replicaStatus({ ...options, useIp: true }),
    ]);
    expect(lists).toEqual([expected, expected, expected]);
  }

  test("replicate the instance, and carry it on when its node is killed", async () => {
    const [first, second, third] = urls;
    for (const url of urls) await eventually(async () => (await listsOn(url)).available.length === 2);
    const { client, db } = await register(urls, "roams");
    for (const url of urls) await shows(url, "roams", "UP");
    const allUp = { registered: [first, third], available: [first, third], unavailable: [] };
    await expectReplicas(second, allUp);

    await servers[0].stop();
    await expectReplicas(second, allUp);
    // An eviction reaches the server's own lists first, and its cached list of the application a moment later.
    await eventually(
      async () => JSON.parse((await call(second, "apps/EUREKA")).body).application.instance.length === 2,
    );
    await expectReplicas(second, { registered: [first, third], available: [third], unavailable: [first] });

    // Its lease is shorter than the dead node's, so only heartbeats can have kept it.
    expect([await statusOn(second, "roams"), await statusOn(third, "roams")]).toEqual(["UP", "UP"]);
    expect(client.lines.filter(({ level }) => level === "warn")).toEqual([]);
    db.mockReturnValue(false);
    await shows(third, "roams", "DOWN");
    await client.stop();
    for (const url of [second, third]) await shows(url, "roams", "absent");
  });
});

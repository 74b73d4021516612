import { gzipSync } from "node:zlib";
import { replicaStatus } from "kube-healthz/eureka";
import { describe, expect, test } from "vitest";
import { eurekaClient } from "../support/eureka-client.js";
import { fakeEureka } from "../support/fake-eureka.js";
import { until } from "../support/index.js";

const NINE_MIB = Buffer.alloc(9 * 2 ** 20, " ");

test("takes a defaultZone as typed, with HTTPS and basic auth that is never logged", async () => {
  const [broken, working] = [await fakeEureka(), await fakeEureka({ secure: true })];
  broken.intercept = (_request, res) => res.writeHead(401).end();
  const withAuth = ({ url }) => url.replace("//", "//admin:hunter2%2C:@").slice(0, -1);
  const client = eurekaClient(` ${withAuth(broken)} ,,\n${withAuth(working)}, `);
  await client.start();
  await until(() => working.instances.size === 1);
  expect(working.requests[0].headers.authorization).toBe(`Basic ${btoa("admin:hunter2,:")}`);
  working.close();
  const { err } = await until(() => client.lines.find(({ level }) => level === "warn"));
  expect(err.message).toContain(`${new URL(broken.url).origin} at /eureka/: HTTP status 401`);
  expect(JSON.stringify(client.lines)).not.toMatch(/hunter2|admin/);
});

test.each([
  ["500", (res) => res.writeHead(500).end()],
  ["a redirect", (res) => res.writeHead(302, { location: "/login" }).end()],
  ["a login page", (res) => res.end("\n<!doctype html>")],
  ["404 for everything", (res) => res.writeHead(404).end()],
  ["a reset", (res) => res.destroy()],
  ["silence", () => true],
])("keeps to a node until it gives %s, then keeps to the next", async (_name, misbehave) => {
  const [first, second] = [await fakeEureka(), await fakeEureka()];
  const client = eurekaClient([first.url, second.url], { timeoutMs: 1000 });
  await client.start();
  await until(() => first.sent("PUT").length > 2);
  expect(second.requests).toEqual([]);

  first.intercept = (_request, res) => misbehave(res);
  await until(() => second.instances.size === 1);
  first.intercept = undefined;
  const before = first.requests.length;
  await until(() => second.sent("PUT").length > 3);
  expect([first.requests.length, client.lines.filter(({ level }) => level === "warn")]).toEqual([before, []]);
});

test("a late failure does not move it off the node that has since answered", async () => {
  const [first, second, third] = [await fakeEureka(), await fakeEureka(), await fakeEureka()];
  for (const fake of [second, third]) fake.instances.set("a", { app: "A", hostName: "a" });
  const held = [];
  first.intercept = (_request, res) => (held.length === 0 ? held.push(res) : res.writeHead(500).end());
  second.intercept = (_request, res) => second.requests.length === 1 && res.writeHead(500).end();
  const client = eurekaClient([first.url, second.url, third.url]);
  const late = client.instances("a");
  await until(() => held.length === 1);
  await client.instances("a");
  held[0].writeHead(500).end();
  await late;
  await client.instances("a");
  expect([first, second, third].map(({ requests }) => requests.length)).toEqual([2, 2, 2]);
});

test("when no node answers, the error gives each one's reason", async () => {
  const [first, second] = [await fakeEureka(), await fakeEureka()];
  first.intercept = (_request, res) => res.writeHead(300).end();
  second.intercept = (_request, res) => res.writeHead(503).end();
  const [one, other] = [first, second].map(({ url }) => new URL(url).origin);
  await expect(eurekaClient([first.url, `${other}/k3yK3yk3y/eureka`]).instances("a")).rejects.toThrow(
    `no Eureka node answered (${one} at /eureka/: HTTP status 300; ${other} at /***/eureka/: HTTP status 503)`,
  );
});

describe("instances", () => {
  test("lists an application, or nothing", async () => {
    const fake = await fakeEureka();
    const client = eurekaClient(fake.url);
    expect(await client.instances("orders")).toEqual([]);
    await client.start();
    await until(() => fake.instances.size === 1);
    expect(await client.instances(" Orders")).toEqual([
      {
        instanceId: "web-1:orders:8080",
        app: "ORDERS",
        hostName: "web-1",
        ipAddr: "127.0.0.1",
        status: "UP",
        port: 8080,
        metadata: {},
      },
    ]);
    await expect(client.instances("../status")).rejects.toThrow(/app must be an application name/);
  });

  test("takes an application with no list as empty", async () => {
    const fake = await fakeEureka();
    fake.intercept = (_request, res) => res.end('{"application":{"name":"A"}}');
    expect(await eurekaClient(fake.url).instances("a")).toEqual([]);
  });

  test("reads an older server's lone instance", async () => {
    const fake = await fakeEureka();
    const instance = {
      hostName: "old",
      status: "odd",
      securePort: { $: "443", "@enabled": true },
      metadata: { "@class": "Empty" },
    };
    fake.intercept = (_request, res) => res.end(JSON.stringify({ application: { instance } }));
    expect(await eurekaClient(fake.url).instances("a")).toEqual([
      { instanceId: "old", hostName: "old", status: "UNKNOWN", securePort: 443, metadata: {} },
    ]);
  });

  test.each([
    ["HTML", (res) => res.writeHead(404).end("<html>"), /with HTML or XML/],
    ["half its JSON", (res) => res.end('{"application":{"secret'), /not a Eureka application in JSON\)$/],
    ["other JSON", (res) => res.end('{"application":{"instance":[1]}}'), /not a Eureka application/],
    [
      "less than its length",
      (res) => res.writeHead(200, { "content-length": 99 }).write("{", () => res.destroy()),
      /aborted/,
    ],
    ["over 8 MiB", (res) => res.end(NINE_MIB), /larger than 8388608 bytes/],
    [
      "over 8 MiB unpacked",
      (res) => res.writeHead(200, { "content-encoding": "gzip" }).end(gzipSync(NINE_MIB)),
      /larger than 8388608 bytes/,
    ],
    ["no end", (res) => res.write("{"), /timed out after 2000 ms/],
  ])("a reply with %s is a clean failure", async (_name, reply, message) => {
    const fake = await fakeEureka();
    fake.intercept = (_request, res) => reply(res) || true;
    await expect(eurekaClient(fake.url, { timeoutMs: 2000 }).instances("a")).rejects.toThrow(message);
    await until(() => fake.sockets.size === 0);
  });
});

test("replicaStatus matches peers by host name or by IP, and leaves out its own host", async () => {
  const fake = await fakeEureka();
  fake.instances.set("b", { app: "EUREKA", hostName: "Peer-B", ipAddr: "127.0.0.2", status: "DOWN" });
  fake.instances.set("c", { app: "EUREKA", hostName: "PEER-C", ipAddr: "127.0.0.3", status: "UP" });
  const [byName, wrongCase, byIp] = [
    "http://Peer-B:80/eureka/",
    "http://peer-c/eureka/",
    "http://127.0.0.3:1/eureka/",
  ];
  const serviceUrls = [
    fake.url.replace("//", "//u:p@"),
    "http://127.0.0.1:1/eureka",
    "http://u:p@Peer-B:80/eureka",
    wrongCase,
    byIp,
    byIp,
  ];
  const options = { serviceUrls, self: fake.url, appName: "eureka" };
  const registered = [byName, wrongCase, byIp];

  expect(await replicaStatus(options)).toEqual({
    registered,
    available: [byName],
    unavailable: [wrongCase, byIp],
  });
  expect(await replicaStatus({ ...options, useIp: true })).toEqual({
    registered,
    available: [byIp],
    unavailable: [byName, wrongCase],
  });
  expect(fake.requests[0].headers.authorization).toBe(`Basic ${btoa("u:p")}`);
  fake.close();
  await expect(replicaStatus(options)).rejects.toThrow(/ECONNREFUSED/);
});

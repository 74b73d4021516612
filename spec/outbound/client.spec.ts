import http from "node:http";
import https from "node:https";
import net from "node:net";
import { httpCheck } from "kube-healthz/checks";
import { EurekaDiscovery, replicaStatus } from "kube-healthz/eureka";
import { describe, expect, test } from "vitest";
import { outcome } from "../support/checks.js";
import { eurekaClient } from "../support/eureka-client.js";
import { fakeEureka } from "../support/fake-eureka.js";
import { blockEventLoop, serve, tls, until } from "../support/index.js";
import { startProber } from "../support/prober.js";
import { ok } from "../support/shutdown.js";

const host = "127.0.0.1";

describe("agent", () => {
  test("brings a private authority and a client certificate", async () => {
    const mutual = { ...tls, ca: tls.cert, requestCert: true };
    const { port } = await serve(https.createServer(mutual, ok));
    const url = `https://${host}:${port}`;
    const agent = new https.Agent({ ...tls, ca: tls.cert });
    expect(await outcome(httpCheck(url, { agent }))).toBe("pass");
    expect(await outcome(httpCheck(url, { agent: new https.Agent({ ...tls, ca: [] }) }))).toMatch(
      /self.signed/,
    );
    expect(await outcome(httpCheck(url))).not.toBe("pass");
    const prober = startProber({ targets: [{ host, port }], protocol: "https", agent });
    expect(await until(() => prober.changes[0])).toMatchObject({ healthy: true });
  });

  test("can send everything through a proxy, which alone knows the name", async () => {
    const fake = await fakeEureka();
    // As a proxy's agent does, it connects to its own address, whatever the request's host.
    const agent = Object.assign(new http.Agent(), { createConnection: () => net.connect(fake.port, host) });
    const serviceUrls = "http://registry.invalid/eureka/";
    const client = eurekaClient(serviceUrls, { agent });
    await client.start();
    await until(() => fake.instances.size === 1);
    const discovery = new EurekaDiscovery({ serviceUrls, agent, app: "orders", logger: false });
    await discovery.start();
    discovery.stop();
    expect(discovery.pick().url).toBe("http://web-1:8080");
    expect(await replicaStatus({ serviceUrls, agent, self: serviceUrls, appName: "a" })).toMatchObject({
      registered: [],
    });
    expect(await outcome(httpCheck(`${serviceUrls}vips/a`, { agent }))).toBe("pass");
    const prober = startProber({
      targets: [{ host: "registry.invalid", port: 80 }],
      path: "/eureka/vips/a",
      agent,
    });
    expect(await until(() => prober.changes[0])).toMatchObject({ healthy: true });
  });

  test("that keeps connections alive is left with none of ours", async () => {
    const { port, sockets } = await serve((_req, res) => res.write("endless"));
    const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
    for (let call = 0; call < 3; call++)
      expect(await outcome(httpCheck(`http://${host}:${port}`, { agent }))).toBe("pass");
    await until(() => sockets.size === 0);
  });

  test("of the wrong kind is refused", () => {
    expect(() => httpCheck("http://a", { agent: { ca: "" } })).toThrow(/agent must be an http.Agent/);
  });
});

describe("a stall of our own event loop", () => {
  /** A TLS server, so that a probe needs several round trips. The loop blocks as the first connection comes in. */
  async function stallingTarget(listener) {
    const { server, port } = await serve(https.createServer(tls, listener));
    server.prependOnceListener("connection", () => blockEventLoop(1500));
    return port;
  }

  test("is not blamed on the target of an httpCheck, and a hung one still fails", async () => {
    expect(await outcome(httpCheck(`https://${host}:${await stallingTarget(ok)}`), 900)).toBe("pass");
    expect(await outcome(httpCheck(`https://${host}:${await stallingTarget(() => {})}`), 900)).toBe(
      "timed out after 900 ms",
    );
  });

  test.each([
    ["healthy", ok, "HTTP status 200"],
    ["hung", () => {}, "timed out after 900 ms"],
  ])("does not change what the prober finds of a %s target", async (_name, listener, reason) => {
    const targets = [{ host, port: await stallingTarget(listener) }];
    const prober = startProber({ targets, protocol: "https", timeoutMs: 900 });
    expect(await until(() => prober.changes[0])).toMatchObject({ reason });
  });
});

// Rolling restarts of two instances on plain machines, behind each balancer as the manual sets it up.
import { mkdtempSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { recipe } from "../support/docs.js";
import { freePort, serve, sleep, statusOf, times, until } from "../support/index.js";
import { scratchFolder, startHaproxy, startNginx } from "../support/real-servers.js";
import { httpClient, relay, repeatCalls, startService } from "../support/rollout.js";

const printed = (language) => recipe("docs/platforms.md", "Behind nginx or HAProxy", language);
async function failuresOfRestarts(startBalancer, config, env = {}) {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const start = async (port = 0) => {
    const service = await startService({ port }, env);
    onTestFinished(() => service.stop());
    return service;
  };
  const services = [await start(), await start()];
  const port = await freePort();
  const onLoopback = config.replace(
    /10\.0\.0\.(\d):3000/g,
    (_, number) => `127.0.0.1:${services[number - 1].port}`,
  );
  const balancer = startBalancer(folder.path, port, onLoopback);
  onTestFinished(() => balancer.stop("SIGTERM"));
  await until(() => statusOf(port, "/")).catch(() => Promise.reject(new Error(balancer.output)));

  // At a reload, nginx itself closes its callers' idle connections, so there each call has a new one.
  const load = repeatCalls(() => httpClient(port, balancer.reload && { agent: false }), {
    clients: 50,
    maxPauseMs: 20,
  });
  onTestFinished(() => load.stop());
  const serving = (service) => until(() => load.tally.servers.has(`${service.child.pid}`), 30_000);
  await Promise.all(services.map(serving));
  const stopsMs = [];
  for (const index of [0, 1]) {
    // Long enough for HAProxy's checks to count as steady.
    await sleep(6500);
    balancer.reload?.(onLoopback.replace(`:${services[index].port};`, `:${services[index].port} down;`));
    const signalledAt = performance.now();
    expect(await services[index].stop("SIGTERM")).toBe(0);
    stopsMs.push(Math.round(performance.now() - signalledAt));
    services[index] = await start(services[index].port);
    balancer.reload?.(onLoopback);
    await serving(services[index]);
  }
  const { served, failures } = await load.stop();
  console.log(
    `${startBalancer.name}, ${JSON.stringify(env)}: ${served} served, ${failures.length} failed; stops of ${stopsMs.join(" and ")} ms`,
  );
  // Docker kills at 10 s.
  expect(Math.max(...stopsMs)).toBeLessThan(10_000);
  return failures;
}

test("behind HAProxy with its default timings, and with nothing set, no request fails", async () => {
  expect(await failuresOfRestarts(startHaproxy, printed("haproxy"))).toEqual([]);
});

test("behind nginx, with the manual's delay, no request fails", async () => {
  const env = Object.fromEntries([printed("sh").trim().split("=")]);
  expect(await failuresOfRestarts(startNginx, printed("nginx"), env)).toEqual([]);
});

test("behind nginx, with no stop at all, requests that are timed to meet Node's own keep-alive get no 502", async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const service = await startService();
  onTestFinished(() => service.stop());
  // With a real network's latency, a close and a request can cross.
  const network = await serve(relay(() => service.port, 25));
  const statuses = await Promise.all(
    times(20, async (index) => {
      const [port, own] = [await freePort(), mkdtempSync(`${folder.path}/`)];
      const nginx = startNginx(
        own,
        port,
        `upstream orders { server 127.0.0.1:${network.port}; keepalive 1; }`,
      );
      onTestFinished(() => nginx.stop("SIGTERM"));
      await until(() => statusOf(port, "/"), 30_000);
      const seen = [];
      // Node closes after 5 s, or a second later, depending on its version.
      for (const idleMs of [5000, 6000, 6000])
        seen.push(await sleep(idleMs - 70 + index * 3).then(() => statusOf(port, "/", { method: "POST" })));
      return seen;
    }),
  );
  expect(statuses.flat().filter((status) => status !== 200)).toEqual([]);
});

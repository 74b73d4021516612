// Rolling restarts of two instances on plain machines, behind each balancer as the manual sets it up.
import { expect, onTestFinished, test } from "vitest";
import { recipe } from "../support/docs.js";
import { freePort, statusOf, until } from "../support/index.js";
import { scratchFolder, startHaproxy, startNginx } from "../support/real-servers.js";
import { httpClient, repeatCalls, startService } from "../support/rollout.js";

const printed = (language) => recipe("docs/platforms.md", "Behind nginx or HAProxy", language);
const WITH_A_DELAY = Object.fromEntries([printed("sh").trim().split("=")]);

async function failuresOfRestarts(startBalancer, config, env) {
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
  for (const index of [0, 1, 0, 1]) {
    balancer.reload?.(onLoopback.replace(`:${services[index].port};`, `:${services[index].port} down;`));
    expect(await services[index].stop("SIGTERM")).toBe(0);
    services[index] = await start(services[index].port);
    balancer.reload?.(onLoopback);
    await serving(services[index]);
  }
  const { served, failures } = await load.stop();
  console.log(`${startBalancer.name}, ${JSON.stringify(env)}: ${served} served, ${failures.length} failed`);
  return failures;
}

test.each([
  ["haproxy", startHaproxy],
  ["nginx", startNginx],
])("behind %s, no request fails", async (language, startBalancer) => {
  expect(await failuresOfRestarts(startBalancer, printed(language), WITH_A_DELAY)).toEqual([]);
});

test("behind HAProxy, the delay is needed", async () => {
  expect(await failuresOfRestarts(startHaproxy, printed("haproxy"), {})).toContain("status 503");
});

import { expect, onTestFinished, test } from "vitest";
import { freePort, statusOf, until } from "../support/index.js";
import { scratchFolder, startHaproxy } from "../support/real-servers.js";
import { startLoad, startService } from "../support/rollout.js";

test("a rolling restart behind HAProxy fails no request", async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const start = async (port = 0) => {
    const service = await startService({ port, drainDelayMs: 1000 });
    onTestFinished(() => service.stop());
    return service;
  };
  const services = [await start(), await start()];
  const port = await freePort();
  const haproxy = startHaproxy(
    folder.path,
    port,
    services.map((service) => service.port),
  );
  onTestFinished(() => haproxy.stop());
  await Promise.race([until(() => statusOf(port, "/")), haproxy.exited]);

  const load = startLoad(port, { clients: 50 });
  onTestFinished(() => load.stop());
  const serving = (service) => until(() => load.tally.servers.has(`${service.child.pid}`));
  await Promise.all(services.map(serving));
  for (const index of [0, 1, 0, 1]) {
    expect(await services[index].stop("SIGTERM")).toBe(0);
    services[index] = await start(services[index].port);
    await serving(services[index]);
  }

  const { served, failures, servers } = await load.stop();
  console.log(`${served} requests through HAProxy, ${failures.length} failed`);
  expect([failures, servers.size]).toEqual([[], 6]);
  expect(haproxy.output).toMatch(/is DOWN, reason: Layer7 wrong status, code: 500/);
});

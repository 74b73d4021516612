import { expect, onTestFinished, test } from "vitest";
import { serve, until } from "../support/index.js";
import { balancer, startLoad, startService } from "../support/rollout.js";

test.each([
  ["50 busy keep-alive connections", { clients: 50 }, 0],
  ["500 mostly idle connections and a 10 ms round trip", { clients: 500, maxPauseMs: 3000 }, 5],
])("no request fails with %s", { timeout: 60_000 }, async (_name, shape, latencyMs) => {
  const [leaving, staying] = await Promise.all([startService({ drainDelayMs: 1000 }), startService()]);
  onTestFinished(() => Promise.all([leaving.stop(), staying.stop()]));
  const { port } = await serve(balancer([leaving.port, staying.port], latencyMs));
  const load = startLoad(port, shape);
  onTestFinished(() => load.stop());
  await until(() => load.tally.served > 800, 30_000);

  const exitCode = await leaving.stop("SIGTERM");
  const { failures, servers } = await load.stop();
  expect({ exitCode, failures, servers: servers.size }).toEqual({ exitCode: 0, failures: [], servers: 2 });
});

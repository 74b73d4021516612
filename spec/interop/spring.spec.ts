import { createHealth } from "kube-healthz";
import { EurekaClient } from "kube-healthz/eureka";
import { beforeAll, expect, test } from "vitest";
import { recipe } from "../support/docs.js";
import { freePort, fromRoot, get, sleep, statusOf, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { httpClient, repeatCalls } from "../support/rollout.js";
import { buildSpring, startEureka, startSpring } from "../support/spring.js";

const LONG = { timeout: 900_000 };
const host = "127.0.0.1";
const newUrl = async (path = "/") => `http://${host}:${await freePort()}${path}`;
const portOf = (url) => Number(new URL(url).port);
const eventually = (condition) => until(condition, 180_000, 200);

/** Starts things that last until the test ends. These tests run side by side, as most of their time is waiting. */
function stage({ onTestFinished }) {
  const keep = async (starting) => {
    const thing = await starting;
    onTestFinished(() => thing.stop());
    return thing;
  };
  const startNode = async (args, registry) => {
    const env = { PORT: "0", EUREKA_URL: registry };
    const program = await keep(launch(process.execPath, args, { env, cwd: fromRoot("") }));
    return Object.assign(program, { port: (await program.printed(/Listening on .*:(\d+)\n/, 60_000))[1] });
  };
  const startLoad = (port) =>
    keep(
      repeatCalls(() => httpClient(port, { path: "/", method: "GET", body: undefined }), {
        clients: 4,
        maxPauseMs: 100,
        maxMs: LONG.timeout,
      }),
    );
  return { keep, startNode, startLoad };
}

const reaches = (load, { port }) => eventually(() => load.hasReached(port));

function propertiesUnder(heading) {
  const lines = recipe("docs/eureka.md", heading, "properties").matchAll(/^([\w.-]+)=(.*)$/gm);
  return Object.fromEntries(Array.from(lines, (match) => match.slice(1)));
}

beforeAll(buildSpring);

// Spring's defaults take five minutes, so they run only on request.
const caches = process.env.SPRING_DEFAULTS ? "With Spring's defaults" : "With shorter caches";

test.concurrent(`a rolling restart behind the Gateway loses no request: ${caches}`, LONG, async (context) => {
  const { keep, startNode, startLoad } = stage(context);
  const properties = process.env.SPRING_DEFAULTS ? {} : propertiesUnder(caches);
  const [registry, gateway] = [await newUrl("/eureka/"), await newUrl()];
  await keep(startEureka(registry, { properties }));
  const source = `import { createServer } from "node:http";
    import { once } from "node:events";
    import { createHealth } from "kube-healthz";
    import { EurekaClient } from "kube-healthz/eureka";
    const health = createHealth();
    const server = createServer((_req, res) => setTimeout(() => res.end(String(port)), 20));
    ${recipe("docs/eureka.md", caches)}
    await once(server.listen(0, "${host}"), "listening");
    const { port } = server.address();
    await new EurekaClient({ serviceUrls: "${registry}", instance: { app: "orders", hostName: "${host}", port }, health }).start();
    console.log("Listening on ${host}:" + port);`;
  const start = () => startNode(["--input-type=module", "-e", source], registry);
  const old = [await start(), await start()];
  await keep(
    startSpring("gateway", gateway, { ...properties, "eureka.client.service-url.defaultZone": registry }),
  );
  await eventually(async () => (await statusOf(portOf(gateway), "/")) === 200);

  const load = await startLoad(portOf(gateway));
  for (const leaving of old) {
    await reaches(load, leaving);
    // As in a Deployment, the old instance is stopped as soon as the new one is up.
    const arriving = await start();
    expect(await leaving.stop("SIGTERM")).toBe(0);
    await reaches(load, arriving);
  }
  // A stale cache would send requests to the instance that has just gone.
  await sleep(5000);
  const { served, failures } = await load.stop();
  console.log(`Gateway, ${caches}: ${served} requests, ${failures.length} failed`);
  expect(failures).toEqual([]);
});

test.concurrent(
  "the example caller loses no request while the instances and then the registry restart",
  LONG,
  async (context) => {
    const { keep, startNode, startLoad } = stage(context);
    const registry = await newUrl("/eureka/");
    const startRegistry = () => keep(startEureka(registry, { properties: {} }));
    const start = () => startNode(["examples/eureka.js"], registry);
    const firstRegistry = await startRegistry();
    const old = [await start(), await start()];
    const caller = await startNode(["examples/eureka-caller.js"], registry);
    await eventually(async () => (await statusOf(caller.port, "/")) === 200);

    const load = await startLoad(caller.port);
    for (const leaving of old) {
      await reaches(load, leaving);
      expect(await leaving.stop("SIGTERM")).toBe(0);
      await reaches(load, await start());
    }

    await firstRegistry.stop();
    await caller.printed("eureka discovery failed", 60_000);
    await startRegistry();
    await caller.printed("eureka discovery recovered", 60_000);
    const listed = () =>
      get(portOf(registry), "/eureka/apps/EXAMPLE", { headers: { accept: "application/json" } });
    await eventually(async () => JSON.parse((await listed()).body).application.instance.length === 2);
    const { served, failures, servers } = await load.stop();
    console.log(`Discovery with a prober: ${served} requests, ${failures.length} failed`);
    expect([failures, servers.size]).toEqual([[], 4]);
  },
);

test.concurrent(
  "Admin shows UP, DOWN with the failing check, UP again, and the version",
  LONG,
  async (context) => {
    const { keep } = stage(context);
    const [registry, admin] = [await newUrl("/eureka/"), await newUrl()];
    await keep(startEureka(registry));
    const properties = propertiesUnder("Show the truth in Spring Boot Admin");
    await keep(
      startSpring("admin", admin, { ...properties, "eureka.client.service-url.defaultZone": registry }),
    );

    for (const [app, actuator] of [
      ["orders", "/actuator"],
      ["billing", "/manage"],
    ]) {
      let isUp = true;
      const health = createHealth({
        logger: false,
        paths: { actuator },
        info: { version: "1.4.2" },
        readiness: { db: () => isUp },
      });
      const { port } = (await health.listen(0, host)).address();
      context.onTestFinished(() => health.close());
      const instance = { app, hostName: host, port };
      await (
        await keep(new EurekaClient({ serviceUrls: registry, instance, health, logger: false }))
      ).start();

      const shows = (expected) =>
        eventually(async () => {
          const { body } = await get(portOf(admin), "/instances", {
            headers: { accept: "application/json" },
          });
          expect(
            JSON.parse(body).find(({ registration }) => registration.name === app.toUpperCase()),
          ).toMatchObject(expected);
          return true;
        });
      await shows({ statusInfo: { status: "UP" }, buildVersion: "1.4.2" });
      isUp = false;
      // Until Admin's own Eureka client has surely read the DOWN. By default it would then drop the instance.
      const listed = () =>
        get(portOf(registry), `/eureka/apps/${app.toUpperCase()}`, {
          headers: { accept: "application/json" },
        });
      await eventually(
        async () => JSON.parse((await listed()).body).application.instance[0].status === "DOWN",
      );
      await sleep(5000);
      await shows({
        statusInfo: { status: "DOWN", details: { db: { status: "DOWN" }, shutdown: { status: "UP" } } },
      });
      isUp = true;
      await shows({ statusInfo: { status: "UP" } });
    }
  },
);

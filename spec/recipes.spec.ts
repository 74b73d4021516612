import { describe, expect, test } from "vitest";
import { codeBlocks, givensFor, programFile, recipe, snippetFolder } from "./support/docs.js";
import { freePort, get, node, script, serve, statusOf, times, until } from "./support/index.js";
import { expectReadmeToHold } from "./support/readme.js";

test.each(codeBlocks("docs/servers.md", "ts"))(
  "the recipe for $heading serves probes and drains",
  async ({ heading, code }) => {
    const port = await freePort();
    const program = script(`import { createHealth } from "kube-healthz";
    import pino from "pino";
    const [port, host, logger] = [${port}, "127.0.0.1", pino()];
    const health = createHealth({ logger, readiness: { db: () => false } });
    ${givensFor(heading)}
    ${code}`);

    await until(async () => (await get(port, "/")).body === "Hello", 20_000);
    expect(await get(port, "/readyz")).toMatchObject({
      status: 500,
      body: "[-]db failed: reason withheld\n[+]shutdown ok\nreadyz check failed\n",
      headers: {
        "content-type": "text/plain; charset=utf-8",
        ...(heading.startsWith("CORS") && { "access-control-allow-origin": "https://status.example" }),
      },
    });
    for (const path of ["/readyz?exclude=db", "/readyz/shutdown", "/healthz", "/livez/ping", "/startupz"]) {
      expect(await statusOf(port, path)).toBe(200);
    }
    expect(await program.stop("SIGTERM")).toBe(0);
    const requestsLogged = program.logs().flatMap(({ req }) => req?.url ?? []);
    expect(requestsLogged).toEqual(heading === "pino-http" ? ["/"] : []);
  },
);

test("the OpenTelemetry recipe reports states and calls, and a collection runs no check", async () => {
  const program = script(`import { metrics as api } from "@opentelemetry/api";
    import { MeterProvider, MetricReader } from "@opentelemetry/sdk-metrics";
    import { createHealth } from "kube-healthz";
    const reader = new (class extends MetricReader {})();
    api.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
    let calls = 0;
    const health = createHealth({ logger: false, readiness: { db: () => ++calls === 1 } });
    ${recipe("docs/metrics.md", "OpenTelemetry")}
    await health.readiness.run();
    await health.readiness.run();
    await reader.collect();
    const [{ metrics: collected }] = (await reader.collect()).resourceMetrics.scopeMetrics;
    const ofDb = ({ dataPoints }) => dataPoints.filter(({ attributes }) => attributes.name === "db");
    console.log(JSON.stringify({ calls, points: collected.map(ofDb) }));`);
  expect([await program.exited, ...program.logs()]).toMatchObject([
    0,
    {
      calls: 2,
      points: [
        [{ attributes: { type: "readyz" }, value: 0 }],
        [true, false].map((passed) => ({ attributes: { passed }, value: { count: 1 } })),
      ],
    },
  ]);
});

test.each([
  [200, "yellow", "pass"],
  [200, "red", "fail"],
  [401, "green", "fail"],
])(
  "the recipe that reads a body takes status %i and a %s cluster for a %s",
  async (status, colour, verdict) => {
    const { port } = await serve((_req, res) =>
      res.writeHead(status).end(JSON.stringify({ cluster_name: "search", status: colour })),
    );
    const program =
      script(`const health = (await import("kube-healthz")).createHealth({ logger: false, timeoutMs: 20_000 });
    process.env.SEARCH_URL = "http://127.0.0.1:${port}";
    ${recipe("docs/checks.md", "Read a reply's body")}
    console.log((await health.readiness.run()).status);`);
    expect([await program.exited, program.output]).toEqual([0, `${verdict}\n`]);
  },
);

test("the README's program gives what it shows after each step, and then drains", { timeout: 90_000 }, () =>
  expectReadmeToHold(snippetFolder()),
);

/** Runs a recipe of a page between some givens and some more code. */
async function startRecipe(page, heading, { before = "", after = "" } = {}) {
  const port = await freePort();
  const source = `import express from "express";
    const [port, host, logger, app] = [${port}, "127.0.0.1", false, express()];
    const health = (await import("kube-healthz")).createHealth({ timeoutMs: 20_000 });
    ${before}
    ${recipe(`docs/${page}.md`, heading)}
    ${after}`;
  const program = node([programFile(source)]);
  await until(() => statusOf(port, "/"), 20_000);
  return Object.assign(program, { port, statusOf: (path, options) => statusOf(port, path, options) });
}

test("the recipe that keeps a body follows the checks and a pause", async () => {
  const service = await startRecipe("checks", "Keep a body that callers match", {
    after: `let isUp = true;
      health.readiness.add("db", () => isUp);
      app.get("/toggle", (_req, res) => res.json((isUp = !isUp))).get("/pause", (_req, res) => res.end(health.pause()));
      health.gracefulShutdown(health.attach(app.listen(port, host)));`,
  });
  const replies = [];
  for (const path of ["/", "/toggle", "/toggle", "/pause"]) {
    const { status, body } = await service.statusOf(path).then(() => get(service.port, "/health"));
    replies.push(`${status} ${body}`);
  }
  expect(replies).toEqual(times(2, () => ['200 {"status":"ok"}', '503 {"status":"error"}']).flat());
});

describe("the recipe for a migration", () => {
  const start = () =>
    startRecipe("checks", "Migrate or warm up at start-up", {
      before: `const pool = { end: () => console.log("step: pool closed") };
        const migrate = async () => {
          console.log("step: began");
          await new Promise((resolve) => process.once("SIGUSR2", resolve));
          console.log("step: migrated");
        };`,
    });
  const STEPS = ["began", "migrated", "pool closed"].map((step) => `step: ${step}`);

  test("runs it once, and is ready only afterwards", async () => {
    const service = await start();
    const statuses = () =>
      Promise.all(["/startupz", "/readyz", "/livez"].map((path) => service.statusOf(path)));
    expect([await statuses(), await statuses()]).toEqual(times(2, () => [500, 500, 200]));
    service.child.kill("SIGUSR2");
    await service.printed("migrated");
    expect([await statuses(), await service.stop("SIGTERM")]).toEqual([[200, 200, 200], 0]);
    expect(service.output.match(/step: .*/g)).toEqual(STEPS);
  });

  test("keeps the pool open when SIGTERM comes in the middle of it", async () => {
    const service = await start();
    service.child.kill("SIGTERM");
    await service.printed("shutdown is waiting for tracked work", 20_000);
    expect([await service.stop("SIGUSR2"), service.output.match(/step: .*/g)]).toEqual([0, STEPS]);
  });
});

test("the recipe for tenants gives each its own answer, as they come and go, and leaves readiness alone", async () => {
  const service = await startRecipe("checks", "One check for each tenant", {
    after: `const slowly = (isUp) => () => new Promise((resolve) => setTimeout(resolve, 20, isUp));
      app.put("/:id", ({ params: { id } }, res) => res.end(void addTenant(id, slowly(id !== "broken"))));
      app.delete("/:id", (req, res) => res.json(removeTenant(req.params.id)));
      health.attach(app.listen(port, host));`,
  });
  const statuses = () =>
    Promise.all(["/tenantz/acme", "/tenantz/broken", "/readyz"].map((path) => service.statusOf(path)));
  expect(await statuses()).toEqual([404, 404, 200]);
  for (const id of ["acme", "broken"]) await service.statusOf(`/${id}`, { method: "PUT" });
  expect(await statuses()).toEqual([200, 500, 200]);
  await service.statusOf("/broken", { method: "DELETE" });
  expect(await statuses()).toEqual([200, 404, 200]);
});

test("the recipe for a pause takes the instance out, and back", async () => {
  const service = await startRecipe("kubernetes", "Take an instance out of rotation", {
    after: "health.attach(app.listen(port, host));",
  });
  for (const [line, status] of Object.entries({ "readiness paused": 500, "readiness resumed": 200 })) {
    service.child.kill("SIGURG");
    await service.printed(line);
    expect([await service.statusOf("/readyz"), await service.statusOf("/livez")]).toEqual([status, 200]);
  }
});

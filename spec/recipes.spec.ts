import { expect, test } from "vitest";
import { codeBlocks, givensFor, recipe, snippetFolder } from "./support/docs.js";
import { freePort, get, script, serve, statusOf, until } from "./support/index.js";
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

test("the README's first program gives the replies, the log and the Eureka status that it shows", () =>
  expectReadmeToHold(snippetFolder()));

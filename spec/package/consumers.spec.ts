import { cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, expect, test } from "vitest";
import { createProject, pack, REPOSITORY, runIn } from "../support/consumer.js";
import { readPage, recipe } from "../support/docs.js";
import { expectReadmeToHold } from "../support/readme.js";
import { CACHE, scratchFolder } from "../support/real-servers.js";

const folder = scratchFolder();
const project = (name, packages, files) => createProject(join(folder.path, name), packages, files);
const tool = (name) => join(REPOSITORY, "node_modules", ".bin", name);
let tarball = "";

beforeAll(() => {
  tarball = pack(folder.path);
});
afterAll(folder.remove);

const REPLY = "[+]memory ok\n[+]shutdown ok\nreadyz check passed\n".repeat(2);

/** The body of an async function that probes the server and the watchdog, shuts down, and returns the replies. */
const probeOnce = (load, server) => `
  const { createHealth } = ${load}("kube-healthz");
  const { memoryCheck } = ${load}("kube-healthz/checks");
  ${load}("kube-healthz/eureka");
  ${load}("kube-healthz/prober");
  const { startWatchdog } = ${load}("kube-healthz/watchdog");
  const health = createHealth({ readiness: { memory: memoryCheck({ maxRssRatio: 1 }) } });
  const server = ${server}.listen(0, "127.0.0.1");
  const { shutdown } = health.gracefulShutdown(server);
  await new Promise((resolve) => server.once("listening", resolve));
  const watchdog = await startWatchdog(health, { port: 0, host: "127.0.0.1" });
  const probe = async (port) => (await fetch("http://127.0.0.1:" + port + "/readyz?verbose")).text();
  const replies = await probe(server.address().port) + await probe(watchdog.port);
  await Promise.all([shutdown(), watchdog.close()]);
  return replies;`;

const BARE_SERVER = 'process.getBuiltinModule("http").createServer(health.middleware())';
const programs = (server) => ({
  "main.mjs": `(async () => { ${probeOnce("await import", server("(await import('express')).default"))} })().then(console.log);`,
  "main.cjs": `(async () => { ${probeOnce("require", server("require('express')"))} })().then(console.log);`,
});

function expectProbesAnswered(exec) {
  for (const file of ["main.mjs", "main.cjs"]) {
    const output = exec(process.execPath, file);
    expect(output).toContain(REPLY);
    expect(output).toContain('"msg":"shutdown finished"');
  }
}

/** The README's first program, and each preload, by `--import` and by `--require`. */
async function expectFirstStepsToWork(name, source) {
  const program = `const server = process.getBuiltinModule("http").createServer((_req, res) => res.writeHead(404).end());
    server.listen(0, "127.0.0.1", async () => {
      console.log("status", (await fetch("http://127.0.0.1:" + server.address().port + "/readyz")).status);
      process.on("SIGTERM", () => server.close());
      process.kill(process.pid, "SIGTERM");
    });`;
  const exec = project(name, [source, "express@5", "pino"], {
    ...programs(() => BARE_SERVER),
    "plain.mjs": program,
  });
  expectProbesAnswered(exec);
  await expectReadmeToHold(join(folder.path, name));
  for (const [preload, status] of Object.entries({ register: 200, drain: 404 })) {
    for (const option of ["--import", "--require"])
      expect(exec(process.execPath, option, `kube-healthz/${preload}`, "plain.mjs")).toMatch(
        new RegExp(`status ${status}.*"clean":true`, "s"),
      );
  }
}

test("the tarball runs the README's program and the preloads", () =>
  expectFirstStepsToWork("tarball", tarball));

test("publint and attw find nothing", () => {
  expect(runIn(REPOSITORY, tool("publint"), "run", tarball, "--strict")).toContain("All good");
  expect(runIn(REPOSITORY, tool("attw"), tarball)).toContain("No problems found");
});

test("the package is under 1,300 KiB, and the README's links lead to files in it", () => {
  const [{ unpackedSize, files }] = JSON.parse(
    runIn(REPOSITORY, "npm", "pack", "--dry-run", "--json", "--ignore-scripts"),
  );
  const links = Array.from(readPage("README.md").matchAll(/\]\((?!https:)([^)#]+)/g), ([, path]) => path);
  expect(links.filter((link) => !files.some(({ path }) => path === link))).toEqual([]);
  expect(unpackedSize / 1024).toBeLessThan(1300);
});

test.each(["esm", "cjs"])("a bundle in %s holds the preload, and runs with no node_modules", (format) => {
  const source = `import { health } from "kube-healthz/register";
    const server = process.getBuiltinModule("http").createServer().listen(0, "127.0.0.1", async () => {
      console.log(await (await fetch("http://127.0.0.1:" + server.address().port + "/readyz")).text(), health.paused);
      server.close();
    });`;
  const exec = project(`bundle-${format}`, [tarball], { "main.js": source });
  const bundle = join(folder.path, format === "esm" ? "bundle.mjs" : "bundle.cjs");
  exec(
    tool("esbuild"),
    "main.js",
    "--bundle",
    "--platform=node",
    `--format=${format}`,
    `--outfile=${bundle}`,
  );
  expect(runIn(folder.path, process.execPath, bundle)).toContain("ok false");
});

test("ESM, CommonJS and the command work with no optional peer", () => {
  const exec = project(
    "bare",
    [tarball],
    programs(() => BARE_SERVER),
  );
  expectProbesAnswered(exec);
  expect(exec("node_modules/.bin/kube-healthz", "--help")).toContain("Usage: kube-healthz probe URL");
  // The manual gives this path for distroless images.
  expect(exec(process.execPath, "node_modules/kube-healthz/dist/esm/cli.js", "--help")).toContain("Usage:");
  expect(
    ["express", "grpc-health-check", "prom-client"].filter((peer) =>
      existsSync(join(folder.path, "bare/node_modules", peer)),
    ),
  ).toEqual([]);

  for (const load of ["import", "require"]) {
    expect(() => exec(process.execPath, "-e", `${load}("kube-healthz/grpc")`)).toThrow(
      /Cannot find (package|module) 'grpc-health-check'/,
    );
  }
  expect(() =>
    exec(process.execPath, "-e", 'require("kube-healthz/prometheus").registerMetrics([])'),
  ).toThrow("needs @prometheus-io/client or prom-client");
});

test.each([[["prom-client"]], [["@prometheus-io/client"]], [["prom-client", "@prometheus-io/client"]]])(
  "with %j, the series reach each global registry and one that is given, also in a bundle",
  (clients) => {
    const source = (load) => `(async () => {
      const { Handler, ping } = ${load}("kube-healthz");
      const { registerMetrics } = ${load}("kube-healthz/prometheus");
      const clients = [${clients.map((name) => `${load}("${name}")`).join()}];
      const [handler, own] = [new Handler({ checks: { ping } }), clients.map(({ Registry }) => new Registry())];
      for (const registry of [undefined, ...own]) registerMetrics(handler, { registry });
      await handler.run();
      for (const registry of [...clients.map(({ register }) => register), ...own]) console.log(await registry.metrics());
    })();`;
    const files = { "main.mjs": source("await import"), "main.cjs": source("require") };
    const exec = project(`metrics-${clients.join().replace(/\W/g, "")}`, [tarball, ...clients], files);
    const bundle = join(folder.path, "metrics-bundle.cjs");
    exec(tool("esbuild"), "main.mjs", "--bundle", "--platform=node", `--outfile=${bundle}`);
    for (const file of [...Object.keys(files), bundle]) {
      // The new client needs Node 22.
      const series = exec(join(CACHE, "node22/bin/node"), file).match(
        /^kubernetes_\w+(check|total|count)\{.*\} 1$/gm,
      );
      expect(series, file).toHaveLength(3 * 2 * clients.length);
    }
  },
);

test("gRPC health works from ESM and CommonJS", () => {
  const source = (load) => `(async () => {
    const grpc = ${load}("@grpc/grpc-js");
    const { service } = ${load}("grpc-health-check");
    const { createHealth } = ${load}("kube-healthz");
    const { addHealthService } = ${load}("kube-healthz/grpc");
    const server = new grpc.Server();
    addHealthService(server, createHealth());
    server.bindAsync("127.0.0.1:0", grpc.ServerCredentials.createInsecure(), (_error, port) => {
      const Client = grpc.makeGenericClientConstructor(service, "Health");
      new Client("127.0.0.1:" + port, grpc.credentials.createInsecure()).Check({}, (error, reply) => {
        console.log(error ?? reply.status);
        server.forceShutdown();
      });
    });
  })();`;
  const files = { "main.mjs": source("await import"), "main.cjs": source("require") };
  const exec = project("grpc", [tarball, "@grpc/grpc-js@1", "grpc-health-check@2"], files);
  expect(Object.keys(files).map((file) => exec(process.execPath, file))).toEqual(["SERVING\n", "SERVING\n"]);
});

test.each([4, 5])("Express %i", (major) => {
  const files = programs((express) => `${express}().use(health.middleware())`);
  expectProbesAnswered(project(`express${major}`, [tarball, `express@${major}`], files));
});

test("Jest, with no transform", () => {
  const source = `test("probes", async () => {
    const reply = await (async () => { ${probeOnce("require", BARE_SERVER)} })();
    expect(reply).toBe(${JSON.stringify(REPLY)});
  });
  test("thirty healths cause no warning", async () => {
    const warn = jest.fn();
    process.getBuiltinModule("process").on("warning", warn);
    const stops = Array.from({ length: 30 }, () => require("kube-healthz").createHealth({ logger: false }).gracefulShutdown([]));
    await Promise.all(stops.map(({ shutdown }) => shutdown()));
    expect(warn).not.toHaveBeenCalled();
  });
  test("an export can be replaced", () => {
    jest.spyOn(require("kube-healthz/checks"), "tcpCheck").mockReturnValue("replaced");
    expect(require("kube-healthz/checks").tcpCheck()).toBe("replaced");
  });
  test("the default logger is pino, and a background check is no open handle", async () => {
    const pino = jest.fn(jest.requireActual("pino"));
    jest.resetModules().doMock("pino", () => pino);
    const loop = require("kube-healthz/checks").eventLoopCheck();
    const health = require("kube-healthz").createHealth({ readiness: { loop: { check: loop, intervalMs: 50 } } });
    await health.readiness.run();
    await health.gracefulShutdown([]).shutdown();
    expect(pino).toHaveBeenCalled();
  });`;
  const exec = project("jest", [tarball, "jest@30"], {
    "package.json": '{ "jest": { "transform": {} } }',
    "a.test.js": source,
  });
  exec("node_modules/.bin/jest", "--detectOpenHandles", "--json", "--outputFile=result.json");
  expect(JSON.parse(exec("cat", "result.json"))).toMatchObject({ numPassedTests: 4, openHandles: [] });
});

test.each([
  ["jest@30", "jest", "--detectOpenHandles"],
  ["vitest@4", "vitest", "run", "--globals"],
])("the manual's test passes under %s", (runner, command, ...args) => {
  const exec = project(`${command}-recipe`, [tarball, runner], {
    "a.test.js": recipe("docs/servers.md", "In your tests", "js"),
  });
  expect(
    exec(`node_modules/.bin/${command}`, ...args, command === "jest" ? "--json" : "--reporter=json"),
  ).toContain('"numPassedTests":1');
});

const OPTION_TYPES = Object.entries({
  "": "AdoptOptions CheckPolicy HandlerOptions HealthOptions",
  "/checks": "DiskCheckOptions EventLoopCheckOptions HttpCheckOptions MemoryCheckOptions RedisCheckOptions",
  "/eureka": "EurekaClientOptions EurekaDiscoveryOptions EurekaHealthCheckOptions ReplicaStatusOptions",
  "/grpc": "HealthServiceOptions",
  "/prober": "HttpProberOptions Target",
  "/prometheus": "MetricsOptions",
  "/watchdog": "WatchdogOptions",
}).flatMap(([entry, names]) => names.split(" ").map((name) => `${entry} ${name}`));

test.each([5, 7])("TypeScript %i, under nodenext and node16, from ESM and CommonJS", (major) => {
  const source = `import express from "express";
    import pino from "pino";
    import { Registry } from "prom-client";
    import { type AdoptOptions, type Checker, createHealth, Handler } from "kube-healthz";
    import { httpCheck } from "kube-healthz/checks";
    import { EurekaClient, EurekaHealthCheckHandler } from "kube-healthz/eureka";
    import { addHealthService } from "kube-healthz/grpc";
    import { HttpProber } from "kube-healthz/prober";
    import { startWatchdog } from "kube-healthz/watchdog";
    import { health as registered } from "kube-healthz/register";
    import { Server } from "@grpc/grpc-js";
    import { registerMetrics } from "kube-healthz/prometheus";
    const api: Checker = httpCheck("http://api/");
    const upstreams = new HttpProber({ targets: [], path: "/" }).checker();
    const health = createHealth({ logger: pino(), readiness: { api, upstreams, own: ({ signal }) => signal.aborted } });
    const eureka = new EurekaClient({ serviceUrls: [], instance: { app: "a", port: 1 }, health: new EurekaHealthCheckHandler(health.readiness) });
    health.gracefulShutdown(express().use(health.middleware()).listen(1), { onDrain: [() => eureka.stop()] });
    registered.adopt({ servers: [new Server()], maxDrainDelayMs: 1, shedWhenUnready: true } satisfies AdoptOptions);
    registerMetrics(health, { registry: new Registry() });
    addHealthService(new Server(), health, { services: { orders: health.readiness } });
    void startWatchdog(health, { port: 9000 }).then(({ close }) => close());
    createHealth({ readiness: new Handler({ exposeErrors: (req: express.Request) => req.ip === "::1" }) });
    type Unset<Options> = { [Key in keyof Options as {} extends Pick<Options, Key> ? Key : never]-?: undefined };
    const takesUnset = <Options,>(yes: Record<keyof Unset<Options>, undefined> extends Partial<Options> ? true : never) => yes;
    ${OPTION_TYPES.map((type) => `takesUnset<import("kube-healthz${type.replace(" ", '").')}>(true);`).join("\n")}
    // @ts-expect-error A promise is not a check.
    new Handler({ checks: { db: Promise.resolve() } });`;
  const packages = [
    tarball,
    `typescript@${major}`,
    "@types/node@20",
    "express@5",
    "@types/express@5",
    "prom-client@15",
    "@grpc/grpc-js@1",
  ];
  const exec = project(`typescript${major}`, packages, { "a.mts": source, "b.cts": source });
  for (const module of ["nodenext", "node16"]) {
    expect(
      exec(
        "node_modules/.bin/tsc",
        "--strict",
        "--exactOptionalPropertyTypes",
        "--noEmit",
        "--types",
        "node",
        "--module",
        module,
        "a.mts",
        "b.cts",
      ),
    ).toBe("");
  }
});

test("a git URL builds itself on install", async () => {
  // A repository of the working tree, so that uncommitted work is tested too.
  const clone = join(folder.path, "clone");
  const files = runIn(REPOSITORY, "git", "ls-files", "--cached", "--others", "--exclude-standard")
    .trim()
    .split("\n");
  for (const file of files.filter((each) => existsSync(join(REPOSITORY, each))))
    cpSync(join(REPOSITORY, file), join(clone, file));
  const git = (...args) =>
    runIn(clone, "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", ...args);
  git("init");
  git("add", ".");
  git("commit", "--no-gpg-sign", "-m", "Test");
  await expectFirstStepsToWork("git", `git+${pathToFileURL(clone).href}`);
});

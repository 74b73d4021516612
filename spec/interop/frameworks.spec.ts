import { cpSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { NO_TELEMETRY, useApps } from "../support/apps.js";
import { expectPreloadsToDoNoHarm } from "../support/comparison.js";
import { recipe } from "../support/docs.js";
import { freePort, get, serve, until } from "../support/index.js";
import { expectStopToLoseNothing, IN_A_POD, PRELOAD, untilReady } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";
import { rehearse } from "../support/rehearse.js";
import { GIVENS, PACKAGES, SERVICES } from "./compared-services.js";

const apps = useApps(...PACKAGES);
const images = scratchFolder();
const ENV = { ...NO_TELEMETRY, HOST: "127.0.0.1", HOSTNAME: "127.0.0.1", NODE_ENV: "production" };
const NEXT_START = ["../node_modules/next/dist/bin/next", "start", "--hostname", "127.0.0.1"];

/** As an image holds it: alone, with no `node_modules` above it. */
const copyAlone = (name, ...from) =>
  cpSync(apps.path(...from), join(images.path, name), { recursive: true, verbatimSymlinks: true });

// Each is built twice: as it is, and with the manual's import.
beforeAll(() => {
  const checksRoute = apps.path("next/app/checks");
  cpSync(checksRoute, apps.path("checks"), { recursive: true });
  rmSync(checksRoute, { recursive: true });
  apps.run("next", {}, "next", "build");
  apps.run("slug", {}, "next", "build");
  cpSync(apps.path("checks"), checksRoute, { recursive: true });
  writeFileSync(apps.path("next/instrumentation.js"), recipe("docs/preload.md", "Next.js"));
  apps.run("next", { OUTPUT: "standalone" }, "next", "build");
  copyAlone("next", "next/.standalone/standalone");

  const plugin = recipe("docs/preload.md", "Nitro and Nuxt");
  for (const [app, command, file, code] of [
    ["sveltekit", "vite", "src/hooks.server.js", plugin.replace("export default", "export const init =")],
    ["nitro", "nitro", "plugins/health.js", plugin],
  ]) {
    apps.run(app, { OUTPUT: "plain" }, command, "build");
    writeFileSync(apps.path(app, file), code);
    apps.run(app, { OUTPUT: "importing" }, command, "build");
    copyAlone(app, app, "importing");
  }
  writeFileSync(join(images.path, "sveltekit/package.json"), '{ "type": "module" }');
});
afterAll(images.remove);

const UNCHANGED = [
  { name: "next start", cwd: apps.path("next"), args: NEXT_START, exitCode: 143 },
  { name: "SvelteKit", cwd: apps.path("sveltekit"), args: ["plain"] },
  { name: "Nitro", cwd: apps.path("nitro"), args: ["plain/server/index.mjs"] },
];
const IMPORTING = [
  { name: "Next.js", cwd: join(images.path, "next/next"), args: ["server.js"], exitCode: 143 },
  { name: "SvelteKit", cwd: join(images.path, "sveltekit"), args: ["index.js"] },
  { name: "Nitro", cwd: join(images.path, "nitro"), args: ["server/index.mjs"] },
];

async function start(args, cwd) {
  const [port, search] = [await freePort(), await serve((_req, res) => res.end())];
  const env = { ...ENV, ...IN_A_POD, PORT: `${port}`, SEARCH_URL: `http://127.0.0.1:${search.port}` };
  const program = launch(process.execPath, args, { cwd, env });
  onTestFinished(() => program.stop());
  await untilReady(program, port);
  return Object.assign(program, { port });
}

async function expectWholeShutdown(program, { name, exitCode = 0 }) {
  const atSignal = () => /^next/i.test(name) && get(program.port, "/work", { method: "POST" });
  expect(await expectStopToLoseNothing(program, program.port, { atSignal })).toBe(exitCode);
  expect(program.output.match(/cleaned up/g)).toEqual(["cleaned up"]);
}

test.each(UNCHANGED)("$name, with only the preload, loses nothing and cleans up once", async (app) => {
  await expectWholeShutdown(await start([...PRELOAD, ...app.args], app.cwd), app);
});

test.each(IMPORTING)("$name, copied alone, has its check, loses nothing and cleans up once", async (app) => {
  const program = await start(app.args, app.cwd);
  await until(async () => (await get(program.port, "/readyz?verbose")).body.includes("[+]search ok"));
  if (app.name === "Next.js") expect((await get(program.port, "/checks")).body).toBe('["search","shutdown"]');
  await expectWholeShutdown(program, app);
});

describe.concurrent("the preloads do no harm", () => {
  const PASSES = { "/readyz": "pass", "/livez": "pass" };
  const slug = { cwd: apps.path("slug"), args: NEXT_START, hasCatchAll: true };
  const nodeRed = [
    "node_modules/node-red/red.js",
    "--no-telemetry",
    "-D",
    "uiHost=127.0.0.1",
    "-D",
    "editorTheme.palette.editable=false",
  ];

  test.for([
    ...SERVICES,
    ...UNCHANGED.map((app) => ({ ...app, work: "/work", probes: PASSES })),
    { ...slug, name: "Next, with a [...slug] page", work: "/any/page", probes: PASSES },
    {
      ...slug,
      name: "Next, with a slow register() that adds a failing check",
      env: { SLOW_START: "1" },
      probes: { "/readyz": "fail" },
    },
    {
      name: "node-red",
      code: `process.argv = [process.execPath, ...${JSON.stringify(nodeRed)}, "--userDir", "${images.path}/node-red-" + port]; await import("node-red/red.js");`,
      work: "/",
      probes: PASSES,
    },
  ])("to $name", async ({ code, isTypeScript, ...service }, context) => {
    const file = apps.path(`${service.name.replace(/\W+/g, "-")}.${isTypeScript ? "ts" : "js"}`);
    if (code) writeFileSync(file, GIVENS + code);
    const launcher = isTypeScript && { command: apps.path("node_modules/.bin/tsx") };
    await expectPreloadsToDoNoHarm(
      { args: [file], cwd: apps.path(), ...launcher, ...service, env: { ...ENV, ...service.env } },
      context,
    );
  });
});

describe.concurrent("a rehearsal", () => {
  test.for(UNCHANGED)("fails $name, and passes it with the preload", async ({ name, cwd, args }) => {
    const options = { cwd, env: ENV };
    const without = await rehearse([process.execPath, ...args], ["--grace", "10s"], options);
    const preloaded = await rehearse([process.execPath, ...PRELOAD, ...args], [], options);
    console.log(
      name,
      JSON.stringify([without, preloaded].map(({ lost, requests, stopMs }) => ({ lost, requests, stopMs }))),
    );
    expect([without.ok, without.lost > 0, preloaded]).toMatchObject([
      false,
      true,
      { ok: true, findings: [] },
    ]);
  });

  test("finds what a Go server's Shutdown puts at risk", async () => {
    const go = launch("go", ["build", "-o", "server", "server.go"], {
      cwd: apps.path("others"),
      env: { GOTOOLCHAIN: "local" },
    });
    expect([await go.exited, go.output]).toEqual([0, ""]);
    const { status, findings } = await rehearse([apps.path("others/server")]);
    expect([status, findings[0].message]).toEqual([1, expect.stringContaining("without saying so first")]);
  });

  test("finds that a Python server dies at the signal", async () => {
    const { status, findings } = await rehearse(["python3", apps.path("others/server.py")]);
    expect([status, findings[0].message]).toEqual([1, expect.stringContaining("died at the signal")]);
  });
});

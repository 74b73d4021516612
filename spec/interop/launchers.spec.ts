import { execFileSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createProject } from "../support/consumer.js";
import { programFile, recipe } from "../support/docs.js";
import { freePort, fromRoot, get, statusOf, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { CACHE, scratchFolder } from "../support/real-servers.js";
import { httpClient, repeatCalls, startLoad } from "../support/rollout.js";

// Its one request outlasts PM2's default patience, and the window in which signals count as one.
const SERVICE = `import { writeFileSync } from "node:fs";
  import { createServer } from "node:http";
  import { createHealth } from "kube-healthz";
  const server = createServer((_req, res) => {
    console.log("request began");
    setTimeout(() => res.end("done"), 2000);
  });
  createHealth().gracefulShutdown(server);
  process.on("exit", (code) => writeFileSync("exit-code", String(code)));
  server.listen(0, "127.0.0.1", () => console.log("port", server.address().port + ".", "pid", process.pid + "."));`;

const bin = (name) => fromRoot(`node_modules/.bin/${name}`);

// Without these, npm and PM2 would ask the internet for a newer version of themselves.
const OFFLINE = {
  npm_config_update_notifier: "false",
  PM2_DISCRETE_MODE: "true",
  PM2_DISABLE_VERSION_CHECK: "true",
};

test.each([
  ["npm start, with bash", "SIGINT", ["npm", "start", "--script-shell=bash"]],
  ["npm start, with bash", "SIGTERM", ["npm", "start", "--script-shell=bash"]],
  ["dumb-init", "SIGTERM", ["dumb-init", "npm", "start", "--script-shell=bash"]],
  ["tini -g", "SIGTERM", ["tini", "-s", "-g", "--", "npm", "start", "--script-shell=bash"]],
  ["nodemon", "SIGINT", [bin("nodemon"), "--no-update-notifier", "server.js"]],
  ["node --watch", "SIGINT", [process.execPath, "--watch", "server.js"]],
  ["PM2", "SIGTERM", [bin("pm2-runtime"), "ecosystem.json"]],
])("under %s, one %s drains", async (name, signal, [command, ...args]) => {
  const [cwd, home] = [
    dirname(programFile(SERVICE.replace('"kube-healthz"', `"${fromRoot("dist/esm/index.js")}"`))),
    scratchFolder(),
  ];
  writeFileSync(join(cwd, "package.json"), '{ "type": "module", "scripts": { "start": "node server.js" } }');
  writeFileSync(join(cwd, "ecosystem.json"), recipe("docs/shutdown.md", "PM2", "json"));
  const launcher = launch(command, args, { cwd, detached: true, env: { ...OFFLINE, PM2_HOME: home.path } });
  const [, port, pid] = await launcher.printed(/port (\d+)\. pid (\d+)\./, 60_000);
  const exitCode = () => readFileSync(join(cwd, "exit-code"), "utf8");
  onTestFinished(async () => {
    if (!existsSync(join(cwd, "exit-code"))) process.kill(Number(pid), "SIGKILL");
    await launcher.stop();
    home.remove();
  });

  const reply = get(port, "/");
  await launcher.printed("request began");
  // A terminal and systemd signal the whole group. A container's runtime signals only its first process.
  const isFirstProcess = /init|tini|PM2/.test(name);
  process.kill(isFirstProcess ? launcher.child.pid : -Number(launcher.child.pid), signal);
  expect([(await reply).body, await until(exitCode)]).toEqual(["done", "0"]);
});

describe("under Kubernetes, the warning about a shell is given when the drain cannot run:", () => {
  const folder = scratchFolder();
  const [project, entry] = [join(folder.path, "project"), fromRoot("dist/esm/index.js")];
  const scripts = { start: "node server.js", exec: "exec node server.js" };
  beforeAll(() => {
    createProject(project, ["pnpm@10"], {
      "package.json": JSON.stringify({ type: "module", scripts }),
      "server.js": SERVICE.replace('"kube-healthz"', `"${entry}"`),
    });
    return folder.remove;
  });
  const [pnpm, node26] = [join(project, "node_modules/.bin/pnpm"), join(CACHE, "node26/bin/node")];

  test.for([
    [["sh", "-c", "node server.js; true"], false],
    [["sh", "-c", "exec node server.js"], true],
    [["npm", "start"], false],
    [["npm", "run", "exec"], true],
    [[pnpm, "run", "start"], false],
    [[pnpm, "run", "exec"], true],
    [[node26, "--run", "start"], false],
  ])("%j lets it drain: %s", async ([[command, ...args], drains], { onTestFinished }) => {
    const env = { ...OFFLINE, KUBERNETES_SERVICE_HOST: "127.0.0.1", KUBE_HEALTHZ_DELAY: "1" };
    // As process 1 of its own namespace, so that no shell of the test runner stands above it.
    const unshare = ["--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child"];
    const launcher = launch("unshare", [...unshare, command, ...args], { cwd: project, env });
    onTestFinished(() => launcher.stop());
    await launcher.printed(/port \d+\./, 60_000);
    process.kill(Number(execFileSync("ps", ["-o", "pid=", "--ppid", `${launcher.child.pid}`])), "SIGTERM");
    await launcher.printed("shutdown finished", 5000).catch(() => {});
    const said = (text) => launcher.output.includes(text);
    expect([said("shutdown finished"), said("a shell above")], launcher.output).toEqual([drains, !drains]);
  });
});

test.each([
  ["no delay", { idleGraceMs: 5000 }, false],
  ["a delay", { drainDelayMs: 2000 }, true],
])("PM2's reload loses nothing with %s", async (_name, options, failsProbes) => {
  const [port, home] = [await freePort(), scratchFolder()];
  const file = programFile(`import { createServer } from "node:http";
    import { createHealth } from "kube-healthz";
    const [health, server] = [createHealth(), createServer((_req, res) => res.end(String(process.pid)))];
    health.gracefulShutdown(health.attach(server).listen(${port}, "127.0.0.1"), ${JSON.stringify(options)});`);
  const pm2 = (...args) => launch(bin("pm2"), args, { env: { ...OFFLINE, PM2_HOME: home.path } }).exited;
  onTestFinished(() => pm2("kill").then(home.remove), 60_000);
  await pm2("start", file, "--instances", "2", "--kill-timeout", "28000");
  await until(() => statusOf(port, "/readyz"));
  const load = startLoad(port, { clients: 20, maxPauseMs: 50 });
  const probes = repeatCalls(() => httpClient(port, { path: "/readyz", agent: false }), {
    clients: 1,
    maxPauseMs: 50,
  });
  await pm2("reload", "all");
  const [{ failures, servers }, probed] = [await load.stop(), await probes.stop()];
  // With no delay, only a probe that is in flight at a worker's signal fails.
  expect([failures, servers.size > 2, probed.failures.length > 4]).toEqual([[], true, failsProbes]);
});

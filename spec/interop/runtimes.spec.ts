// Bun and Deno, as their makers publish them on npm.
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createProject, pack } from "../support/consumer.js";
import { recipe } from "../support/docs.js";
import { freePort, get, until } from "../support/index.js";
import { expectStopToLoseNothing, IN_A_POD } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";

const NO_TELEMETRY = { DO_NOT_TRACK: "1", DENO_NO_UPDATE_CHECK: "1" };
const RUNTIMES = { today: ["bun@1.5", "deno@2.9"], older: ["bun@1.3", "deno@2.5"] };

const GIVENS = `const [port, host] = [Number(process.env.PORT), "127.0.0.1"];
  const work = (url) => new Promise((resolve) => setTimeout(resolve, url.endsWith("/slow") ? 8000 : Math.random() * 20, "done"));`;
const SERVER = `${GIVENS} import { createServer } from "node:http";
  const server = createServer(async (req, res) => req.url.startsWith("/work") ? res.end(await work(req.url)) : res.writeHead(404).end()).listen(port, host);`;
const FILES = {
  "package.json": '{ "type": "module" }',
  "plain.js": SERVER,
  "three-lines.js": `${SERVER} import { createHealth } from "kube-healthz";
    const health = createHealth();
    health.gracefulShutdown(health.attach(server));`,
  "bun-serve.js": `${GIVENS} import { createHealth } from "kube-healthz";
    const health = createHealth();
    const app = async ({ url }) => new Response(await work(url));
    ${recipe("docs/platforms.md", "Bun and Deno", "js")}`,
};
const THREE_LINES = ["bun three-lines.js", "deno run -A three-lines.js"];
const WITH_THE_FLAG = [
  "bun --preload kube-healthz/register plain.js",
  "deno run -A --preload ./node_modules/kube-healthz/dist/esm/register.js plain.js",
];

const folder = scratchFolder();
beforeAll(() => {
  const tarball = pack(folder.path);
  for (const [age, packages] of Object.entries(RUNTIMES))
    createProject(join(folder.path, age), [tarball, ...packages], FILES);
});
afterAll(folder.remove);

async function start(age, line) {
  const [cwd, port, [runtime, ...args]] = [join(folder.path, age), await freePort(), line.split(" ")];
  const env = { ...NO_TELEMETRY, ...IN_A_POD, PORT: `${port}` };
  // Deno's entry in .bin may be a script, which keeps the signal.
  const program = launch(join(cwd, "node_modules", runtime === "deno" ? "deno" : ".bin", runtime), args, {
    cwd,
    env,
  });
  onTestFinished(() => program.stop());
  await until(() => get(port, "/work"), 30_000).catch(() => Promise.reject(new Error(program.output)));
  return Object.assign(program, { port });
}

test.each([...THREE_LINES, ...WITH_THE_FLAG, "bun bun-serve.js"])(
  "today's %s loses nothing, and finishes a request that outlasts the delay",
  async (line) => {
    const program = await start("today", line);
    const slow = get(program.port, "/work/slow");
    expect(await expectStopToLoseNothing(program, program.port)).toBe(WITH_THE_FLAG.includes(line) ? 143 : 0);
    expect((await slow).body).toBe("done");
  },
);

describe("an older", () => {
  test.each(THREE_LINES)("%s does not crash, and says what it cannot wait for", async (line) => {
    const program = await start("older", line);
    expect((await get(program.port, "/readyz")).body).toBe("ok");
    expect(await program.stop("SIGTERM"), program.output).toBe(0);
    expect(program.output.match(/this runtime does not show/g), program.output).toHaveLength(1);
  });

  test.each(WITH_THE_FLAG)("%s runs as it does without us", async (line) => {
    const program = await start("older", line);
    expect([await program.stop("SIGTERM"), program.output]).toEqual(["SIGTERM", ""]);
  });
});

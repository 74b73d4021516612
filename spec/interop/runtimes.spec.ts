// Bun and Deno, as their makers publish them on npm.
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createProject, pack } from "../support/consumer.js";
import { expectStopToLoseNothing, IN_A_POD, untilReady } from "../support/flag.js";
import { freePort, get } from "../support/index.js";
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
};
const COMMANDS = [
  ["bun three-lines.js", 0],
  ["bun --preload kube-healthz/register plain.js", 143],
  ["deno run -A three-lines.js", 0],
  ["deno run -A --preload npm:kube-healthz/register plain.js", 143],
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
  const program = launch(join(cwd, "node_modules/.bin", runtime), args, { cwd, env });
  onTestFinished(() => program.stop());
  await untilReady(program, port);
  return Object.assign(program, { port });
}

describe("today's", () => {
  test.each(COMMANDS)(
    "%s loses nothing, and finishes a request that outlasts the delay",
    async (line, code) => {
      const program = await start("today", line);
      const slow = get(program.port, "/work/slow");
      expect([await expectStopToLoseNothing(program, program.port), (await slow).body]).toEqual([
        code,
        "done",
      ]);
    },
  );
});

describe("an older", () => {
  test.each(COMMANDS)("%s does not crash, and says what it cannot wait for", async (line, code) => {
    const program = await start("older", line);
    expect((await get(program.port, "/work")).body).toBe("done");
    expect(await program.stop("SIGTERM"), program.output).toBe(code);
    expect(program.output.match(/this runtime does not show/g), program.output).toHaveLength(1);
  });
});

// This version beside 2.0.0, which is built from the repository's history, and the fleet's guard on an old Node.
import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { REPOSITORY, runIn } from "../support/consumer.js";
import { fromRoot } from "../support/index.js";
import { expectStopToLoseNothing, IN_A_POD, PRELOAD } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { CACHE, scratchFolder } from "../support/real-servers.js";
import { useServices } from "../support/services.js";

const RELEASE_2_0_0 = "292c516";
const folder = scratchFolder();
const ROOTS = { "2.0.0": join(folder.path, "2.0.0"), "this version": REPOSITORY };
const start = useServices({ env: IN_A_POD });

beforeAll(() => {
  const root = ROOTS["2.0.0"];
  mkdirSync(root);
  runIn(REPOSITORY, "bash", "-o", "pipefail", "-c", `git archive ${RELEASE_2_0_0} | tar -x -C "${root}"`);
  symlinkSync(fromRoot("node_modules"), join(root, "node_modules"));
  runIn(root, process.execPath, "lib/build.js");
  return folder.remove;
});

const withShutdown = (version) => `{
  const health = (await import("${join(ROOTS[version], "dist/esm/index.js")}")).createHealth();
  health.gracefulShutdown(health.attach(listen()), { onClose: () => say("closed") });
}`;

test.each([
  ["2.0.0", "esm/register.js", "this version"],
  ["this version", "esm/register.js", "2.0.0"],
  ["this version", "esm/drain.js", "2.0.0"],
  ["this version", "fleet/guard.cjs", "2.0.0"],
])("%s's %s stands down for gracefulShutdown of %s", async (preloaded, file, own) => {
  const service = await start(withShutdown(own), {
    flags: ["--import", join(ROOTS[preloaded], "dist", file)],
  });
  expect([await expectStopToLoseNothing(service, service.port), service.said()]).toEqual([0, ["closed"]]);
  expect(service.output.match(/shutdown finished/g)).toHaveLength(1);
});

test.each([
  ["2.0.0", "this version"],
  ["this version", "2.0.0"],
])("gracefulShutdown of %s and then of %s get an error", async (first, second) => {
  const service = await start(withShutdown(first) + withShutdown(second), {
    ready: "two versions of kube-healthz",
  });
  expect(await service.exited).toBe(1);
});

test("a preload goes on draining beside another version that installs no shutdown", async () => {
  const code = `(await import("${join(ROOTS["2.0.0"], "dist/esm/index.js")}")).createHealth(); listen();`;
  const service = await start(code, { flags: PRELOAD });
  expect(await expectStopToLoseNothing(service, service.port)).toBe(143);
});

test.each([{}, { KUBE_HEALTHZ: "off" }])(
  "on Node 18 with %j, the fleet's guard prints one line, and the service runs",
  async (env) => {
    const NODE_OPTIONS = `--require=${fromRoot("dist/fleet/guard.cjs")}`;
    const program = launch(join(CACHE, "node18/bin/node"), ["-p", "process.version"], {
      env: { ...env, NODE_OPTIONS },
    });
    expect([await program.exited, program.logs()]).toMatchObject([
      0,
      [{ msg: expect.stringMatching(/^the drain is off.*Node/) }],
    ]);
    expect(program.output).toMatch(/^v18\./m);
  },
);

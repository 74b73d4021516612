// `kube-healthz/drain`, and the fleet's two files that hold it.
import { cpSync, mkdirSync, readdirSync, renameSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { fromRoot, get, statusOf } from "../support/index.js";
import { DRAIN, IN_A_POD, PRELOAD } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";
import { useServices } from "../support/services.js";

const start = useServices();
const FLEET = fromRoot("dist/fleet");
const GUARD = ["--require", join(FLEET, "guard.cjs")];

async function expectDrain(service, exitCode = 143) {
  const reply = get(service.port, "/work/700");
  await service.printed("work began");
  expect([await service.stop("SIGTERM"), (await reply).body]).toEqual([exitCode, "done"]);
  expect(service.logs()).toMatchObject([
    { name: "kube-healthz", msg: "shutdown started" },
    { level: 30, clean: true },
  ]);
}

describe.for([[DRAIN], [["--require", "kube-healthz/drain"]], [GUARD]])(
  "with %j",
  { concurrent: true },
  ([flags]) => {
    const LOGS_REQUESTS = `listen(http.createServer((req, res) => { say(req.url); app(req, res); }));
    process.on("exit", () => say(Object.keys(process.getBuiltinModule("module")._cache).some((file) => file.includes("pino"))));`;

    test("a service drains, with no probe of ours, no made-up request and no pino", async () => {
      const service = await start(LOGS_REQUESTS, { flags });
      expect(await statusOf(service.port, "/readyz")).toBe(404);
      await expectDrain(service);
      expect(service.said()).toEqual(["/readyz", "/work/700", "false"]);
    });

    test("only a path that a variable names is served", async () => {
      const service = await start("listen();", { flags, env: { KUBE_HEALTHZ_READINESS_PATH: "/ready" } });
      expect([await statusOf(service.port, "/ready"), await statusOf(service.port, "/healthz")]).toEqual([
        200, 404,
      ]);
    });

    test("it stands down for the service's own shutdown", async () => {
      const code = '(await import("kube-healthz")).createHealth().gracefulShutdown(listen());';
      await expectDrain(await start(code, { flags }), 0);
    });

    test.for(["before", "after"])("%s register, there is one stop, and register's probes", async (order) => {
      const service = await start("listen();", {
        flags: order === "before" ? [...flags, ...PRELOAD] : [...PRELOAD, ...flags],
      });
      expect(await statusOf(service.port, "/readyz")).toBe(200);
      await expectDrain(service);
    });
  },
);

describe.concurrent("the fleet's files", () => {
  test("are two, and under 230 KB", () => {
    const files = readdirSync(FLEET);
    expect(files).toEqual(["drain.cjs", "guard.cjs"]);
    expect(files.reduce((sum, file) => sum + statSync(join(FLEET, file)).size, 0)).toBeLessThan(230_000);
  });

  test("leave a service running, with one line, if a variable cannot be read", async () => {
    const service = await start("listen();", { flags: GUARD, env: { KUBE_HEALTHZ_GRACE: "soon" } });
    expect([
      await statusOf(service.port, "/work"),
      await service.stop("SIGTERM"),
      service.warnings(),
    ]).toEqual([
      200,
      "SIGTERM",
      [expect.stringMatching(/^the drain is off in this process: KUBE_HEALTHZ_GRACE must be/)],
    ]);
  });

  test("need no other file, and may be replaced as the kubelet replaces a ConfigMap's", async ({
    onTestFinished,
  }) => {
    const folder = scratchFolder();
    onTestFinished(folder.remove);
    const inFolder = (name) => join(folder.path, name);
    const publish = (version) => {
      mkdirSync(inFolder(version));
      cpSync(FLEET, inFolder(version), { recursive: true });
      symlinkSync(version, inFolder("next"));
      renameSync(inFolder("next"), inFolder("..data"));
    };
    publish("first");
    symlinkSync("..data/guard.cjs", inFolder("guard.cjs"));
    const code = `import { spawnSync } from "node:child_process";
      const runChild = () => say(spawnSync(process.execPath, ["-p", "process.env.NODE_OPTIONS"]).stdout.toString().trim());
      process.once("SIGUSR2", () => { runChild(); listen().on("listening", runChild); }); setInterval(() => {}, 1000); console.log("waiting");`;
    const NODE_OPTIONS = `--require=${inFolder("guard.cjs")}`;
    const service = await start(code, { env: { NODE_OPTIONS }, ready: "waiting" });
    publish("second");
    rmSync(inFolder("first"), { recursive: true });
    service.child.kill("SIGUSR2");
    service.port = Number((await service.printed(/port (\d+)\./))[1]);
    await expectDrain(service);
    expect(service.said()).toEqual([NODE_OPTIONS, "undefined"]);
  });
});

test.concurrent.for([
  ["NODE; true", IN_A_POD, ["sh"]],
  ["NODE; true", {}, []],
])("sh -c %j with %j is named in the warnings %j", async ([line, env, shells]) => {
  const code = 'for (const each of [1, 2]) require("http").createServer().listen(0, "127.0.0.1").unref()';
  const program = launch(
    "sh",
    [
      "-c",
      line.replace(
        "NODE",
        `"${process.execPath}" ${GUARD.join(" ")} -e '${code}; setTimeout(() => {}, 200)'`,
      ),
    ],
    { env },
  );
  await program.exited;
  expect(program.logs().map(({ shell }) => shell)).toEqual(shells);
});

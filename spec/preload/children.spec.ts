import { describe, expect, test } from "vitest";
import { fromRoot, get, statusOf, until } from "../support/index.js";
import { PRELOAD } from "../support/preload.js";
import { useServices } from "../support/services.js";

const start = useServices({ flags: PRELOAD });

describe.concurrent("a child process", () => {
  const FORKS = `import { fork } from "node:child_process";
    import { once } from "node:events";
    const run = () => once(fork(import.meta.filename, ["child"], { cwd: "/" }), "exit");
    if (process.argv[2]) {
      say([Object.getOwnPropertySymbols(process).some(({ description }) => /^kube-healthz.(register|drain)@/.test(description)), process.title, Error.stackTraceLimit].join());
    } else {
      await run();
      const server = listen();
      await once(server, "listening").then(run);
      await once(server.close(), "close").then(run);
    }`;
  const OTHERS = '--title="a title" --stack-trace-limit=7';

  test.each([
    [["--title=a title", ...PRELOAD, "--stack-trace-limit=7"], ""],
    [["--require=kube-healthz/register"], OTHERS],
    [["--import", "kube-healthz/drain"], OTHERS],
    [[], `--require=${fromRoot("dist/fleet/guard.cjs")} ${OTHERS}`],
    [["--import", "./dist/esm/register.js"], OTHERS],
    [[], `${OTHERS} --import kube-healthz/register $(NODE_OPTIONS)`],
    [[], `-r  "kube-healthz/register" ${OTHERS}`],
  ])(
    "starts from any folder, and has the preload unless its parent has a server: %j %s",
    async (flags, NODE_OPTIONS) => {
      const service = await start(FORKS, { flags, env: { NODE_OPTIONS } });
      expect([await service.exited, service.said()]).toEqual([
        0,
        [true, false, true].map((hasPreload) => `${hasPreload},a title,7`),
      ]);
    },
  );
});

describe.concurrent("a node:cluster primary", () => {
  const cluster = ({ primary = "", worker = "" }) => `import cluster from "node:cluster";
    if (cluster.isPrimary) {
      ${primary}
      await sleep(20);
      let count = 0;
      cluster.on("listening", (_worker, { port }) => ++count === 2 && console.log("workers", port + "."));
      for (const _each of [1, 2]) cluster.fork();
    } else { ${worker} listen(); }`;
  const ready = /workers (\d+)\./;

  test.each([
    ["no server", "", "", 143],
    ["a server of its own", "listen();", "", 143],
    ["a worker that fails", "", 'process.on("SIGTERM", () => process.exit(cluster.worker.id - 1));', 1],
  ])("with %s passes the signal on, and ends after its workers", async (_name, own, worker, exitCode) => {
    const primary = `${own} cluster.on("exit", () => say("forked again")).on("disconnect", () => say("forked again"));`;
    const service = await start(cluster({ primary, worker }), { ready });
    expect(await statusOf(service.port, "/readyz")).toBe(200);
    const replies = Promise.all([get(service.port, "/work/1000"), get(service.port, "/work/1500")]);
    await until(() => service.output.match(/work began/g).length === 2);
    expect([await service.stop("SIGTERM"), await replies, service.said()]).toMatchObject([
      exitCode,
      [{ body: "done" }, { body: "done" }],
      [],
    ]);
  });

  test.each([
    ["no hook", ""],
    ["a hook that stops one worker", "onClose: () => void Object.values(cluster.workers)[0].process.kill()"],
  ])("with gracefulShutdown and %s stops its workers, and ends after them", async (_name, hook) => {
    const create = 'const health = (await import("kube-healthz")).createHealth();';
    const primary = `${create} health.gracefulShutdown([], { ${hook} }); cluster.on("exit", () => say("forked again"));`;
    const worker = `${create} health.adopt(); process.on("SIGTERM", () => { say("heard"); process.exit(); });`;
    const service = await start(cluster({ primary, worker }), { ready, flags: [] });
    const replies = Promise.all([get(service.port, "/work/1000"), get(service.port, "/work/1500")]);
    await until(() => service.output.match(/work began/g).length === 2);
    expect([await service.stop("SIGTERM"), await replies, service.said()]).toMatchObject([
      0,
      [{ body: "done" }, { body: "done" }],
      ["heard", "heard"],
    ]);
  });

  test("that reads its workers' output finds no line of ours in it", async () => {
    const primary = `cluster.setupPrimary({ silent: true });
      cluster.on("fork", (worker) => { worker.process.stdout.on("data", (text) => /kube-healthz/.test(text) && say(text)); worker.process.stderr.pipe(process.stderr); });`;
    const service = await start(cluster({ primary }), { ready });
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([143, []]);
    expect(service.logs().filter(({ pid }) => pid !== service.child.pid)).not.toEqual([]);
  });

  test("with a listener is left alone", async () => {
    const primary = `cluster.on("exit", (_worker, code) => say(code));
      process.on("SIGTERM", () => Object.values(cluster.workers).forEach((worker) => worker.process.kill()));`;
    const service = await start(cluster({ primary }), { ready });
    expect([await service.stop("SIGTERM"), service.said()]).toEqual([0, ["143", "143"]]);
    expect(service.logs().filter(({ pid }) => pid === service.child.pid)).toEqual([]);
  });
});

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createHealth } from "kube-healthz";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { fail, fromRoot, heapAfterCollection, node, script, statusOf, until } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";

function logFile(text = "") {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const path = join(folder.path, "termination-log");
  writeFileSync(path, text);
  return { path, read: () => readFileSync(path, "utf8") };
}

function withCheck(terminationLog, group = "liveness") {
  const worker = vi.fn();
  const health = createHealth({ logger: false, terminationLog, [group]: { worker } });
  const probe = (message) => {
    worker.mockImplementation(message ? fail(message) : () => true);
    return health[group].run();
  };
  return { health, probe };
}

test("it is on under Kubernetes only", () => {
  expect(createHealth().terminationLog).toBe(false);
  vi.stubEnv("KUBERNETES_SERVICE_HOST", "127.0.0.1");
  expect([undefined, false].map((terminationLog) => createHealth({ terminationLog }).terminationLog)).toEqual(
    ["/dev/termination-log", false],
  );
});

describe("a failing check", () => {
  test.each([
    ["liveness", 'kube-healthz: liveness check "worker" failed: pg://app:***@db refused\n'],
    ["startup", 'kube-healthz: start-up check "worker" failed: pg://app:***@db refused\n'],
    ["readiness", ""],
  ])("of %s is written as it begins, and taken back as it ends", async (group, expected) => {
    const { path, read } = logFile();
    const { probe } = withCheck(path, group);
    await probe("pg://app:hunter2@db refused");
    expect(read()).toBe(expected);
    await probe();
    expect(read()).toBe("");
  });

  test("stays once the shutdown has begun, and none is added", async () => {
    const { path, read } = logFile();
    const { health, probe } = withCheck(path);
    await probe("stopped");
    await health.gracefulShutdown([], { signals: [], onDrain: () => JSON.parse("") }).shutdown();
    health.liveness.add("late", fail());
    await probe();
    expect(read()).toMatch(
      /^kube-healthz: liveness .* stopped\nkube-healthz: the shutdown was unclean:\n.*onDrain\[0\].*\n$/,
    );
  });

  test("is cut to 4096 bytes between characters, and holds no control character", async () => {
    const { path } = logFile();
    const liveness = Object.fromEntries(
      "abcdefghijkl".split("").map((name) => [name, fail(`\u001b[2J${"🩺".repeat(500)}`)]),
    );
    await createHealth({ logger: false, terminationLog: path, liveness }).liveness.run();
    const bytes = readFileSync(path);
    expect([4092 < bytes.length, bytes.length <= 4096, bytes.includes(0x1b)]).toEqual([true, true, false]);
    expect(new TextDecoder("utf8", { fatal: true }).decode(bytes)).toMatch(
      /^kube-healthz: liveness check "a"/,
    );
  });

  test.each([
    ["the application's text", "migration 12 failed", /^migration 12 failed$/],
    ["another process's cause", "kube-healthz: crashed\n", /^kube-healthz: crashed\nkube-healthz: liveness/],
  ])("leaves %s as it is", async (_name, text, whileFailing) => {
    const { path, read } = logFile(text);
    const { probe } = withCheck(path);
    await probe("stopped");
    expect(read()).toMatch(whileFailing);
    await probe();
    expect(read()).toBe(text);
  });

  test("that is removed leaves nothing behind", async () => {
    const { liveness } = createHealth({ logger: false, terminationLog: logFile().path });
    const before = heapAfterCollection();
    for (let count = 0; count < 400; count++) {
      const name = Buffer.alloc(50_000, `${count} `).toString();
      await liveness.add(name, fail()).run();
      liveness.remove(name);
    }
    expect(heapAfterCollection() - before).toBeLessThan(10_000_000);
    expect(liveness.names()).toEqual([]);
  });

  test("creates no file, and survives one that cannot be written", async () => {
    const missing = `${logFile().path}-missing`;
    for (const path of [missing, fromRoot("")])
      expect((await withCheck(path).probe("stopped")).status).toBe("fail");
    expect(existsSync(missing)).toBe(false);
  });
});

describe("the end of a process", () => {
  const THROW = 'setTimeout(function sendMail() { throw new Error("pg://app:hunter2@db"); });';
  const CRASHED = /^kube-healthz: crashed: Error: pg:\/\/app:\*\*\*@db\n {2}at /;
  const run = async (terminationLog, code) => {
    const program = script(`import { createHealth } from "kube-healthz";
      const health = createHealth(${JSON.stringify({ logger: false, terminationLog })});
      ${code}`);
    return [await program.exited, program.output];
  };

  test.each([
    [THROW, 1, CRASHED],
    ['Promise.reject(new Error("pg://app:hunter2@db"));', 1, CRASHED],
    [`health.gracefulShutdown([], { drainOnCrash: true }); ${THROW}`, 1, CRASHED],
    [`process.on("uncaughtException", () => process.exit(4)); ${THROW}`, 4, CRASHED],
    [`process.on("uncaughtException", () => {}); ${THROW}`, 0, /^$/],
    [`process.on("uncaughtException", () => setTimeout(() => process.exit(143), 5200)); ${THROW}`, 143, /^$/],
    ["health.gracefulShutdown([]); process.kill(process.pid); setTimeout(() => {}, 9000);", 0, /^$/],
  ])("%s", async (code, exitCode, expected) => {
    const { path, read } = logFile();
    const [logged, plain] = await Promise.all([run(path, code), run(false, code)]);
    expect([logged[0], read()]).toEqual([exitCode, expect.stringMatching(expected)]);
    expect(logged).toEqual(plain);
  });
});

test("the crashes of children do not hide the service's own", async () => {
  const { path, read } = logFile();
  const crash = (message) =>
    `require("kube-healthz").createHealth({ terminationLog: ${JSON.stringify(path)} }); throw new Error("${message}".repeat(100));`;
  const child = `require("child_process").spawnSync(process.execPath, ["-e", ${JSON.stringify(crash("a child's bug "))}]);`;
  await node(["-e", child.repeat(4) + crash("its own bug ")]).exited;
  expect(read()).toMatch(
    /^kube-healthz: crashed: Error: its own bug .*\nkube-healthz: crashed: Error: a child's/s,
  );
});

describe("with the watchdog", () => {
  async function start(options) {
    const { path, read } = logFile();
    const settings = JSON.stringify({ terminationLog: path, traceAfterMs: 600, ...options });
    const { child, printed } = node([fromRoot("spec/fixtures/blocking-service.js"), settings]);
    const port = Number((await printed(/port (\d+)\./))[1]);
    child.stdin.write("buildReport 3000\n");
    await until(() => /^kube-healthz: the event loop was blocked.*\n {2}at buildReport /.test(read()));
    return { read, printed, liveness: () => statusOf(port, "/livez") };
  }

  test("a stall is written while it lasts", async () => {
    const { read } = await start();
    await until(() => read() === "");
  });

  test("a stall that failed a liveness probe stays until one passes", async () => {
    const { read, printed, liveness } = await start({ maxStallMs: 1000 });
    await until(async () => (await liveness()) === 500);
    await printed("ended buildReport");
    expect(read()).toContain("and liveness failed for it");
    await until(async () => (await liveness()) === 200);
    expect(read()).toBe("");
  });
});

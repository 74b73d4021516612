import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, existsSync, openSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Writable } from "node:stream";
import { build } from "esbuild";
import { Handler } from "kube-healthz";
import pino from "pino";
import { expect, onTestFinished, test } from "vitest";
import winston from "winston";
import { fail, freePort, fromRoot, node, statusOf, until } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";

/** A service with the default logger, whose check flips at each probe and so logs 2 KiB each time. */
async function probeWithOutput(stdout, prepare = (_child) => {}) {
  const port = await freePort();
  const source = `import { createHealth } from "kube-healthz";
    let calls = 0;
    const health = createHealth({ readiness: { db: () => calls++ % 2 === 0 || new Error("x".repeat(2000)) } });
    health.gracefulShutdown(await health.listen(${port}, "127.0.0.1"));`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", source], {
    cwd: fromRoot(""),
    stdio: ["ignore", stdout, "inherit"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  prepare(child);
  await until(() => statusOf(port, "/healthz"));
  for (let probe = 0; probe < 400; probe++)
    expect(await statusOf(port, "/readyz")).toBe(probe % 2 ? 500 : 200);
  child.kill("SIGTERM");
  return (await once(child, "exit"))[0];
}

test.skipIf(!existsSync("/dev/full"))(
  "with standard output on a full disk, probes and the exit go on",
  async () => {
    const full = openSync("/dev/full", "w");
    onTestFinished(() => closeSync(full));
    expect(await probeWithOutput(full)).toBe(0);
  },
);

test.each([
  ["nobody reads", (child) => child.stdout.pause()],
  ["is closed", (child) => child.stdout.destroy()],
])("with standard output on a pipe that %s, probes and the exit go on", async (_name, prepare) => {
  expect(await probeWithOutput("pipe", prepare)).toBe(0);
});

test.each([
  ["json", winston.format.json(), /"check":"db".*"message":"pg:\/\/u:\*\*\*@db is down"/],
  [
    "printf",
    winston.format.printf(({ message }) => String(message)),
    /^health check failed: db: pg:\S+ is down/,
  ],
])("winston's %s format names the check and the error", async (_name, format, line) => {
  let written = "";
  const stream = new Writable({
    write(chunk, _encoding, done) {
      written += chunk;
      done();
    },
  });
  const logger = winston.createLogger({ format, transports: [new winston.transports.Stream({ stream })] });
  await new Handler({ logger: logger.child({}), checks: { db: fail("pg://u:hunter2@db is down") } }).run();
  expect(await until(() => written)).toMatch(line);
  expect(written).not.toMatch(/hunter2|object Object/);
});

test.each([
  ["pino", (write) => pino({}, { write })],
  ["Nest", (write) => ({ log: write, warn: write, error: write })],
  [
    "winston",
    (write) => {
      const transports = [new winston.transports.Stream({ stream: new PassThrough().on("data", write) })];
      return winston.createLogger({
        format: winston.format.printf(({ message }) => String(message)),
        transports,
      });
    },
  ],
])("through %s, the log says once why a fetch failed", async (_name, makeLogger) => {
  const [port, lines] = [await freePort(), []];
  const logger = makeLogger((line) => lines.push(String(line)));
  await new Handler({
    logger,
    timeoutMs: 20_000,
    checks: { api: () => fetch(`http://127.0.0.1:${port}/`) },
  }).run();
  expect(await until(() => lines[0])).toMatch(/fetch failed: connect ECONNREFUSED [\d.:]+("|$)/m);
});

test("an error's text forges no line through winston, in its message, its stack or its fields", async () => {
  const stream = new PassThrough({ encoding: "utf8" });
  const format = winston.format.printf(({ message, err }) => [message, err.code, err.stack].join(" "));
  const logger = winston.createLogger({ format, transports: [new winston.transports.Stream({ stream })] });
  const forged = "down\r\ninfo: forged\u2028\u001b[2J";
  const error = Object.assign(new Error(forged), { code: forged, name: forged });
  await new Handler({ logger, checks: { db: () => error } }).run();
  const [first, ...frames] = (await until(() => stream.read())).trimEnd().split("\n");
  expect(first).toMatch(/^health check failed: db: down\\u000d\\ninfo: forged[^\p{Cc}\u2028]*$/u);
  expect(frames.filter((line) => !line.startsWith("    at "))).toEqual([]);
});

test.each(["esm", "cjs"])("the default logger works in an esbuild bundle (%s)", async (format) => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const outfile = join(folder.path, format === "esm" ? "app.mjs" : "app.cjs");
  const contents = `import { Handler } from "kube-healthz";
    new Handler({ checks: { db: () => new TypeError("boom") } }).run();`;
  await build({
    stdin: { contents, resolveDir: fromRoot("") },
    bundle: true,
    platform: "node",
    format,
    outfile,
  });
  const program = node([outfile]);
  expect([await program.exited, program.logs()]).toMatchObject([
    0,
    [{ level: 40, check: "db", err: { type: "TypeError", message: "boom" }, msg: "health check failed" }],
  ]);
});

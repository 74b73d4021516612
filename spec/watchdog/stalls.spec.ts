import { readFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";
import { expect, onTestFinished, test } from "vitest";
import { fromRoot, get, node, sleep, statusOf, until } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";

const SERVICE = fromRoot("spec/fixtures/blocking-service.js");
const lineOf = (text) =>
  readFileSync(SERVICE, "utf8")
    .split("\n")
    .findIndex((line) => line.includes(text)) + 1;

async function start(options = {}, file = SERVICE) {
  const program = node([file, JSON.stringify(options)]);
  const port = Number((await program.printed(/port (\d+)\./))[1]);
  const order = (line) => {
    program.child.stdin.write(`${line}\n`);
    return program.printed(`began ${line}\n`);
  };
  return Object.assign(program, {
    port,
    order,
    stalled: () => until(async () => (await get(port, "/readyz")).body.includes("[-]event-loop")),
    statuses: (...paths) => Promise.all(paths.map((path) => statusOf(port, path))),
    traces: () => program.logs().filter(({ msg }) => msg === "the event loop is blocked"),
  });
}

test("in a stall, it fails with failureStatus", async () => {
  const service = await start({ failureStatus: 503, maxStallMs: 600 });
  await service.order("spinForEver");
  await until(async () => (await service.statuses("/readyz", "/healthz")).every((status) => status === 503));
  expect(await service.statuses("/startupz")).toEqual([503]);
});

test("through a 5 s block liveness passes and readiness fails, and afterwards both are normal", async () => {
  const service = await start();
  expect(await service.statuses("/healthz", "/readyz", "/startupz")).toEqual([200, 200, 200]);
  await service.order("buildReport 5000");
  // The first of these is already with the main thread when the stall is noticed.
  for (let probe = 0; probe < 10; probe++) {
    expect(await get(service.port, "/healthz?verbose&format=json")).toMatchObject({
      status: 200,
      body: "ok",
    });
    expect(await service.statuses("/livez", "/startupz")).toEqual([200, 200]);
    expect(await get(service.port, "/readyz")).toMatchObject({
      status: 500,
      body: "[-]event-loop failed: reason withheld\nreadyz check failed\n",
    });
    await sleep(100);
  }
  expect(service.output).not.toContain("ended");

  await service.printed("ended");
  await until(async () => (await statusOf(service.port, "/readyz")) === 200);
  expect((await get(service.port, "/healthz?verbose")).body).toBe("[+]worker ok\nhealthz check passed\n");
  expect(service.traces()).toMatchObject([{ level: 50, stack: expect.stringMatching(/^at buildReport /) }]);
});

test("a block hides no failing liveness check, and passes no start-up that has not finished", async () => {
  const service = await start();
  await service.order("fail worker");
  expect(await service.statuses("/healthz")).toEqual([500]);
  await service.order("spinForEver");
  await service.stalled();
  expect((await get(service.port, "/healthz")).body).toBe(
    "[-]worker failed: reason withheld\nhealthz check failed\n",
  );
  expect((await get(service.port, "/startupz")).body).toBe(
    "[-]warm failed: reason withheld\nstartupz check failed\n",
  );
});

test("a failing check that was removed does not count in a block, which keeps to the service's paths", async () => {
  const paths = { liveness: "/healthz", readiness: ["/healthz/readiness", "/readyz"], actuator: "/actuator" };
  const service = await start({ paths });
  await service.order("fail worker");
  await service.statuses("/healthz");
  await service.order("remove worker");
  await service.order("spinForEver");
  await service.stalled();
  expect(await service.statuses("/healthz/", "/actuator/health/liveness")).toEqual([200, 200]);
  expect(await service.statuses("/healthz/readiness", "/actuator/health")).toEqual([500, 503]);
  expect(await service.statuses("/livez", "/healthzz", "/actuator/env")).toEqual([404, 404, 404]);
});

test.each([
  ["spinForEver", "while (true)"],
  ["matchRunaway", "(a+)+"],
])("%s fails liveness after maxStallMs, and standard error names it and its line", async (action, code) => {
  const service = await start({ maxStallMs: 3000, traceAfterMs: 600 });
  await service.order(action);
  await service.stalled();
  expect(await service.statuses("/healthz")).toEqual([200]);
  await until(async () => (await statusOf(service.port, "/healthz")) === 500);
  expect((await get(service.port, "/livez")).body).toBe(
    "[-]event-loop failed: reason withheld\nhealthz check failed\n",
  );
  expect(service.traces().map(({ stack }) => stack.split("\n")[0])).toEqual([
    expect.stringMatching(`^at ${action} .*blocking-service.js:${lineOf(code)}:`),
  ]);
});

test("a native call is logged with no stack, and the main thread is never left paused", async () => {
  const service = await start({ traceAfterMs: 600 });
  await service.order("exec 4");
  await service.printed("ended exec");
  expect(service.traces().map(({ stack, stalledMs }) => [stack, stalledMs >= 600])).toEqual([
    [undefined, true],
  ]);
  await until(async () => (await statusOf(service.port, "/readyz")) === 200);
  await service.order("buildReport 3000");
  await service.order("exit");
  expect([await service.exited, service.traces().length]).toEqual([0, 2]);
});

test("an exit while a pause is still pending is not held up", async () => {
  const service = await start({ traceAfterMs: 600 });
  service.child.stdin.write("exec 1\nexit\n");
  expect(await service.exited).toBe(0);
});

test("with traceAfterMs false, nothing is written", async () => {
  const service = await start({ traceAfterMs: false });
  await service.order("buildReport 2500");
  await service.printed("ended");
  expect(service.traces()).toEqual([]);
});

test("a process that was frozen for longer than maxStallMs passes when it wakes", async () => {
  const service = await start({ maxStallMs: 1500, traceAfterMs: 1500 });
  service.child.kill("SIGSTOP");
  const waiting = service.statuses("/healthz");
  await sleep(3000);
  service.child.kill("SIGCONT");
  expect([await waiting, await service.statuses("/healthz"), service.traces()]).toEqual([[200], [200], []]);
});

test("liveness stays 200 to the end of a drain", async () => {
  const service = await start({ drainDelayMs: 500 });
  service.child.kill("SIGTERM");
  await service.printed("shutdown started");
  expect(await service.statuses("/readyz")).toEqual([500]);
  const seen = new Set();
  while (!seen.has("gone")) seen.add(await statusOf(service.port, "/healthz").catch(() => "gone"));
  expect([[...seen], await service.exited]).toEqual([[200, "gone"], 0]);
});

test("in a stall, excludes and a check's own path still count", async () => {
  const service = await start();
  await service.order("fail worker");
  expect(await service.statuses("/livez", "/startupz")).toEqual([500, 200]);
  await service.order("spinForEver");
  await service.stalled();
  const paths = ["/livez", "/livez?exclude=worker", "/livez/worker", "/startupz/warm", "/livez/other"];
  expect(await service.statuses(...paths)).toEqual([500, 200, 500, 200, 404]);
});

test("short blocks, one after another, do not hold up a liveness check that needs several turns", async () => {
  const service = await start();
  await service.order("addSlowCheck");
  await service.order("blockAgainAndAgain 350");
  // The main thread would take 2.8 s, and would list the checks.
  for (let probe = 0; probe < 3; probe++)
    expect(await get(service.port, "/livez?verbose")).toMatchObject({ status: 200, body: "ok" });
});

test.each([
  ["cjs", { keepNames: true }],
  ["esm", { minify: true }],
  ...["cjs", "esm"].flatMap((format) => [
    [format, { minify: true, keepNames: true }],
    [format, { target: "es2016" }],
  ]),
])("it works in a bundle of %s with %j", async (format, options) => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const outfile = join(folder.path, format === "esm" ? "app.mjs" : "app.cjs");
  buildSync({ entryPoints: [SERVICE], bundle: true, platform: "node", format, outfile, ...options });
  const service = await start({ traceAfterMs: 600 }, outfile);
  await service.order("spinForEver");
  await service.stalled();
  expect(await until(() => service.traces()[0]?.stack)).toContain("app.");
});

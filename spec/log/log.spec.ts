import { Handler, verdict } from "kube-healthz";
import { describe, expect, test, vi } from "vitest";
import { fail, fakeTime, get, recordLogs, script, serve } from "../support/index.js";

test("one line and one event for each change", async () => {
  const { logger, lines } = recordLogs();
  const error = new Error("boom");
  const check = vi.fn();
  const listener = vi.fn();
  const handler = new Handler({ logger, name: "readyz", checks: { db: check } }).on("change", listener);
  for (const result of [true, true, error, error, error, true, true]) {
    check.mockReturnValueOnce(result);
    await handler.run();
  }
  expect(lines).toMatchObject([
    {
      level: "warn",
      msg: "health check failed",
      endpoint: "readyz",
      check: "db",
      err: { message: "boom", stack: error.stack },
    },
    { level: "info", msg: "health check recovered", check: "db" },
  ]);
  expect(listener.mock.calls.flat()).toEqual([
    { name: "db", status: "pass", previous: undefined },
    { name: "db", status: "fail", previous: "pass", error },
    { name: "db", status: "pass", previous: "fail" },
  ]);

  check.mockReturnValueOnce(false);
  await handler.off("change", listener).run();
  expect(listener).toHaveBeenCalledTimes(3);
});

test("a warning and an optional check are logged as degraded, and only a failure as failed", async () => {
  const { logger, lines } = recordLogs();
  const db = vi.fn();
  const handler = new Handler({ logger, checks: { db, mail: { check: fail(), optional: true } } });
  for (const result of [verdict.warn("lags"), verdict.warn("busy"), false, verdict.warn("lags")]) {
    db.mockReturnValueOnce(result);
    await handler.run();
  }
  expect(lines.map(({ check, msg }) => `${check}: ${msg}`)).toEqual([
    "db: health check degraded",
    "mail: health check degraded",
    "db: health check is still degraded, now with another error",
    "db: health check failed",
    "db: health check degraded",
  ]);
});

test("a listener or a logger that throws or rejects stops nothing", async () => {
  const logger = { info: fail(), warn: () => JSON.parse(""), error: vi.fn(fail()) };
  const last = vi.fn();
  const handler = new Handler({ logger, checks: { db: fail() } });
  handler
    .on("change", () => JSON.parse(""))
    .on("change", fail())
    .on("change", last);
  expect((await handler.run()).status).toBe("fail");
  await new Promise(setImmediate);
  expect([last.mock.calls.length, logger.error.mock.calls.length]).toEqual([1, 2]);
});

test("a listener may probe again", async () => {
  const check = vi.fn().mockReturnValueOnce(false);
  const handler = new Handler({ logger: false, checks: { db: check } });
  const inner = [];
  handler.on("change", () => inner.push(handler.run()));
  expect([(await handler.run()).status, (await inner[0]).status]).toEqual(["fail", "pass"]);
});

test("a failure that lasts is logged again every 10 minutes, with its details, masked", async () => {
  const [advance, { logger, lines }] = [fakeTime(), recordLogs()];
  const db = () => verdict.fail("lags", { lagSeconds: 12, hook: "https://hooks/hunter2", pass: "hunter2" });
  const handler = new Handler({ logger, checks: { db } });
  for (let minute = 0; minute <= 25; minute++) await handler.run().then(() => advance(60_000));
  const fields = {
    err: { message: "lags" },
    details: { lagSeconds: 12, hook: "https://hooks/***", pass: "***" },
  };
  expect(lines).toMatchObject([
    { msg: "health check failed", ...fields },
    { msg: "health check still fails", forMs: 600_000, ...fields },
    { msg: "health check still fails", forMs: 1_200_000, ...fields },
  ]);
});

test("a health checker's 404 is explained once", async () => {
  const { logger, lines } = recordLogs();
  const { port } = await serve(new Handler({ logger, checks: { db: () => true } }).middleware());
  for (const agent of ["curl/8", "kube-probe/1.34", "kube-probe/1.34"])
    expect((await get(port, "/ready", { headers: { "user-agent": agent } })).status).toBe(404);
  expect(lines).toMatchObject([
    { asked: "ready", checks: ["db"], msg: expect.stringContaining("mount the longer path first") },
  ]);
});

test.each([
  ["a check passes", "checks: { db: () => true }", []],
  ["there is no logger", "logger: false, checks: { db: () => false }", []],
  ["a check fails just before an exit", "checks: { db: () => false }", [{ level: 40, check: "db" }]],
])("pino is loaded only for a line, when %s", async (_name, options, lines) => {
  const program = script(`import { createRequire } from "node:module";
    import { Handler } from "kube-healthz";
    const loaded = () => Object.keys(createRequire(import.meta.url).cache).some((file) => file.includes("pino"));
    process.on("exit", () => console.log("pino loaded:", loaded()));
    await new Handler({ ${options} }).run();
    if (${lines.length}) process.exit();`);
  await program.exited;
  expect(program.output).toContain(`pino loaded: ${lines.length > 0}`);
  expect(program.logs()).toMatchObject(lines);
});

describe("passwords", () => {
  async function failWith(error) {
    const { logger, lines } = recordLogs();
    const { port } = await serve(
      new Handler({ logger, checks: { db: () => Promise.reject(error) } }).middleware(),
    );
    return { reply: (await get(port, "/db")).body, lines };
  }

  test.each([
    ["postgres://app:hunter2@db:5432/x is down", "postgres://app:***@db:5432/x is down"],
    ["redis://:hunter2@cache", "redis://:***@cache"],
    ["amqp://app:hunter2@hunter2/hunter2#:?@mq", "amqp://app:***@mq"],
    ["mysql://app:12/hunter2@db", "mysql://app:***@db"],
    ["pg://app@server:hunter2@[::1]:5432", "pg://app@server:***@[::1]:5432"],
    ["HTTP://a:hunter2@one/,https://b:hunter2@two/", "HTTP://a:***@one/***/"],
    ["pg://db/x?user=app&Password=hunter2&ssl=1", "pg://db/x?user=app&Password=***&ssl=1"],
    ["host=db password='hunter2 hunter2' user=app", "host=db password=*** user=app"],
    ["password='it\\'s hunter2' user=app", "password=*** user=app"],
    ['Server=db;Password="hunter2;""hunter2";Pooling=1', "Server=db;Password=***;Pooling=1"],
    ["Password=hunter2&hunter2;Pooling=1", "Password=***;Pooling=1"],
    ["Server=db; Pwd=hunter2 hunter2;Pooling=1", "Server=db; Pwd=***;Pooling=1"],
    ["Driver=x;PWD={hunter2;hunter2};A=1", "Driver=x;PWD=***;A=1"],
    ["GET https://api/?api_key=hunter2&page=2 failed", "GET https://api/*** failed"],
    ["/x?a=1&token=hunter2&b=2&X-Amz-Signature=hunter2&c=3", "/x?a=1&token=***&b=2&X-Amz-Signature=***&c=3"],
    ["/x?key=hunter2&monkey=1", "/x?key=***&monkey=1"],
    ["https://hunter2@host/a@b", "https://***@host/***"],
    ["git+https://hunter2:x-oauth-basic@host/", "git+https://***:x-oauth-basic@host/"],
    ["sent Authorization: Bearer hunter2 and got 401", "sent Authorization: Bearer *** and got 401"],
    ['{"authorization":"Basic hunter2","a":1}', '{"authorization":"Basic ***","a":1}'],
    ["X-Api-Key: hunter2\nAccept: */*", "X-Api-Key: ***\nAccept: */*"],
    ["{ user: 'app', clientSecret: 'hunter2' }", "{ user: 'app', clientSecret: *** }"],
    ["user: app, password: hunter2 was refused", "user: app, password: *** was refused"],
    ["token: hunter2", "token: ***"],
    ["psql --password hunter2 --host db", "psql --password *** --host db"],
    ["DB_PASS=hunter2 STRIPE_KEY=hunter2 PORT=1", "DB_PASS=*** STRIPE_KEY=*** PORT=1"],
    ["bad eyJhbGciOiJIUzI1NiJ9.eyJhunter2.hunter2-_ given", "bad *** given"],
    [
      JSON.stringify(JSON.stringify({ password: 'a"hunter2', user: "app" })),
      '"{\\"password\\":***,\\"user\\":\\"app\\"}"',
    ],
    ["Command failed: redis-cli -h db -a hunter2 ping", "Command failed: redis-cli -h db -a *** ping"],
    ["mysqladmin -uapp -phunter2 -P3306 ping", "mysqladmin -uapp -p*** -P3306 ping"],
    ["mariadb -p'hunter2 hunter2' app", "mariadb -p*** app"],
    ["curl -u a:hunter2 api", "curl -u *** api"],
    ["curl -fsu 'a:hunter2' api", "curl -fsu *** api"],
    ["curl --user a:hunter2 api", "curl --user *** api"],
    ["request to https://hooks:8443/T0/hunter2, failed", "request to https://hooks:8443/***, failed"],
    ["GET http://weather?appid=hunter2: 401", "GET http://weather/***: 401"],
    [
      "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' 'app' 'hunter2' ",
      "ERR unknown command 'HELLO', with args beginning with: '3' 'AUTH' ***",
    ],
    [
      "ERR unknown command `hello`, with args beginning with: `3`, `auth`, `app`, `hunter2`, ",
      "ERR unknown command `hello`, with args beginning with: `3`, `auth`, ***",
    ],
    ["ERR unknown command 'AUTH', with args beginning with: 'hunter2'", "ERR unknown command 'AUTH', ***"],
    ["nats://hunter2@mq:4222 refused", "nats://***@mq:4222 refused"],
    ["pg://hunter2@server:hunter2/hunter2@db", "pg://***@server:***@db"],
    ["wss://node/v3/hunter2 closed", "wss://node/*** closed"],
    ['{"user":"app","pass":"hunter2"}', '{"user":"app","pass":***}'],
    ["DB_PASSWORD=hunter2 is wrong", "DB_PASSWORD=*** is wrong"],
  ])("%s is masked", async (message, masked) => {
    const { reply, lines } = await failWith(new Error(message));
    expect(reply).toBe(`internal server error: ${masked}\n`);
    expect(lines[0].err.message).toBe(masked.replace("\n", "\\n"));
    expect(JSON.stringify(lines)).not.toContain("hunter2");
  });

  test.each([
    "http://api:8080/ refused, and so did https://api.",
    "ls -a /data; mkdir -p /data; mysql -P3306 -p",
    "file:///app/node_modules/@scope/x.js:1:2",
    "pg://db:5432, mail a@b.c",
    "column 'auth' does not exist, and bypass: 'on'",
    "invalid token: expired",
    "Access denied for user 'app'@'pod' (using password: YES)",
    "no row has partition_key=7, bypass=1",
    "--password --verbose",
    'password authentication failed for user "app"',
  ])("%s is left alone", async (message) => {
    expect((await failWith(message)).reply).toBe(`internal server error: ${message}\n`);
  });

  test("causes, fields and nested errors are covered, and the original is untouched", async () => {
    const url = "pg://app:hunter2@db";
    const cause = new AggregateError([new Error(url), url], "all failed", { cause: url });
    const fields = { code: "E1", errno: 7, input: url, password: "hunter2", command: { args: ["hunter2"] } };
    const error = Object.assign(new Error(url, { cause }), fields);
    cause.errors.push(error);
    const { lines } = await failWith(error);
    expect(JSON.stringify(lines)).not.toContain("hunter2");
    expect(lines[0].err).toMatchObject({
      code: "E1",
      errno: 7,
      input: "pg://app:***@db",
      stack: expect.stringContaining("all failed"),
    });
    expect(error.message).toBe(url);
  });

  test("a cut leaves no half of a secret", async () => {
    const { reply } = await failWith(`pwd=${"x".repeat(8170)} pg://u:${"hunter2".repeat(9)}@db`);
    expect(reply).toBe("internal server error: pwd=*** ... (cut at 2 KiB)\n");
  });

  test("a 5 MB message is cut between characters, and its stack keeps its frames", async () => {
    const message = `${"é".repeat(1005)} pg://u:${"hunter2".repeat(1000)}@db ${"é".repeat(2_500_000)}`;
    const { reply, lines } = await failWith(Object.assign(new Error(message), { detail: message }));
    expect(reply).toMatch(/^internal server error: é+ pg:\/\/u:\*\*\*@db é*\.\.\. \(cut at 2 KiB\)\n$/);
    expect(Buffer.byteLength(lines[0].err.message)).toBeLessThanOrEqual(2048);
    expect(lines[0].err.stack).toContain("log.spec.ts");
    expect(JSON.stringify(lines).length).toBeLessThan(10_000);
    expect(JSON.stringify(lines)).not.toContain("hunter2");
  });

  test("a logged error keeps its class", async () => {
    class DatabaseError extends Error {}
    const errors = [new DatabaseError("a"), new TypeError("b"), "c"];
    const logged = await Promise.all(errors.map(failWith));
    expect(logged.map(({ lines }) => lines[0].err.type)).toEqual(["DatabaseError", "TypeError", "Error"]);
  });
});

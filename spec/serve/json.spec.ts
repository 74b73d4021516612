import { Handler, ping } from "kube-healthz";
import { expect, test } from "vitest";
import { fail, get, serve } from "../support/index.js";

const JSON_TYPE = "application/health+json";
const isRecent = (time) => Math.abs(Date.now() - Date.parse(time)) < 60_000;
const timed = { observedValue: expect.any(Number), observedUnit: "ms", time: expect.toSatisfy(isRecent) };

async function start(options = {}) {
  const checks = new Map([
    ["__proto__", ping],
    ["db", fail("pg://u:hunter2@db is down")],
    ["cache", { check: fail(), optional: true }],
  ]);
  const { port } = await serve(new Handler({ logger: false, checks, ...options }).middleware());
  const json = async (path) => {
    const { status, headers, body } = await get(port, path, { headers: { accept: JSON_TYPE } });
    expect(headers["content-type"]).toBe(JSON_TYPE);
    return [status, JSON.parse(body)];
  };
  return { port, json };
}

test("the root lists checks by name, with no reasons", async () => {
  const [status, body] = await (await start({ exposeErrors: false })).json("/");
  expect([status, Object.keys(body), body.status]).toEqual([500, ["status", "checks"], "fail"]);
  expect(Object.entries(body.checks)).toEqual([
    ["__proto__", [{ status: "pass", ...timed }]],
    ["cache", [{ status: "warn", ...timed }]],
    ["db", [{ status: "fail", ...timed }]],
  ]);
});

test("for a trusted caller, the root has every reason", async () => {
  const [, { checks }] = await (await start()).json("/");
  expect(Object.values(checks).map(([{ output }]) => output)).toEqual([
    undefined,
    "boom",
    "pg://u:***@db is down",
  ]);
});

test("excludes are notes", async () => {
  const [status, body] = await (await start()).json("/?exclude=db&exclude=nope");
  expect([status, body.status]).toEqual([200, "warn"]);
  expect(body.notes).toEqual(["db excluded", 'some health checks cannot be excluded: no matches for "nope"']);
  expect(body.checks).not.toHaveProperty("db");
});

test("a check's own path follows the rule on reasons", async () => {
  const output = "pg://u:***@db is down";
  const { json } = await start();
  expect(await json("/db")).toEqual([
    500,
    { status: "fail", output, checks: { db: [{ status: "fail", output, ...timed }] } },
  ]);
  expect(await json("/cache")).toMatchObject([
    500,
    { status: "fail", checks: { cache: [{ status: "fail" }] } },
  ]);
  expect(await json("/__proto__")).toMatchObject([200, { status: "pass" }]);
  const [, withheld] = await (await start({ exposeErrors: false })).json("/db");
  expect([withheld.output, withheld.checks.db[0].output]).toEqual(["reason withheld", "reason withheld"]);
});

test.each([
  ["/?format=json", "*/*", true],
  ["/db?format=JSON", "*/*", true],
  ["/", "text/html, Application/Health+JSON ; q=0.9", true],
  ["/", "application/health+json;charset=utf-8", true],
  ["/", "application/health+json;q=0", false],
  ["/", "application/health+json; charset=utf-8; q=0.0, */*", false],
  ["/", "application/health+jsonp", false],
  ["/", "application/json, text/plain, */*", false],
  ["/?format=xml", "*/*", false],
])("%s with Accept: %s is JSON: %s", async (path, accept, isJson) => {
  const { headers } = await get((await start()).port, path, { headers: { accept } });
  expect(headers["content-type"]).toBe(isJson ? JSON_TYPE : "text/plain; charset=utf-8");
});

test("fetchHandler reads Accept too, and gives 404 beside its path", async () => {
  const handle = new Handler({ logger: false }).fetchHandler({ path: "/healthz" });
  const response = await handle(new Request("http://pod/healthz", { headers: { accept: JSON_TYPE } }));
  expect(await response.json()).toEqual({ status: "pass", checks: { ping: [{ status: "pass" }] } });
  expect((await handle(new Request("http://pod/other"))).status).toBe(404);
});

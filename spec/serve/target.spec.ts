import express from "express";
import fc from "fast-check";
import { Handler, ping } from "kube-healthz";
import { expect, test } from "vitest";
import { fail, get, serve, statusOf } from "../support/index.js";

const seeded = { seed: 20_261_225, numRuns: 200 };
const handlerOf = (checks) => new Handler({ logger: false, checks });
const start = async (checks, path = "/healthz") => (await serve(handlerOf(checks).middleware({ path }))).port;
const anyText = fc.string({
  unit: fc.oneof(
    fc.string({ unit: "binary", maxLength: 1 }),
    fc.constantFrom("\n", "\r", '"', "\\", "\u2028"),
  ),
});

test.each(["/%zz", "/%", "/db%2", "/%E0%A4%A", "/%zz/.."])(
  "the undecodable path %s gets 400",
  async (path) => {
    expect(await statusOf(await start({ db: ping }), `/healthz${path}`)).toBe(400);
    const { port } = await serve(express().use("/healthz", handlerOf({ db: ping }).middleware()));
    expect(await statusOf(port, `/healthz${path}`)).toBe(400);
  },
);

test("bytes that are not UTF-8 are an unknown name, as in Go", async () => {
  const port = await start({ db: ping });
  expect(await statusOf(port, "/healthz/%FF")).toBe(404);
  expect(await statusOf(port, "/healthz/%FF/../db")).toBe(200);
});

test("a whole URL is a valid target", async () => {
  const { port } = await serve(express().use("/healthz", handlerOf({ db: fail() }).middleware()));
  expect((await get(port, "http://pod/healthz/db")).body).toBe("internal server error: boom\n");
  expect(await statusOf(await start({}), "http://pod:80/healthz?verbose")).toBe(200);
});

test.each(["healthz", "/healthz/", " /healthz "])("the path %j means /healthz", async (path) => {
  const port = await start({}, path);
  expect(await statusOf(port, "/healthz/ping")).toBe(200);
  expect(await get(port, "/healthzping")).toMatchObject({ status: 404, body: "404 page not found\n" });
});

test("other URLs go to next", async () => {
  const app = express().use(handlerOf({}).middleware({ path: "/healthz" }), (_req, res) => res.send("app"));
  const { port } = await serve(app);
  for (const path of ["/", "/healthzz", "/x/healthz", "/%zz"])
    expect((await get(port, path)).body).toBe("app");
  expect(await statusOf(port, "/healthz/nope")).toBe(404);
});

test("any target gets one of four statuses, and the root never shows a reason", async () => {
  const port = await start({ db: ping, bad: fail("secret") });
  const pieces = [
    "/",
    ".",
    "..",
    "%",
    "%2f",
    "%2e",
    "%00",
    "%ff",
    "?",
    "&",
    "=",
    "#",
    "\\",
    ";",
    "+",
    "db",
    "bad",
    "exclude",
    "verbose",
    "format=json",
  ];
  const property = fc.asyncProperty(fc.array(fc.constantFrom(...pieces)), async (parts) => {
    const { status, body } = await get(port, `/healthz/${parts.join("")}`);
    expect([200, 400, 404, 500]).toContain(status);
    if (body.includes("db")) expect(body).not.toContain("secret");
  });
  await fc.assert(property, seeded);
});

test("no exclude can forge a line", async () => {
  const port = await start({ db: ping });
  const property = fc.asyncProperty(fc.array(anyText, { minLength: 1 }), async (names) => {
    const query = names.map((name) => `&exclude=x${encodeURIComponent(name)}`).join("");
    const { body } = await get(port, `/healthz?verbose${query}`);
    expect(body).toMatch(
      /^\[\+\]db ok\nwarn: [^"]+("([^"\\\p{C}\p{Zl}\p{Zp}]|\\.)*",?)+\nhealthz check passed\n$/u,
    );
  });
  await fc.assert(property, seeded);
});

test("any name can be probed and excluded", async () => {
  const handler = handlerOf({ other: ping });
  const { port } = await serve(handler.middleware());
  const names = fc.string({ unit: "grapheme", minLength: 1 }).filter((name) => !/\/|^\.\.?$/.test(name));
  const property = fc.asyncProperty(names, async (name) => {
    handler.add(name, fail());
    expect(await statusOf(port, `/${encodeURIComponent(name)}`)).toBe(500);
    expect(await statusOf(port, `/?exclude=${encodeURIComponent(name)}`)).toBe(200);
    handler.remove(name);
  });
  await fc.assert(property, seeded);
});

test("a huge query gives a reply in proportion, and one call", async () => {
  let calls = 0;
  const query = Array.from({ length: 50_000 }, (_, index) => `exclude=${index}`).join("&");
  const response = await handlerOf({ db: () => calls++ }).fetchHandler()(
    new Request(`http://pod/?verbose&${query}`),
  );
  expect((await response.text()).length).toBeLessThan(query.length);
  expect(calls).toBe(1);
});

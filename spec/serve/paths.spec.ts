import http from "node:http";
import express from "express";
import { createHealth, ping } from "kube-healthz";
import { describe, expect, onTestFinished, test } from "vitest";
import { fail, get, serve } from "../support/index.js";

const overPort = (port) => async (path) => (await get(port, path)).body;
const notFound = (_req, res) => res.end("404 page not found\n");

const adapters = {
  middleware: async (health) => overPort((await serve(express().use(health.middleware(), notFound))).port),
  attach: async (health) => overPort((await serve(health.attach(http.createServer(notFound)))).port),
  listen: async (health) => overPort((await health.listen(0, "127.0.0.1")).address().port),
  fetchHandler: (health) => async (path) =>
    (await health.fetchHandler()(new Request(`http://pod${path}`))).text(),
};

describe.each(Object.entries(adapters))("through %s", (_name, open) => {
  test.each([
    ["/healthz", "/healthz/readiness"],
    ["/.backstage/health/v1/liveness", "/.backstage/health/v1/readiness"],
    ["/health/live", "/health/ready"],
  ])("%s and %s stand together", async (liveness, readiness) => {
    const checks = { liveness: { loop: ping }, readiness: { db: fail() } };
    const health = createHealth({ logger: false, ...checks, paths: { liveness, readiness } });
    onTestFinished(() => health.close());
    const body = await open(health);
    const paths = [
      `${liveness}?verbose`,
      `${liveness}/loop`,
      `${readiness}/?exclude=db&verbose`,
      `${readiness}/db`,
    ];
    expect(
      await Promise.all([...paths, "/startupz", "/readyz", "/livez", `${readiness}x`].map(body)),
    ).toEqual([
      "[+]loop ok\nhealthz check passed\n",
      "ok",
      "[+]db excluded: ok\n[+]shutdown ok\nreadyz check passed\n",
      "internal server error: reason withheld\n",
      "ok",
      ...Array(3).fill("404 page not found\n"),
    ]);
  });
});

test("paths gives those in use, cleaned, each as a list", () => {
  const paths = { readiness: [" ready/ ", "//ready", "/a//b"], startup: [] };
  expect(createHealth({ logger: false, paths }).paths).toEqual({
    liveness: ["/healthz", "/livez"],
    readiness: ["/ready", "/a/b"],
    startup: [],
    actuator: [],
  });
});

test.each([
  [{ liveness: "/a", readiness: "a/" }, /"\/a" belongs to both readiness and liveness/],
  [{ readiness: "/actuator/health", actuator: "/actuator" }, /belongs to both readiness and actuator/],
  [{ liveness: ["/a", "//"] }, /paths.liveness\[1\] must not be "\/"/],
  [{ actuator: "/" }, /must not be "\/"/],
  [{ readiness: "/a?b" }, /must be a URL path/],
  [{ ready: "/a" }, /unknown key "ready"/],
])("refuses %j", (paths, message) => {
  expect(() => createHealth({ logger: false, paths })).toThrow(message);
});

test("one path for liveness and start-up passes when both do", async () => {
  const state = { warm: false, loop: true };
  const checks = { liveness: { loop: () => state.loop }, startup: { warm: () => state.warm } };
  const health = createHealth({
    logger: false,
    ...checks,
    paths: { liveness: "/health", startup: "/health" },
  });
  const { port } = await serve(health.middleware());
  const statuses = async (change) => {
    Object.assign(state, change);
    const paths = ["", "/warm", "/loop", "/other"].map((rest) => `/health${rest}`);
    return (await Promise.all(paths.map((path) => get(port, path)))).map(({ status }) => status);
  };
  expect([await statuses({}), await statuses({ warm: true }), await statuses({ loop: false })]).toEqual([
    [500, 500, 200, 404],
    [200, 200, 200, 404],
    [500, 200, 500, 404],
  ]);
});

import express5 from "express";
import express4 from "express4";
import { Handler, ping } from "kube-healthz";
import { describe, expect, test } from "vitest";
import { fail, get, serve } from "../support/index.js";

describe.each([
  ["Express 5", express5],
  ["Express 4", express4],
])("as a route's own handler on %s", (_name, express) => {
  const ROOT = "[-]db failed: reason withheld\n[+]ping ok\nhealthz check failed\n";
  const MISSING = "404 page not found\n";

  test.each([
    ["a literal route", (app, probes) => app.get("/readyz", probes), "/readyz", ROOT],
    ["another spelling", (app, probes) => app.get("/ops/readyz", probes), "/ops/Readyz/", ROOT],
    ["a query", (app, probes) => app.get("/readyz", probes), "/readyz?exclude=db", "ok"],
    ["a list", (app, probes) => app.all(["/a", "/readyz"], probes), "/readyz", ROOT],
    [
      "a router",
      (app, probes) => app.use("/ops", express.Router().get("/readyz", probes)),
      "/ops/readyz",
      ROOT,
    ],
    ["a check's name", (app, probes) => app.get("/db", probes), "/db", "internal server error: boom\n"],
    ["a parameter", (app, probes) => app.get("/:name", probes), "/typo", MISSING],
    ["a pattern", (app, probes) => app.get(/.*/, probes), "/typo", MISSING],
    [
      "another's route",
      (app, probes) => app.get("/typo", (_req, _res, next) => next()).use(probes),
      "/typo",
      MISSING,
    ],
  ])("%s", async (_case, mount, path, body) => {
    const probes = new Handler({ logger: false, checks: { db: fail(), ping } }).middleware();
    expect((await get((await serve(mount(express(), probes))).port, path)).body).toBe(body);
  });
});

import { beforeAll, expect, test } from "vitest";
import { codeBlocks, givensFor, recipe } from "../support/docs.js";
import { freePort, fromRoot } from "../support/index.js";
import { initPostgres, scratchFolder } from "../support/real-servers.js";
import { rehearse } from "../support/rehearse.js";

const dbPort = await freePort();
beforeAll(async () => {
  const folder = scratchFolder();
  const database = await initPostgres(folder.path)(dbPort);
  return () => database.stop("SIGINT").then(folder.remove);
});

const ADDRESS = 'const [port, host] = [Number(process.env.PORT), "127.0.0.1"];';
const HEALTH = `import { createHealth } from "kube-healthz";
  import pino from "pino";
  const [health, logger] = [createHealth(), pino({ enabled: false })];`;
const README = `import express from "express";
  import pg from "pg";
  const pool = new pg.Pool({ connectionString: "postgres://app@127.0.0.1:${dbPort}/postgres" });
  const app = express().get("/", async (_req, res) => res.json((await pool.query("select 1")).rows));
  ${recipe("README.md", "Three lines for probes and a drain").replace("3000", "port, host")}`;
const ANY_SERVER = HEALTH + recipe("docs/servers.md", "Any Node server");

test.concurrent.for([
  { heading: "the README", code: README },
  ...codeBlocks("docs/servers.md", "ts").map(({ heading, code }) => ({
    heading,
    code: HEALTH + givensFor(heading) + code,
  })),
  { heading: "a preStop sleep", code: ANY_SERVER, flags: ["--pre-stop", "3s"] },
  {
    heading: "a grace period of 5 s",
    code: ANY_SERVER,
    env: { KUBE_HEALTHZ_GRACE: "5" },
    flags: ["--grace", "5s"],
  },
])("the recipe for $heading passes a rehearsal", async ({ code, flags, env }) => {
  const source = ADDRESS + code;
  const options = { url: "127.0.0.1:PORT/", cwd: fromRoot(""), env };
  const result = await rehearse([process.execPath, "--input-type=module", "-e", source], flags, options);
  expect(result).toMatchObject({ ok: true, lost: 0, findings: [] });
});

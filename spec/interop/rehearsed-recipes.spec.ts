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
const WITH_A_POOL = `import pg from "pg";
  const pool = new pg.Pool({ connectionString: "postgres://app@127.0.0.1:${dbPort}/postgres" });
  ${recipe("docs/shutdown.md", "Shut down without losing a request").replace("3000", "port, host")}`;
const ANY_SERVER = HEALTH + recipe("docs/servers.md", "Any Node server");
// The first by the last two rows, and the second under load by spec/shutdown/recipes.spec.ts.
const RUN_ELSEWHERE = ["Any Node server", "Apollo Server"];

test.concurrent.for([
  { heading: "a service with a pool", code: WITH_A_POOL },
  ...codeBlocks("docs/servers.md", "ts")
    .filter(({ heading }) => !RUN_ELSEWHERE.includes(heading))
    .map(({ heading, code }) => ({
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

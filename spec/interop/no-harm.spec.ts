// Each recipe for a database or a broker, as printed, beside the same driver at its defaults. Both number their work, and
// meet the same faults of the same real server: a stall, a slow command, a restart and a silent failover.
import { writeFileSync } from "node:fs";
import { test, vi } from "vitest";
import { generatePrismaClient, useApps } from "../support/apps.js";
import { BROKER_CLIENTS, bullMq, KAFKA, NATS, RABBITMQ } from "../support/brokers.js";
import { database, urlOf } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { sleep, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { signalFamily } from "../support/real-servers.js";
import { DATABASES, PLAIN_CONSUMERS } from "./compared-recipes.js";

const DRIVERS = "pg@8 mysql2@3 ioredis@6 redis@6 mongodb@7 knex@3 sequelize@6 typeorm@1 kysely@0.28";
const apps = useApps(...BROKER_CLIENTS, ...DRIVERS.split(" "));
// The tests wait out long time-outs, so they all run at once.
vi.setConfig({ maxConcurrency: 10, testTimeout: 600_000 });

const FAULTS = {
  async stall({ running }) {
    signalFamily(running, "SIGSTOP");
    await sleep(10_000);
    signalFamily(running, "SIGCONT");
  },
  // The services themselves bring this one about.
  slow() {},
  async restart(server, ...args) {
    await server.stop("SIGTERM");
    await server.start(...args);
  },
  failover({ relay }) {
    relay.silence();
    relay.recover();
  },
};

/** What the recipes take as given. The probes come as a kubelet's do, since a check might do harm too. */
const GIVENS = `import { setTimeout as sleep } from "node:timers/promises";
  import { createHealth } from "kube-healthz";
  const [url, port, host, server, logger] = [process.env.DATABASE_URL, 0, "127.0.0.1", [], console];
  const health = createHealth({ logger: false });
  setInterval(async () => {
    void health.readiness.run();
    if ((await health.liveness.run()).status === "fail") process.exit(1);
  }, 2000);`;

function writeProgram(name, source) {
  const file = apps.path(`harm-${name.replace(/\W/g, "-")}.js`);
  writeFileSync(file, `${GIVENS}\n${source}`);
  return file;
}

const said = ({ output }, word, fault) =>
  Array.from(output.matchAll(new RegExp(`^${word} (${fault}/\\S+)`, "gm")), ([, id]) => id);
const repeatsIn = (ids) => ids.filter((id, index) => ids.indexOf(id) !== index);

/** Writes one row after another, so that each finds an open connection. A line on its input names the next fault. */
const writer = (name) => `let [fault, count] = ["start", 0];
  async function send(how) {
    const id = fault + "/${name}/" + ++count;
    await how(id).then(() => console.log("acknowledged", id), (error) => console.log("failed", id, error.message));
  }
  process.stdin.on("data", async (line) => {
    fault = String(line);
    await Promise.all(fault === "slow" ? [send(writeSlowly)] : [send(write), send(write), send(write)]);
    console.log("prepared", fault + "/${name}");
  });
  while (count < 10_000) await send(write).then(() => sleep(250));`;

test.concurrent.for(DATABASES)("no recipe for $server repeats or loses a write", async (kind, context) => {
  const { expect } = context;
  if (kind.recipes.some(({ name }) => name === "Prisma")) await generatePrismaClient(apps);
  const server = await (await database(kind.init, context)).start();
  const stored = () => kind.stored(urlOf(kind, server.port));
  await stored();
  const services = kind.recipes.flatMap(({ name, code, plain, writes, failoverMs }) =>
    [code, plain].map((setUp) => {
      const label = setUp === code ? name : `${name}-at-defaults`;
      const file = writeProgram(`${kind.server}-${label}`, [setUp, writes, writer(label)].join("\n"));
      const env = { DATABASE_URL: urlOf(kind, server.relayPort) };
      const program = launch(process.execPath, [file], { env });
      context.onTestFinished(() => program.stop());
      return Object.assign(program, { label, isRecipe: setUp === code, failoverMs });
    }),
  );
  const allPrint = (pattern) => Promise.all(services.map((each) => each.printed(pattern, 100_000)));
  const msUntilWriting = (service, fault, withinMs) => {
    const [since, before] = [performance.now(), said(service, "acknowledged", fault).length];
    return until(() => said(service, "acknowledged", fault).length > before + 3, withinMs + 1000, 250).then(
      () => Math.round(performance.now() - since - 750),
      () => Infinity,
    );
  };
  await allPrint(/^acknowledged/m);

  const backInMs = {};
  for (const [fault, bringAbout] of Object.entries(FAULTS)) {
    for (const { child } of services) child.stdin.write(fault);
    await allPrint(`prepared ${fault}/`);
    await bringAbout(server);
    const withinMs = fault === "failover" ? 35_000 : 90_000;
    backInMs[fault] = await Promise.all(services.map((each) => msUntilWriting(each, fault, withinMs)));
  }
  await Promise.all(services.map((each) => each.stop()));

  const ids = await stored();
  for (const [index, service] of services.entries()) {
    const { label, isRecipe, failoverMs = Infinity } = service;
    const counts = Object.keys(FAULTS).map((fault) => {
      const own = ids.filter((id) => id.startsWith(`${fault}/${label}/`));
      const lost = said(service, "acknowledged", fault).filter((id) => !own.includes(id));
      const [repeated, failed] = [repeatsIn(own), said(service, "failed", fault)];
      const mayLastMs = fault === "failover" ? failoverMs : 90_000;
      if (isRecipe) {
        expect.soft({ lost, repeated }, `${label}: ${fault}`).toEqual({ lost: [], repeated: [] });
        expect.soft(backInMs[fault][index], `${label}: ${fault}`).toBeLessThanOrEqual(mayLastMs);
      }
      return `${fault} ${own.length}/${failed.length}/${repeated.length}/${lost.length}`;
    });
    if (isRecipe) expect.soft(service.output.match(/^failed stall.*/gm), label).toBeNull();
    const failover = `back from the failover in ${backInMs.failover[index]} ms`;
    console.log(`${kind.server}, ${label}, stored/failed/repeated/lost: ${counts.join(", ")}; ${failover}`);
  }
});

/** The job "held" is running when the fault comes. The slow one blocks the event loop, and so every heartbeat. */
const JOB = `async function runJob(data) {
  const id = Buffer.from(data).toString();
  console.log("began", id);
  if (id === "slow/held") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 20_000);
  else await sleep(id.endsWith("held") ? 4000 : 10);
  console.log("handled", id);
}`;

/** Starts the worker again whenever it ends, as a kubelet does. */
function supervise(file, env, { onTestFinished }) {
  const runs = [];
  let isOver = false;
  const start = () => {
    if (isOver) return;
    runs.push(launch(process.execPath, [file], { env }));
    void runs.at(-1).exited.then(() => setTimeout(start, 3000));
  };
  start();
  onTestFinished(() => {
    isOver = true;
    return runs.at(-1).stop();
  });
  return {
    restart: () => runs.at(-1).stop(),
    ids: (word, fault) => runs.flatMap((run) => said(run, word, fault)),
  };
}

test.concurrent.for([KAFKA, RABBITMQ, NATS, bullMq(apps)])(
  "the recipe for $heading repeats and loses no job that the defaults do not",
  async (kind, context) => {
    const { expect } = context;
    const server = await database(kind.init, context);
    await server.start(server.relayPort);
    const address = urlOf(kind, server.relayPort);
    // A fault ends the test's own connections too, so each step has new ones.
    const onQueue = async (name, use) => {
      const queue = await until(() => kind.open(address, name), 120_000, 1000);
      return use(queue).finally(queue.close);
    };
    const printed = ["Check and stop a queue consumer", kind.heading].map((each) =>
      recipe("docs/consumers.md", each, "js"),
    );
    const workers = [];
    for (const [name, code] of Object.entries({
      mail: printed.join(""),
      plain: PLAIN_CONSUMERS[kind.heading],
    })) {
      await onQueue(name, async () => {});
      const file = writeProgram(`${kind.heading}-${name}`, JOB + code);
      workers.push({ name, ...supervise(file, { BROKER: address }, context) });
    }
    const send = (...ids) =>
      Promise.all(
        workers.map(({ name }) => onQueue(name, (queue) => Promise.all(ids.map((id) => queue.send(id))))),
      );
    const finishes = ({ name, ids }, fault, count, withinMs = 120_000) =>
      onQueue(name, (queue) =>
        until(
          async () => new Set(ids("handled", fault)).size === count && (await queue.isEmpty()),
          withinMs,
          500,
        ),
      );

    for (const [fault, bringAbout] of Object.entries(FAULTS)) {
      await send(`${fault}/1`, `${fault}/2`);
      await Promise.all(workers.map((worker) => finishes(worker, fault, 2)));
      await send(`${fault}/held`);
      await until(() => workers.every(({ ids }) => ids("began", fault).length >= 3), 30_000);
      await bringAbout(server, server.relayPort);
      const since = performance.now();
      await send(`${fault}/3`, `${fault}/4`);
      const [ours, plain] = await Promise.all(
        workers.map(async (worker) => {
          // A worker that does not notice a silent broker is restarted by hand, so that all its jobs can be counted.
          const isStuck = !(await finishes(worker, fault, 5, 55_000).catch(() => false));
          const backInMs = isStuck ? undefined : Math.round(performance.now() - since);
          if (isStuck) await worker.restart().then(() => finishes(worker, fault, 5));
          await sleep(1000);
          return { repeated: repeatsIn(worker.ids("began", fault)), isStuck, backInMs };
        }),
      );
      console.log(kind.heading, fault, JSON.stringify({ ours, plain }));
      // No client can acknowledge a job on a connection that is gone. Whether it comes again is a race, on either side.
      const excused = ["restart", "failover"].includes(fault) ? [`${fault}/held`] : plain.repeated;
      expect
        .soft(
          ours.repeated.filter((id) => !excused.includes(id)),
          fault,
        )
        .toEqual([]);
      if (fault !== "failover") expect.soft(ours.isStuck, fault).toBe(false);
    }
  },
);

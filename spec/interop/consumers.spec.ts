// The recipes of docs/consumers.md, as printed, against the real brokers.
import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { useApps } from "../support/apps.js";
import { BROKER_CLIENTS, bullMq, KAFKA, NATS, RABBITMQ } from "../support/brokers.js";
import { database, urlOf } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { freePort, get, sleep, statusOf, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { signalFamily } from "../support/real-servers.js";

const apps = useApps(...BROKER_CLIENTS);
const MAX_AGE_MS = 3000;

// `crash` is the code of a job that kills its consumer.
const BROKERS = [
  { ...KAFKA, crash: 'throw new TypeError("a bug")' },
  { ...RABBITMQ, crash: "await state.channel.close()" },
  // A message whose acknowledgement was lost comes again within the test.
  { ...NATS, crash: "messages.stop()", settings: { ack_wait: 8e9 } },
  { ...bullMq(apps), crash: "void worker.close(true)" },
];

/** A job prints its text when it is done. Something else keeps the process alive, as a pool would. */
function writeWorker({ heading, crash }) {
  const [intro, own] = ["Check and stop a queue consumer", heading].map((each) =>
    recipe("docs/consumers.md", each, "js"),
  );
  const file = apps.path(`worker-${heading.replace(/\W/g, "")}.js`);
  writeFileSync(
    file,
    `import { setTimeout as sleep } from "node:timers/promises";
    import { createHealth } from "kube-healthz";
    const [port, host, health, logger] = [process.env.PORT, "127.0.0.1", createHealth(), console];
    setInterval(() => {}, 1000);
    async function runJob(data) {
      const text = Buffer.from(data).toString();
      if (text === "hang") await sleep(${MAX_AGE_MS + 2500});
      if (text === "crash" && process.env.CRASHES) { ${crash}; }
      await sleep(40);
      console.log("handled", text + ".");
    }
    ${intro.replace("60_000", `${MAX_AGE_MS}`)}
    ${own}
    console.log("consuming");`,
  );
  return file;
}

test.concurrent.for(BROKERS)("the recipe for $heading", { timeout: 420_000 }, async (kind, context) => {
  const [file, workers] = [writeWorker(kind), []];
  const { running: broker, port: brokerPort } = await (await database(kind.init, context)).start();
  const address = urlOf(kind, brokerPort);
  const queue = await kind.open(address, "mail", kind.settings);
  context.onTestFinished(async () => {
    await Promise.all(workers.map((worker) => worker.stop()));
    signalFamily(broker, "SIGCONT");
    await queue.close();
  }, 60_000);

  const startWorker = async (env) => {
    const port = await freePort();
    const program = launch(process.execPath, [file], {
      env: { BROKER: address, PORT: `${port}`, ...env },
    });
    workers.push(Object.assign(program, { port }));
    await program.printed("consuming", 90_000);
    return program;
  };
  const handled = () => workers.flatMap(({ output }) => output.match(/(?<=^handled ).*(?=\.$)/gm) ?? []);
  const shows = (worker, path, pattern, withinMs = 30_000) =>
    until(async () => pattern.test((await get(worker.port, path)).body), withinMs, 100).catch(() => {
      throw new Error(`${path} never matched ${pattern}:\n${worker.output.slice(-3000)}`);
    });

  // A rollout of two workers under load.
  const [first, second] = [await startWorker(), await startWorker()];
  const sent = [];
  let isSending = true;
  const sending = (async () => {
    while (isSending && sent.length < 5000)
      await Promise.all([queue.send(`job-${sent.push(`job-${sent.length + 1}`)}`), sleep(15)]);
  })();
  for (const leaving of [first, second]) {
    await until(() => leaving.output.match(/^handled/gm).length > 20, 60_000);
    await startWorker();
    expect([await leaving.stop("SIGTERM"), leaving.logs().at(-1)], leaving.output).toMatchObject([
      0,
      { clean: true },
    ]);
  }
  isSending = false;
  await sending;
  await until(() => new Set(handled()).size === sent.length, 90_000, 200);
  expect(await workers.at(-2).stop("SIGTERM")).toBe(0);

  // An idle consumer, for long enough that a message which lost its acknowledgement would come again.
  let worker = workers.at(-1);
  await sleep(9000);
  expect([await statusOf(worker.port, "/livez"), await statusOf(worker.port, "/readyz")]).toEqual([200, 200]);
  const byText = (a, b) => String(a).localeCompare(b);
  expect(handled().sort(byText)).toEqual(sent.sort(byText));
  console.log(`${kind.heading}: ${sent.length} messages, each handled once`);

  // A hung job.
  await queue.send("hang");
  await shows(worker, "/livez", /\[-\]jobs failed/);
  await shows(worker, "/livez", /^ok$/);

  // A frozen broker.
  signalFamily(broker, "SIGSTOP");
  const [liveness, frozenAt] = [new Set(), performance.now()];
  const isUnreadyAfter22s = async () => {
    liveness.add(await statusOf(worker.port, "/livez"));
    return performance.now() - frozenAt > 22_000 && (await statusOf(worker.port, "/readyz")) === 500;
  };
  await until(isUnreadyAfter22s, 60_000, 1000);
  expect(liveness).toEqual(new Set([200]));
  signalFamily(broker, "SIGCONT");
  await shows(worker, "/readyz", /^ok$/, 60_000);
  await queue.send("thawed");
  await worker.printed("handled thawed", 60_000);
  expect([await statusOf(worker.port, "/livez"), await worker.stop("SIGTERM")]).toEqual([200, 0]);

  // A crashed consumer.
  worker = await startWorker({ CRASHES: "yes" });
  await queue.send("crash");
  await shows(worker, "/livez", /\[-\]consumer failed/);
  await worker.stop("SIGTERM");

  // A deleted queue. kafkajs keeps asking for its topic, and so is only unready.
  if (!queue.remove) return;
  worker = await startWorker();
  await queue.send("last");
  await worker.printed("handled last", 60_000);
  await queue.remove();
  await shows(
    worker,
    kind.init === KAFKA.init ? "/readyz" : "/livez",
    /\[-\](consumer|kafka) failed/,
    60_000,
  );
});

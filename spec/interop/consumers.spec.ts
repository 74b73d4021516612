// The recipes of docs/consumers.md, as printed, against the real brokers.
import { writeFileSync } from "node:fs";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect as connectNats } from "@nats-io/transport-node";
import amqp from "amqplib";
import { Kafka, logLevel, Partitioners } from "kafkajs";
import { expect, test } from "vitest";
import { useApps } from "../support/apps.js";
import { startKafka, startNats, startRabbitMq, startRedisBroker } from "../support/brokers.js";
import { recipe } from "../support/docs.js";
import { freePort, get, sleep, statusOf, times, until } from "../support/index.js";
import { launch } from "../support/processes.js";
import { scratchFolder, signalFamily } from "../support/real-servers.js";

const apps = useApps("kafkajs@2", "amqplib@2", "@nats-io/jetstream@3", "@nats-io/transport-node@3");
const MAX_AGE_MS = 3000;

// `open` makes the queue. `crash` is the code of a job that kills its consumer.
const BROKERS = [
  {
    heading: "Kafka, with kafkajs",
    start: startKafka,
    crash: 'throw new TypeError("a bug")',
    async open(address) {
      const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
      const [admin, producer] = [
        kafka.admin(),
        kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner }),
      ];
      await until(() => admin.connect().then(() => true), 120_000, 500);
      await admin.createTopics({ topics: [{ topic: "mail", numPartitions: 4 }], waitForLeaders: false });
      await producer.connect();
      return {
        send: (value) => producer.send({ topic: "mail", messages: [{ value }] }),
        remove: () => admin.deleteTopics({ topics: ["mail"] }),
        close: () => Promise.all([admin.disconnect(), producer.disconnect()]),
      };
    },
  },
  {
    heading: "RabbitMQ, with amqplib 2",
    start: startRabbitMq,
    crash: "await state.channel.close()",
    async open(address) {
      const connection = (await amqp.connect(`${address}?heartbeat=300`)).on("error", () => {});
      const channel = await connection.createChannel();
      await channel.assertQueue("mail");
      return {
        send: (text) => channel.sendToQueue("mail", Buffer.from(text)),
        remove: () => channel.deleteQueue("mail"),
        close: () => connection.close(),
      };
    },
  },
  {
    heading: "NATS JetStream",
    start: startNats,
    crash: "messages.stop()",
    async open(servers) {
      const nats = await connectNats({ servers });
      const manager = await jetstreamManager(nats);
      await manager.streams.add({ name: "mail", subjects: ["mail"] });
      // A message whose acknowledgement was lost comes again within the test.
      await manager.consumers.add("mail", { durable_name: "worker", ack_policy: "explicit", ack_wait: 8e9 });
      return {
        send: (text) => jetstream(nats).publish("mail", text),
        remove: () => manager.consumers.delete("mail", "worker"),
        close: () => nats.close(),
      };
    },
  },
  {
    heading: "BullMQ",
    start: startRedisBroker,
    crash: "void worker.close(true)",
    // A queue is only its keys, which the next job makes again. So there is none to remove.
    open(url) {
      const queue = new (apps.require("bullmq").Queue)("mail", { connection: { url } });
      return { send: (text) => queue.add("send", text), close: () => queue.close() };
    },
  },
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

test.concurrent.for(BROKERS)(
  "the recipe for $heading",
  { timeout: 420_000 },
  async (kind, { onTestFinished }) => {
    const [folder, file, workers] = [scratchFolder(), writeWorker(kind), []];
    const broker = await kind.start(folder.path);
    let queue = { close() {} };
    onTestFinished(async () => {
      await Promise.all(workers.map((worker) => worker.stop()));
      signalFamily(broker, "SIGCONT");
      await Promise.resolve(queue.close());
      await broker.stop();
      folder.remove();
    }, 60_000);
    queue = await kind.open(broker.address);

    const startWorker = async (env) => {
      const port = await freePort();
      const program = launch(process.execPath, [file], {
        env: { BROKER: broker.address, PORT: `${port}`, ...env },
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
    expect([await statusOf(worker.port, "/livez"), await statusOf(worker.port, "/readyz")]).toEqual([
      200, 200,
    ]);
    const byText = (a, b) => String(a).localeCompare(b);
    expect(handled().sort(byText)).toEqual(sent.sort(byText));
    console.log(`${kind.heading}: ${sent.length} messages, each handled once`);

    // A hung job.
    await queue.send("hang");
    await shows(worker, "/livez", /\[-\]jobs failed/);
    await shows(worker, "/livez", /^ok$/);

    // A frozen broker.
    signalFamily(broker, "SIGSTOP");
    const liveness = [];
    for (const _second of times(22, () => {}))
      liveness.push(await sleep(1000).then(() => statusOf(worker.port, "/livez")));
    expect([new Set(liveness), await statusOf(worker.port, "/readyz")]).toEqual([new Set([200]), 500]);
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
      kind.start === startKafka ? "/readyz" : "/livez",
      /\[-\](consumer|kafka) failed/,
      60_000,
    );
  },
);

// Real brokers on loopback. Each `init` gives a function that starts its broker on a port, and can do so again.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { jetstream, jetstreamManager } from "@nats-io/jetstream";
import { connect as connectNats } from "@nats-io/transport-node";
import amqp from "amqplib";
import { Kafka, logLevel, Partitioners } from "kafkajs";
import { freePort, launch, until } from "./processes.js";
import { CACHE, initRedis, started, withTools } from "./real-servers.js";

const initKafka = (folder) => async (port, advertisedPort) => {
  const [controller, file] = [await freePort(), join(folder, "server.properties")];
  writeFileSync(
    file,
    `process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:${controller}
listeners=PLAINTEXT://127.0.0.1:${port},CONTROLLER://127.0.0.1:${controller}
advertised.listeners=PLAINTEXT://127.0.0.1:${advertisedPort ?? port}
controller.listener.names=CONTROLLER
log.dirs=${folder}/logs
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
`,
  );
  const java = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-cp", join(CACHE, "kafka/*")];
  const format = ["format", "--ignore-formatted", "-t", "a3ViZS1oZWFsdGh6LXRlcw", "-c", file];
  await launch("java", [...java, "kafka.tools.StorageTool", ...format]).exited;
  // It has no logger, and so prints nothing when it is ready. Its clients wait for it.
  return launch("java", [...java, "kafka.Kafka", file]);
};

const initRabbitMq = (folder) => async (port) => {
  const [epmdPort, distributionPort] = [await freePort(), await freePort()];
  const env = {
    PATH: `${join(CACHE, "rabbitmq/bin")}:${process.env.PATH}`,
    HOME: folder,
    ERL_EPMD_ADDRESS: "127.0.0.1",
    ERL_EPMD_PORT: `${epmdPort}`,
    RABBITMQ_NODENAME: "rabbit@localhost",
    RABBITMQ_NODE_IP_ADDRESS: "127.0.0.1",
    RABBITMQ_NODE_PORT: `${port}`,
    RABBITMQ_DIST_PORT: `${distributionPort}`,
    RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS: "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none",
    RABBITMQ_MNESIA_BASE: folder,
    RABBITMQ_LOG_BASE: folder,
    RABBITMQ_ENABLED_PLUGINS_FILE: join(folder, "plugins"),
    // With it, the script becomes the broker's own process, so that our signals reach that.
    RABBITMQ_ALLOW_INPUT: "true",
  };
  // Left to itself, Erlang starts an epmd that outlives the test.
  const epmd = launch("epmd", [], { env });
  const broker = await started(launch("rabbitmq-server", [], { env }), /completed with \d+ plugins/);
  void broker.exited.then(() => epmd.stop());
  return broker;
};

const initNats = (folder) => (port) => {
  const args = ["--addr", "127.0.0.1", "--port", `${port}`, "--jetstream", "--store_dir", folder];
  return started(launch("nats-server", args, withTools), /Server is ready/);
};

/** What the recipes need beside BullMQ, which the project of the apps has. */
export const BROKER_CLIENTS = ["kafkajs@2", "amqplib@2", "@nats-io/jetstream@3", "@nats-io/transport-node@3"];

// `open` makes a queue, if it is missing. Its `isEmpty` says that the broker has nothing left to deliver.
export const KAFKA = {
  heading: "Kafka, with kafkajs",
  init: initKafka,
  url: "ADDRESS",
  async open(address, topic) {
    const kafka = new Kafka({ brokers: [address], logLevel: logLevel.NOTHING });
    const admin = kafka.admin();
    const producer = kafka.producer({ createPartitioner: Partitioners.DefaultPartitioner });
    await until(() => admin.connect().then(() => true), 120_000, 500);
    await admin.createTopics({ topics: [{ topic, numPartitions: 4 }], waitForLeaders: false });
    await producer.connect();
    return {
      send: (value) => producer.send({ topic, messages: [{ value }] }),
      async isEmpty() {
        const [{ partitions }] = await admin.fetchOffsets({ groupId: topic, topics: [topic] });
        const committed = new Map(partitions.map(({ partition, offset }) => [partition, offset]));
        const ends = await admin.fetchTopicOffsets(topic);
        return ends.every(({ partition, high }) => high === "0" || high === committed.get(partition));
      },
      remove: () => admin.deleteTopics({ topics: [topic] }),
      close: () => Promise.all([admin.disconnect(), producer.disconnect()]),
    };
  },
};

export const RABBITMQ = {
  heading: "RabbitMQ, with amqplib 2",
  init: initRabbitMq,
  url: "amqp://ADDRESS",
  async open(address, queue) {
    const connection = (await amqp.connect(`${address}?heartbeat=300`)).on("error", () => {});
    const channel = await connection.createConfirmChannel();
    await channel.assertQueue(queue);
    return {
      send(text) {
        channel.sendToQueue(queue, Buffer.from(text), { persistent: true });
        return channel.waitForConfirms();
      },
      isEmpty: async () => (await channel.checkQueue(queue)).messageCount === 0,
      remove: () => channel.deleteQueue(queue),
      close: () => connection.close(),
    };
  },
};

export const NATS = {
  heading: "NATS JetStream",
  init: initNats,
  url: "ADDRESS",
  async open(servers, name, settings) {
    const nats = await connectNats({ servers });
    const { streams, consumers } = await jetstreamManager(nats);
    await streams.add({ name, subjects: [name] });
    await consumers.add(name, { durable_name: "worker", ack_policy: "explicit", ...settings });
    return {
      send: (text) => jetstream(nats).publish(name, text),
      isEmpty: () =>
        consumers.info(name, "worker").then((info) => info.num_pending + info.num_ack_pending === 0),
      remove: () => consumers.delete(name, "worker"),
      close: () => nats.close(),
    };
  },
};

export const bullMq = (apps) => ({
  heading: "BullMQ",
  init: initRedis,
  url: "redis://ADDRESS",
  // A queue is only its keys, which the next job makes again. So there is none to remove.
  open(url, name) {
    const queue = new (apps.require("bullmq").Queue)(name, { connection: { url } }).on("error", () => {});
    return {
      send: (text) => queue.add("send", text),
      isEmpty: async () => (await queue.getJobCountByTypes("active", "waiting")) === 0,
      close: () => queue.close(),
    };
  },
});

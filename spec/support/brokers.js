// Real brokers on loopback. Each function resolves, once its broker answers, to the running program with its address.
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { freePort, launch } from "./processes.js";
import { CACHE, started, startRedis, withTools } from "./real-servers.js";

export async function startKafka(folder) {
  const [port, controller, file] = [await freePort(), await freePort(), join(folder, "server.properties")];
  writeFileSync(
    file,
    `process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:${controller}
listeners=PLAINTEXT://127.0.0.1:${port},CONTROLLER://127.0.0.1:${controller}
controller.listener.names=CONTROLLER
log.dirs=${folder}/logs
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
`,
  );
  const java = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m", "-cp", join(CACHE, "kafka/*")];
  const format = ["kafka.tools.StorageTool", "format", "-t", "a3ViZS1oZWFsdGh6LXRlcw", "-c", file];
  execFileSync("java", [...java, ...format], { stdio: "pipe" });
  // It has no logger, and so prints nothing when it is ready. Its clients wait for it.
  return Object.assign(launch("java", [...java, "kafka.Kafka", file]), { address: `127.0.0.1:${port}` });
}

export async function startRabbitMq(folder) {
  const [port, epmdPort, distributionPort] = [await freePort(), await freePort(), await freePort()];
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
  return Object.assign(broker, { address: `amqp://127.0.0.1:${port}` });
}

export async function startNats(folder) {
  const port = await freePort();
  const args = ["--addr", "127.0.0.1", "--port", `${port}`, "--jetstream", "--store_dir", folder];
  const broker = await started(launch("nats-server", args, withTools), /Server is ready/);
  return Object.assign(broker, { address: `127.0.0.1:${port}` });
}

export async function startRedisBroker() {
  const port = await freePort();
  return Object.assign(await startRedis(port), { address: `redis://127.0.0.1:${port}` });
}

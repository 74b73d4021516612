// The recipes that no-harm.spec.ts runs. Each has `code` as the manual prints it, and `plain`: the same driver at its defaults.
import { Redis } from "ioredis";
import { MongoClient } from "mongodb";
import mysql from "mysql2/promise";
import pg from "pg";
import { MARIADB, ORM_RECIPES, POSTGRESQL } from "../support/databases.js";
import { recipe } from "../support/docs.js";
import { initMongo, initRedis } from "../support/real-servers.js";

const printed = (heading, language) => recipe("docs/databases.md", heading, language);

/** `query` is the code of a function of SQL, and `transaction` of one that gives such a function to its argument. */
const sqlWrites = (query, transaction, slowQuery) => `
  const insert = (id) => "insert into writes values ('" + id + "')";
  const write = (id) => (${query})(insert(id));
  const writeSlowly = (id) => (${transaction})(async (query) => { await query(insert(id)); await query("${slowQuery}"); });`;

const transactionOn = (take) => `async (work) => {
  const client = await ${take};
  try {
    await client.query("begin");
    await work((text) => client.query(text));
    await client.query("commit");
  } catch (error) {
    await client.query("rollback").catch(() => {});
    throw error;
  } finally {
    client.release();
  }
}`;

// Long enough for the query to time out, and then its ROLLBACK.
const SLOW_ON_POSTGRESQL = "select pg_sleep(63)";
const SLOW_ON_MARIADB = "select sleep(12)";
const PLAIN_PG = `import pg from "pg";
  const pool = new pg.Pool({ connectionString: url }).on("error", () => {});`;

const ON_A_PG_POOL = {
  pg: ["(text) => pool.query(text)", transactionOn("pool.connect()")],
  Prisma: [
    "(text) => db.$executeRawUnsafe(text)",
    "(work) => db.$transaction((tx) => work((text) => tx.$executeRawUnsafe(text)), { timeout: 120_000 })",
    'import client from "@prisma/client"; const { PrismaClient } = client;',
  ],
  Drizzle: [
    "async (text) => db.execute(text)",
    "(work) => db.transaction((tx) => work((text) => tx.execute(text)))",
  ],
  Kysely: [
    "(text) => sql.raw(text).execute(db)",
    "(work) => db.transaction().execute((tx) => work((text) => sql.raw(text).execute(tx)))",
    'import { sql } from "kysely";',
  ],
};

const ORMS = {
  Knex: {
    plain: (isPostgres) => `import Knex from "knex";
      const db = Knex({ client: "${isPostgres ? "pg" : "mysql2"}", connection: url });`,
    query: "async (text) => db.raw(text)",
    transaction: "(work) => db.transaction((tx) => work((text) => tx.raw(text)))",
  },
  Sequelize: {
    plain: () => 'import { Sequelize } from "sequelize"; const db = new Sequelize(url, { logging: false });',
    query: "(text) => db.query(text)",
    transaction: "(work) => db.transaction((transaction) => work((text) => db.query(text, { transaction })))",
  },
  TypeORM: {
    plain: (isPostgres) => `import { DataSource } from "typeorm";
      const db = await new DataSource({ type: "${isPostgres ? "postgres" : "mariadb"}", url }).initialize();`,
    query: "(text) => db.query(text)",
    transaction: "(work) => db.transaction((tx) => work((text) => tx.query(text)))",
  },
};

const ormsOn = (kind, slowQuery) =>
  ORM_RECIPES.filter(({ server }) => server === kind.server).map(({ orm, code }) => ({
    name: orm,
    code,
    plain: ORMS[orm].plain(kind === POSTGRESQL),
    writes: sqlWrites(ORMS[orm].query, ORMS[orm].transaction, slowQuery),
  }));

const CREATE_TABLE = "create table if not exists writes (id text)";

const redisWith = (name, plain, writes) => ({
  server: `Redis, for ${name}`,
  init: initRedis,
  url: "redis://ADDRESS",
  recipes: [{ name, code: printed(`Redis, with ${name}`), plain, writes, failoverMs: 25_000 }],
  async stored(url) {
    const redis = new Redis(url);
    return redis.lrange("writes", 0, -1).finally(() => redis.disconnect());
  },
});

const mongoWrites = (client) => `const writes = ${client}.db("app").collection("writes");
  const write = (id) => writes.insertOne({ ids: [id] });
  async function writeSlowly(id) {
    await writes.insertOne({ _id: id, ids: [] });
    await writes.updateOne({ _id: id, $where: "sleep(14000) || true" }, { $push: { ids: id } });
  }`;

// `stored` lists the writes that the server has. `failoverMs` is how long a silent failover may last, where the manual says.
export const DATABASES = [
  {
    ...POSTGRESQL,
    recipes: [
      ...Object.entries(ON_A_PG_POOL).map(([name, [query, transaction, imports = ""]]) => {
        const mapper = name === "pg" ? "" : imports + printed(name, "js");
        // A pg client that is lent out emits its loss, as well as failing its query.
        const writes = `pool.on("connect", (client) => client.on("error", () => {}));
          ${sqlWrites(query, transaction, SLOW_ON_POSTGRESQL)}`;
        return {
          name,
          code: printed("PostgreSQL") + mapper,
          plain: PLAIN_PG + mapper,
          writes,
          failoverMs: 35_000,
        };
      }),
      ...ormsOn(POSTGRESQL, SLOW_ON_POSTGRESQL),
    ],
    async stored(url) {
      const pool = new pg.Pool({ connectionString: url });
      await pool.query(CREATE_TABLE);
      return (await pool.query("select id from writes").finally(() => pool.end())).rows.map(({ id }) => id);
    },
  },
  {
    ...MARIADB,
    recipes: [
      {
        name: "mysql2",
        code: printed("MySQL and MariaDB"),
        plain: 'import mysql from "mysql2/promise"; const pool = mysql.createPool(url);',
        writes: sqlWrites(
          "(text) => pool.query(text)",
          transactionOn("pool.getConnection()"),
          SLOW_ON_MARIADB,
        ),
      },
      ...ormsOn(MARIADB, SLOW_ON_MARIADB),
    ],
    async stored(url) {
      const pool = mysql.createPool(url);
      await pool.query(CREATE_TABLE);
      return (await pool.query("select id from writes").finally(() => pool.end()))[0].map(({ id }) => id);
    },
  },
  redisWith(
    "ioredis",
    'import { Redis } from "ioredis"; const redis = new Redis(url).on("error", () => {});',
    `const write = (id) => redis.rpush("writes", id);
    const writeSlowly = (id) => redis.multi().rpush("writes", id).call("debug", "sleep", "13").exec();`,
  ),
  redisWith(
    "redis",
    'import { createClient } from "redis"; const redis = await createClient({ url }).on("error", () => {}).connect();',
    `const write = (id) => redis.rPush("writes", id);
    const writeSlowly = (id) => redis.multi().rPush("writes", id).addCommand(["debug", "sleep", "13"]).exec();`,
  ),
  {
    server: "MongoDB",
    init: initMongo,
    url: "mongodb://ADDRESS/app",
    recipes: [
      {
        name: "mongodb",
        code: printed("MongoDB"),
        plain: 'import { MongoClient } from "mongodb"; const mongo = new MongoClient(url);',
        writes: mongoWrites("mongo"),
      },
      {
        name: "Mongoose",
        code: printed("Mongoose", "js"),
        plain: 'import mongoose from "mongoose"; await mongoose.connect(url);',
        writes: mongoWrites("mongoose.connection.getClient()"),
      },
    ],
    async stored(url) {
      const mongo = new MongoClient(url);
      const found = mongo.db().collection("writes").find().toArray();
      return (await found.finally(() => mongo.close())).flatMap(({ ids }) => ids);
    },
  },
];

/** Consumers of the queue "plain", by the heading of the recipe that each is compared with. */
export const PLAIN_CONSUMERS = {
  "Kafka, with kafkajs": `import { Kafka } from "kafkajs";
    const consumer = new Kafka({ brokers: [process.env.BROKER] }).consumer({ groupId: "plain" });
    await consumer.subscribe({ topic: "plain", fromBeginning: true });
    await consumer.run({ eachMessage: ({ message }) => runJob(message.value) });`,
  "RabbitMQ, with amqplib 2": `import { connect } from "amqplib";
    const channel = await (await connect(process.env.BROKER)).on("close", () => process.exit(1)).createChannel();
    await channel.consume("plain", (message) => runJob(message.content).then(() => channel.ack(message)));`,
  "NATS JetStream": `import { jetstream } from "@nats-io/jetstream";
    import { connect } from "@nats-io/transport-node";
    const consumer = await jetstream(await connect({ servers: process.env.BROKER })).consumers.get("plain", "worker");
    for await (const message of await consumer.consume()) await runJob(message.data).then(() => message.ack());`,
  BullMQ: `import { Worker } from "bullmq";
    new Worker("plain", (job) => runJob(job.data), { connection: { url: process.env.BROKER } }).on("error", () => {});`,
};

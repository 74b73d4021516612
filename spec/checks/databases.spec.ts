// With no database: the real servers are in spec/interop.

import net from "node:net";
import { Redis } from "ioredis";
import { mongoCheck, mysqlCheck, postgresCheck, redisCheck } from "kube-healthz/checks";
import { MongoClient } from "mongodb";
import mysql from "mysql2";
import pg from "pg";
import { createClient } from "redis";
import { expect, onTestFinished, test } from "vitest";
import { outcome } from "../support/checks.js";
import { serve } from "../support/index.js";

const host = "127.0.0.1";

test("each check takes its own kind of client, and refuses every other when it is given", async () => {
  const { port } = await serve(net.createServer());
  const connection = mysql.createConnection({ host, port }).on("error", () => {});
  onTestFinished(() => connection.destroy());
  const mongo = new MongoClient(`mongodb://${host}:${port}`);
  const clients = {
    pgPool: new pg.Pool(),
    pgClient: new pg.Client(),
    mysqlPool: mysql.createPool({}),
    mysqlPromisePool: mysql.createPool({}).promise(),
    mysqlConnection: connection,
    ioredis: new Redis({ lazyConnect: true }),
    redis: createClient(),
    mongo,
    mongoDatabase: mongo.db("app"),
    promise: Promise.resolve(mongo),
    url: "postgres://app:hunter2@db/app",
    nothing: undefined,
  };
  const takenBy = (check) =>
    Object.keys(clients).filter((name) => {
      try {
        return check(clients[name]);
      } catch (error) {
        expect(error.message).toMatch(new RegExp(`^${check.name} (pool|client) must be (?!.*hunter2)`));
        return false;
      }
    });
  expect([postgresCheck, mysqlCheck, redisCheck, mongoCheck].map(takenBy)).toEqual([
    ["pgPool"],
    ["mysqlPool", "mysqlPromisePool"],
    ["ioredis", "redis"],
    ["mongo"],
  ]);
});

test.each([
  ["postgresCheck", (port) => postgresCheck(new pg.Pool({ host, port }).on("error", () => {}))],
  ["mysqlCheck", (port) => mysqlCheck(mysql.createPool({ host, port }))],
])("%s opens two connections at most to a server that never speaks", async (_name, makeCheck) => {
  const { port, sockets } = await serve(net.createServer());
  const check = makeCheck(port);
  for (let call = 0; call < 20; call++) expect(await outcome(check, 20)).toBe("timed out after 20 ms");
  expect(sockets.size).toBe(2);
});

// With no database: the real servers are in spec/interop.

import net from "node:net";
import { Redis } from "ioredis";
import Knex from "knex";
import { mongoCheck, mysqlCheck, postgresCheck, redisCheck, tcpCheck } from "kube-healthz/checks";
import { MongoClient } from "mongodb";
import mysql from "mysql2";
import pg from "pg";
import { createClient } from "redis";
import { Sequelize } from "sequelize";
import { DataSource } from "typeorm";
import { expect, onTestFinished, test } from "vitest";
import { outcome } from "../support/checks.js";
import { freePort, serve, until } from "../support/index.js";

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

test.each([
  ["Knex", (isPostgres) => Knex({ client: isPostgres ? "postgresql" : "mysql2" })],
  ["Sequelize", (isPostgres) => new Sequelize({ dialect: isPostgres ? "postgres" : "mysql" })],
  ["DataSource", (isPostgres) => new DataSource({ type: isPostgres ? "postgres" : "mariadb" })],
])("a %s is taken by the check of its dialect, and refused by the other", async (kind, create) => {
  for (const [check, isPostgres] of [
    [postgresCheck, true],
    [mysqlCheck, false],
  ]) {
    expect(() => check(create(!isPostgres))).toThrow(`${check.name}: the dialect of a ${kind} must be`);
    expect(check(create(isPostgres))).toBeTypeOf("function");
  }
});

test("a Knex for CockroachDB is taken", () => {
  expect(postgresCheck(Knex({ client: "cockroachdb" }))).toBeTypeOf("function");
});

test("a DataSource fails until it is initialised", async () => {
  expect(await outcome(postgresCheck(new DataSource({ type: "postgres" })))).toMatch(/not initialized/);
});

test("a Knex on a pool of the driver's is refused, and so is a wrong option or port", () => {
  expect(() => postgresCheck(Knex({ client: "pg", connectionPool: new pg.Pool() }))).toThrow(
    /connectionPool/,
  );
  expect(() => redisCheck(createClient(), { writable: "yes" })).toThrow(/writable must be true or false/);
  expect(() => tcpCheck({ host, port: "3306" })).toThrow(/use mysqlCheck/);
});

test.each([
  ["ioredis", (port) => new Redis(port, host), (client) => client.disconnect()],
  ["redis", (port) => createClient({ socket: { host, port } }), (client) => client.destroy()],
])("with %s, a time-out at a closed port names ECONNREFUSED", async (name, create, close) => {
  const client = create(await freePort());
  const check = redisCheck(client);
  const errors = [];
  client.on("error", (error) => errors.push(error));
  if (name === "redis") client.connect().catch(() => {});
  onTestFinished(() => close(client));
  await until(() => errors.length > 0);
  expect(await outcome(check, 50)).toMatch(/^timed out after 50 ms; the client's last error: .*ECONNREFUSED/);
});

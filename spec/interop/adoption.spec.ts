import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { programFile } from "../support/docs.js";
import { healthClient } from "../support/grpc.js";
import { freePort, fromRoot, serve, sleep, until } from "../support/index.js";
import { expectStopToLoseNothing, IN_A_POD, PRELOAD, untilReady } from "../support/preload.js";
import { launch } from "../support/processes.js";
import { grpcClient } from "../support/protocol-clients.js";
import { relay, repeatCalls } from "../support/rollout.js";

const GIVENS = `import express from "express";
  const [port, host] = [Number(process.env.PORT), "127.0.0.1"];
  let hasPool = true;
  const cleanUp = () => { hasPool = false; console.log("cleaned up"); };
  const work = (_req, res) => setTimeout(() => res.writeHead(hasPool ? 200 : 503).end(), Math.random() * 20);`;
const EXPRESS = "const server = express().use(work).listen(port, host);";
const EXITS_AT_ONCE = `${EXPRESS} process.on("SIGTERM", () => { cleanUp(); process.exit(0); });`;
const NEST = `import { Module } from "@nestjs/common";
  import { NestFactory } from "@nestjs/core";
  class App { onApplicationShutdown() { cleanUp(); } }
  Module({})(App);
  await (await NestFactory.create(App, { logger: false })).use(work).enableShutdownHooks().listen(port, host);`;

async function start(code, { command = [process.execPath, ...PRELOAD, "server.js"], env = IN_A_POD } = {}) {
  const [port, cwd] = [await freePort(), dirname(programFile(GIVENS + code))];
  const program = launch(command[0], command.slice(1), { cwd, env: { ...env, PORT: `${port}` } });
  onTestFinished(() => program.stop());
  const steps = () => program.output.match(/cleaned up|slow listener/g);
  return Object.assign(program, { port, steps });
}

const CLEANED_UP = ["cleaned up"];

test.each([
  ["Express, with a handler that ends its pool and exits at once", EXITS_AT_ONCE, CLEANED_UP],
  ["Express, with no handler", EXPRESS, null, 143],
  [
    "Nest, beside a slower listener",
    `${NEST} let timer; process.on("SIGTERM", () => (timer ??= setTimeout(console.log, 1000, "slow listener")));`,
    [...CLEANED_UP, "slow listener"],
  ],
  [
    "Apollo Server, with its drain plugin",
    `import { ApolloServer } from "@apollo/server";
    import { ApolloServerPluginDrainHttpServer as drain } from "@apollo/server/plugin/drainHttpServer";
    ${EXPRESS}
    const plugins = [drain({ httpServer: server }), { serverWillStart: async () => ({ serverWillStop: cleanUp }) }];
    await new ApolloServer({ typeDefs: "type Query { a: Int }", plugins, nodeEnv: "production" }).start();`,
    CLEANED_UP,
    143,
  ],
])("%s loses nothing", async (_name, code, steps, exitCode = 0) => {
  const program = await start(code);
  expect([await expectStopToLoseNothing(program, program.port), program.steps()]).toEqual([exitCode, steps]);
});

test("Nest ends as process 1, where the signal that it raises again is ignored", async () => {
  const unshare = ["unshare", "--user", "--map-root-user", "--pid", "--kill-child"];
  const program = await start(`${NEST} console.log("pid", process.pid + "."); setInterval(() => {}, 1000);`, {
    command: [...unshare, process.execPath, ...PRELOAD, "server.js"],
  });
  await program.printed("pid 1\\.");
  const pid = Number(execFileSync("ps", ["-o", "pid=", "--ppid", `${program.child.pid}`]));
  expect([await expectStopToLoseNothing(program, program.port, { pid }), program.steps()]).toEqual([
    143,
    CLEANED_UP,
  ]);
});

test("on a laptop, Ctrl-C ends Nest with no delay", async () => {
  const program = await start(NEST, { env: {} });
  await untilReady(program, program.port);
  expect([await program.stop("SIGINT"), program.steps()]).toEqual([130, CLEANED_UP]);
  expect(program.logs().slice(-2)).toMatchObject([{ maxDrainDelayMs: 0 }, { clean: true }]);
});

test("a handler that ends its own WebSockets still finds them open", async () => {
  const program = await start(`${EXPRESS}
    import { WebSocketServer } from "ws";
    const { clients } = new WebSocketServer({ server });
    process.on("SIGTERM", () => { for (const client of clients) client.close(4000); server.close(cleanUp); });`);
  await untilReady(program, program.port);
  const closed = once(new WebSocket(`ws://127.0.0.1:${program.port}`), "close");
  expect([await expectStopToLoseNothing(program, program.port), (await closed)[0], program.steps()]).toEqual([
    0,
    4000,
    CLEANED_UP,
  ]);
});

test.each([
  ["only the preload", ""],
  ["the server given to adopt", "health.adopt({ servers: server });"],
])("a grpc-js server loses nothing, with %s", async (_name, adopt) => {
  const code = `import { Server } from "@grpc/grpc-js";
    import { addHealthService } from "kube-healthz/grpc";
    import { health } from "kube-healthz/register";
    import { bind, workDefinition } from "../support/grpc.js";
    const server = new Server();
    server.addService(workDefinition, { Do: (_call, reply) => setTimeout(() => reply(hasPool ? null : new Error("no pool"), String(port)), 10) });
    addHealthService(server, health);
    ${adopt}
    process.on("SIGTERM", () => server.tryShutdown((error) => error ?? cleanUp()));
    await bind(server, port);
    console.log("listening");`;
  const [leaving, staying] = [await start(code), await start(code)];
  await Promise.all([leaving, staying].map(({ printed }) => printed("listening")));
  let target = leaving;
  const front = await serve(relay(() => target.port, 1));
  const [load, probe] = [
    repeatCalls(() => grpcClient(front.port), { clients: 4 }),
    healthClient(leaving.port),
  ];
  await until(() => load.tally.served > 50);
  leaving.child.kill("SIGTERM");
  await leaving.printed("shutdown started");
  const exited = leaving.stop("SIGTERM");
  expect(await probe.check()).toBe("NOT_SERVING");
  probe.close();
  target = await sleep(500, staying);
  expect([await exited, leaving.steps()]).toEqual([0, CLEANED_UP]);
  await until(() => load.tally.servers.size === 2);
  expect((await load.stop()).failures).toEqual([]);
});

test("node:cluster loses nothing, with a primary that passes the signal on", async () => {
  const program = await start(`import cluster from "node:cluster";
    if (cluster.isPrimary) {
      const workers = [cluster.fork(), cluster.fork()];
      await Promise.all(workers.map((worker) => new Promise((resolve) => worker.on("listening", resolve))));
      process.on("SIGTERM", () => workers.forEach((worker) => worker.process.kill()));
      console.log("listening");
    } else { ${EXITS_AT_ONCE} }`);
  await program.printed("listening");
  const exitCode = await expectStopToLoseNothing(program, program.port, { processes: 2 });
  expect([exitCode, program.steps()]).toEqual([0, [...CLEANED_UP, ...CLEANED_UP]]);
});

test("under npm start, NODE_OPTIONS drains the server, and leaves npm and a build step alone", async () => {
  const cwd = dirname(programFile(GIVENS + EXITS_AT_ONCE));
  const build = `node -e 'console.log("listeners", process.listenerCount("SIGTERM"))'`;
  writeFileSync(
    join(cwd, "package.json"),
    JSON.stringify({ type: "module", scripts: { prestart: build, start: "exec node server.js" } }),
  );
  const port = await freePort();
  const env = {
    ...IN_A_POD,
    PORT: `${port}`,
    npm_config_update_notifier: "false",
    NODE_OPTIONS: `--import ${fromRoot("dist/esm/register.js")}`,
  };
  const npm = launch("npm", ["start"], { cwd, env });
  onTestFinished(() => npm.stop("SIGTERM"));
  expect(await expectStopToLoseNothing(npm, port)).toBe(0);
  expect(npm.output.match(/^listeners \d|cleaned up/gm)).toEqual(["listeners 0", ...CLEANED_UP]);
});

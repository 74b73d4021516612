import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { fakeEureka } from "./support/fake-eureka.js";
import { healthClient } from "./support/grpc.js";
import { fromRoot, get, node, serve, statusOf, until } from "./support/index.js";
import { launch } from "./support/processes.js";

const portOf = async (program) => Number((await program.printed(/Listening on \S*127.0.0.1:(\d+)\n/))[1]);
const becomes = (port, status) =>
  until(async () => (await statusOf(port, "/readyz")) === status, 20_000, 100);

const examples = {
  async "service.js"(program, port) {
    const [, file] = await program.printed(/touch "(.+)"/);
    onTestFinished(() => rmSync(file, { force: true }));
    await becomes(port, 200);
    writeFileSync(file, "");
    expect((await get(port, "/readyz")).body).toContain("[-]maintenance failed");
    expect(await statusOf(port, "/healthz")).toBe(200);
    rmSync(file);
    await becomes(port, 200);
    expect(await program.stop("SIGINT")).toBe(0);
  },

  async "handler.js"(_program, port) {
    expect([(await get(port, "/healthz")).body, (await get(port, "/readyz?verbose")).body]).toEqual([
      "ok",
      "[+]temp-dir ok\nreadyz check passed\n",
    ]);
  },

  async "eureka.js"(program, _port, registry) {
    await until(() => registry.instances.size === 2);
    expect([await program.stop("SIGTERM"), registry.writes()]).toEqual([0, ["UP", "DOWN", "DELETE"]]);
  },

  async "eureka-caller.js"(program, port) {
    expect([(await get(port, "/")).body, await program.stop("SIGTERM")]).toEqual(["from upstream", 0]);
  },

  async "grpc.js"(program, port) {
    const client = healthClient(port);
    onTestFinished(client.close);
    expect([await client.check(), await program.stop("SIGTERM")]).toEqual(["SERVING", 0]);
  },

  async "prober.js"(program, port) {
    for (const status of [200, 500, 200]) {
      await becomes(port, status);
      await get(port, "/upstreams/toggle", { method: "POST" });
    }
    expect(await program.stop("SIGTERM")).toBe(0);
  },
};

test.each(readdirSync(fromRoot("examples")).filter((file) => file.endsWith(".js")))(
  "examples/%s works",
  async (file) => {
    const registry = await fakeEureka();
    const upstream = await serve((_req, res) => res.end("from upstream"));
    const address = { hostName: "127.0.0.1", port: { $: upstream.port, "@enabled": true } };
    registry.instances.set("upstream", { app: "EXAMPLE", status: "UP", ...address });
    const program = node([`examples/${file}`], { PORT: "0", HOST: "", EUREKA_URL: registry.url });
    await examples[file](program, await portOf(program), registry);
  },
);

test.skipIf(process.platform === "win32")(
  "Ctrl-C ends npm start, with no delay outside Kubernetes",
  async () => {
    const npm = launch("npm", ["start"], {
      cwd: fromRoot(""),
      detached: true,
      env: { PORT: "0", HOST: "127.0.0.1" },
    });
    // As a terminal does, to the whole process group.
    const signalGroup = (signal) => process.kill(-Number(npm.child.pid), signal);
    let ended = false;
    onTestFinished(() => {
      if (!ended) signalGroup("SIGKILL");
    });
    await portOf(npm);
    signalGroup("SIGINT");
    await npm.exited;
    ended = true;
    expect(npm.logs()[0]).toMatchObject({ msg: "shutdown started", signal: "SIGINT", drainDelayMs: 0 });
  },
);

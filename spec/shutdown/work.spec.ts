import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import { createHealth } from "kube-healthz";
import { describe, expect, test } from "vitest";
import {
  connect,
  deferred,
  fail,
  freePort,
  hang,
  script,
  serve,
  sleep,
  statusOf,
  until,
} from "../support/index.js";
import { install, ok, REQUEST } from "../support/shutdown.js";

describe("track and drainSignal", () => {
  test("the drain waits for tracked work, also for what is tracked meanwhile", async () => {
    const steps = [];
    const { health, shutdown } = install([], { onClose: () => steps.push("closed") });
    health.drainSignal.addEventListener("abort", () =>
      steps.push(health.readiness.snapshot().checks[0].status),
    );
    const worker = async () => {
      steps.push(await health.track(sleep(30, "first")));
      steps.push(await health.track(sleep(30, "second")));
      steps.push(await health.track(fail("third")()).catch(({ message }) => message));
    };
    await Promise.all([worker(), shutdown()]);
    expect(steps).toEqual(["fail", "first", "second", "third", "closed"]);
  });

  test("work that outlasts the cut-off is counted, and is not clean", async () => {
    const { health, shutdown, finished, lines } = install([], { timeoutMs: 100 });
    void health.track(hang());
    void shutdown();
    expect([await finished, lines[1]]).toMatchObject([
      { clean: false },
      { level: "warn", tracked: 1, msg: expect.stringMatching(/for a long job raise the grace period/) },
    ]);
  });

  test("a rejection that nobody handles stays unhandled", async () => {
    const program = script(`import { createHealth } from "kube-healthz";
      createHealth().track(Promise.reject(new Error("nobody caught me")));`);
    expect([await program.exited, program.output]).toEqual([1, expect.stringContaining("nobody caught me")]);
  });

  test("a function is refused", () => {
    expect(() => createHealth({ logger: false }).track(hang)).toThrow(
      /work must be a promise.*got a function/,
    );
  });
});

describe("a caller that hangs up", () => {
  const callers = {
    "HTTP/1": [http.createServer, async (port) => connect(port, REQUEST)],
    "HTTP/2": [
      http2.createServer,
      (port) => {
        const session = http2.connect(`http://127.0.0.1:${port}`);
        session.request().on("error", () => {});
        return session;
      },
    ],
  };

  test.each(
    Object.keys(callers).flatMap((protocol) => [
      [protocol, "before"],
      [protocol, "during"],
    ]),
  )("over %s, %s the drain, does not have the pools ended under its handler", async (protocol, when) => {
    const [createServer, call] = callers[protocol];
    const [response, steps] = [deferred(), []];
    const { server, port, sockets } = await serve(createServer((_req, res) => response.resolve(res)));
    const { shutdown, finished } = install(server, { onClose: () => steps.push("pool ended") });
    const client = await call(port);
    const res = await response.promise;
    if (when === "during") void shutdown();
    client.destroy();
    await until(() => sockets.size === 0);
    void shutdown();
    await sleep(200);
    steps.push("handler done");
    res.end("late");
    expect([await finished, steps]).toEqual([{ clean: true }, ["handler done", "pool ended"]]);
  });

  test("holds the drain for 3 s at most, as some handlers then never answer", async () => {
    const called = deferred();
    const { server, port } = await serve(called.resolve);
    const { shutdown, finished } = install(server);
    const client = await connect(port, REQUEST);
    await called.promise;
    client.destroy();
    await shutdown();
    expect(await finished).toEqual({ clean: true });
  });
});

describe("hooks", () => {
  test("onStopListening starts after the port has closed, and can end an endless response", async () => {
    const streams = [];
    const { server, port } = await serve((_req, res) => streams.push(res) && res.write("data"));
    const seen = [];
    const onStopListening = [() => seen.push(server.listening), () => streams[0].end()];
    const { shutdown, finished } = install(server, { drainDelayMs: 50, idleGraceMs: 0, onStopListening });
    await once(await connect(port, REQUEST), "data");
    void shutdown();
    expect([await finished, seen]).toEqual([{ clean: true }, [false]]);
  });

  test("finished tells the caller of shutdown() that one failed", async () => {
    const { shutdown, finished, lines } = install([], { onStopListening: fail() });
    expect([await shutdown(), await finished, lines[1].hook]).toEqual([
      undefined,
      { clean: false },
      "onStopListening[0]",
    ]);
    expect(process.exitCode).toBeUndefined();
  });

  test.each([
    [50, false],
    [0, true],
  ])("one that closes the server in a delay of %i ms gives clean: %s", async (drainDelayMs, clean) => {
    const { server } = await serve(ok);
    const { shutdown, finished, lines } = install(server, { drainDelayMs, onDrain: () => server.close() });
    void shutdown();
    expect([await finished, lines.some(({ msg }) => msg.includes("onStopListening"))]).toEqual([
      { clean },
      !clean,
    ]);
  });
});

test("a server that starts to listen after the drain has passed it accepts no one", async () => {
  const [server, port, seen] = [http.createServer(ok), await freePort(), []];
  const onClose = async () => {
    await once(server.listen(port, "127.0.0.1"), "listening");
    seen.push(server.address().port);
    await new Promise(setImmediate);
    seen.push(await statusOf(port, "/").catch(({ code }) => code));
  };
  await install(server, { onClose }).shutdown();
  expect(seen).toEqual([port, "ECONNREFUSED"]);
});

test("a server is known by what it can do, as Bun's is no net.Server", async () => {
  const { server, port } = await serve(ok);
  const disguised = new Proxy(server, {
    getPrototypeOf: () => ({ emit: Reflect.get(http.Server.prototype, "emit") }),
  });
  const { shutdown, finished } = install(disguised);
  expect([disguised instanceof http.Server, await statusOf(port, "/")]).toEqual([false, 200]);
  void shutdown();
  expect([await finished, server.listening]).toEqual([{ clean: true }, false]);
});

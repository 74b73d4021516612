import { once } from "node:events";
import https from "node:https";
import { Handler } from "kube-healthz";
import { HttpProber } from "kube-healthz/prober";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { fakeTime, freePort, recordLogs, script, serve, sleep, times, tls, until } from "../support/index.js";
import { startProber } from "../support/prober.js";
import { launch } from "../support/processes.js";

const host = "127.0.0.1";
const quick = { minMs: 5, maxMs: 5 };

/** Runs one probe for each reply, on a fake clock, and gives the target's state after each. */
async function play(replies, { healthy, ...options } = {}) {
  const times = [];
  const { port, sockets } = await serve((_req, res) => {
    const reply = replies[times.push(performance.now()) - 1];
    if (reply === "reset") res.destroy();
    else if (reply === "garbage") res.socket.end("not http\r\n\r\n");
    else if (reply === "hang") vi.advanceTimersByTime(100);
    else {
      vi.advanceTimersByTime(10);
      res.writeHead(reply, { location: "/elsewhere" }).end();
    }
  });
  vi.spyOn(Math, "random").mockReturnValue(0);
  fakeTime();
  const prober = startProber({ targets: [{ host, port, healthy }], timeoutMs: 100, ...options });
  const states = [];
  for (const index of replies.keys()) {
    if (index > 0) vi.advanceTimersToNextTimer();
    // Once its deadline is gone, the probe has ended.
    while (times.length === index || sockets.size > 0 || vi.getTimerCount() > 1) await sleep(1);
    await sleep(2);
    states.push(prober.states()[0]);
  }
  return { states, times };
}

describe("Nacos's rules", () => {
  test.each([
    [true, [503, 302, 503], "++-"],
    [true, ["hang", "reset", "garbage"], "++-"],
    [true, [503, 503, 200, 503, 503], "+++++"],
    ...[204, 301, 401, 404, 429, 500].map((status) => [true, [status], "-"]),
    [true, [500, 200, 200, 200], "---+"],
    [false, [200, 200, 503, 200, 200, 500, 200, 200, 200], "--------+"],
    [undefined, [200], "+"],
    [undefined, [503, 200], "--"],
  ])("starting from %s, %j gives %s", async (healthy, replies, expected) => {
    const { states } = await play(replies, { healthy });
    expect(states.map((state) => (state.healthy ? "+" : "-")).join("")).toBe(expected);
  });

  test("checkTimes sets the count", async () => {
    const { states } = await play([503, 200], { healthy: true, checkTimes: 1 });
    expect(states.map(({ healthy }) => healthy)).toEqual([false, true]);
  });

  test("a refused connection fails at once", async () => {
    const prober = startProber({
      targets: [{ host: "localhost", port: await freePort(), healthy: true }],
      checkTimes: 1000,
    });
    await until(() => !prober.states()[0].healthy);
    expect(prober.states()[0].reason).toContain("ECONNREFUSED");
  });

  const settling = [1701, 1447, 1231, 1047, 891, 758, 645, 549, 500, 500];
  const intervalsAfter = async (replies) => {
    const { states } = await play([...times(10, () => 200), ...replies]);
    const intervals = states.map(({ intervalMs }) => intervalMs);
    expect(intervals.slice(0, 10)).toEqual(settling);
    return intervals.slice(10);
  };

  test.each([503, "hang"])("the interval grows to its maximum at the 17th %s", async (reply) => {
    const intervals = await intervalsAfter(times(17, () => reply));
    expect([...intervals.slice(0, 6), intervals.indexOf(5000)]).toEqual([575, 661, 760, 874, 1005, 1155, 16]);
  });

  test.each([500, "reset"])("the interval settles at 4994 on %s", async (reply) => {
    const intervals = await intervalsAfter(times(50, () => reply));
    expect([...intervals.slice(0, 6), intervals.at(-1)]).toEqual([1174, 1747, 2234, 2648, 3000, 3300, 4994]);
  });

  test("the first probe goes out at once, and a result changes the gap after the next", async () => {
    expect((await play([200, 200, 200, 200])).times).toEqual([0, 2000, 3701, 5148]);
  });

  test("probes never overlap, and a skipped round only lengthens the interval", async () => {
    const listener = vi.fn();
    const { port } = await serve(listener);
    const advance = fakeTime();
    vi.spyOn(Math, "random").mockReturnValue(0);
    const prober = startProber({ targets: [{ host, port, healthy: true }], checkTimes: 1 });
    while (listener.mock.calls.length === 0) await sleep(1);
    await advance(2000);
    await sleep(50);
    expect([listener.mock.calls.length, prober.states()[0]]).toMatchObject([
      1,
      { healthy: true, intervalMs: 2300 },
    ]);
  });
});

describe("the request", () => {
  test("has the path, the headers and the check port, on a new connection each time", async () => {
    const seen = [];
    const { port } = await serve((req, res) => seen.push(req) && res.end());
    const headers = { hOsT: "billing.test:8080", "X-Probe": " a:b " };
    startProber({
      targets: [{ host, port: 1 }],
      checkPort: port,
      path: " /a/b?c=d ",
      headers,
      interval: quick,
    });
    await until(() => seen.length > 2);
    expect(seen[0]).toMatchObject({
      method: "GET",
      url: "/a/b?c=d",
      headers: { host: "billing.test:8080", "x-probe": "a:b" },
    });
    expect(new Set(seen.map(({ socket }) => socket)).size).toBe(seen.length);
  });

  test("never waits for a body, and its deadline covers headers that trickle", async () => {
    const endless = await serve((_req, res) => res.write("endless"));
    const trickling = await serve(({ socket }) => {
      socket.write("HTTP/1.1 200 OK\r\n");
      const timer = setInterval(() => socket.write("X: y\r\n"), 20);
      socket.on("close", () => clearInterval(timer));
    });
    const patient = startProber({ targets: [{ host, port: endless.port }] });
    const hasty = startProber({ targets: [{ host, port: trickling.port }], timeoutMs: 200 });
    await until(() => patient.states()[0].healthy && hasty.states()[0].reason === "timed out after 200 ms");
    await until(() => endless.sockets.size + trickling.sockets.size === 0);
    expect(hasty.states()[0].healthy).toBe(false);
  });

  test("works over HTTPS, and checks the certificate's name", async () => {
    const { port } = await serve(https.createServer(tls, (_req, res) => res.end()));
    const options = { targets: [{ host, port }], protocol: "https" };
    const [right, wrong] = [
      startProber(options),
      startProber({ ...options, headers: { Host: "other.test" } }),
    ];
    await until(() => right.states()[0].healthy && wrong.states()[0].reason.includes("certificate"));
    expect(wrong.states()[0].healthy).toBe(false);
  });

  test("works over IPv6, with or without brackets", async ({ skip }) => {
    const { port } = await serve((_req, res) => res.end(), "::1").catch(() =>
      skip("this machine has no IPv6 loopback"),
    );
    const prober = startProber({
      targets: [
        { host: "::1", port },
        { host: " [0::1] ", port },
      ],
    });
    await until(() => prober.states()[0].healthy);
    expect(prober.states()).toMatchObject([{ host: "::1" }]);
  });
});

describe("control", () => {
  async function upstream() {
    const state = { status: 200, probes: 0 };
    const { port, sockets } = await serve((_req, res) => {
      state.probes++;
      if (state.status) res.writeHead(state.status).end();
    });
    return Object.assign(state, { sockets, target: { host, port } });
  }

  test("flips are logged, emitted and seen by the checker", async () => {
    const [a, b] = [await upstream(), await upstream()];
    const { logger, lines } = recordLogs();
    const prober = startProber({
      targets: [a.target, { ...b.target, healthy: true }],
      interval: quick,
      logger,
    });
    const changes = [];
    prober
      .on("change", () => JSON.parse(""))
      .on("change", ({ port, healthy, previous }) => changes.push([port, previous, healthy]));
    const handler = new Handler({
      logger: false,
      checks: { both: prober.checker({ minHealthy: 2 }), one: prober.checker() },
    });
    expect((await handler.run()).checks).toMatchObject([
      { error: { message: "1 of 2 targets are healthy; the minimum is 2" } },
      { status: "pass" },
    ]);
    for (const [index, status] of [200, 500, 200].entries()) {
      a.status = status;
      await until(() => changes.length > index);
    }
    const { port } = a.target;
    expect(changes).toEqual([
      [port, undefined, true],
      [port, true, false],
      [port, false, true],
    ]);
    expect(lines.filter(({ level }) => level !== "error")).toMatchObject([
      { level: "warn", msg: "upstream failed", port, err: { message: "HTTP status 500" } },
      { level: "info", msg: "upstream recovered", port },
    ]);
    expect((await handler.run()).status).toBe("pass");
  });

  test("a marked target, and a prober that is switched off, keep their states", async () => {
    const [marked, plain] = [await upstream(), await upstream()];
    marked.status = plain.status = 500;
    const targets = [
      { ...marked.target, marked: true, healthy: true },
      { ...plain.target, healthy: true },
    ];
    const prober = startProber({ targets, interval: quick });
    prober.enabled = false;
    await sleep(50);
    expect([plain.probes, prober.enabled]).toEqual([0, false]);
    prober.enabled = true;
    await until(() => !prober.states()[1].healthy);
    expect([marked.probes, prober.states()[0].healthy]).toEqual([0, true]);
    prober.setTargets([marked.target]);
    await until(() => !prober.states()[0].healthy);
  });

  test("a result that arrives after the switch is dropped", async () => {
    const { port, server, sockets } = await serve(() => {});
    const prober = startProber({ targets: [{ host, port, healthy: true }] });
    const [, res] = await once(server, "request");
    prober.enabled = false;
    res.writeHead(500).end();
    await until(() => sockets.size === 0);
    await sleep(20);
    expect(prober.states()[0].healthy).toBe(true);
  });

  test("setTargets keeps the state of those that stay, and lets go of those that leave", async () => {
    const [stays, leaves, joins] = [await upstream(), await upstream(), await upstream()];
    leaves.status = 0;
    const prober = startProber({
      targets: [stays.target, leaves.target],
      interval: { minMs: 600_000, maxMs: 600_000 },
    });
    await until(() => prober.states()[0].healthy && leaves.probes === 1);
    const listener = vi.fn();
    prober.on("change", listener).setTargets([joins.target, { ...stays.target, healthy: false }]);
    expect(() => prober.setTargets([{ host }])).toThrow(/targets\[0\].port must be/);
    await until(() => prober.states()[0].healthy && leaves.sockets.size === 0);
    expect([prober.states()[1].healthy, stays.probes, listener.mock.calls.length]).toEqual([true, 1, 1]);
  });

  test("stop leaves no socket or timer, and start resumes", async () => {
    const hung = await upstream();
    hung.status = 0;
    const program = script(`import { HttpProber } from "kube-healthz/prober";
      const timing = { timeoutMs: 600_000, interval: { minMs: 600_000, maxMs: 600_000 } };
      const prober = new HttpProber({ targets: [${JSON.stringify(hung.target)}], path: "/", ...timing });
      prober.start();
      process.stdin.on("data", () => { prober.stop(); prober.start(); }).on("end", () => prober.stop());`);
    await until(() => hung.probes === 1);
    program.child.stdin.write("restart");
    await until(() => hung.probes === 2 && hung.sockets.size === 1);
    program.child.stdin.end();
    expect([await program.exited, program.output]).toEqual([0, ""]);
  });

  test("at most 256 probes are in flight, and the rest wait their turn", async () => {
    const held = [];
    const { port } = await serve((_req, res) => held.push(res));
    const prober = startProber({
      targets: times(300, (index) => ({ host, port: index + 1 })),
      checkPort: port,
      interval: { minMs: 600_000, maxMs: 600_000 },
    });
    await until(() => held.length === 256);
    await sleep(100);
    expect(held).toHaveLength(256);
    await until(() => {
      for (const res of held.splice(0)) res.end();
      return prober.states().every(({ healthy }) => healthy);
    });
  });

  test.skipIf(process.platform === "win32")(
    "running out of file descriptors does not count against a target",
    async () => {
      const { target } = await upstream();
      const source = `import { openSync } from "node:fs";
      import { HttpProber } from "kube-healthz/prober";
      const prober = new HttpProber({ targets: [${JSON.stringify({ ...target, healthy: true })}], path: "/", checkTimes: 1, logger: false });
      console.log("filling");
      try { for (let fd = 0; fd < 100; fd++) openSync("package.json"); } catch {}
      prober.start();
      setTimeout(() => { prober.stop(); console.log(JSON.stringify(prober.states()[0])); }, 300);`;
      const program = launch("sh", [
        "-c",
        'ulimit -n 100 && exec "$@"',
        "sh",
        process.execPath,
        "--input-type=module",
        "-e",
        source,
      ]);
      await program.exited;
      expect(program.logs()).toMatchObject([{ healthy: true, reason: expect.stringContaining("EMFILE") }]);
    },
  );
});

test("a path with no slash, a protocol in capitals and a time as text mean what the clean ones do", async () => {
  const urls = [];
  const { port } = await serve((req, res) => res.end(String(urls.push(req.url))));
  const targets = [{ host: "127.0.0.1", port }];
  const prober = new HttpProber({
    path: "readyz",
    protocol: "HTTP",
    timeoutMs: "5000",
    targets,
    logger: false,
  });
  onTestFinished(() => prober.stop());
  prober.start();
  expect(await until(() => urls[0])).toBe("/readyz");
});

test.each([
  [{ path: "//evil/x" }, /path must be/],
  [{ path: "http://evil/x" }, /path must be/],
  [{ path: "/a b" }, /path must be/],
  [
    { targets: [{ host: "a:80", port: 80 }] },
    /targets\[0\].host must be a host name .* no scheme, port or path/,
  ],
  [{ targets: [{ host: "a/b", port: 80 }] }, /host must be/],
  [{ targets: [{ host: "a", port: 0 }] }, /port must be an integer from 1/],
  [
    {
      targets: [
        { host: "a", port: 1 },
        { host: "A", port: 1, marked: true },
      ],
    },
    /twice, with different settings/,
  ],
  [{ headers: { "X-A": "hunter2\r\nX-B: c" } }, /the value of x-a must be one line of Latin-1 text$/],
  [{ headers: { "X A": "b" } }, /not an HTTP token/],
  [{ headers: { Host: "a", host: "b" } }, /has host twice/],
  [{ interval: { maxMs: 100 } }, /minMs \(500\) must not be more than maxMs \(100\)/],
  [{ interval: { factor: 2 } }, /factor must be a number from 0 to 1/],
  [{ protocol: "tcp" }, /protocol must be one of "http", "https"/],
])("refuses %j", (options, message) => {
  expect(() => new HttpProber({ targets: [], path: "/", ...options })).toThrow(message);
});

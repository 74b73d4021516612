import dns from "node:dns/promises";
import { getEventListeners } from "node:events";
import https from "node:https";
import { tmpdir } from "node:os";
import {
  diskCheck,
  dnsCheck,
  eventLoopCheck,
  heartbeatCheck,
  httpCheck,
  memoryCheck,
  tcpCheck,
} from "kube-healthz/checks";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { outcome } from "../support/checks.js";
import {
  blockEventLoop,
  deferred,
  fakeTime,
  freePort,
  fromRoot,
  script,
  serve,
  sleep,
  tls,
  until,
} from "../support/index.js";
import { launch } from "../support/processes.js";

const host = "127.0.0.1";

describe("httpCheck", () => {
  test("judges by the status alone, and closes its connection", async () => {
    const { port, sockets } = await serve((req, res) =>
      res.writeHead(Number(req.url.slice(1, 4)), { location: "/200" }).write("endless"),
    );
    const url = `http://${host}:${port}`;
    expect(await outcome(httpCheck(` ${url}/201 `))).toBe("pass");
    expect(await outcome(httpCheck(`http://u:hunter2@${host}:${port}/302?token=hunter2`))).toBe(
      `${url} gave status 302; expected 200 to 299`,
    );
    expect(await outcome(httpCheck(new URL(`${url}/401`), { status: 401 }))).toBe("pass");
    expect(await outcome(httpCheck(`${url}/200`, { status: [401, 403] }))).toMatch(
      /status 200; expected 401 or 403/,
    );
    await until(() => sockets.size === 0);
  });

  test("sends its method, headers and credentials, over HTTPS too", async () => {
    const seen = [];
    const { port } = await serve(https.createServer(tls, (req, res) => seen.push(req) && res.end()));
    expect(
      await outcome(httpCheck(`https://u:p@${host}:${port}`, { method: "head", headers: { "X-A": "b" } })),
    ).toBe("pass");
    expect(seen).toMatchObject([
      { method: "HEAD", headers: { "x-a": "b", authorization: `Basic ${btoa("u:p")}` } },
    ]);
  });

  test("lets go of a silent server at the deadline", async () => {
    const { port, sockets } = await serve(() => {});
    expect(await outcome(httpCheck(`http://${host}:${port}`), 100)).toBe("timed out after 100 ms");
    await until(() => sockets.size === 0);
  });
});

test("tcpCheck connects and lets go", async () => {
  const { port, sockets } = await serve(() => {});
  expect(await outcome(tcpCheck({ host, port }))).toBe("pass");
  await until(() => sockets.size === 0);
  expect(await outcome(tcpCheck({ host, port: await freePort() }))).toMatch(/ECONNREFUSED 127.0.0.1:/);
});

describe("dnsCheck", () => {
  test("resolves as a connection would", async () => {
    expect(await outcome(dnsCheck("localhost"))).toBe("pass");
    // A label this long fails without a query leaving the machine.
    expect(await outcome(dnsCheck(`${"a".repeat(70)}.invalid`))).toMatch(/getaddrinfo E/);
  });

  test("starts no lookup while an abandoned one holds a thread", async () => {
    const stuck = deferred();
    const lookup = vi.spyOn(dns, "lookup").mockReturnValueOnce(stuck.promise);
    const check = dnsCheck("localhost");
    expect([await outcome(check, 10), await outcome(check)]).toEqual([
      "timed out after 10 ms",
      "an earlier lookup of localhost has not returned",
    ]);
    expect(lookup).toHaveBeenCalledTimes(1);
    stuck.resolve();
    await sleep(0);
    expect(await outcome(check)).toBe("pass");
  });
});

test("checks that do I/O honour an aborted signal, and leave no listener on a live one", async () => {
  const { port } = await serve((_req, res) => res.end());
  const { signal } = new AbortController();
  for (const check of [
    httpCheck(`http://${host}:${port}`),
    tcpCheck({ host, port }),
    dnsCheck("localhost"),
    diskCheck(".", { minFreeBytes: 0 }),
  ]) {
    await expect(check({ signal: AbortSignal.abort(new Error("enough")) })).rejects.toThrow("enough");
    await check({ signal });
  }
  expect(getEventListeners(signal, "abort")).toEqual([]);
});

describe("eventLoopCheck", () => {
  test("fails after a stall, and forgets it", async () => {
    const check = eventLoopCheck({ maxDelayMs: 300, windowMs: 500 });
    blockEventLoop(500);
    const [, delayMs] = /^the event loop was delayed by (\d+) ms; the limit is 300 ms$/.exec(
      await outcome(check),
    );
    expect(Number(delayMs)).toBeGreaterThan(400);
    await until(async () => (await outcome(check)) === "pass");
  });

  test("does not take a quiet spell for a stall, or an old stall for a recent one", async () => {
    const check = eventLoopCheck({ maxDelayMs: 400, windowMs: 300 });
    blockEventLoop(600);
    await sleep(800);
    expect(await outcome(check)).toBe("pass");
  });

  test("does not take a process that was frozen while idle for a blocked one", async () => {
    const source = `import { eventLoopCheck } from "kube-healthz/checks";
      const check = eventLoopCheck();
      process.stdin.on("end", check).resume();
      console.log("idle");`;
    // In a session of its own: a stopped process gets SIGHUP if the shell that started its group exits.
    const program = launch(process.execPath, ["--input-type=module", "-e", source], {
      cwd: fromRoot(""),
      detached: true,
    });
    onTestFinished(() => program.stop());
    await program.printed("idle").then(() => sleep(250));
    program.child.kill("SIGSTOP");
    await sleep(1500);
    program.child.kill("SIGCONT");
    program.child.stdin.end();
    expect([await program.exited, program.output]).toEqual([0, "idle\n"]);
  });

  test("keeps no process alive, and drops its timer with the check", async () => {
    const source = `import { eventLoopCheck } from "kube-healthz/checks";
      import { setTimeout as sleep } from "node:timers/promises";
      const clear = clearInterval;
      globalThis.clearInterval = (timer) => { console.log("cleared"); clear(timer); };
      globalThis.kept = eventLoopCheck({ maxDelayMs: 50 });
      eventLoopCheck({ maxDelayMs: 50 });
      for (let round = 0; round < 3; round++) { await sleep(30); gc(); }`;
    const program = script(source, ["--expose-gc"]);
    expect([await program.exited, program.output]).toEqual([0, "cleared\n"]);
  });
});

test("memoryCheck holds the heap to V8's limit and RSS to the container's", async () => {
  const limit = vi.spyOn(process, "constrainedMemory").mockReturnValue(0);
  expect(await outcome(memoryCheck())).toBe("pass");
  // On a busy machine, the measurement may outlast the first call.
  const strict = memoryCheck({ maxHeapRatio: 0.001 });
  await until(async () =>
    /^heap is [\d.]+ MiB; the limit is 0.1% of [\d.]+ MiB$/.test(await outcome(strict)),
  );
  limit.mockReturnValue(2 ** 20);
  expect(await outcome(memoryCheck())).toMatch(/^RSS is [\d.]+ MiB; the limit is 90% of 1.0 MiB$/);
  expect(await outcome(memoryCheck({ memoryLimitBytes: 2 ** 40 }))).toBe("pass");
});

test("diskCheck holds free space to either limit", async () => {
  expect(await outcome(diskCheck(tmpdir(), { minFreeBytes: 1 }))).toBe("pass");
  expect(await outcome(diskCheck(".", { minFreeBytes: 2 ** 52 }))).toMatch(
    /has [\d.]+ MiB free; the minimum is 4294967296.0 MiB$/,
  );
  expect(await outcome(diskCheck(".", { minFreeRatio: 1 }))).toMatch(
    /has [\d.]+% free; the minimum is 100%$/,
  );
  expect(await outcome(diskCheck("no-such-folder"))).toMatch(/ENOENT/);
});

test("diskCheck counts blocks in units of frsize, where Node gives that", async () => {
  const program = script(`import fs from "node:fs/promises";
    fs.statfs = async () => ({ bavail: 256, blocks: 512, frsize: 4096, bsize: 2 ** 20 });
    (await import("node:module")).syncBuiltinESMExports();
    const { diskCheck } = await import("kube-healthz/checks");
    await diskCheck("/data", { minFreeBytes: 2 ** 21 })(new AbortController()).catch(({ message }) => console.log(message));`);
  expect([await program.exited, program.output]).toEqual([
    0,
    "/data has 1.0 MiB free; the minimum is 2.0 MiB\n",
  ]);
});

test("heartbeatCheck fails when the beats stop", async () => {
  const advance = fakeTime();
  const check = heartbeatCheck({ maxAgeMs: 1000 });
  const { beat } = check;
  await advance(1000);
  expect(await outcome(check)).toBe("pass");
  await advance(1);
  expect(await outcome(check)).toBe("the last beat was 1001 ms ago; the limit is 1000 ms");
  beat();
  expect(await outcome(check)).toBe("pass");
});

test.each([
  [() => httpCheck("billing:8080"), /url must start with http/],
  [() => httpCheck("http://a", { status: [] }), /status is empty/],
  [() => tcpCheck({ host: "a" }), /port must be/],
  [() => dnsCheck("u:hunter2@a"), /hostname must be a host name.*got a string with "@"$/],
  [() => eventLoopCheck({ maxDelay: 1 }), /unknown key "maxDelay"/],
  [() => memoryCheck({ maxHeapRatio: 90 }), /maxHeapRatio must be a number from 0 to 1; got 90/],
  [() => diskCheck(), /path must be/],
  [() => heartbeatCheck(), /maxAgeMs must be/],
])("bad arguments are refused: %#", (make, message) => {
  expect(make).toThrow(message);
});

test("httpCheck names only the origin, and tcpCheck takes its port as text", async () => {
  const { port } = await serve((_req, res) => res.writeHead(500).end());
  expect([
    await outcome(httpCheck(`http://127.0.0.1:${port}/hooks/hunter2`)),
    await outcome(tcpCheck({ host: "127.0.0.1", port: `${port}` })),
  ]).toEqual([`http://127.0.0.1:${port} gave status 500; expected 200 to 299`, "pass"]);
});

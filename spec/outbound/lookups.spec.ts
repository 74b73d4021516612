import dns from "node:dns";
import { createRequire } from "node:module";
import { dnsCheck, httpCheck, tcpCheck } from "kube-healthz/checks";
import { expect, onTestFinished, test, vi } from "vitest";
import { outcome } from "../support/checks.js";
import { eurekaClient } from "../support/eureka-client.js";
import { fakeEureka } from "../support/fake-eureka.js";
import { deferred, serve, sleep, times, until } from "../support/index.js";
import { startProber } from "../support/prober.js";
import { ok } from "../support/shutdown.js";

const failure = (code) => Promise.reject(Object.assign(new Error(`getaddrinfo ${code}`), { code }));

// The process remembers names, so each test takes new ones.
let serial = 0;
const newName = () => `host-${serial++}.test`;

/** Stands in for the system's resolver. `answer` gives a name's address, and may take its time. */
function resolver(answer = async (_name) => "127.0.0.1") {
  const state = { answer, asked: [], running: 0, mostAtOnce: 0 };
  const release = deferred();
  const resolve = async (name) => {
    state.asked.push(name);
    state.mostAtOnce = Math.max(state.mostAtOnce, ++state.running);
    const address = await Promise.race([state.answer(name), release.promise]).finally(() => state.running--);
    return [{ address, family: 4 }];
  };
  const real = dns.lookup;
  vi.spyOn(dns.promises, "lookup").mockImplementation(resolve);
  vi.spyOn(dns, "lookup").mockImplementation((name, options, done) => {
    if (name.endsWith(".test")) void resolve(name).then((found) => done(null, found), done);
    else real(name, options, done);
  });
  onTestFinished(async () => {
    release.resolve("127.0.0.1");
    await until(() => state.running === 0);
  });
  return state;
}

const hangsFor = (hung) => (name) => (name === hung ? new Promise(() => {}) : Promise.resolve("127.0.0.1"));

test("every kind of caller, from both copies of the package, shares one thread", async () => {
  const [{ port }, fake] = [await serve(ok), await fakeEureka()];
  const state = resolver(() => sleep(5, "127.0.0.1"));
  const otherCopy = createRequire(import.meta.url)("kube-healthz/checks");
  const prober = startProber({ targets: times(5, () => ({ host: newName(), port })) });
  const checks = [
    httpCheck(`http://${newName()}:${port}`),
    tcpCheck({ host: newName(), port }),
    otherCopy.tcpCheck({ host: newName(), port }),
    dnsCheck(newName()),
    () => eurekaClient(fake.url.replace("127.0.0.1", newName())).instances("a"),
  ];
  expect(await Promise.all(checks.map((check) => outcome(check)))).toEqual(times(5, () => "pass"));
  await until(() => prober.states().every(({ healthy }) => healthy));
  expect(state.mostAtOnce).toBe(1);
});

test("concurrent lookups of one name are one lookup, whatever its letter case", async () => {
  const [{ port }, host] = [await serve(ok), newName()];
  const state = resolver(() => sleep(20, "127.0.0.1"));
  await Promise.all(times(20, (n) => outcome(tcpCheck({ host: n % 2 ? host : host.toUpperCase(), port }))));
  expect(state.asked).toEqual([host]);
});

test("a known name outlives its resolver's troubles, follows a move, and is forgotten on ENOTFOUND", async () => {
  const [{ port }, host] = [await serve(ok), newName()];
  const state = resolver();
  const after = (answer) => {
    state.answer = answer;
    return outcome(tcpCheck({ host, port }));
  };
  expect(await after(async () => "127.0.0.1")).toBe("pass");
  expect(await after(() => failure("EAI_AGAIN"))).toBe("pass");
  const slow = deferred();
  expect(await after(() => slow.promise)).toBe("pass");
  slow.resolve("127.0.0.1");
  await until(() => state.running === 0);
  expect(await after(async () => "127.0.0.2")).toMatch(/ECONNREFUSED 127.0.0.2:/);
  expect(await after(() => failure("ENOTFOUND"))).toBe("getaddrinfo ENOTFOUND");
  expect(await after(() => failure("EAI_AGAIN"))).toBe("getaddrinfo EAI_AGAIN");
});

test("dnsCheck needs a fresh answer, but repeats its last outcome while another name holds the thread", async () => {
  const [good, bad, hung] = times(3, newName);
  const state = resolver();
  expect([await outcome(dnsCheck(good)), await outcome(dnsCheck(bad))]).toEqual(["pass", "pass"]);
  state.answer = () => failure("EAI_AGAIN");
  expect(await outcome(dnsCheck(bad))).toBe("getaddrinfo EAI_AGAIN");

  state.answer = hangsFor(hung);
  expect(await outcome(dnsCheck(hung), 100)).toBe("timed out after 100 ms");
  expect([await outcome(dnsCheck(good)), await outcome(dnsCheck(bad))]).toEqual([
    "pass",
    "getaddrinfo EAI_AGAIN",
  ]);
  expect(await outcome(dnsCheck(newName()), 100)).toBe("timed out after 100 ms");
});

test("dnsCheck fails when the lookup of a name that used to resolve hangs", async () => {
  const [host, state] = [newName(), resolver()];
  expect(await outcome(dnsCheck(host))).toBe("pass");
  state.answer = hangsFor(host);
  expect(await outcome(dnsCheck(host), 200)).toBe("timed out after 200 ms");
});

test("time in the queue is no verdict on a prober's target", async () => {
  const { port } = await serve(ok);
  // The last name waits 3 s, which is three deadlines and thirty rounds.
  resolver(() => sleep(150, "127.0.0.1"));
  const targets = times(20, () => ({ host: newName(), port, healthy: true }));
  const prober = startProber({ targets, timeoutMs: 1000, interval: { minMs: 100, maxMs: 100 } });
  await until(() => prober.states().every(({ reason }) => reason === "HTTP status 200"), 20_000);
  expect(prober.changes).toEqual([]);
});

test("a name that hangs fails only itself, and a new name waits behind it with no verdict", async () => {
  const { port } = await serve(ok);
  const [known, hung, late] = times(3, () => ({ host: newName(), port, healthy: true }));
  resolver(hangsFor(hung.host));
  const prober = startProber({ targets: [known], timeoutMs: 1000, interval: { minMs: 20, maxMs: 20 } });
  await until(() => prober.states()[0].reason === "HTTP status 200");
  prober.setTargets([known, hung, late]);
  await until(() => prober.changes.length > 0);
  await sleep(300);
  expect(prober.states().map(({ healthy, reason }) => [healthy, reason])).toEqual([
    [true, "HTTP status 200"],
    [false, `the lookup of ${hung.host} has not returned`],
    [true, "not probed yet"],
  ]);
  expect(await outcome(httpCheck(`http://${known.host}:${port}`))).toBe("pass");
});

// A million probes of one Handler whose checks misbehave, and the cost of more and more checks.
import assert from "node:assert/strict";
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { cpuPerProbe, pairedRounds } from "../bench/probes.js";
import { median, megabytes } from "../bench/tools.js";
import { get } from "../support/http.js";
import { worker } from "../support/processes.js";

const PROBES = 1_000_000;
const WARM_UP_PROBES = 50_000;
const ALLOWED = {
  pass: ["ok"],
  fail: ["failed"],
  hang: ["failed"],
  warn: ["degraded"],
  flap: ["ok", "failed"],
};

/** Each line must suit its check's kind, and the status must suit the lines. */
function verifyRoot({ status, body }, excluded) {
  const lines = [...body.matchAll(/^\[.\](([a-z]+)-\w+) (\w+)/gm)];
  assert.ok(lines.length >= 2, body);
  for (const [, name, kind, word] of lines)
    assert.ok((name === excluded ? ["excluded"] : ALLOWED[kind]).includes(word), body);
  assert.equal(status, lines.some(([, , , word]) => word === "failed") ? 500 : 200, body);
}

async function hangUp(port) {
  const socket = net.connect(port, "127.0.0.1");
  await once(socket, "connect");
  await new Promise((resolve) => socket.write("GET / HTTP/1.1\r\nHost: pod\r\n\r\n", resolve));
  socket.resetAndDestroy();
}

async function soakHandler() {
  const server = await worker(new URL("probes-server.js", import.meta.url), {});
  const agent = new http.Agent({ keepAlive: true });
  const tally = { 200: 0, 500: 0, hangUps: 0 };

  async function probe() {
    const dice = Math.random();
    if (dice < 0.01) return hangUp(server.port).then(() => tally.hangUps++);
    const [name, expected] = dice < 0.1 ? ["hang-always", 500] : ["pass-always", 200];
    const excluded = dice < 0.3 ? "" : "hang-always";
    const reply = await get(server.port, dice < 0.2 ? `/${name}` : `/?verbose&exclude=${excluded}`, {
      agent,
    });
    if (dice < 0.2) assert.equal(reply.status, expected);
    else verifyRoot(reply, excluded);
    return tally[reply.status]++;
  }
  async function drive(count) {
    let left = count;
    const client = async () => {
      while (left-- > 0) await probe();
    };
    await Promise.all(Array.from({ length: 64 }, client));
    return server.ask();
  }

  const startedAt = performance.now();
  const warm = await drive(WARM_UP_PROBES);
  const end = await drive(PROBES);
  server.stop();
  agent.destroy();
  const seconds = Math.round((performance.now() - startedAt) / 1000);
  const [heapMb, growthMb] = [megabytes(warm.heap), megabytes(end.heap - warm.heap)];
  console.log("Probes:", {
    ...tally,
    seconds,
    checksAdded: end.added,
    callsOfHungCheck: end.hungCalls,
    heapMb,
    growthMb,
  });
  assert.deepEqual(end.problems, []);
  assert.ok(Math.abs(growthMb) <= 2, "the heap moved by more than 2 MB");
}

async function showLinearCost() {
  const counts = [1, 100, 300, 1000];
  const samples = await pairedRounds(
    counts.map((count) => ({ library: "kube-healthz", count })),
    cpuPerProbe,
    2,
  );
  const [base, ...micros] = samples.map(median);
  const perCheck = micros.map((value, index) => (value - base) / (counts[index + 1] - 1));
  console.table(
    micros.map((value, index) => ({
      checks: counts[index + 1],
      "µs per probe": value.toFixed(1),
      "µs per added check": perCheck[index].toFixed(3),
    })),
  );
  // Quadratic growth would make this ten.
  assert.ok(perCheck[2] / perCheck[0] < 2, "the cost grows faster than the number of checks");
}

export async function run() {
  await soakHandler();
  await showLinearCost();
}

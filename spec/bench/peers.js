// What each library does with concurrent probes, a hung check and a stop under load.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { createProject, pack } from "../support/consumer.js";
import { get, statusOf } from "../support/http.js";
import { launch } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";
import { relay, startLoad } from "../support/rollout.js";

const PEERS = ["@godaddy/terminus@4", "lightship@9", "@nestjs/terminus@11"];
const NEST = ["@nestjs/common@11", "@nestjs/core@11", "@nestjs/platform-express@11"];
const WITHOUT_CHECKS = "lightship";
const STOPS = 5;

async function withService(cwd, name, use) {
  const program = launch(process.execPath, ["service.mjs", name], { cwd });
  try {
    return await use(Number((await program.printed(/port (\d+)\./, 30_000))[1]), program);
  } finally {
    await program.stop();
  }
}

async function tryChecks(port) {
  await Promise.all(Array.from({ length: 20 }, () => get(port, "/readyz")));
  const calls = Number((await get(port, "/hang")).body);
  const hung = await statusOf(port, "/readyz", { signal: AbortSignal.timeout(5000) }).catch(
    () => "no reply in 5 s",
  );
  return { "calls for 20 probes": calls, "hung check": hung };
}

/** The balancer sends new connections elsewhere 100 ms after SIGTERM, and keeps the old ones. */
async function stopUnderLoad(port, program, sparePort) {
  let target = port;
  const balancer = relay(() => target, 5).listen(0, "127.0.0.1");
  await once(balancer, "listening");
  const load = startLoad(balancer.address().port, { clients: 50, maxPauseMs: 50 });
  await sleep(1000);
  const exited = program.stop("SIGTERM");
  await sleep(100);
  target = sparePort;
  const hasExited = await Promise.race([exited.then(() => true), sleep(10_000, false, { ref: false })]);
  const { served, failures } = await load.stop();
  balancer.close();
  return { served, lost: failures.length, "alive after 10 s": hasExited ? 0 : 1 };
}

export async function run() {
  const folder = scratchFolder();
  try {
    const cwd = join(folder.path, "project");
    const service = readFileSync(new URL("peer-service.js", import.meta.url));
    createProject(cwd, [pack(folder.path), ...PEERS, ...NEST], { "service.mjs": service });
    const rows = {};
    for (const name of ["kube-healthz", ...PEERS.map((spec) => spec.replace(/@\d+$/, ""))]) {
      const row = name === WITHOUT_CHECKS ? {} : await withService(cwd, name, tryChecks);
      await withService(cwd, "kube-healthz", async (sparePort) => {
        for (let stop = 0; stop < STOPS; stop++) {
          const counts = await withService(cwd, name, (port, program) =>
            stopUnderLoad(port, program, sparePort),
          );
          for (const [key, count] of Object.entries(counts)) row[key] = (row[key] ?? 0) + count;
        }
      });
      rows[name] = row;
    }
    console.log(`\nFaults, with ${STOPS} stops under load each`);
    console.table(rows);
  } finally {
    folder.remove();
  }
}

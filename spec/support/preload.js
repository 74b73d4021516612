// Stops a service that has only the preload, or the import, as Kubernetes would.
import { expect, onTestFinished } from "vitest";
import { get, serve, sleep, statusOf, until } from "./index.js";
import { httpClient, relay, repeatCalls } from "./rollout.js";

export const PRELOAD = ["--import", "kube-healthz/register"];
export const DRAIN = ["--import", "kube-healthz/drain"];
export const IN_A_POD = { KUBERNETES_SERVICE_HOST: "127.0.0.1" };

const LAG_MS = 500;

export function untilReady(program, port) {
  return until(async () => (await statusOf(port, "/readyz")) === 200, 60_000, 100).catch(() => {
    throw new Error(`it never got ready:\n${program.output.slice(-4000)}`);
  });
}

/**
 * Sends SIGTERM twice under load, and resolves to the exit code. Nothing may be lost, readiness must fail
 * at once, and the process must end by itself. Half the clients open a connection for each call.
 */
export async function expectStopToLoseNothing(
  program,
  port,
  { pid = program.child.pid, processes = 1, atSignal } = {},
) {
  await untilReady(program, port);
  const spare = await serve((_req, res) => res.end("spare"));
  let target = port;
  const front = await serve(relay(() => target, 1));
  const options = { method: "GET", body: undefined };
  const client = (index) => httpClient(front.port, { ...options, ...(index % 2 && { agent: false }) });
  const load = repeatCalls(client, { clients: 8, maxPauseMs: 20 });
  onTestFinished(() => load.stop());
  await until(() => load.tally.served + load.tally.failures.length > 50, 30_000);

  process.kill(pid, "SIGTERM");
  await until(() => program.output.match(/shutdown started/g)?.length === processes);
  process.kill(pid, "SIGTERM");
  expect((await get(port, "/readyz")).body).toContain("[-]shutdown failed");
  await sleep(LAG_MS);
  await atSignal?.();
  target = spare.port;
  const exitCode = await program.exited;
  expect((await load.stop()).failures).toEqual([]);
  const ours = program
    .logs()
    .filter(({ name, msg }) => name === "kube-healthz" && !/only on loopback|^a shell above/.test(msg));
  expect(ours.filter(({ level }) => level > 30)).toEqual([]);
  expect(ours.at(-1)).toMatchObject({ msg: "shutdown finished", clean: true });
  return exitCode;
}

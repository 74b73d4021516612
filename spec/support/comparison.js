// Runs a service with no preload, with `register` and with `drain`, through the same probes and the same stop.
import { once } from "node:events";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect } from "vitest";
import { get } from "./http.js";
import { DRAIN, IN_A_POD, PRELOAD } from "./preload.js";
import { freePort, launch, until } from "./processes.js";
import { httpClient, repeatCalls } from "./rollout.js";

const GRACE_MS = 60_000;
const ROUTING_LAG_MS = 500;
// The pod's delay, which callers stretch by the lag, and then the 5 s for which idle connections hold the listeners.
const WAITS_IN_A_POD_MS = 5000 + ROUTING_LAG_MS + 5000;
// A long poll holds the listeners for 5 s, and they get 1 s before streams are ended.
const WAITS_ELSEWHERE_MS = 6000;
// For a busy machine.
const SLACK_MS = 4000;
const KUBELET = { "user-agent": "kube-probe/1.34" };
const SIGNAL_CODES = { SIGINT: 130, SIGTERM: 143, SIGKILL: 137 };

/**
 * A service is `{ args, cwd }`, and gets its port as PORT. It may also have:
 *
 * - `command`, in place of Node; `env`; `inNodeOptions`, to give the preload there; `isInPod: false`; `signal`
 * - `before`: a text that it prints when it may be stopped, if it has no port by then
 * - `work`: a path to keep calling through the stop; `hold`: a path whose reply stays open until the stop
 * - `probes`: each path with the verdict that it must have with the preload. Where the service gives one without
 *   the preload, which is any status but 404, the two must agree, unless `hasCatchAll` says that it is no verdict
 * - `calls`: requests `{ path, headers, status }` of other callers, made before the probes and after them
 * - `waitsMs`: a further wait that the manual states
 *
 * Each line that it prints with "said:" is a job, a goodbye or a step of its clean-up.
 */
export async function expectPreloadsToDoNoHarm(service, { onTestFinished }) {
  const [without, registered, drained] = await Promise.all(
    [[], PRELOAD, DRAIN].map((preload) => run(service, preload, onTestFinished)),
  );
  const { probes = {}, calls = [], isInPod = true, waitsMs = 0, hasCatchAll } = service;
  const summary = ({ lost, exitCode, stopMs }) => ({ lost: lost.length, exitCode, stopMs });
  console.log(service.name, JSON.stringify([without, registered, drained].map(summary)));

  for (const [path, verdict] of Object.entries(probes)) {
    const [own, ours] = [without, registered].map(({ statuses }) => statuses[path]);
    expect([path, ours < 400 ? "pass" : "fail"], registered.output).toEqual([path, verdict]);
    if (own !== 404 && !hasCatchAll) expect([path, ours]).toEqual([path, own]);
  }
  expect(drained.statuses).toEqual(without.statuses);

  const allowedMs = (isInPod ? WAITS_IN_A_POD_MS : WAITS_ELSEWHERE_MS) + waitsMs + SLACK_MS;
  const answers = [...calls, ...calls].map(({ status }) => status);
  expect(without.answers).toEqual(answers);
  for (const preloaded of [registered, drained]) {
    expect(preloaded, preloaded.output).toMatchObject({
      answers,
      said: without.said,
      exitCode: without.exitCode,
      lost: isInPod ? [] : preloaded.lost.slice(0, without.lost.length),
    });
    if (without.goodbye !== undefined) expect(preloaded.goodbye).toBe(without.goodbye);
    expect(preloaded.stopMs).toBeLessThan(without.stopMs + allowedMs);
  }
}

async function run(service, preload, onTestFinished) {
  const {
    command = process.execPath,
    args,
    cwd,
    inNodeOptions,
    isInPod = true,
    signal = "SIGTERM",
  } = service;
  const port = await freePort();
  const env = {
    ...service.env,
    ...(isInPod && IN_A_POD),
    PORT: `${port}`,
    ...(inNodeOptions && { NODE_OPTIONS: preload.join(" ") }),
  };
  const program = launch(command, inNodeOptions ? args : [...preload, ...args], { cwd, env, detached: true });
  // Its group, since a launcher or a primary may leave children behind.
  const kill = () => {
    try {
      process.kill(-Number(program.child.pid), "SIGKILL");
    } catch (error) {
      if (error.code !== "ESRCH") throw error;
    }
  };
  onTestFinished(kill);
  if (service.before) await program.printed(service.before, 60_000);
  else await until(() => isOpen(port), 90_000, 50).catch(() => Promise.reject(new Error(program.output)));

  const answers = [];
  const makeCalls = async () => {
    for (const { path, headers } of service.calls ?? [])
      answers.push((await get(port, path, { headers })).status);
  };
  await makeCalls();
  const statuses = {};
  for (const path of Object.keys(service.probes ?? {}))
    statuses[path] = (await get(port, path, { headers: KUBELET })).status;
  await makeCalls();
  const held =
    service.hold &&
    get(port, service.hold).then(
      ({ body }) => body,
      () => undefined,
    );
  const client = (index) =>
    httpClient(port, {
      path: service.work,
      method: "GET",
      body: undefined,
      ...(index % 2 && { agent: false }),
    });
  const load = repeatCalls(client, { clients: service.work ? 4 : 0, maxPauseMs: 50 });
  await until(() => !service.work || load.tally.served > 10, 60_000);
  await sleep(300);

  const [signalAt, timer] = [performance.now(), setTimeout(kill, GRACE_MS)];
  const exited = program.stop(signal).then((ending) => [ending, Math.round(performance.now() - signalAt)]);
  await sleep(isInPod ? ROUTING_LAG_MS : 0);
  const [{ failures }, [ending, stopMs], goodbye] = await Promise.all([load.stop(), exited, held]);
  clearTimeout(timer);
  const said = program.output.match(/(?<=said: ).*|cleaned up/g) ?? [];
  return {
    statuses,
    answers,
    lost: failures,
    goodbye,
    said,
    exitCode: SIGNAL_CODES[ending] ?? ending,
    stopMs,
    output: program.output.slice(-3000),
  };
}

async function isOpen(port) {
  const socket = net.connect(port, "127.0.0.1");
  await once(socket, "connect");
  return socket.destroy();
}

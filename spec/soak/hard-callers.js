// Callers that make a stop hard. Each begins on a container just before its signal, and gives a function that is
// called with a promise of the exit. That function resolves to what went wrong, if anything did.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { httpClient } from "../support/rollout.js";

async function beginReply({ ports }, path) {
  const [response] = await once(
    http.get({ host: "127.0.0.1", port: ports.http, path, agent: false }),
    "response",
  );
  return response.on("error", () => {});
}

/** It uses its warm connections for longer than the delay, and only then opens new ones. */
export async function poolingBalancer({ ports }) {
  const pool = Array.from({ length: 10 }, () => httpClient(ports.http));
  await Promise.all(pool.map(({ call }) => call()));
  return async () => {
    const calls = [...pool, ...pool.slice(0, 4)].map(({ call }, index) => sleep(index * 120).then(call));
    const lost = (await Promise.allSettled(calls)).filter(({ status }) => status === "rejected");
    for (const { close } of pool) close();
    return lost.length > 0 && `a pooling balancer lost ${lost.length} requests`;
  };
}

/** What has reached a socket's machine: what Node has read, and what still waits in the kernel. */
function bytesArrived({ localPort, bytesRead }) {
  const port = localPort.toString(16).toUpperCase().padStart(4, "0");
  const row = new RegExp(`^ *\\d+: \\w+:${port} \\S+ (?!06)\\w\\w \\w+:(\\w+)`, "m");
  return bytesRead + Number(`0x${row.exec(readFileSync("/proc/net/tcp", "latin1"))?.[1] ?? 0}`);
}

/**
 * On loopback the kernel would deliver the rest after the exit. In a pod it cannot, so the whole reply must have
 * arrived by then. It may have, though the caller has not read it: Linux enlarges a socket's buffer as it sees fit.
 */
export async function slowReader(container) {
  const response = await beginReply(container, "/large");
  return async (exited) => {
    const hasExited = await Promise.race([exited.then(() => true), sleep(2500, false)]);
    const isEarly = hasExited && bytesArrived(response.socket) < Number(response.headers["content-length"]);
    await response.toArray();
    return isEarly && "the process ended before a slow caller had its reply";
  };
}

/** Its handler goes on, and needs the pool. */
export async function impatientCaller(container) {
  (await beginReply(container, "/report")).destroy();
  return async (exited) => {
    await exited;
    return !container.output.includes("report: done") && "a handler whose caller had hung up did not finish";
  };
}

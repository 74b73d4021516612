// The main thread's half of the watchdog.
import { IncomingMessage, type OutgoingHttpHeaders, ServerResponse } from "node:http";
import { Socket } from "node:net";
import type { CheckResult, Health, Middleware } from "../index.js";
import { detached } from "../support/process.js";
import {
  BEATS,
  type CheckNews,
  HEARTBEAT_MS,
  LATE_BEATS,
  type RelayedReply,
  type RelayedRequest,
  SHUTDOWN_BEAT,
} from "./messages.js";

const LATE_MS = 50;

/** Shows the worker that this thread's event loop turns, and when its shutdown begins. Returns a function that stops it. */
export function sendHeartbeats(counters: Int32Array, drainSignal: AbortSignal): () => void {
  let lastAt = performance.now();
  const beat = () => {
    const now = performance.now();
    if (now - lastAt > HEARTBEAT_MS + LATE_MS) Atomics.add(counters, LATE_BEATS, 1);
    lastAt = now;
    Atomics.add(counters, BEATS, 1);
  };
  const markShutdown = () => Atomics.store(counters, SHUTDOWN_BEAT, Atomics.add(counters, BEATS, 1) + 1);
  const timer = detached(() => setInterval(beat, HEARTBEAT_MS).unref());
  if (drainSignal.aborted) markShutdown();
  drainSignal.addEventListener("abort", markShutdown);
  return () => {
    clearInterval(timer);
    drainSignal.removeEventListener("abort", markShutdown);
  };
}

/** Puts a request from the worker through the middleware, as if its caller had connected to this thread. */
export function answerRelayed(
  middleware: Middleware,
  { id, message, socket: addresses }: RelayedRequest,
  send: (reply: RelayedReply) => void,
): void {
  const socket = new Socket();
  for (const [key, value] of Object.entries(addresses)) Object.defineProperty(socket, key, { value });
  const req = Object.assign(new IncomingMessage(socket), message);
  const res = new ServerResponse(req);
  const writeHead = (status: number, headers: OutgoingHttpHeaders) =>
    Object.assign(res, { end: (body?: string) => send({ id, status, headers, body }) });
  middleware(req, Object.assign(res, { writeHead }));
}

/** Sends the state of each liveness and start-up check, now and on each change. Returns a function that stops it. */
export function sendCheckNews(health: Health, send: (news: CheckNews) => void): () => void {
  const stoppers = (["liveness", "startup"] as const).map((group) => {
    const handler = health[group];
    const added = ({ name }: { name: string }) => send({ group, name, state: "no result" });
    const tell = ({ name, status, optional }: CheckResult) => {
      if (optional) send({ group, name, state: "fails, but is optional" });
      else send({ group, name, state: status === "fail" ? "fail" : "pass" });
    };
    const changed = ({ name }: { name: string }) => {
      for (const check of handler.snapshot().checks) if (check.name === name) tell(check);
    };
    const removed = ({ name }: { name: string }) => send({ group, name, state: "removed" });

    for (const name of handler.names()) added({ name });
    for (const check of handler.snapshot().checks) tell(check);
    handler.on("add", added).on("change", changed).on("remove", removed);
    return () => handler.off("add", added).off("change", changed).off("remove", removed);
  });
  return () => {
    for (const stop of stoppers) stop();
  };
}

import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { fileURLToPath } from "node:url";
import v8 from "node:v8";
import vm from "node:vm";
import pino from "pino";
import { onTestFinished, vi } from "vitest";
import { launch, until } from "./processes.js";

export { setTimeout as sleep } from "node:timers/promises";
export { get, statusOf, tls } from "./http.js";
export { freePort, until } from "./processes.js";

export const fromRoot = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
export const hang = () => new Promise(() => {});
export const fail =
  (message = "boom") =>
  () =>
    Promise.reject(new Error(message));
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

/** Puts a server, or a request listener, on loopback until the test ends. */
export async function serve(subject, host = "127.0.0.1") {
  const server = subject instanceof net.Server ? subject : http.createServer(subject);
  const sockets = new Set();
  server.on("connection", (socket) => {
    sockets.add(socket);
    socket.on("close", () => sockets.delete(socket)).on("error", () => {});
  });
  await once(server.listen(0, host), "listening");
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  onTestFinished(close);
  return { server, sockets, close, port: server.address().port };
}

/** A raw connection that lasts until the test ends. `received` is all that it has read. */
export async function connect(port, request = "") {
  const socket = Object.assign(net.connect(port, "127.0.0.1"), { received: "" });
  socket
    .on("error", () => {})
    .on("data", (bytes) => {
      socket.received += bytes;
    });
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  socket.write(request);
  return socket;
}

/** Runs Node in the repository until the test ends. */
export function node(args, env) {
  const program = launch(process.execPath, args, { env, cwd: fromRoot("") });
  onTestFinished(() => program.stop());
  return program;
}

export const script = (source, flags = []) => node([...flags, "--input-type=module", "-e", source]);

/** A real pino logger, and the lines that it writes. */
export function recordLogs() {
  const lines = [];
  const formatters = { level: (level) => ({ level }) };
  const logger = pino(
    { base: null, timestamp: false, formatters },
    { write: (line) => lines.push(JSON.parse(line)) },
  );
  return { logger, lines };
}

export function deferred() {
  const result = {};
  result.promise = new Promise((resolve, reject) => Object.assign(result, { resolve, reject }));
  return result;
}

/** Fakes the clock and the timers. Immediates stay real, as deadlines end in one. */
export function fakeTime() {
  vi.useFakeTimers({
    toFake: ["setTimeout", "clearTimeout", "setInterval", "clearInterval", "performance", "Date"],
  });
  onTestFinished(() => void vi.useRealTimers());
  const turn = () => new Promise(setImmediate);
  return async (ms = 0) => {
    await turn();
    await vi.advanceTimersByTimeAsync(ms);
    await turn();
  };
}

export function blockEventLoop(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export function heapAfterCollection() {
  v8.setFlagsFromString("--expose-gc");
  vm.runInNewContext("gc")();
  return process.memoryUsage().heapUsed;
}

/** Waits until nothing holds the targets of these WeakRefs. */
export function collected(references) {
  return until(() => {
    heapAfterCollection();
    return references.every((reference) => reference.deref() === undefined);
  });
}

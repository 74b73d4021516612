// The application in each pod, whichever library stands around it. It misbehaves on request.
import { hostname } from "node:os";

export const [port, host] = [Number(process.env.PORT ?? 3000), process.env.HOST];
export const state = { hasDatabase: true, isAlive: true, crashesAfterProbe: false };

export const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

/** A library's adapter may add to these. */
export const orders = {
  breakDatabase: () => Object.assign(state, { hasDatabase: false }),
  mendDatabase: () => Object.assign(state, { hasDatabase: true }),
  failLiveness: () => Object.assign(state, { isAlive: false }),
  addExitingListener: () => process.on("SIGTERM", () => process.exit(0)),
  terminate: () => process.kill(process.pid, "SIGTERM"),
  crash() {
    throw new Error("a bug in a timer");
  },
  // The worst moment: the kubelet takes longest to notice.
  crashAfterProbe: () => Object.assign(state, { crashesAfterProbe: true }),
  // Longer than three liveness probes.
  buildReport: () => block(35_000),
  loopForEver: function loopForEver() {
    while (true) block(50);
  },
};

export function checkDatabase() {
  if (state.crashesAfterProbe) setTimeout(() => orders.crash(), 50);
  state.crashesAfterProbe = false;
  if (!state.hasDatabase) throw new Error("the database refused");
}

export function checkWorker() {
  if (!state.isAlive) throw new Error("the worker has stopped");
}

/** `/orders` needs the database, and `/static` does not. Both answer with the pod's name. */
export function application(req, res) {
  const [, route, order] = req.url.split("/");
  if (route === "do") return res.end(() => setTimeout(() => orders[order](), 10));
  if (route === "endless") return res.write("endless");
  if (route === "large") return res.end(Buffer.alloc(2_000_000));
  // As a service behind a pooling balancer must. Ours has that time already.
  if (route === "pooled") req.socket.server.keepAliveTimeout = 65_000;
  return setTimeout(() => {
    res.statusCode = route === "orders" && !state.hasDatabase ? 503 : 200;
    res.end(hostname());
  }, Math.random() * 20);
}

// The application, with this library around it in several ways, and with shutdowns that are known to be bad.
import { createServer } from "node:http";
import { application, checkDatabase, checkWorker, host, orders, port, state } from "./application.js";

export async function ours({ watchdog, grpc, ...options } = {}) {
  const { createHealth } = await import("kube-healthz");
  const health = createHealth({ liveness: { worker: checkWorker }, readiness: { db: checkDatabase } });
  Object.assign(orders, { pause: () => health.pause(), resume: () => health.resume() });
  const servers = [health.attach(createServer(application)).listen(port, host)];
  if (watchdog)
    await (await import("kube-healthz/watchdog")).startWatchdog(health, { port: 9000, ...watchdog });
  if (grpc) {
    const { Server, ServerCredentials } = await import("@grpc/grpc-js");
    const server = new Server();
    (await import("kube-healthz/grpc")).addHealthService(server, health);
    server.bindAsync("0.0.0.0:50051", ServerCredentials.createInsecure(), () => {});
    servers.push(server);
  }
  health.gracefulShutdown(servers, options);
}

/** It knows nothing of this library. */
export async function nest() {
  const { Module } = await import("@nestjs/common");
  const { NestFactory } = await import("@nestjs/core");
  class App {
    onApplicationShutdown() {
      orders.breakDatabase();
      console.log("Nest cleaned up");
    }
  }
  Module({})(App);
  const app = await NestFactory.create(App, { logger: false });
  await app.use(application).enableShutdownHooks().listen(port);
}

export function withNoHandler() {
  return createServer(application).listen(port, host);
}

export function endingItsPoolFirst() {
  withNoHandler();
  process.on("SIGTERM", () => {
    orders.breakDatabase();
    setTimeout(() => process.exit(0), 3000);
  });
}

/** It has health routes of its own, and closes its port at the signal. */
export function withOwnRoutes() {
  const server = createServer((req, res) => {
    if (req.url === "/readyz") res.writeHead(state.hasDatabase ? 200 : 503).end();
    else if (req.url === "/livez" || req.url === "/startupz") res.end();
    else if (req.url === "/title") res.end(process.title);
    else if (/^\/(orders|do\/)/.test(req.url)) application(req, res);
    else res.writeHead(404).end();
  }).listen(port);
  process.on("SIGTERM", () => server.close(() => process.exit(0)).closeAllConnections());
}

export function closingAtTheSignal() {
  const server = withNoHandler();
  process.on("SIGTERM", () => server.close(() => process.exit(0)));
}

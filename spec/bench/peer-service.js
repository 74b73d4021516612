// One small service, built with the library that is named, as its manual says. It runs in a project that has them all.
import { once } from "node:events";
import http from "node:http";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const DELAY_MS = 1000;

let [calls, hangs] = [0, false];
const check = () => {
  calls++;
  return hangs ? new Promise(() => {}) : sleep(200);
};
function application(req, res) {
  hangs ||= req.url === "/hang";
  setTimeout(() => res.end(`${calls}`), Math.random() * 20);
}

// lightship has no option for its host.
const listen = Reflect.get(net.Server.prototype, "listen");
net.Server.prototype.listen = function (...args) {
  return listen.call(
    this,
    0,
    "127.0.0.1",
    args.find((each) => typeof each === "function"),
  );
};

const libraries = {
  async "kube-healthz"() {
    const health = (await import("kube-healthz")).createHealth({ logger: false, readiness: { check } });
    const server = health.attach(http.createServer(application));
    health.gracefulShutdown(server, { drainDelayMs: DELAY_MS });
    return server.listen();
  },

  async "@godaddy/terminus"() {
    const { createTerminus } = await import("@godaddy/terminus");
    const options = { healthChecks: { "/readyz": check }, beforeShutdown: () => sleep(DELAY_MS) };
    return createTerminus(http.createServer(application), options).listen();
  },

  async lightship() {
    const { createLightship } = await import("lightship");
    const lightship = await createLightship({ detectKubernetes: false, shutdownDelay: DELAY_MS });
    const server = http.createServer(application);
    lightship.registerShutdownHandler(() => new Promise((resolve) => server.close(resolve)));
    return server.listen();
  },

  async "@nestjs/terminus"() {
    const { Controller, Dependencies, Get, Module } = await import("@nestjs/common");
    const { HealthCheckService, TerminusModule } = await import("@nestjs/terminus");
    class Probes {
      constructor(health) {
        this.health = health;
      }

      ready() {
        return this.health.check([() => check().then(() => ({ check: { status: "up" } }))]);
      }
    }
    class App {}
    Get("readyz")(Probes.prototype, "ready", Object.getOwnPropertyDescriptor(Probes.prototype, "ready"));
    for (const decorate of [Dependencies(HealthCheckService), Controller()]) decorate(Probes);
    Module({
      imports: [TerminusModule.forRoot({ gracefulShutdownTimeoutMs: DELAY_MS })],
      controllers: [Probes],
    })(App);
    const app = await (await import("@nestjs/core")).NestFactory.create(App, { logger: false });
    app.use((req, res, next) => (req.url === "/readyz" ? next() : application(req, res)));
    return app.enableShutdownHooks().listen(0);
  },
};

const server = await libraries[process.argv[2]]();
if (!server.listening) await once(server, "listening");
console.log(`port ${server.address().port}.`);

// A service whose status in Eureka follows its readiness. EUREKA_URL is a `defaultZone` string.
import { once } from "node:events";
import express from "express";
import { createHealth } from "kube-healthz";
import { memoryCheck } from "kube-healthz/checks";
import { EurekaClient, EurekaHealthCheckHandler } from "kube-healthz/eureka";
import pino from "pino";

const logger = pino();
const health = createHealth({ logger, readiness: { memory: memoryCheck() } });
const server = express()
  .use(health.middleware())
  .listen(Number(process.env.PORT || 3000), "127.0.0.1");
await once(server, "listening");
const { address, port } = server.address();

const eureka = new EurekaClient({
  logger,
  serviceUrls: process.env.EUREKA_URL || "http://127.0.0.1:8761/eureka/",
  instance: { app: "example", hostName: address, ipAddr: address, port },
  health: new EurekaHealthCheckHandler(health.readiness),
});

// Optional: an outage of the registry is no reason to turn traffic away.
health.readiness.add("eureka", { check: eureka.checker(), optional: true });
health.gracefulShutdown(server, { onDrain: [() => eureka.stop()] });
await eureka.start();
console.log(`Listening on http://${address}:${port}`);

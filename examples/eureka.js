// A service whose status in Eureka follows its readiness. EUREKA_URL is a `defaultZone` string.
import { once } from "node:events";
import express from "express";
import { createHealth } from "kube-healthz";
import { memoryCheck } from "kube-healthz/checks";
import { EurekaClient } from "kube-healthz/eureka";
import pino from "pino";

const logger = pino();
const health = createHealth({
  logger,
  readiness: { memory: memoryCheck() },
  // For Spring Boot Admin.
  paths: { actuator: "/actuator" },
  info: { version: "1.0.0" },
});

const app = express().get("/", (req, res) => res.type("text").send(`Hello from ${req.socket.localPort}\n`));
const server = health.attach(app.listen(Number(process.env.PORT || 3000), "127.0.0.1"));
// Just longer than the prober of eureka-caller.js needs to notice. Spring's own callers need far more.
health.gracefulShutdown(server, { drainDelayMs: 1500 });
await once(server, "listening");
const { address, port } = server.address();

const eureka = new EurekaClient({
  logger,
  serviceUrls: process.env.EUREKA_URL || "http://127.0.0.1:8761/eureka/",
  instance: { app: "example", hostName: address, ipAddr: address, port },
  health,
});
await eureka.start();
console.log(`Listening on http://${address}:${port}`);

// A service that calls the instances of eureka.js, and loses no request while they or the registry restart.
import express from "express";
import { createHealth } from "kube-healthz";
import { EurekaDiscovery } from "kube-healthz/eureka";
import { HttpProber } from "kube-healthz/prober";
import pino from "pino";

const logger = pino();
const upstream = new EurekaDiscovery({
  logger,
  serviceUrls: process.env.EUREKA_URL || "http://127.0.0.1:8761/eureka/",
  app: "example",
  // The registry goes on listing a stopped instance for up to 30 s. The prober notices within `maxMs`.
  prober: new HttpProber({ logger, targets: [], path: "/readyz", interval: { maxMs: 1000 } }),
});
await upstream.start();

const health = createHealth({
  logger,
  readiness: { upstream: { check: upstream.checker(), optional: true } },
});

const app = express().get("/", async (_req, res) => {
  const reply = await fetch(upstream.pick().url);
  res
    .status(reply.status)
    .type("text")
    .send(await reply.text());
});
const server = app.listen(Number(process.env.PORT || 3001), "127.0.0.1", (error) => {
  if (error) throw error;
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});
health.gracefulShutdown(health.attach(server), { onClose: [() => upstream.stop()] });

// A gateway that is ready while one of its two upstreams is healthy. It starts them itself.
import { once } from "node:events";
import { createServer } from "node:http";
import express from "express";
import { createHealth } from "kube-healthz";
import { HttpProber } from "kube-healthz/prober";
import pino from "pino";

const host = "127.0.0.1";
const logger = pino();

let upstreamStatus = 200;
const upstreams = [1, 2].map(() =>
  createServer((_req, res) => res.writeHead(upstreamStatus).end()).listen(0, host),
);
await Promise.all(upstreams.map((upstream) => once(upstream, "listening")));

const prober = new HttpProber({
  logger,
  targets: upstreams.map((upstream) => ({ host, port: upstream.address().port })),
  path: "/readyz",
  interval: { minMs: 200, maxMs: 1000 },
});
prober.start();

const health = createHealth({ logger, readiness: { upstreams: prober.checker({ minHealthy: 1 }) } });

const app = express();
app.use(health.middleware());
app.get("/upstreams", (_req, res) => res.json(prober.states()));
app.post("/upstreams/toggle", (_req, res) => {
  upstreamStatus = upstreamStatus === 200 ? 500 : 200;
  res.json({ upstreamStatus });
});

const server = app.listen(Number(process.env.PORT || 3000), host, (error) => {
  if (error) throw error;
  const url = `http://${host}:${server.address().port}`;
  console.log(`Listening on ${url}
  Probe it:                    curl "${url}/readyz?verbose" ${url}/upstreams
  Break or mend the upstreams: curl -X POST ${url}/upstreams/toggle`);
});

health.gracefulShutdown(server, { onClose: [() => prober.stop()] });

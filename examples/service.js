// An Express service with its whole Kubernetes life cycle. `npm start` runs it.
import { access } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import express from "express";
import { createHealth } from "kube-healthz";
import { diskCheck, eventLoopCheck, memoryCheck } from "kube-healthz/checks";
import pino from "pino";

const logger = pino();
const maintenanceFile = join(tmpdir(), `kube-healthz-maintenance-${process.pid}`);

async function notInMaintenance() {
  const exists = await access(maintenanceFile).then(
    () => true,
    () => false,
  );
  if (exists) throw new Error(`${maintenanceFile} exists`);
}

const health = createHealth({
  logger,
  liveness: { "event-loop": eventLoopCheck({ maxDelayMs: 5000 }) },
  startup: { "temp-dir": () => access(tmpdir()) },
  readiness: {
    maintenance: notInMaintenance,
    memory: memoryCheck(),
    disk: { check: diskCheck(tmpdir()), optional: true, cacheMs: 10_000 },
  },
});

const app = express();
app.use(health.middleware());
app.get("/", (_req, res) => res.type("text").send("Hello\n"));

const server = app.listen(Number(process.env.PORT || 3000), process.env.HOST || "127.0.0.1", (error) => {
  if (error) throw error;
  const { address, family, port } = server.address();
  const url = `http://${family === "IPv6" ? `[${address}]` : address}:${port}`;
  console.log(`Listening on ${url}
  Probe it:      curl "${url}/readyz?verbose"
  Make it fail:  touch "${maintenanceFile}"
  Recover:       rm "${maintenanceFile}"`);
});

health.gracefulShutdown(server);

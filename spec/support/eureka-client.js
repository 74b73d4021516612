import { EurekaClient } from "kube-healthz/eureka";
import { onTestFinished } from "vitest";
import { recordLogs } from "./index.js";

export const instance = { app: "orders", port: 8080, hostName: "web-1", ipAddr: "127.0.0.1" };

/** A client with quick timings, stopped when the test ends. */
export function eurekaClient(serviceUrls, options = {}) {
  const { logger, lines } = recordLogs();
  const client = new EurekaClient({
    serviceUrls,
    instance,
    logger,
    heartbeatMs: 100,
    healthCheckMs: 10,
    ...options,
  });
  onTestFinished(() => client.stop());
  return Object.assign(client, { lines });
}

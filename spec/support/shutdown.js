import http from "node:http";
import https from "node:https";
import { createHealth } from "kube-healthz";
import { onTestFinished } from "vitest";
import { recordLogs } from "./index.js";

export const REQUEST = "GET / HTTP/1.1\r\nHost: pod\r\n\r\n";
export const ok = (_req, res) => res.end("ok");

/** A shutdown that no signal starts and no deadline hurries, with its health and its log. */
export function install(servers, options = {}) {
  const { logger, lines } = recordLogs();
  const health = createHealth({ logger });
  const controller = health.gracefulShutdown(servers, { signals: [], timeoutMs: 600_000, ...options });
  return { ...controller, health, lines };
}

export function keepAlive(secure = false) {
  const agent = new (secure ? https : http).Agent({ keepAlive: true });
  onTestFinished(() => agent.destroy());
  return { agent, secure };
}

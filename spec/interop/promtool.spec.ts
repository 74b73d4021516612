import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { createHealth, ping, verdict } from "kube-healthz";
import { registerMetrics } from "kube-healthz/prometheus";
import { Registry } from "prom-client";
import { expect, onTestFinished, test } from "vitest";
import { codeBlocks } from "../support/docs.js";
import { fail, sleep } from "../support/index.js";
import { scratchFolder } from "../support/real-servers.js";

// It throws, with the complaint, unless promtool exits 0.
const promtool = (args, options) => execFileSync("promtool", args, { encoding: "utf8", ...options });

async function scrape(readiness) {
  const registry = new Registry();
  const health = createHealth({ logger: false, timeoutMs: 20_000, readiness });
  registerMetrics(health, { registry });
  await health.readiness.run();
  return registry.metrics();
}

test("promtool accepts the output, whatever the checks' names", async () => {
  const input = await scrape({ db: fail(), 'a"b\\c} é': ping });
  expect(input).toContain("kubernetes_healthcheck_duration_seconds_bucket");
  expect(promtool(["check", "metrics"], { input })).toBe("");
});

test("the manual's alert rules are valid, and fire on our own series", async () => {
  const folder = scratchFolder();
  onTestFinished(folder.remove);
  const samples = (
    await scrape({
      db: { check: fail(), optional: true },
      busy: () => verdict.warn("busy"),
      slow: () => sleep(600),
    })
  ).matchAll(/^(kubernetes\S+) (\S+)$/gm);
  // The same probe, once a minute for 20 minutes.
  const input_series = Array.from(samples, ([, series, value]) => ({
    series,
    values: /^kubernetes_healthcheck(_endpoint)?\{/.test(series)
      ? `${value}+0x20`
      : `0+${Number(value).toFixed(6)}x20`,
  }));
  const alert = (alertname, name, text) => ({
    alertname,
    eval_time: "20m",
    exp_alerts: [
      { exp_labels: { name, type: "readyz" }, exp_annotations: { summary: `readyz check ${name} ${text}` } },
    ],
  });
  const alert_rule_test = [
    alert("HealthCheckFailing", "db", "is failing"),
    alert("HealthCheckSlow", "slow", "is near its deadline"),
    {
      alertname: "HealthEndpointDegraded",
      eval_time: "20m",
      exp_alerts: [
        {
          exp_labels: { status: "warn", type: "readyz" },
          exp_annotations: { summary: "readyz has been degraded for 15 minutes" },
        },
      ],
    },
  ];
  const suite = { rule_files: ["rules.yml"], tests: [{ interval: "1m", input_series, alert_rule_test }] };
  writeFileSync(join(folder.path, "rules.yml"), codeBlocks("docs/metrics.md", "yaml")[0].code);
  writeFileSync(join(folder.path, "suite.yml"), JSON.stringify(suite));

  expect(promtool(["check", "rules", "rules.yml"], { cwd: folder.path })).toContain("3 rules found");
  expect(promtool(["test", "rules", "suite.yml"], { cwd: folder.path })).toContain("SUCCESS");
});

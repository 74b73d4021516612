import { createHealth, Handler, ping } from "kube-healthz";
import {
  aggregateStatus,
  CallbackBridge,
  EurekaHealthCheckHandler,
  toInstanceStatus,
} from "kube-healthz/eureka";
import { expect, test, vi } from "vitest";
import { fail } from "../support/index.js";

test("toInstanceStatus keeps four statuses", () => {
  const kept = ["UP", "DOWN", "OUT_OF_SERVICE", "UNKNOWN"];
  expect(kept.map(toInstanceStatus)).toEqual(kept);
  expect(["up", " Down", "pass", "warn", "fail"].map(toInstanceStatus)).toEqual([
    "UP",
    "DOWN",
    "UP",
    "UP",
    "DOWN",
  ]);
  expect(new Set(["STARTING", "FATAL", "", undefined, "constructor"].map(toInstanceStatus))).toEqual(
    new Set(["UNKNOWN"]),
  );
});

test.each([
  [["UP", "OUT_OF_SERVICE", "DOWN"], undefined, "DOWN"],
  [["UP", "OUT_OF_SERVICE"], undefined, "OUT_OF_SERVICE"],
  [["UNKNOWN", "UP", "FATAL"], undefined, "UP"],
  [["UP", "down"], undefined, "DOWN"],
  [["pass", "fail"], undefined, "DOWN"],
  [["up", "FATAL"], ["Fatal", "UP"], "Fatal"],
  [["FATAL"], undefined, "UNKNOWN"],
  [[], undefined, "UNKNOWN"],
  [["DOWN", "FATAL"], ["FATAL", "DOWN"], "FATAL"],
])("%j in the order %j aggregates to %s", (statuses, order, expected) => {
  expect(aggregateStatus(statuses, order)).toBe(expected);
});

test.each([
  [{}, {}, "UP"],
  [{ a: ping, b: { check: fail(), optional: true } }, {}, "UP"],
  [{ a: ping, toString: fail() }, {}, "DOWN"],
  [{ a: fail() }, { exclude: ["a"] }, "UP"],
  [{ a: ping, b: fail() }, { failsAs: { b: "OUT_OF_SERVICE" } }, "OUT_OF_SERVICE"],
  [{ a: fail(), b: fail() }, { failsAs: { b: "OUT_OF_SERVICE" } }, "DOWN"],
  [{ a: ping, b: fail() }, { failsAs: { b: "UNKNOWN" }, exclude: ["a"] }, "UNKNOWN"],
  [{ shutdown: fail() }, { failsAs: { shutdown: "DOWN" } }, "DOWN"],
])("the checks %o with %j are %s", async (checks, options, expected) => {
  expect(
    await new EurekaHealthCheckHandler(new Handler({ logger: false, checks }), options).getStatus("DOWN"),
  ).toBe(expected);
});

test("a life cycle maps to STARTING, DOWN, UP and OUT_OF_SERVICE", async () => {
  const warm = vi.fn().mockReturnValueOnce(false);
  const db = vi.fn().mockReturnValueOnce(false).mockReturnValueOnce(false);
  const health = createHealth({ logger: false, startup: { warm }, readiness: { db } });
  const mapper = new EurekaHealthCheckHandler(health.readiness);
  const seen = [await mapper.getStatus(), await mapper.getStatus(), await mapper.getStatus()];
  await health.gracefulShutdown([], { signals: [] }).shutdown();
  expect([...seen, await mapper.getStatus()]).toEqual(["STARTING", "DOWN", "UP", "OUT_OF_SERVICE"]);
  expect(() => new EurekaHealthCheckHandler(health)).toThrow(/must be a Handler, such as health.readiness/);
  expect(() => new EurekaHealthCheckHandler(health.readiness, { failsAs: { db: "BAD" } })).toThrow(
    /failsAs.db must be one of/,
  );
});

test("CallbackBridge asks its callback, unless the status is sticky", async () => {
  const callback = vi.fn(async () => false).mockReturnValueOnce(true);
  const bridge = new CallbackBridge(callback);
  const seen = [];
  for (const current of ["STARTING", "OUT_OF_SERVICE", "DOWN", "UP"])
    seen.push(await bridge.getStatus(current));
  expect(seen).toEqual(["STARTING", "OUT_OF_SERVICE", "UP", "DOWN"]);
  expect(callback).toHaveBeenCalledTimes(2);
  expect(await new CallbackBridge().getStatus("DOWN")).toBe("DOWN");
});

import type { Checker } from "./engine/types.js";
import type { Handler } from "./handler.js";
import { ENDPOINT } from "./serve/internals.js";

export const STARTUP = "startup";

/** Makes each start-up check pass for good, and has readiness drive them for as long as there are any. */
export function linkStartup(startup: Handler, readiness: Handler): void {
  const { checks } = startup[ENDPOINT];
  checks.stopsOncePassed = true;

  const started: Checker = async () => {
    const report = await startup.run();
    const waiting = report.checks.filter(({ status }) => status === "fail").map(({ name }) => name);
    if (waiting.length > 0) throw new Error(`waiting for ${waiting.join(", ")}`);
  };
  const follow = () => {
    if (checks.runners.length === 0) readiness.remove(STARTUP);
    else if (!readiness[ENDPOINT].checks.has(STARTUP)) readiness.add(STARTUP, started);
  };
  checks.observers.push({ added: follow, removed: follow });
  follow();
}

// This runs in the worker, from its text: it can use no import and nothing else of this file.
import type { CheckNews, Group, WorkerSettings } from "./messages.js";

export type KnownChecks = Record<CheckNews["group"], Map<string, CheckNews["state"]>>;

/** The reply to a probe while the main thread is blocked, from what was known before. */
export function replyInStall(
  { paths, names }: WorkerSettings,
  known: KnownChecks,
  url: string,
  isTooLong: boolean,
): { status: number; body: string } {
  const [path = ""] = url.replace(/^[a-z]+:\/\/[^/?]*/i, "").split("?");
  const isAt = (own: string) => path === own || path === `${own}/`;
  const matches: [own: string, Group][] = [];
  for (const group of ["liveness", "readiness", "startup"] as const) {
    for (const own of paths[group]) if (`${path}/`.startsWith(`${own}/`)) matches.push([own, group]);
  }
  for (const base of paths.actuator) {
    if (isAt(`${base}/health/liveness`)) matches.push([path, "liveness"]);
    if (["", "/info", "/health", "/health/readiness"].some((rest) => isAt(base + rest)))
      matches.push([path, "readiness"]);
  }
  const group = matches.sort(([a], [b]) => b.length - a.length)[0]?.[1];
  if (!group) return { status: 404, body: "404 page not found\n" };

  // Liveness gets the benefit of the doubt, but a start-up check must have had its result.
  const fails = (state: string) => state === "fail" || (state === "no result" && group === "startup");
  const checks = group === "readiness" ? [] : [...known[group]];
  const failing = checks.filter(([, state]) => fails(state)).map(([name]) => name);
  if (isTooLong || group === "readiness") failing.push("event-loop");
  if (failing.length === 0) return { status: 200, body: "ok" };
  const lines = failing.sort().map((name) => `[-]${name} failed: reason withheld\n`);
  return { status: 500, body: `${lines.join("")}${names[group]} check failed\n` };
}

import { Handler } from "kube-healthz";

/** "pass", or why the check fails. */
export async function outcome(check, timeoutMs = 20_000) {
  const { checks } = await new Handler({ logger: false, timeoutMs, checks: { check } }).run();
  return checks[0].error?.message ?? "pass";
}

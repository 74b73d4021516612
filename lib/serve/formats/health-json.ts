import type { CheckResult } from "../../engine/types.js";
import type { Format } from "../reply.js";

/** The format of the IETF's draft-inadarei-api-health-check-06. */
export const jsonFormat: Format = {
  type: "application/health+json",
  showsDurations: true,

  root({ status, checks }, { warning }) {
    // The draft has no status for an excluded check, and "pass" would be untrue.
    const notes = checks.filter((check) => check.status === "excluded").map(({ name }) => `${name} excluded`);
    if (warning) notes.push(warning);
    return JSON.stringify({
      status,
      notes: notes.length > 0 ? notes : undefined,
      checks: Object.fromEntries(
        checks.filter((check) => check.status !== "excluded").map((check) => entry(check)),
      ),
    });
  },

  check(result, output) {
    const status = output === undefined ? "pass" : "fail";
    return JSON.stringify({
      status,
      output,
      checks: Object.fromEntries([entry({ ...result, status }, output)]),
    });
  },
};

function entry({ name, status, durationMs }: CheckResult, output?: string): [string, object[]] {
  const observed = durationMs !== undefined && {
    observedValue: Number(durationMs.toFixed(3)),
    observedUnit: "ms",
  };
  return [name, [{ status, ...observed, output }]];
}

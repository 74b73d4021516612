import type { CheckResult } from "../../engine/types.js";
import { describeError } from "../../log/errors.js";
import { maskData } from "../../log/mask.js";
import type { Format, View } from "../reply.js";
import { excludeWarning } from "./text.js";

/** The format of the IETF's draft-inadarei-api-health-check-06. */
export const healthJsonFormat: Format = {
  type: "application/health+json",

  root({ status, checks }, view) {
    // The draft has no status for an excluded check, and "pass" would be untrue.
    const notes = checks.filter((check) => check.status === "excluded").map(({ name }) => `${name} excluded`);
    if (view.unknownExcludes.length > 0) notes.push(excludeWarning(view.unknownExcludes));
    const outputOf = ({ error }: CheckResult) =>
      error && view.isTrusted() ? describeError(error) : undefined;
    return JSON.stringify({
      status,
      ...view.info,
      notes: notes.length > 0 ? notes : undefined,
      checks: Object.fromEntries(
        checks
          .filter((check) => check.status !== "excluded")
          .map((check) => entry(check, view, outputOf(check))),
      ),
    });
  },

  check: (result, output, view) =>
    JSON.stringify({
      status: result.status,
      output,
      checks: Object.fromEntries([entry(result, view, output)]),
    }),
};

function entry({ name, status, durationMs, details }: CheckResult, view: View, output?: string) {
  const observed = durationMs !== undefined && {
    observedValue: Number(durationMs.toFixed(3)),
    observedUnit: "ms",
  };
  const shown = details !== undefined && view.isTrusted() && { details: maskData(details) };
  const calledAt = view.calledAt(name);
  const time = calledAt === undefined ? undefined : new Date(Date.now() - (performance.now() - calledAt));
  return [name, [{ status, ...observed, time, output, ...shown }]] as const;
}

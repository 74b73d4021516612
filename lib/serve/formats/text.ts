import { TEXT_TYPE, WITHHELD } from "../reply.js";
import { excludeWarning } from "./exclude-warning.js";
import type { Format } from "./format.js";

const LINE_ENDS = { pass: "ok", warn: "degraded: ok", excluded: "excluded: ok", fail: `failed: ${WITHHELD}` };

/** The format of controller-runtime's `pkg/healthz`, to the byte. */
export const textFormat: Format = {
  type: TEXT_TYPE,
  showsDurations: false,

  root(report, view) {
    const failed = report.status === "fail";
    if (!failed && !view.verbose) return "ok";
    const { endpoint, unknownExcludes } = view;
    let body = "";
    for (const { name, status } of report.checks) {
      body += `[${status === "fail" ? "-" : "+"}]${name} ${LINE_ENDS[status]}\n`;
    }
    if (unknownExcludes.length > 0) body += `warn: ${excludeWarning(unknownExcludes)}\n`;
    return `${body}${endpoint} check ${failed ? "failed" : "passed"}\n`;
  },

  check: (_result, reason) => (reason === undefined ? "ok" : `internal server error: ${reason}\n`),
};

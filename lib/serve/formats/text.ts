import { type Format, TEXT_TYPE, WITHHELD } from "../reply.js";

const LINE_ENDS = { pass: "ok", warn: "degraded: ok", excluded: "excluded: ok", fail: `failed: ${WITHHELD}` };

/** The format of controller-runtime's `pkg/healthz`, to the byte. */
export const textFormat: Format = {
  type: TEXT_TYPE,
  showsDurations: false,

  root(report, { endpoint, verbose, warning }) {
    const failed = report.status === "fail";
    if (!failed && !verbose) return "ok";
    let body = "";
    for (const { name, status } of report.checks) {
      body += `[${status === "fail" ? "-" : "+"}]${name} ${LINE_ENDS[status]}\n`;
    }
    if (warning) body += `warn: ${warning}\n`;
    return `${body}${endpoint} check ${failed ? "failed" : "passed"}\n`;
  },

  check: (_result, reason) => (reason === undefined ? "ok" : `internal server error: ${reason}\n`),
};

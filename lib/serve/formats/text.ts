import { sortByUtf8 } from "../../support/text.js";
import { type Format, TEXT_TYPE, WITHHELD } from "../reply.js";

// Text, and not a literal: Node would read these Unicode tables on every import.
const NOT_PRINTED_AS_IS = String.raw`["\\]|[^\p{L}\p{M}\p{N}\p{P}\p{S} ]`;

const SHORT_ESCAPES: Readonly<Record<string, string>> = {
  "\x07": "\\a",
  "\b": "\\b",
  "\f": "\\f",
  "\n": "\\n",
  "\r": "\\r",
  "\t": "\\t",
  "\v": "\\v",
  '"': '\\"',
  "\\": "\\\\",
};

const LINE_ENDS = { pass: "ok", warn: "degraded: ok", excluded: "excluded: ok", fail: `failed: ${WITHHELD}` };

/** The format of controller-runtime's `pkg/healthz`, to the byte. */
export const textFormat: Format = {
  type: TEXT_TYPE,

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

  check: ({ status }, reason) => (status === "fail" ? `internal server error: ${reason}\n` : "ok"),
};

/** controller-runtime's warning about excluded names that no check has. */
export function excludeWarning(unknownNames: readonly string[]): string {
  const names = sortByUtf8(unknownNames, (name) => name).map(goQuote);
  return `some health checks cannot be excluded: no matches for ${names.join(",")}`;
}

/** Quotes as Go's `%q` does, which also keeps text from a query on its own line. */
function goQuote(text: string): string {
  return `"${text.replace(new RegExp(NOT_PRINTED_AS_IS, "gu"), (char) => SHORT_ESCAPES[char] ?? hexEscape(char))}"`;
}

function hexEscape(char: string): string {
  const code = char.codePointAt(0) ?? 0;
  const hex = code.toString(16);
  if (code < 0x80) return `\\x${hex.padStart(2, "0")}`;
  return code < 0x10000 ? `\\u${hex.padStart(4, "0")}` : `\\U${hex.padStart(8, "0")}`;
}

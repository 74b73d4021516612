// The one parser for times that people type, in a variable or after a flag.

const UNITS: [names: RegExp, ms: number][] = [
  [/^(ms|msecs?|millis(econds?)?)$/, 1],
  [/^(s|secs?|seconds?)$/, 1000],
  [/^(m|mins?|minutes?)$/, 60_000],
  [/^(h|hrs?|hours?)$/, 3_600_000],
];
const PART = /(\d*\.\d+|\d+) *([a-z]+) */gy;

/** Reads `500ms`, `1m30s` or `45 Seconds`. A bare number is in `bareUnit`. Undefined if the text is no time. */
export function toMilliseconds(typed: string, bareUnit?: "s" | "ms"): number | undefined {
  const text = typed
    .trim()
    .toLowerCase()
    .replace(/^[\d.]+$/, `$&${bareUnit ?? ""}`);
  let ms = 0;
  const rest = text.replace(PART, (_part, amount: string, unit: string) => {
    ms += Number(amount) * (UNITS.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
    return "";
  });
  return text === "" || rest !== "" || Number.isNaN(ms) ? undefined : ms;
}

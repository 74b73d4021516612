import { guarded } from "../log/errors.js";

const MAX_BYTES = 8 * 1024;

/** A copy of a verdict's details as JSON data, or a note that says why they were left out. */
export function copyOfDetails(details: unknown): unknown {
  // Never more than the JSON will take, so that only what is surely too large is given up early.
  let leastBytes = 0;
  const count = (_key: string, value: unknown) => {
    if (value !== undefined) leastBytes += 1 + lengthOf(value);
    // A Buffer's `toJSON` would make a list of all its bytes before this function saw it, so look one level ahead.
    if (leastBytes <= MAX_BYTES && typeof value === "object" && value !== null)
      for (const part of Object.values(value)) if (ArrayBuffer.isView(part)) leastBytes += lengthOf(part);
    if (leastBytes > MAX_BYTES) throw new RangeError("too large");
    return value;
  };
  const json = guarded(() => JSON.stringify({ details }, count)) ?? "{}";
  if (leastBytes > MAX_BYTES || Buffer.byteLength(json) > MAX_BYTES + '{"details":}'.length)
    return { note: "the details were left out: over 8 KiB" };
  if (json === "{}") return { note: "the details were left out: they cannot be serialised as JSON" };
  return JSON.parse(json).details;
}

/** A list's items are counted again, one by one, so here each counts for half. */
function lengthOf(value: unknown): number {
  const isList = Array.isArray(value) || ArrayBuffer.isView(value);
  if (isList) return ((value as { length?: number }).length ?? 0) / 2;
  return typeof value === "string" ? value.length : 0;
}

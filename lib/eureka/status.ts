/** The statuses of a Eureka instance. */
export type InstanceStatus = "UP" | "DOWN" | "STARTING" | "OUT_OF_SERVICE" | "UNKNOWN";

/** Tells a Eureka client what status the instance should have. */
export interface HealthCheckHandler {
  getStatus(current: InstanceStatus): Promise<InstanceStatus>;
}

const WORST_FIRST: readonly InstanceStatus[] = ["DOWN", "OUT_OF_SERVICE", "UP", "UNKNOWN"];

/** @internal */
export const INSTANCE_STATUSES: readonly InstanceStatus[] = ["STARTING", ...WORST_FIRST];

const REPORT_STATUSES = new Map([
  ["PASS", "UP"],
  ["WARN", "UP"],
  ["FAIL", "DOWN"],
]);

const inUpperCase = (status: unknown) => (typeof status === "string" ? status.trim().toUpperCase() : "");

/**
 * A status in Eureka's own spelling.
 * @internal
 */
export function plainStatus(status: unknown): string {
  return REPORT_STATUSES.get(inUpperCase(status)) ?? inUpperCase(status);
}

/**
 * Maps a health status, in any letter case: UP, DOWN, OUT_OF_SERVICE and UNKNOWN to themselves, a report's `pass`
 * and `warn` to UP and its `fail` to DOWN, and anything else to UNKNOWN.
 */
export function toInstanceStatus(status: unknown): InstanceStatus {
  return WORST_FIRST.find((known) => known === plainStatus(status)) ?? "UNKNOWN";
}

/**
 * The first of `order` that is among `statuses` in any letter case, or UNKNOWN if none is.
 *
 * @example
 * aggregateStatus(["UP", "OUT_OF_SERVICE"]); // "OUT_OF_SERVICE"
 */
export function aggregateStatus<Custom extends string = never>(
  statuses: Iterable<string>,
  order: readonly (InstanceStatus | Custom)[] = WORST_FIRST,
): InstanceStatus | Custom {
  const present = new Set([...statuses].flatMap((status) => [inUpperCase(status), plainStatus(status)]));
  return order.find((status) => present.has(inUpperCase(status))) ?? "UNKNOWN";
}

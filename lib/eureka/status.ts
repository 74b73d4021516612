/** The statuses of a Eureka instance. */
export type InstanceStatus = "UP" | "DOWN" | "STARTING" | "OUT_OF_SERVICE" | "UNKNOWN";

/** Tells a Eureka client what status the instance should have. */
export interface HealthCheckHandler {
  getStatus(current: InstanceStatus): Promise<InstanceStatus>;
}

const WORST_FIRST: readonly InstanceStatus[] = ["DOWN", "OUT_OF_SERVICE", "UP", "UNKNOWN"];

/** @internal */
export const INSTANCE_STATUSES: readonly InstanceStatus[] = ["STARTING", ...WORST_FIRST];

/** Maps a Spring health status: UP, DOWN, OUT_OF_SERVICE and UNKNOWN to themselves, anything else to UNKNOWN. */
export function toInstanceStatus(status: unknown): InstanceStatus {
  return WORST_FIRST.find((known) => known === status) ?? "UNKNOWN";
}

/**
 * The first of `order` that is among `statuses`, or UNKNOWN if none is.
 *
 * @example
 * aggregateStatus(["UP", "OUT_OF_SERVICE"]); // "OUT_OF_SERVICE"
 */
export function aggregateStatus<Custom extends string = never>(
  statuses: Iterable<string>,
  order: readonly (InstanceStatus | Custom)[] = WORST_FIRST,
): InstanceStatus | Custom {
  const present = new Set(statuses);
  return order.find((status) => present.has(status)) ?? "UNKNOWN";
}

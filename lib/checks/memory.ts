import { getHeapStatistics } from "node:v8";
import type { Checker } from "../index.js";
import { integer, optional, ratio, shape } from "../support/options.js";
import { mebibytes, percent } from "./units.js";

/** Options of `memoryCheck()`. */
export interface MemoryCheckOptions {
  /** Of V8's heap limit. Default 0.9. */
  maxHeapRatio?: number;
  /** Of the memory limit. Default 0.9. */
  maxRssRatio?: number;
  /** Default: the container's. With no limit, RSS is not checked. */
  memoryLimitBytes?: number;
}

const optionsRule = shape({
  maxHeapRatio: optional(ratio, 0.9),
  maxRssRatio: optional(ratio, 0.9),
  memoryLimitBytes: optional(integer(1)),
});

/**
 * Passes while the heap is clear of V8's limit, and RSS of the container's.
 *
 * @example
 * memoryCheck({ maxRssRatio: 0.95 });
 */
export function memoryCheck(options?: MemoryCheckOptions): Checker {
  const { maxHeapRatio, maxRssRatio, memoryLimitBytes } = optionsRule(options, "memoryCheck options");
  return () => {
    const heap = getHeapStatistics();
    requireRoom("heap", heap.used_heap_size, heap.heap_size_limit, maxHeapRatio);
    // Read each time, as a pod can be resized in place.
    const limit = memoryLimitBytes ?? process.constrainedMemory();
    if (limit) requireRoom("RSS", process.memoryUsage.rss(), limit, maxRssRatio);
  };
}

function requireRoom(what: string, used: number, limit: number, maxRatio: number): void {
  if (used <= limit * maxRatio) return;
  throw new Error(`${what} is ${mebibytes(used)}; the limit is ${percent(maxRatio)} of ${mebibytes(limit)}`);
}

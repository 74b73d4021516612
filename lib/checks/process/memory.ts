import { getHeapStatistics } from "node:v8";
import { asChecker } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { integer, optional, ratio, shape } from "../../support/options.js";
import { mebibytes, percent } from "../../support/text.js";
import { LiveHeap } from "./live-heap.js";
import { containerMemory, oldGenerationLimit } from "./memory-limits.js";

/** Options of `memoryCheck()`. */
export interface MemoryCheckOptions {
  /** Of the limit of V8's old generation. Default 0.7, since V8 can abort from 0.8. */
  maxHeapRatio?: number | undefined;
  /** Of the container's limit, for the use of all its processes without page cache. Default 0.9. */
  maxRssRatio?: number | undefined;
  /** A limit for this process's RSS, in place of the container's. */
  memoryLimitBytes?: number | undefined;
}

const optionsRule = shape({
  maxHeapRatio: optional(ratio, 0.7),
  maxRssRatio: optional(ratio, 0.9),
  memoryLimitBytes: optional(integer(1)),
});

/**
 * Passes while the heap is clear of V8's limit, and the container of its own.
 *
 * @example
 * memoryCheck();
 */
export function memoryCheck(options?: MemoryCheckOptions): Checker {
  const { maxHeapRatio, maxRssRatio, memoryLimitBytes } = optionsRule(options, "memoryCheck options");
  const heapLimit = oldGenerationLimit();
  const liveHeap = new LiveHeap(heapLimit, heapLimit * maxHeapRatio);
  return asChecker(() => {
    const container = memoryLimitBytes ? { limit: memoryLimitBytes } : containerMemory();
    if (container?.used) requireRoom("the container's memory", container.used, container.limit, maxRssRatio);
    else if (container) requireRoom("RSS", process.memoryUsage.rss(), container.limit, maxRssRatio);

    const used = getHeapStatistics().used_heap_size;
    if (used <= heapLimit * maxHeapRatio) return liveHeap.forget();
    // Much of that may be garbage.
    return liveHeap.bytes(used).then((live) => requireRoom("heap", live, heapLimit, maxHeapRatio));
  });
}

function requireRoom(what: string, used: number, limit: number, maxRatio: number): void {
  if (used <= limit * maxRatio) return;
  throw new Error(`${what} is ${mebibytes(used)}; the limit is ${percent(maxRatio)} of ${mebibytes(limit)}`);
}

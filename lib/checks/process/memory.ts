import { readFileSync } from "node:fs";
import { totalmem } from "node:os";
import { getHeapStatistics } from "node:v8";
import { resourceLimits } from "node:worker_threads";
import { asChecker } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { guarded } from "../../support/events.js";
import { integer, optional, ratio, shape } from "../../support/options.js";
import { mebibytes, percent } from "../../support/text.js";
import { LiveHeap } from "./live-heap.js";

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

const MIB = 2 ** 20;
// With no limit, `process.constrainedMemory()` is 0 or close to the largest 64-bit number.
const NO_LIMIT = 2 ** 62;

/** The files of cgroup v2 and of v1, and the lines of `memory.stat` that are not page cache. */
const CGROUPS = [
  {
    line: /^0::(.*)$/m,
    root: "/sys/fs/cgroup",
    soft: "memory.high",
    hard: "memory.max",
    inUse: /^(?:anon|shmem) (\d+)$/gm,
  },
  {
    line: /^\d+:memory:(.*)$/m,
    root: "/sys/fs/cgroup/memory",
    soft: "memory.soft_limit_in_bytes",
    hard: "memory.limit_in_bytes",
    inUse: /^total_(?:rss|shmem) (\d+)$/gm,
  },
];

/**
 * The size at which long-lived data ends the process. V8 reports only `heap_size_limit`, which also
 * holds the young generation: up to 48 MiB, or 192 MiB since Node 24, however small the old one is.
 */
function oldGenerationLimit(): number {
  const total = getHeapStatistics().heap_size_limit;
  // The young generation is three semi-spaces, whose size V8 rounds up to a power of two.
  const semiSpace = v8Flag("max-semi-space-size");
  if (semiSpace) return total - 3 * 2 ** Math.ceil(Math.log2(semiSpace));

  const isLargeYoung = Number.parseInt(process.versions.v8, 10) >= 13;
  const [maxYoung, youngShare] = isLargeYoung ? [192 * MIB, 3 / 32] : [48 * MIB, 3 / 128];
  const given =
    sizeByPercentage() ?? v8Flag("max-old-space-size") ?? (resourceLimits.maxOldGenerationSizeMb ?? 0) * MIB;
  // NODE_OPTIONS can be changed after start-up, so believe only a size that fits the total.
  if (given > 0 && given < total && total - given <= maxYoung) return given;
  // Otherwise V8 sized both generations from the machine's memory.
  return total - Math.min(maxYoung, total * youngShare);
}

/** As Node works it out: a share of the container's limit, or else of the machine's memory, in whole MiB. */
function sizeByPercentage(): number | undefined {
  const percentage = numberOfFlag("max-old-space-size-percentage");
  const constrained = process.constrainedMemory();
  const available = constrained > 0 && constrained < NO_LIMIT ? constrained : totalmem();
  return percentage && Math.floor((Math.floor(available / MIB) * percentage) / 100) * MIB;
}

/** In bytes. */
function v8Flag(name: string): number | undefined {
  const mebibytes = numberOfFlag(name);
  return mebibytes && mebibytes * MIB;
}

/** The last one given wins, and the command line comes after NODE_OPTIONS. */
function numberOfFlag(name: string): number | undefined {
  const flags = [process.env.NODE_OPTIONS, ...process.execArgv].join(" ").replaceAll("_", "-");
  return Number([...flags.matchAll(new RegExp(`--${name}[= ]+"?([\\d.]+)`, "g"))].at(-1)?.[1]) || undefined;
}

/**
 * The hard limit of the container, and what all its processes use of it, if its cgroup tells. Undefined if it has
 * no limit. It is read each time, as a pod can be resized in place.
 */
function containerMemory(): { limit: number; used?: number } | undefined {
  const constrained = process.constrainedMemory();
  if (!constrained || constrained >= NO_LIMIT) return undefined;
  const read = (path: string) => guarded(() => readFileSync(path, "utf8")) ?? "";
  const membership = read("/proc/self/cgroup");
  for (const { line, root, soft, hard, inUse } of CGROUPS) {
    // In a container, our own group is usually mounted as the root.
    for (const folder of [root + (line.exec(membership)?.[1] ?? ""), root]) {
      // Node may have given the soft limit, which a healthy process is free to pass. A hard one of "max" is none.
      const limit = Number(read(`${folder}/${hard}`)) || Infinity;
      if (limit !== constrained && Number(read(`${folder}/${soft}`)) !== constrained) continue;
      const counts = Array.from(read(`${folder}/memory.stat`).matchAll(inUse), ([, bytes]) => Number(bytes));
      return counts.length > 0 ? { limit, used: counts.reduce((sum, bytes) => sum + bytes) } : { limit };
    }
  }
  return { limit: constrained };
}

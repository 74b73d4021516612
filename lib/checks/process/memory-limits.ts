import { readFileSync } from "node:fs";
import { totalmem } from "node:os";
import { getHeapStatistics } from "node:v8";
import { resourceLimits } from "node:worker_threads";
import { guarded } from "../../log/errors.js";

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
export function oldGenerationLimit(): number {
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
export function containerMemory(): { limit: number; used?: number } | undefined {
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

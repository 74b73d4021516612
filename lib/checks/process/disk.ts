import type { StatsFs } from "node:fs";
import { statfs } from "node:fs/promises";
import type { Checker } from "../../index.js";
import { integer, optional, printableName, ratio, shape } from "../../support/options.js";
import { mebibytes, percent } from "../../support/text.js";
import { uncancellable } from "../restraint.js";

/** Options of `diskCheck()`. With neither, 5% must be free. */
export interface DiskCheckOptions {
  minFreeBytes?: number | undefined;
  /** From 0 to 1. */
  minFreeRatio?: number | undefined;
}

const optionsRule = shape({ minFreeBytes: optional(integer(0)), minFreeRatio: optional(ratio) });

/**
 * Passes while the file system that holds `path` has room for an unprivileged process.
 *
 * @example
 * diskCheck("/data", { minFreeBytes: 2 ** 30 });
 */
export function diskCheck(path: string, options?: DiskCheckOptions): Checker {
  printableName(path, "diskCheck path");
  const given = optionsRule(options, "diskCheck options");
  const { minFreeBytes = 0, minFreeRatio = given.minFreeBytes === undefined ? 0.05 : 0 } = given;
  return uncancellable(`statfs of ${path}`, async () => {
    const stats: StatsFs & { frsize?: number } = await statfs(path);
    const { bavail, blocks } = stats;
    // Blocks are counted in units of `frsize`. Older Nodes give only `bsize`, which is usually the same.
    const freeBytes = bavail * (stats.frsize || stats.bsize);
    if (freeBytes < minFreeBytes) {
      throw new Error(`${path} has ${mebibytes(freeBytes)} free; the minimum is ${mebibytes(minFreeBytes)}`);
    }
    if (bavail / blocks < minFreeRatio) {
      throw new Error(
        `${path} has ${percent(bavail / blocks)} free; the minimum is ${percent(minFreeRatio)}`,
      );
    }
  });
}

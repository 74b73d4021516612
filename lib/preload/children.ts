import type { ChildProcess } from "node:child_process";
import type { Cluster, Worker } from "node:cluster";
import { aroundClusterFork } from "../patches/cluster-fork.js";
import { subscribe } from "../support/events.js";
import type { Children } from "./activation.js";
import { PreloadArguments, type PreloadFiles } from "./arguments.js";

const loadCluster = () => process.getBuiltinModule("node:cluster") as unknown as Cluster;

/** Decides which children get the preload, and counts a cluster's workers. */
export class PreloadChildren implements Children {
  onChange = (): void => {};

  readonly #arguments: PreloadArguments;
  readonly #workers = new Set<Worker>();
  #isWithheld = false;
  #hasWrappedFork = false;

  constructor(packageName: string, files: PreloadFiles) {
    this.#arguments = new PreloadArguments(packageName, files);
    // Not `cluster.on("fork")`: loading node:cluster fixes settings that the service may be about to change.
    subscribe<{ process: ChildProcess }>("child_process", ({ process: child }) =>
      process.nextTick(() => child.channel && this.#findWorkers()),
    );
  }

  get hasWorkers(): boolean {
    return this.#workers.size > 0;
  }

  withholdPreload(isWithheld: boolean): void {
    if (isWithheld === this.#isWithheld) return;
    this.#isWithheld = isWithheld;
    if (!isWithheld) this.#arguments.restore();
    else if (this.#arguments.remove() && !this.#hasWrappedFork) this.#givePreloadToWorkers();
  }

  #givePreloadToWorkers(): void {
    this.#hasWrappedFork = true;
    aroundClusterFork((fork) => {
      const wasWithheld = this.#isWithheld;
      this.withholdPreload(false);
      try {
        return fork();
      } finally {
        this.withholdPreload(wasWithheld);
      }
    });
  }

  #findWorkers(): void {
    for (const worker of Object.values(loadCluster().workers ?? {})) {
      if (!worker || worker.isDead() || this.#workers.has(worker)) continue;
      this.#workers.add(worker);
      worker.process.once("exit", () => {
        this.#workers.delete(worker);
        this.onChange();
      });
    }
    this.onChange();
  }
}

// Patches `cluster.fork`, which takes a worker's flags from `process.execArgv` and `NODE_OPTIONS` as they are then.

/** Has each `cluster.fork` run inside `around`. The wrapper stays for good. */
export function aroundClusterFork(around: <Worker>(fork: () => Worker) => Worker): void {
  const cluster = process.getBuiltinModule("node:cluster") as unknown as import("node:cluster").Cluster;
  if (!cluster.isPrimary) return;
  const fork = cluster.fork.bind(cluster);
  cluster.fork = (env) => around(() => fork(env));
}

import type { Cluster } from "node:cluster";

/** Passes the signal to a `node:cluster` primary's workers. Resolves when they have ended, to how many failed. */
export async function stopWorkers(signal: string): Promise<number> {
  const cluster = process.getBuiltinModule("node:cluster") as unknown as Cluster;
  const workers = Object.values(cluster.workers ?? {}).flatMap((each) =>
    each?.isDead() === false ? each : [],
  );
  // One that the service has told to stop already might take a second signal for an order to die at once.
  const untold = workers.filter((worker) => !worker.process.killed && !worker.exitedAfterDisconnect);
  // The primary's code would fork a new worker for each that ends.
  for (const emitter of untold.length > 0 ? [cluster, ...untold] : [])
    emitter.removeAllListeners("exit").removeAllListeners("disconnect");
  for (const worker of untold) worker.process.kill(signal as NodeJS.Signals);
  const exitCodes = workers.map((worker) => new Promise((resolve) => worker.process.once("exit", resolve)));
  return (await Promise.all(exitCodes)).filter((code) => code === 1).length;
}

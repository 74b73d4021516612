import { HttpProber } from "kube-healthz/prober";
import { onTestFinished } from "vitest";

/** A patient prober, stopped when the test ends. `changes` is what it has announced. */
export function startProber(options) {
  const prober = new HttpProber({ path: "/readyz", logger: false, timeoutMs: 20_000, ...options });
  const changes = [];
  onTestFinished(() => prober.stop());
  prober.on("change", (change) => changes.push(change)).start();
  return Object.assign(prober, { changes });
}

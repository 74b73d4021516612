// Warns of a pod that the kubelet cannot reach. It connects to the pod's address, never to its loopback.
import type { Server } from "node:net";
import { isUnderKubernetes } from "../environment.js";
import type { Log } from "../log/log.js";
import { detached, sharedOn } from "../support/process.js";
import { isLoopback } from "./callers.js";

// A service may open a private port first, and its public one a moment later.
const WAIT_FOR_PUBLIC_PORT_MS = 3000;

const inThisProcess = () =>
  sharedOn(process, "reachability", () => ({
    isDecided: false,
    noted: new WeakSet<Server>(),
    timer: undefined as NodeJS.Timeout | undefined,
  }));

/** Takes note of where a server listens, now or once it does. */
export function noteAddress(server: Server, log: Log): void {
  const all = inThisProcess();
  if (all.isDecided || !isUnderKubernetes() || all.noted.has(server)) return;
  all.noted.add(server);
  if (server.listening) judge(server, log);
  else server.once("listening", () => judge(server, log));
}

function judge(server: Server, log: Log): void {
  const all = inThisProcess();
  const address = server.address();
  if (all.isDecided || typeof address !== "object" || !address) return;
  clearTimeout(all.timer);
  all.isDecided = !isLoopback(address.address);
  const warn = () => {
    if (!server.listening) return;
    all.isDecided = true;
    log.warn(
      { address: address.address, port: address.port },
      "every server listens only on loopback, where the kubelet's probes and a Service cannot reach it; listen on 0.0.0.0 or ::",
    );
  };
  if (!all.isDecided) all.timer = detached(() => setTimeout(warn, WAIT_FOR_PUBLIC_PORT_MS).unref());
}

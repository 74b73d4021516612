// What the kubelet would find out about the service: whether it is ready, and whether its port is open.
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../log/errors.js";
import { send } from "../../outbound/client.js";
import { publicUrl } from "../../outbound/options.js";
import { withDeadline } from "../../support/deadline.js";
import { plainPortError } from "../flags.js";
import { describeEnding, type Service } from "./service.js";
import type { Settings } from "./settings.js";

export const POLL_MS = 100;
const PROBE_TIMEOUT_MS = 5000;
const CONNECT_TIMEOUT_MS = 2000;

/** It sends nothing, so it is no load, and no caller that would prolong a drain. */
export function isPortOpen({ hostname, port, protocol }: URL): Promise<boolean> {
  return new Promise((resolve) => {
    const host = hostname.replace(/^\[|\]$/g, "");
    const socket = connect({
      host,
      port: Number(port || (protocol === "https:" ? 443 : 80)),
      timeout: CONNECT_TIMEOUT_MS,
    });
    const answer = (isOpen: boolean) => () => {
      socket.destroy();
      resolve(isOpen);
    };
    socket.on("connect", answer(true)).on("error", answer(false)).on("timeout", answer(false));
  });
}

/** The status, or the reason that there is none. */
export function probeReadiness(
  url: URL,
  settings: Settings,
  timeoutMs = PROBE_TIMEOUT_MS,
): Promise<number | Error> {
  const headers = { ...settings.headers, "user-agent": "kube-probe/rehearse" };
  return withDeadline(timeoutMs, (signal) => send(url, { headers, signal, connection: settings.tls })).then(
    ({ status }) => status,
    (error: Error) => error,
  );
}

export const passes = (answer: number | Error) => typeof answer === "number" && answer >= 200 && answer < 400;

/** Resolves to the URL that serves as the readiness probe. */
export async function waitUntilReady(service: Service, settings: Settings): Promise<URL> {
  const giveUpAt = performance.now() + settings.startTimeoutMs;
  let url = settings.readyUrl;
  let last = "no answer";
  while (!service.ending) {
    const leftMs = giveUpAt - performance.now();
    if (leftMs <= 0)
      throw new Error(`the service was not ready within --start-timeout: ${publicUrl(url)} gave ${last}`);
    const answer = await probeReadiness(url, settings, Math.max(POLL_MS, Math.min(leftMs, PROBE_TIMEOUT_MS)));
    // The probes may have a port of their own, which opens first.
    if (passes(answer) && (await isPortOpen(settings.url))) return url;

    if (typeof answer !== "number") {
      last = describeError(answer);
      const mistake = plainPortError(answer);
      if (mistake) throw mistake;
      if (/CERT/.test((answer as NodeJS.ErrnoException).code ?? ""))
        throw new Error(
          `${publicUrl(url)} has a certificate that is not trusted (${last}); pass -k to accept it`,
        );
    } else if (url === settings.url && answer >= 400 && answer < 500) {
      // Waiting would not cure that. The load will find it, and say so.
      return url;
    } else {
      last = passes(answer)
        ? `status ${answer}, but nothing listens at ${publicUrl(settings.url)}`
        : `status ${answer}`;
      if (answer === 404 && !settings.isReadyUrlGiven) url = settings.url;
    }
    await sleep(POLL_MS);
  }
  throw new Error(`the command ended ${describeEnding(service.ending)} before the service was ready`);
}

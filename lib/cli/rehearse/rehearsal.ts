import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../log/errors.js";
import { publicUrl } from "../../outbound/options.js";
import { settlesWithin } from "../../support/deadline.js";
import { isPortOpen, POLL_MS, passes, probeReadiness, waitUntilReady } from "./kubelet.js";
import { LOSS_KINDS, Load, Tally } from "./load.js";
import { describeEnding, type Ending, type Service } from "./service.js";
import type { Settings } from "./settings.js";

const WARM_UP_MS = 1000;
// The kubelet leaves this long between SIGTERM and SIGKILL, whatever preStop took.
const MIN_GRACE_MS = 2000;
// Long enough for the sockets of a process that has ended to be seen as closed.
const SETTLE_MS = 100;
const LAST_REPLIES_MS = 2000;

/** What was seen. Times are readings of `performance.now()`. */
export interface Observed {
  readonly readyUrl: URL;
  readonly startedAt: number;
  readonly readyAt: number;
  readonly stopAt: number;
  readonly signalAt: number;
  readonly readinessFailedAt: number | undefined;
  readonly readinessLastPassedAt: number | undefined;
  readonly portClosedAt: number | undefined;
  readonly ending: Ending;
  /** Why SIGKILL found the service still at work, if it did. */
  readonly killedFor: "grace period" | "launcher's exit" | undefined;
  readonly before: Tally;
  /** From SIGTERM to SIGKILL, if that was needed. */
  readonly during: Tally;
  readonly afterKill: Tally;
}

/** Calls the service, and stops it as Kubernetes does. Rejects if there is nothing to measure. */
export async function observe(
  service: Service,
  settings: Settings,
  show: (stage: string) => void,
): Promise<Observed> {
  const startedAt = performance.now();
  show("Waiting until it is ready");
  const readyUrl = await waitUntilReady(service, settings);
  const readyAt = performance.now();

  show("Calling it");
  const load = new Load(settings);
  const before = load.tally;
  try {
    const isWarm = () => load.isWarm && performance.now() - readyAt >= WARM_UP_MS;
    while (!isWarm()) {
      if (performance.now() - readyAt > Math.max(settings.startTimeoutMs, 2 * WARM_UP_MS))
        throw new Error(
          `${publicUrl(settings.url)} did not finish a reply within --start-timeout; give a URL whose reply ends`,
        );
      await sleep(POLL_MS);
      requireSoundStart(service, load, settings);
    }

    const stopAt = performance.now();
    load.routedUntil = stopAt + settings.lagMs;
    show("Stopping it");
    if (settings.preStopMs > 0)
      await settlesWithin(Math.min(settings.preStopMs, settings.graceMs), service.ended);
    requireSoundStart(service, load, settings);

    const signalAt = performance.now();
    const during = new Tally();
    const afterKill = new Tally();
    load.tally = during;
    service.terminate();
    const watching = watch(service, readyUrl, settings);
    const hasEnded = await settlesWithin(
      Math.max(stopAt + settings.graceMs - signalAt, MIN_GRACE_MS),
      service.ended,
    );
    const seen = { ...watching };
    const isOrphaned = hasEnded && (await outlivesTopProcess(service, load, settings));
    const killedFor = isOrphaned ? "launcher's exit" : hasEnded ? undefined : "grace period";
    if (killedFor) load.tally = afterKill;
    service.killGroup();

    const ending = await service.ended;
    await settlesWithin(Math.max(0, load.routedUntil - performance.now()) + LAST_REPLIES_MS, load.finished);
    load.abort();
    await load.finished;
    requireNoShortage(load);
    return {
      readyUrl,
      startedAt,
      readyAt,
      stopAt,
      signalAt,
      ...seen,
      ending,
      killedFor,
      before,
      during,
      afterKill,
    };
  } finally {
    load.abort();
  }
}

function requireSoundStart(service: Service, load: Load, { url }: Settings): void {
  requireNoShortage(load);
  const { firstErrorStatus, lost } = load.tally;
  const kind = LOSS_KINDS.find((each) => lost[each] > 0);
  const problem =
    (service.ending && `the command ended ${describeEnding(service.ending)}`) ??
    (firstErrorStatus && `${publicUrl(url)} answered with status ${firstErrorStatus}`) ??
    (kind && `a request to ${publicUrl(url)} was ${kind}`);
  if (problem) throw new Error(`${problem} before any signal, so there is nothing to measure`);
}

function requireNoShortage({ shortage }: Load): void {
  if (shortage) throw new Error(`this machine ran short (${describeError(shortage)}); try fewer --clients`);
}

/** Fills in what it returns, until the top process has ended. */
function watch(service: Service, readyUrl: URL, settings: Settings) {
  const seen: {
    -readonly [Key in "readinessFailedAt" | "readinessLastPassedAt" | "portClosedAt"]: Observed[Key];
  } = {
    readinessFailedAt: undefined,
    readinessLastPassedAt: undefined,
    portClosedAt: undefined,
  };
  const repeat = async (look: (askedAt: number) => Promise<unknown>) => {
    while (!service.ending) {
      await look(performance.now());
      await sleep(POLL_MS);
    }
  };
  void repeat(async (askedAt) => {
    const answer = await probeReadiness(readyUrl, settings);
    if (passes(answer)) seen.readinessLastPassedAt = askedAt;
    else if (typeof answer === "number") seen.readinessFailedAt ??= performance.now();
  });
  void repeat(async () => {
    if (!(await isPortOpen(settings.url))) seen.portClosedAt ??= performance.now();
  });
  return seen;
}

/** A helper that is left over does not count. Only a process that still holds the port or a connection does. */
async function outlivesTopProcess(service: Service, load: Load, { url }: Settings): Promise<boolean> {
  if (!service.hasProcesses) return false;
  if (await isPortOpen(url)) return true;
  await sleep(SETTLE_MS);
  return service.hasProcesses && load.hasConnectionFromBefore(service.ending?.at ?? 0);
}

// Turns what was seen into findings. Each says what happened, and guesses at the cause only in its cure.
import type { Observed } from "./rehearsal.js";
import { describeEnding } from "./service.js";
import type { Settings } from "./settings.js";

export interface Finding {
  readonly message: string;
  readonly cure: string;
  /** Advice does not fail the run. */
  readonly isAdvice?: true;
}

const AT_ONCE_MS = 1000;
// A handler needs a moment to run, so a probe that passes this soon after the signal proves nothing.
const REACTION_MS = 500;
const SIGTERM_EXIT_CODE = 143;
const EXEC = 'Start the server directly, or with "exec" in a script, so that it is the top process.';

const PRELOAD_DID_NOT_ACT =
  "The preload did not act. See that KUBE_HEALTHZ is not off, and that the server is one of node:http, node:https or node:http2, in the main thread of the top process.";

export const duration = (ms: number) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
const some = (count: number, noun: string) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export function findingsOf(seen: Observed, settings: Settings): Finding[] {
  const { during, ending, signalAt } = seen;
  const tookMs = ending.at - signalAt;
  const broken = during.lost.reset + during.lost["cut short"];

  // What follows from these two would only bury them.
  if (seen.killedFor === "launcher's exit") {
    return [
      {
        message: `The top process exited ${duration(tookMs)} after SIGTERM while the server was still running, so the launcher's exit killed it.`,
        cure: `${EXEC} A launcher must pass the signal on, and wait for its child.`,
      },
    ];
  }
  const isBySignal = ending.signal === "SIGTERM" || ending.code === SIGTERM_EXIT_CODE;
  if (isBySignal && tookMs < AT_ONCE_MS && broken > 0 && seen.readinessFailedAt === undefined) {
    return [
      {
        message: `It died at the signal, ${duration(tookMs)} after it, with ${some(broken, "request")} in flight.`,
        cure: settings.hasPreload
          ? PRELOAD_DID_NOT_ACT
          : "On SIGTERM, go on serving while traffic moves away, and finish the open requests before exiting. For Node: --import kube-healthz/register.",
      },
    ];
  }

  const findings = [...ofKill(seen, settings), ...ofLosses(seen, settings)];
  const hasKeptPassing =
    seen.readinessFailedAt === undefined && (seen.readinessLastPassedAt ?? 0) - signalAt > REACTION_MS;
  if (hasKeptPassing && !showedNoSign(seen)) {
    findings.push({
      message: "Readiness kept passing during the stop, so a balancer that polls it would not notice.",
      cure: "Fail the readiness probe from SIGTERM on. Kubernetes's own Services do not need that in a rollout.",
      isAdvice: true,
    });
  }
  return findings;
}

function showedNoSign({ killedFor, during, readinessFailedAt, portClosedAt }: Observed): boolean {
  const changes = during.lostCount + during.closedAnnounced + during.closedUnannounced;
  return (
    killedFor === "grace period" &&
    changes === 0 &&
    readinessFailedAt === undefined &&
    portClosedAt === undefined
  );
}

function* ofKill(seen: Observed, { preStopMs, graceMs }: Settings): Generator<Finding> {
  if (seen.killedFor !== "grace period") return;
  if (showedNoSign(seen)) {
    yield {
      message:
        "Nothing that a caller can see changed after SIGTERM, as when the signal never reached the server.",
      cure: `If a shell or launcher stands before it, that must pass the signal on. ${EXEC}`,
    };
  }
  const preStop = preStopMs > 0 ? `, of which preStop took ${duration(Math.min(preStopMs, graceMs))}` : "";
  yield {
    message: `It was killed: it was still running ${duration(seen.ending.at - seen.signalAt)} after SIGTERM, at the end of a grace period of ${duration(graceMs)}${preStop}.`,
    cure: "Make it exit once its work is done, and raise terminationGracePeriodSeconds above the preStop sleep plus the time that takes.",
  };
}

function* ofLosses(
  { during, ending, signalAt, killedFor }: Observed,
  { lagMs }: Settings,
): Generator<Finding> {
  const { refused, reset } = during.lost;
  if (refused > 0) {
    yield {
      message: `New connections were refused during the lag of ${duration(lagMs)}: ${refused} in all.`,
      cure: "Keep the port open after SIGTERM until routers have stopped sending, by a delay before the close or a preStop sleep.",
    };
  }
  for (const kind of ["5xx", "4xx", "3xx"] as const) {
    if (during.lost[kind] === 0) continue;
    yield {
      message: `Replies turned into ${kind} after the signal: ${during.lost[kind]} in all.`,
      cure: "Keep serving as usual until the last request has been answered, and end pools and clients only then.",
    };
  }
  if (during.closedUnannounced > 0) {
    yield {
      message: `It closed ${some(during.closedUnannounced, "kept connection")} in use, without saying so first. A request that crosses such a close is lost.`,
      cure: 'From SIGTERM on, answer with "Connection: close", and leave an idle connection open until it has been used once more or times out.',
    };
  }
  // A reset at a young age goes with the close of a port or a kept connection, if there was one.
  const cut = during.lostInFlight || (refused + during.closedUnannounced === 0 ? reset : 0);
  if (cut > 0) {
    const exit = killedFor
      ? ""
      : ` The process ended ${duration(ending.at - signalAt)} after SIGTERM, ${describeEnding(ending)}.`;
    yield {
      message: `${some(cut, "request")} got no whole reply, because the connection was closed first.${exit}`,
      cure: "Wait for the open requests before closing their connections or exiting.",
    };
  }
}

import { publicUrl } from "../../outbound/options.js";
import { duration, type Finding } from "./findings.js";
import { LOSS_KINDS } from "./load.js";
import type { Observed } from "./rehearsal.js";
import { describeEnding } from "./service.js";
import type { Settings } from "./settings.js";

const COLUMNS = 100;

export type Result = ReturnType<typeof resultOf>;

/** What `--json` prints. Times count from the beginning of the stop. */
export function resultOf(seen: Observed, findings: Finding[], settings: Settings) {
  const tallies = [seen.before, seen.during, seen.afterKill];
  const sum = (count: (tally: Observed["before"]) => number) =>
    tallies.reduce((total, each) => total + count(each), 0);
  const answered = sum((tally) => tally.answered);
  const lost = sum((tally) => tally.lostCount);
  const preStop = settings.preStopMs > 0 ? seen.stopAt : undefined;
  const events = [
    [seen.readyAt, `ready, ${duration(seen.readyAt - seen.startedAt)} after the start`],
    [preStop, "preStop"],
    [seen.signalAt, "SIGTERM"],
    [seen.readinessFailedAt, "readiness failed"],
    [seen.portClosedAt, "port closed"],
    [seen.ending.at, `exited ${describeEnding(seen.ending)}`],
  ] as const;
  return {
    ok: lost === 0 && findings.every(({ isAdvice }) => isAdvice),
    requests: answered + lost,
    lost,
    lostByKind: Object.fromEntries(LOSS_KINDS.map((kind) => [kind, sum((tally) => tally.lost[kind])])),
    killed: seen.killedFor !== undefined,
    stopMs: Math.round(seen.ending.at - seen.stopAt),
    exitCode: seen.ending.code,
    exitSignal: seen.ending.signal,
    readinessUrl: publicUrl(seen.readyUrl),
    timeline: events
      .flatMap(([at, event]) => (at === undefined ? [] : [{ ms: Math.round(at - seen.stopAt), event }]))
      .sort((a, b) => a.ms - b.ms),
    findings,
  };
}

export function reportOf(result: Result, settings: Settings): string {
  const { ok, requests, lost, lostByKind, timeline, findings, readinessUrl } = result;
  const kinds = Object.entries(lostByKind).flatMap(([kind, count]) =>
    count > 0 ? [`${count} ${kind}`] : [],
  );
  const fellBack = readinessUrl !== publicUrl(settings.readyUrl);
  return [
    `Rehearsed a stop of ${publicUrl(settings.url)}`,
    ...(fellBack ? ["/readyz gave 404, so that URL served as the readiness probe too."] : []),
    "",
    ...timeline.map(({ ms, event }) => `${(ms / 1000).toFixed(2).padStart(8)} s  ${event}`),
    "",
    `${requests - lost} requests answered, ${lost} lost${lost > 0 ? `: ${kinds.join(", ")}` : ""}`,
    ...findings.flatMap(({ message, cure, isAdvice }) => [
      "",
      wrapped(isAdvice ? "Advice:  " : "Finding: ", message),
      wrapped("Cure:    ", cure),
    ]),
    "",
    ok ? "PASSED: nothing was lost, and it ended in time." : "FAILED",
  ].join("\n");
}

function wrapped(label: string, text: string): string {
  const lines = text.match(new RegExp(`\\S.{0,${COLUMNS - label.length - 1}}(?=\\s|$)`, "g")) ?? [];
  return label + lines.join(`\n${" ".repeat(label.length)}`);
}

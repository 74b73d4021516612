import { setTimeout as sleep } from "node:timers/promises";
import { describeError } from "../../log/errors.js";
import { publicUrl } from "../../outbound/options.js";
import { findingsOf } from "./findings.js";
import { isPortOpen, POLL_MS } from "./kubelet.js";
import { observe } from "./rehearsal.js";
import { reportOf, resultOf } from "./report.js";
import { Service } from "./service.js";
import { AIMED_AT_READINESS, isSamePlace, readSettings, type Settings, USAGE } from "./settings.js";

const COULD_NOT_REHEARSE = 2;
// How long a killed server may take to let go of its port, and a detached one to open it.
const PORT_WAIT_MS = 2000;

/** Exits with 0 or 1. Rejects if it could not rehearse. */
export async function rehearse(args: string[]): Promise<void> {
  const settings = readSettings(args);
  if (!settings) return console.log(USAGE);
  for (const url of [settings.url, settings.readyUrl]) {
    if (await isPortOpen(url))
      throw new Error(
        `${publicUrl(url)} answers before the command has started; stop what listens there, or use another port`,
      );
  }

  // These go through `process.exit`, where the service's process group is killed.
  const giveUp = (reason: string) => {
    progress.clear();
    process.stderr.write(`kube-healthz: ${reason}\n`);
    process.exit(COULD_NOT_REHEARSE);
  };
  const progress = startProgress();
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])
    process.on(signal, () => giveUp(`interrupted by ${signal}`));
  process.on("uncaughtException", (error) => giveUp(describeError(error)));

  const service = await Service.start(settings.program, settings.programArgs).finally(progress.clear);
  const seen = await observe(service, settings, progress.show)
    .finally(() => requireNothingLeft(service, settings))
    .finally(progress.clear)
    .catch((error: unknown) => {
      process.stderr.write(lastOutputOf(service));
      throw error;
    });

  const isAimedAtReadiness = settings.isReadyUrlGiven && isSamePlace(settings.url, settings.readyUrl);
  if (isAimedAtReadiness && seen.during.lost["5xx"] > 0) throw new Error(AIMED_AT_READINESS);

  const result = resultOf(seen, findingsOf(seen, settings), settings);
  if (!result.ok) process.stderr.write(lastOutputOf(service));
  const text = settings.isJson ? JSON.stringify(result) : reportOf(result, settings);
  process.stdout.write(`${text}\n`, () => process.exit(result.ok ? 0 : 1));
}

async function requireNothingLeft(service: Service, { url }: Settings): Promise<void> {
  // A launcher that succeeded at once may have left a server that is still starting.
  const mayHaveDetached = service.ending?.code === 0 && !service.wasTerminated;
  service.killGroup();
  if (mayHaveDetached) await sleep(PORT_WAIT_MS);
  for (const giveUpAt = performance.now() + PORT_WAIT_MS; await isPortOpen(url); await sleep(POLL_MS)) {
    if (performance.now() > giveUpAt) {
      throw new Error(
        `${publicUrl(url)} still answers after the command's process group was killed, as when a launcher detaches its server; stop that server yourself, and run it in the foreground`,
      );
    }
  }
}

function lastOutputOf(service: Service): string {
  const lines = service.lastLines().map((line) => `  | ${line}\n`);
  return lines.length > 0 ? `The service's last output:\n${lines.join("")}\n` : "";
}

/** One line on a terminal, rewritten as time passes. Elsewhere nothing. */
function startProgress() {
  const startedAt = performance.now();
  const write = (text: string) => process.stderr.isTTY && process.stderr.write(`\r\u001b[K${text}`);
  let timer: NodeJS.Timeout | undefined;
  const clear = () => {
    clearInterval(timer);
    write("");
  };
  const show = (stage: string) => {
    const draw = () => write(`${stage}... ${Math.floor((performance.now() - startedAt) / 1000)} s`);
    clear();
    timer = setInterval(draw, 250).unref();
    draw();
  };
  return { show, clear };
}

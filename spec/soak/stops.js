// Random stops. A seed draws a service and its callers, and the stop is held to six promises, with no look at timings.
import { execFileSync } from "node:child_process";
import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import fc from "fast-check";
import { launch, until } from "../support/processes.js";
import { scratchFolder } from "../support/real-servers.js";
import { prepare, REQUESTS } from "./random-callers.js";

const SERVICE = fileURLToPath(new URL("../fixtures/random-service.js", import.meta.url));
// A grace period of 12 s gives a timeoutMs of 10 s.
const GRACE_MS = 12_000;
const TIMEOUT_MS = 10_000;
const SLACK_MS = 4000;
const TOO_LONG_MS = 30_000;
/** These keep a plain `server.close()` waiting for longer than the grace period. */
const STUBBORN = ["tooLong", "poll", "endlessStream", "half", "webSocket"];
const EXITING = ["exits", "flushes", "closesAndExits"];
const CLOSING = ["closes", "closesAndExits", "endsStreams"];

const anyOf = (...choices) => fc.constantFrom(...choices);
const STOP = fc.record({
  way: anyOf("gracefulShutdown", "adopt", "preload"),
  listener: anyOf("none", ...new Set([...EXITING, ...CLOSING]), "raisesAgain", "awaitsShutdown"),
  hook: anyOf("none", "none", "onClose", "onClose", "all", "all", "hangs"),
  second: anyOf("none", "given", "not given"),
  protocol: anyOf("http", "http", "https", "http2"),
  delayMs: anyOf(0, 400, 400),
  job: anyOf(false, false, true),
  hasBusyPool: anyOf(false, false, false, true),
  hasNoSignal: anyOf(...Array(11).fill(false), true),
  callers: fc.array(
    fc.record({
      kind: anyOf(...Object.keys(REQUESTS), "get", "post", "kept", "idle", "silent", "half", "webSocket"),
      // A caller at a time below 0 has begun before the signal.
      atMs: anyOf(-1, -1, -1, 0, 5, 100, 300, 420, 700, 1500, 3000),
      ms: anyOf(1, 50, 600, 1500, 3000),
    }),
    { minLength: 1, maxLength: 5 },
  ),
});

function draw(seed) {
  const [stop] = fc.sample(STOP, { seed, numRuns: 1, unbiased: true });
  const fits = ({ kind }) =>
    !(/chained|ofSecond/i.test(kind) && stop.second === "none") &&
    !(/half|webSocket|FromSecond/.test(kind) && stop.protocol !== "http") &&
    !(stop.hasNoSignal && [...STUBBORN, "silent"].includes(kind));
  const lengths = { tooLong: TOO_LONG_MS, endlessStream: 0, hangsUpOnSlowPost: 5500 };
  return {
    ...stop,
    // A bare `close()` waits for ever for a session of HTTP/2.
    ...(stop.hasNoSignal && { job: false, protocol: stop.protocol.replace("2", "") }),
    // The preload alone has no hooks, and no `shutdown()`.
    ...(stop.way === "preload" && {
      hook: "none",
      listener: stop.listener.replace("awaitsShutdown", "closes"),
    }),
    callers: stop.callers
      .filter(fits)
      .map((caller, id) => ({ ...caller, id, ms: lengths[caller.kind] ?? caller.ms })),
  };
}

/** Resolves to what the callers got, and how the service ended. */
async function play({ callers, ...setup }) {
  const env = { KUBE_HEALTHZ_GRACE: `${GRACE_MS}ms`, KUBE_HEALTHZ_DELAY: `${setup.delayMs}ms` };
  if (setup.hasNoSignal) env.KUBERNETES_SERVICE_HOST = "127.0.0.1";
  const folder = scratchFolder();
  const fifo = setup.hasBusyPool ? `${folder.path}/fifo` : undefined;
  if (fifo) execFileSync("mkfifo", [fifo]);
  const service = launch(process.execPath, [SERVICE, JSON.stringify({ ...setup, fifo })], { env });
  const leave = new AbortController();
  setMaxListeners(100, leave.signal);
  try {
    const ports = (await service.printed(/ports ([\d ]+)\./, 60_000))[1].split(" ").map(Number);
    const calls = await Promise.all(
      callers.map((caller) => prepare(caller, { ...setup, ports, signal: leave.signal })),
    );
    const timed = async (call) => {
      const startedAt = performance.now();
      return { text: await call(), tookMs: performance.now() - startedAt };
    };
    const early = callers.map(({ atMs }, index) => atMs < 0 && timed(calls[index]));
    for (const { kind, id, atMs } of callers) {
      // On a busy machine, a caller may hang up before its request has begun.
      let hasEnded = false;
      if (atMs >= 0 || !(kind in REQUESTS)) continue;
      void early[id].then(() => (hasEnded = true));
      await until(() => hasEnded || service.output.includes(`began ${id} `), 60_000);
    }

    const exited = service.stop(setup.hasNoSignal ? "SIGUSR2" : "SIGTERM");
    const replies = callers.map(
      ({ atMs }, index) => early[index] || sleep(atMs).then(() => timed(calls[index])),
    );
    // Where the process would wait for its callers without us too, they give up at the end of the grace period.
    const isLeftWaiting =
      setup.way !== "gracefulShutdown" &&
      CLOSING.includes(setup.listener) &&
      callers.some(({ kind }) => STUBBORN.includes(kind));
    const timers = [
      setTimeout(() => isLeftWaiting && leave.abort(), GRACE_MS - 1000),
      setTimeout(() => service.child.kill("SIGKILL"), GRACE_MS + SLACK_MS + (isLeftWaiting ? 3000 : 0)),
    ];
    const exitCode = await exited;
    timers.forEach(clearTimeout);
    return { exitCode, replies: await Promise.all(replies), haveGivenUp: leave.signal.aborted, service };
  } finally {
    leave.abort();
    await service.stop();
    folder.remove();
  }
}

function* brokenPromises(stop, { exitCode, replies, haveGivenUp, service }) {
  const count = (text) => service.output.split(`said: ${text}`).length - 1;
  const verdicts = service.logs().filter(({ msg }) => msg === "shutdown finished");
  const isClean = verdicts[0]?.clean === true;
  const hasSkippedOnClose = service.output.includes("onClose did not run");
  const callers = stop.callers.map((caller, index) => ({
    ...caller,
    ...replies[index],
    isWhole: replies[index].text.endsWith("whole"),
    hasBegun: count(`began ${caller.id} `) > 0,
    isEarly: count(`began ${caller.id} early`) > 0,
  }));
  const hasGivenUp = ({ kind }) => kind.startsWith("hangsUp") || (haveGivenUp && STUBBORN.includes(kind));
  const cut = callers.filter(
    (caller) => caller.hasBegun && !caller.isWhole && !hasGivenUp(caller) && !/Stream/.test(caller.kind),
  );
  const abandoned = ["onDrain", "onStopListening", "onClose", "job"].filter(
    (name) => count(`${name} began`) > count(`${name} ended`),
  );
  // The listener has closed the second server, as it would without us.
  const isRefusedByListener = ({ text, isEarly }) =>
    !isEarly && text.startsWith("ECONN") && count("heard") > 0 && CLOSING.includes(stop.listener);

  if (isClean) {
    for (const { id } of cut.filter((caller) => !isRefusedByListener(caller)))
      yield `1: called clean, but request ${id} was cut`;
    for (const name of abandoned) yield `1: called clean, but ${name} was abandoned`;
  } else if (exitCode !== "SIGKILL" && exitCode !== 1 && !hasSkippedOnClose)
    yield `1: not called clean, but the exit code is ${exitCode}`;
  for (const { id, kind, text, tookMs } of callers)
    if (/Stream/.test(kind) && !/(whole|!)$/.test(text) && tookMs < TIMEOUT_MS - 1000)
      yield `1: a part of stream ${id} looked whole`;

  for (const { id, kind, isEarly, isWhole } of callers) {
    // With no delay, an event stream does not hold the listeners.
    const isOwed =
      !STUBBORN.includes(kind) &&
      !kind.startsWith("hangsUp") &&
      !(kind === "finiteStream" && stop.delayMs === 0);
    if (isEarly && isOwed && !isWhole) yield `2: request ${id} began in time, and was not answered whole`;
  }
  const lineOf = (message) => service.logs().find(({ msg }) => msg === message);
  const cutOff = lineOf("shutdown cut off open connections");
  if (cutOff?.requests && cutOff.time - lineOf("shutdown started").time < TIMEOUT_MS / 2)
    yield "2: it cut a request long before the cut-off";

  if (exitCode === "SIGKILL") yield "3: it outlasted the grace period";

  if (stop.listener !== "none") {
    const mightNotFinish =
      CLOSING.includes(stop.listener) && callers.some(({ kind }) => STUBBORN.includes(kind));
    if (count("heard") !== 1) yield `4: the listener heard the signal ${count("heard")} times`;
    if (count("cleaned up") !== 1 && !mightNotFinish) yield "4: the listener's clean-up did not finish";
  }

  const hasExitedFirst = stop.way === "gracefulShutdown" && EXITING.includes(stop.listener);
  const owed = ["onClose", "all"].includes(stop.hook) ? [1, ...(hasExitedFirst ? [0] : [])] : [0];
  if (!owed.includes(count("onClose began"))) yield `5: onClose ran ${count("onClose began")} times`;
  if (/^Node\.js v/m.test(service.output)) yield "5: the process crashed";
  if (verdicts.length !== 1 && exitCode !== "SIGKILL") yield `5: it gave ${verdicts.length} verdicts`;
  const mayHaveLost = cut.length + abandoned.length > 0 || callers.some(({ kind }) => kind === "half");
  if (!mayHaveLost && ((verdicts[0]?.clean === false && !hasSkippedOnClose) || exitCode === 1))
    yield "5: it reported a loss, and there was none";
}

/** Whatever the same service finishes under a bare `server.close()`, it finishes with us too, or the log says that it was given up. */
async function worseThanBare(stop, { exitCode, service }) {
  const unfinishedIn = ({ output }) => [
    ...stop.callers.flatMap(({ id }) =>
      output.includes(`began ${id} `) && !output.includes(`finished ${id}.`) ? `request ${id}` : [],
    ),
    ...(output.includes("job began") && !output.includes("job ended") ? ["the job"] : []),
  ];
  const hasOwnedUp = service
    .logs()
    .some(({ msg }) => /gave up on|broke off|cut off|other code/.test(msg) && !msg.startsWith("onClose"));
  const unfinished = hasOwnedUp ? [] : unfinishedIn(service);
  if (unfinished.length === 0 && exitCode !== "SIGKILL") return [];

  const bare = await play({ ...stop, way: "bare", listener: "closes", hook: "none" });
  const isFinishedWhenBare = (what) =>
    bare.service.output.includes(what === "the job" ? "job ended" : `finished ${what.split(" ")[1]}.`);
  return [
    ...unfinished
      .filter(isFinishedWhenBare)
      .map((what) => `6: ${what} is finished under a bare close(), and was dropped with no word`),
    ...(exitCode === "SIGKILL" && bare.exitCode !== "SIGKILL"
      ? ["6: it ends in time only under a bare close()"]
      : []),
  ];
}

/** Plays the seeds from `first` on, side by side, while `goesOn` says so. Resolves to how many, and a report of each failure. */
export async function playStops(first, atOnce, goesOn) {
  const failures = [];
  let played = 0;
  const keepPlaying = async () => {
    while (goesOn(played)) {
      const seed = first + played++;
      const stop = draw(seed);
      const outcome = await play(stop);
      const broken = [
        ...(stop.hasNoSignal ? [] : brokenPromises(stop, outcome)),
        ...(await worseThanBare(stop, outcome)),
      ];
      const seen = JSON.stringify({ ...stop, exitCode: outcome.exitCode, replies: outcome.replies });
      if (broken.length > 0)
        failures.push(
          [
            `Seed ${seed} broke promise ${broken.join("; ")}`,
            `Replay: npm run soak -- stops --seed ${seed} --stops 1`,
            seen,
            outcome.service.output,
          ].join("\n"),
        );
    }
  };
  await Promise.all(Array.from({ length: atOnce }, keepPlaying));
  return { played, failures };
}

export async function run({ seed, stops }) {
  const { played, failures } = await playStops(seed, 32, (count) => count < stops);
  for (const failure of failures) console.log(failure);
  console.log(`Random stops: ${played - failures.length} passed, ${failures.length} failed`);
  if (failures.length > 0) process.exitCode = 1;
}

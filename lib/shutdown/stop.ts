import type { ProcessServers } from "../connections/process-servers.js";
import type { ServerDrain } from "../connections/server-drain.js";
import { Traffic } from "../connections/traffic.js";
import type { Unfinished } from "../connections/unfinished.js";
import { nextTurn } from "../support/listen.js";
import { waitForQuiet } from "./delay.js";
import { HeldSignal, holdsListeners, mayYetFinish } from "./held-signal.js";
import type { Member, StoppingHealth } from "./member.js";
import { longestOf, type Plan } from "./plan.js";
import type { Cause, StopLog } from "./stop-log.js";
import { sleepWhileBusy, Waiter } from "./waiter.js";

const EXPLAIN_WAIT_AFTER_MS = 3000;
// Just under 2 s, so that a WebSocket client which never stops sending has its close by then.
const MAX_WAIT_FOR_REPLIES_MS = 1900;
const LISTENERS_HEAD_START_MS = 1000;
const LAST_MOMENTS_MS = 1000;
const GOODBYE_MS = 250;

/** The kinds that step 4 does not wait for, before it ends what would never end. */
const NEEDS_NO_STREAM: readonly Unfinished["kind"][] = [
  "eventStream",
  "endless",
  "tunnel",
  "closing",
  "idle",
];

/** One stop, from failing readiness to the last hook. `run` is the timeline. It never exits the process. */
export class Stop {
  readonly signal = new HeldSignal();
  readonly plan: Plan;

  readonly #cause: Cause;
  readonly #members: Member[];
  readonly #servers: ProcessServers;
  readonly #healths = new Set<StoppingHealth>();
  readonly #startedAt = performance.now();
  readonly #waiter = new Waiter();
  readonly #traffic: Traffic;
  #phase: "delay" | "emptying" | "hooks" = "delay";
  #hasCrashed = false;

  constructor(members: readonly Member[], servers: ProcessServers, cause: Cause) {
    this.plan = longestOf(members.map(({ plan }) => plan));
    this.#members = [...members];
    this.#servers = servers;
    this.#cause = cause;
    this.#traffic = new Traffic({
      idleGraceMs: this.plan.idleGraceMs,
      leavesServersToOwner: this.plan.way.drainsEveryServer,
      onChange: this.#waiter.changed,
    });
  }

  get isClean(): boolean {
    return this.#members.every(({ log }) => log.isClean);
  }

  /** Resolves when the process may be ended, which is never if the service's listeners end it. It never rejects. */
  async run(): Promise<void> {
    const { plan, signal } = this;

    // 1. Tell routers, clients and workers that this instance is going.
    this.#servers.observers.add(this.#follow);
    for (const drain of this.#servers.drains) this.#follow(drain);
    for (const member of this.#members) this.#begin(member);

    // 2. Go on serving until they have heard.
    await this.#waitOutDelay();

    // 3. Close the ports, and wait for what is in flight. The service's own listeners may be what ends the streams.
    const explanation = this.#stopListening();
    if (signal.isAwaited && !plan.listenersComeLast) {
      await this.#waitUntilListenersAreDue();
      if (this.#listenersEndProcess) {
        clearTimeout(explanation);
        await this.#leaveToListeners();
      }
      await signal.passOn();
    }

    // 4. End what would never end, and at the cut-off destroy what is left.
    await this.#empty();
    clearTimeout(explanation);

    // 5. Release what the requests used.
    await this.#runOnClose();
    if (signal.isAwaited && this.#listenersEndProcess) return this.#leaveToListeners();
    if (signal.isAwaited) await signal.passOn();
    await this.#giveListeners(LISTENERS_HEAD_START_MS, plan.timeoutMs);
    await this.#finish();
  }

  /** Takes in a health that has installed its shutdown during this stop. */
  add(member: Member): void {
    this.#members.push(member);
    this.#begin(member);
  }

  /** Fails a health's readiness and waits for its tracked work, though it has no other part in this stop. */
  include(health: StoppingHealth): void {
    this.#healths.add(health);
    health.work.observers.add(this.#waiter.changed);
    health.beginDrain();
  }

  /** After a crash the process must end, whatever its listeners do. */
  crashed(): void {
    this.#hasCrashed = true;
    this.#waiter.changed();
  }

  handBack(): void {
    this.signal.phase = "handed back";
    this.#waiter.changed();
  }

  /** The process is exiting, and not by our choice. Writes that are made now still reach the kernel. */
  exiting(exitCode: number): void {
    const unfinished = this.#unfinished();
    for (const { end } of unfinished) end?.();
    for (const member of this.#members) {
      member.log.exited(unfinished, exitCode, this.#phase === "delay", member.hooks.skipsOnClose);
      member.finish();
      member.log.flushNow();
    }
  }

  /** For a process that lives on. */
  release(): void {
    this.#servers.observers.delete(this.#follow);
    for (const { work } of this.#healths) work.observers.delete(this.#waiter.changed);
    this.#traffic.release();
  }

  tell(say: (log: StopLog) => void): void {
    for (const { log } of this.#members) say(log);
  }

  get #listenersEndProcess(): boolean {
    return this.plan.way.listenersEndProcess && !this.#hasCrashed && this.signal.phase !== "handed back";
  }

  /** The reading of `performance.now()` at `ms` into the stop. */
  #at(ms: number): number {
    return this.#startedAt + ms;
  }

  readonly #follow = (drain?: ServerDrain): void => {
    const endsProcess = this.#cause.signal !== undefined || this.#cause.crash !== undefined;
    if (drain && this.plan.way.drainsEveryServer) this.#traffic.add(drain, "adopted");
    else if (drain && endsProcess) this.#traffic.add(drain, "bystander");
  };

  #begin(member: Member): void {
    for (const drain of member.drains) this.#traffic.add(drain, "given");
    for (const server of member.protocolServers) this.#traffic.addProtocolServer(server);
    member.begin(this.#cause, this.plan);
    this.include(member.health);
    // So that no hook runs inside the call that asked for the shutdown.
    queueMicrotask(() => {
      this.#startHooks(member, "onDrain");
      if (this.#phase !== "delay") this.#startHooks(member, "onStopListening");
    });
  }

  #startHooks({ hooks }: Member, name: "onDrain" | "onStopListening"): void {
    void hooks.start(name, this.#at(this.plan.cutOffMs)).then(this.#waiter.changed);
  }

  async #waitOutDelay(): Promise<void> {
    const { drainDelayMs, maxDrainDelayMs, cutOffMs } = this.plan;
    const traffic = this.#traffic;
    await waitForQuiet(traffic, this.plan, this.#startedAt);
    if (traffic.hasLostPort && drainDelayMs > 0) this.tell((log) => log.closedInDelay());
    traffic.endDelay();
    const quietMs = performance.now() - traffic.lastCallerAt;
    if (traffic.isInAnotherDelay)
      await this.#waiter.until(() => !traffic.isInAnotherDelay, this.#at(cutOffMs));
    else if (quietMs < Math.min(LAST_MOMENTS_MS, drainDelayMs / 3))
      this.tell((log) => log.stillArriving(quietMs, maxDrainDelayMs));
  }

  /** Returns the timer of a line that explains a long wait. */
  #stopListening(): NodeJS.Timeout {
    const halfOfRestMs = (this.#at(this.plan.cutOffMs) - performance.now()) / 2;
    this.#phase = "emptying";
    this.#traffic.stopListening(!(this.plan.way.listenersClosePorts && this.signal.isAwaited));
    const repliesSent = this.#waiter.until(
      () => this.#unfinishedCode().length === 0,
      performance.now() + Math.min(MAX_WAIT_FOR_REPLIES_MS, halfOfRestMs),
    );
    this.#traffic.closeProtocolServers(repliesSent, (err) => this.tell((log) => log.closeFailed(err)));
    for (const member of this.#members) this.#startHooks(member, "onStopListening");

    const explain = () => {
      const unfinished = this.#unfinished();
      for (const { log, hooks } of this.#members) log.waiting(unfinished, [...hooks.running]);
    };
    return setTimeout(explain, Math.min(EXPLAIN_WAIT_AFTER_MS, halfOfRestMs));
  }

  async #waitUntilListenersAreDue(): Promise<void> {
    const closedAt = performance.now();
    const holds = (item: Unfinished) => holdsListeners(item, performance.now() - closedAt, this.plan);
    await this.#waiter.until(() => !this.#unfinished().some(holds), this.#at(this.plan.cutOffMs));
  }

  /**
   * Gives the listeners the signal, and the process with it. From here on we destroy nothing, and keep nothing alive.
   * Resolves only if the rest of the stop is ours after all.
   */
  async #leaveToListeners(): Promise<void> {
    const { timeoutMs, cutOffMs, timeoutFrom } = this.plan;
    this.#traffic.unrefPorts();
    for (const health of this.#healths) health.rest();
    if (this.#unfinished().length === 0 || this.#phase === "hooks") await this.#finish();
    if (!this.isClean) process.exitCode = 1;
    await this.signal.passOn();

    const isOursAgain = () => {
      this.#endWhatWouldNeverEnd(performance.now() >= this.#at(cutOffMs), true);
      return this.signal.phase !== "passed on" || !this.#listenersEndProcess;
    };
    // A listener that has removed itself may have raised the signal again. Node reads that only if the loop turns.
    process.once("beforeExit", () => void (this.signal.hasListeners || nextTurn()));
    if (await this.#waiter.inBackgroundUntil(isOursAgain, this.#at(timeoutMs))) return;
    const endsAtTimeout = timeoutFrom === "options";
    this.tell((log) => log.outlasted(timeoutMs, endsAtTimeout));
    if (!endsAtTimeout) await this.#waiter.inBackgroundUntil(isOursAgain, Infinity);
  }

  async #empty(): Promise<void> {
    const { cutOffMs, timeoutMs } = this.plan;
    this.#traffic.closePorts();
    const isEmpty = () => {
      this.#endWhatWouldNeverEnd(false, false);
      return this.#unfinished().length === 0;
    };
    if (await this.#waiter.until(isEmpty, this.#at(cutOffMs))) return;

    if (this.#endWhatWouldNeverEnd(true, false)) {
      const deadline = performance.now() + Math.min(GOODBYE_MS, (timeoutMs - cutOffMs) / 4);
      await this.#waiter.until(() => this.#unfinished().length === 0, deadline);
    }
    const unfinished = this.#unfinished();
    this.tell((log) => log.cutOff(unfinished));
    this.#traffic.cutOff();
  }

  /** Returns whether it ended anything. The listeners get a moment to say goodbye first, in their own words. */
  #endWhatWouldNeverEnd(isCutOff: boolean, areListenersInCharge: boolean): boolean {
    const haveListenersHadTime = performance.now() - this.signal.passedOnAt >= LISTENERS_HEAD_START_MS;
    if (!haveListenersHadTime && (areListenersInCharge || !isCutOff)) return false;
    if (!isCutOff && !this.#unfinished().every(({ kind }) => NEEDS_NO_STREAM.includes(kind))) return false;
    const sparesOpenPorts = areListenersInCharge && !isCutOff;
    const due = this.#traffic
      .list(sparesOpenPorts)
      .filter((item) => item.end && (isCutOff || !mayYetFinish(item, this.plan)));
    for (const { end } of due) end?.();
    return due.length > 0;
  }

  async #runOnClose(): Promise<void> {
    const { cutOffMs, timeoutMs, listenersComeLast } = this.plan;
    const { heldAt, passedOnAt } = this.signal;
    // Background checks would find their pools closed, and fail liveness.
    for (const health of this.#healths) health.rest();
    // A listener may be closing a worker that needs the pools. Without us it would have had this long.
    if (this.#members.some(({ hooks }) => hooks.skipsOnClose))
      await this.#giveListeners(passedOnAt - heldAt, cutOffMs);
    this.#phase = "hooks";
    const close = async ({ hooks }: Member) => {
      await Promise.all([hooks.start("onDrain", 0), hooks.start("onStopListening", 0)]);
      await hooks.close(this.#at(timeoutMs), listenersComeLast ? 1 : 0);
    };
    await Promise.all(this.#members.map(close));
  }

  /** Waits until the listeners have had the signal for `ms`, but not past `deadlineMs` into the stop. */
  async #giveListeners(ms: number, deadlineMs: number): Promise<void> {
    const deadline = Math.min(this.signal.passedOnAt + ms, this.#at(deadlineMs));
    // One that has handed the process back is done. Under `gracefulShutdown` that may be a launcher's repeat.
    const areDone = this.plan.way.listenersEndProcess && this.signal.phase === "handed back";
    if (!areDone && deadline > performance.now()) await sleepWhileBusy(deadline);
  }

  async #finish(): Promise<void> {
    await Promise.all(Array.from(this.#healths, (health) => health.close()));
    for (const member of this.#members) member.finish();
    await Promise.all(this.#members.map(({ log }) => log.flush()));
    // The process lives on after `shutdown()`, and must be as it was by the time that anyone hears.
    if (!this.#cause.signal && !this.#cause.crash) return;
    for (const member of this.#members) member.announce();
    // Gives whoever awaits `finished` a turn to log it.
    await nextTurn();
  }

  #unfinished(): Unfinished[] {
    return this.#traffic.list().concat(this.#unfinishedCode());
  }

  /** Tracked work and hooks. */
  #unfinishedCode(): Unfinished[] {
    const tracked = [...this.#healths].flatMap(({ work }) => Array(work.count).fill({ kind: "tracked" }));
    const hooks = this.#members.flatMap(({ hooks }) => Array(hooks.running.size).fill({ kind: "code" }));
    return [...tracked, ...hooks];
  }
}

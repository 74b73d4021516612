// A stop goes through its moments in one of two orders. times.ts says what each is, and those in brackets may be left out.
//
// We end the process, under `gracefulShutdown` or if the service has no listener for the signal:
//   started > delayEnded > closing > [passedOn] > [cutOff] > onClose > finished > our exit
//
// The service's listeners end it, under `adopt` or a preload:
//   started > delayEnded > closing > [[cutOff] > onClose] > passedOn > finished, once nothing is open > their exit
//
// The second has `onClose` only if there are such hooks. Under a preload it has no `closing`, as the listeners close the
// ports. After `handedBack` or a crash, the first takes over at `closing`.

import type { ProcessServers } from "../connections/process-servers.js";
import type { ServerDrain } from "../connections/server-drain.js";
import { Traffic } from "../connections/traffic.js";
import { some, type Unfinished } from "../connections/unfinished.js";
import { nextTurn, settlesWithin } from "../support/deadline.js";
import { Backlog } from "./backlog.js";
import { stopWorkers } from "./cluster-workers.js";
import { waitForQuiet } from "./delay.js";
import { endOfShortWait, HeldSignal, holdOf, holdTimes, isOld } from "./listeners.js";
import type { Member, StoppingHealth } from "./member.js";
import { longestOf, type Plan } from "./plan.js";
import type { Cause, StopLog } from "./stop-log.js";
import {
  EXPLAIN_WAIT_AFTER_MS,
  GOODBYE_MS,
  LAST_MOMENTS_MS,
  LISTENERS_HEAD_START_MS,
  MAX_WAIT_FOR_LISTENERS_MS,
  MAX_WAIT_FOR_REPLIES_MS,
  type Moment,
  OUTSIDE_POD_WAIT_MS,
} from "./times.js";
import { sleepWhileBusy, Waiter } from "./waiter.js";

/** One stop, from failing readiness to the last hook. It never exits the process. */
export class Stop {
  readonly #moments = new Map<Moment, number>([["started", performance.now()]]);
  readonly signal = new HeldSignal(this.#moments);
  readonly plan: Plan;

  readonly #cause: Cause;
  readonly #members: Member[];
  readonly #servers: ProcessServers;
  readonly #healths = new Set<StoppingHealth>();
  readonly #waiter = new Waiter(() => this.#traffic.connectionCount);
  readonly #traffic: Traffic;
  readonly #backlog: Backlog;
  /** The requests whose connections other code has closed, since the listeners got the signal. */
  readonly #cutByListeners: Unfinished[] = [];
  #hasCrashed = false;
  #explanation: NodeJS.Timeout | undefined;
  #workersStopped: Promise<void> | undefined;

  constructor(members: readonly Member[], servers: ProcessServers, cause: Cause) {
    this.plan = longestOf(members.map((member) => member.planFor(cause)));
    this.#members = [...members];
    this.#servers = servers;
    this.#cause = cause;
    const closedByOwnCode = (request: Unfinished) =>
      this.#isEmptying && this.hasReached("passedOn") && this.#cutByListeners.push(request);
    this.#traffic = new Traffic({
      moments: this.#moments,
      idleGraceMs: this.plan.idleGraceMs,
      awaitsLatecomers: !this.plan.mayBeKilledEarly,
      awaitsWritersUntil: this.#at(this.plan.awaitsWritersMs),
      areLeftToOwner: () => this.plan.mode.adopts || this.signal.hasListeners,
      observer: { changed: this.#waiter.changed, closedByOwnCode },
    });
    this.#backlog = new Backlog(this.#traffic, this.#members, this.#healths, this.#waiter);
  }

  get hasLoss(): boolean {
    return this.#members.some(({ log }) => log.hasLoss);
  }

  hasReached(moment: Moment): boolean {
    return this.#moments.has(moment);
  }

  /** Resolves when the process may be ended, which is never if the service's listeners end it. It never rejects. */
  async run(): Promise<void> {
    const { signal } = this;

    // 1. Tell routers, clients and workers that this instance is going.
    this.#servers.observers.add(this.#follow);
    for (const drain of this.#servers.drains) this.#follow(drain);
    for (const member of this.#members) this.#begin(member);

    // 2. Go on serving until they have heard.
    await this.#waitOutDelay();

    // 3. Close the ports, and let the requests finish. Then the listeners get the signal, unless they would end the
    // process before `onClose` has run.
    this.#stopListening();
    if (signal.isAwaited && !(this.#listenersEndProcess && this.#owesOnClose)) {
      await this.#waitUntilListenersAreDue();
      await this.#passSignalOn();
    }

    // 4. End what would never end by itself. At the cut-off, destroy what is left.
    this.#closePorts();
    if (!(await this.#endStreamsUntilEmpty())) await this.#cutOff();

    // 5. Release what the requests used.
    await this.#runOnClose();
    if (signal.isAwaited) await this.#passSignalOn();
    await this.#giveListeners(LISTENERS_HEAD_START_MS, this.plan.timeoutMs);
    if (this.#endsProcess) await this.#closeRestOfProcess();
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

  /** Passes the signal to a `node:cluster` primary's workers, once. The stop waits for them at its end. */
  stopWorkers(): Promise<void> {
    this.#workersStopped ??= stopWorkers(this.#cause.signal ?? "SIGTERM").then((failed) => {
      if (failed > 0) this.tell((log) => log.workersFailed(failed));
    });
    return this.#workersStopped;
  }

  /** After a crash the process must end, whatever its listeners do. */
  crashed(): void {
    this.#hasCrashed = true;
    this.#waiter.changed();
  }

  handBack(): void {
    this.#reach("handedBack");
  }

  /** The process is exiting, and not by our choice. Writes that are made now still reach the kernel. */
  exiting(exitCode: number): void {
    for (const { end } of this.#oldStreams("all")) end?.();
    const unfinished = [...this.#backlog.items("all"), ...this.#cutByListeners.splice(0)];
    for (const { breakOff } of unfinished) breakOff?.();
    this.#giveUpOnHandlers();
    for (const member of this.#members) {
      const abandonedHooks = member.hooks.abandonedByExit({ mayBeListeners: this.hasReached("passedOn") });
      member.log.exited({ unfinished, exitCode, wasInDelay: !this.hasReached("delayEnded"), abandonedHooks });
      if (member.hooks.owesOnClose) member.log.skippedOnClose(exitCode);
      member.finish(this.#moments);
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

  get #endsProcess(): boolean {
    return this.#cause.signal !== undefined || this.#cause.crash !== undefined;
  }

  get #listenersEndProcess(): boolean {
    return this.plan.mode.adopts && !this.#hasCrashed && !this.hasReached("handedBack");
  }

  get #owesOnClose(): boolean {
    return this.#members.some(({ hooks }) => hooks.owesOnClose);
  }

  /** Whether nothing is left, and no request can come any more. */
  get #isOver(): boolean {
    return this.hasReached("cutOff") || (!this.#traffic.hasOpenPort && this.#backlog.isEmpty);
  }

  /** Whether the delay is over, and what is open is still being waited for. */
  get #isEmptying(): boolean {
    return this.hasReached("delayEnded") && !this.hasReached("cutOff") && !this.hasReached("finished");
  }

  get #elapsedMs(): number {
    return performance.now() - this.#at(0);
  }

  #reach(moment: Moment): void {
    if (!this.hasReached(moment)) this.#moments.set(moment, performance.now());
    this.#waiter.changed();
  }

  /** The reading of `performance.now()` at `ms` into the stop. */
  #at(ms: number): number {
    return (this.#moments.get("started") as number) + ms;
  }

  readonly #follow = (drain?: ServerDrain): void => {
    if (drain && this.plan.mode.adopts) this.#traffic.add(drain, "adopted");
    else if (drain && this.#endsProcess) this.#traffic.add(drain, "bystander");
  };

  #begin(member: Member): void {
    for (const drain of member.drains) this.#traffic.add(drain, "given");
    for (const server of member.protocolServers) this.#traffic.addProtocolServer(server);
    member.begin(this.#cause, this.plan);
    this.include(member.health);
    // So that no hook runs inside the call that asked for the shutdown.
    queueMicrotask(() => {
      this.#startHooks(member, "onDrain");
      if (this.hasReached("delayEnded")) this.#startHooks(member, "onStopListening");
    });
  }

  #startHooks({ hooks }: Member, name: "onDrain" | "onStopListening"): void {
    void hooks.start(name, this.#at(this.plan.cutOffMs)).then(this.#waiter.changed);
  }

  async #waitOutDelay(): Promise<void> {
    const { drainDelayMs, maxDrainDelayMs, cutOffMs } = this.plan;
    const traffic = this.#traffic;
    await waitForQuiet(traffic, this.plan, this.#at(0));
    if (traffic.hasLostPort && drainDelayMs > 0) this.tell((log) => log.closedInDelay());
    traffic.endDelay();
    const quietMs = performance.now() - traffic.lastCallerAt;
    if (traffic.isInAnotherDelay)
      await this.#waiter.until(() => !traffic.isInAnotherDelay, this.#at(cutOffMs));
    else if (quietMs < Math.min(LAST_MOMENTS_MS, drainDelayMs / 3))
      this.tell((log) => log.stillArriving(quietMs, maxDrainDelayMs));
  }

  #stopListening(): void {
    const halfOfRestMs = (this.plan.cutOffMs - this.#elapsedMs) / 2;
    const inAtMost = (ms: number) => performance.now() + Math.min(ms, halfOfRestMs);
    this.#reach("delayEnded");
    if (this.plan.mode.isPreload && this.signal.isAwaited) this.#traffic.followMoments();
    else this.#closePorts();
    void this.#closeLaterPorts(inAtMost(endOfShortWait(this.plan, this.#elapsedMs) - this.#elapsedMs));

    const repliesSent = this.#waiter.until(() => !this.#backlog.hasCode, inAtMost(MAX_WAIT_FOR_REPLIES_MS));
    this.#traffic.closeProtocolServers(repliesSent, (err) => this.tell((log) => log.closeFailed(err)));
    for (const member of this.#members) this.#startHooks(member, "onStopListening");

    const explain = () => {
      const unfinished = [...this.#backlog.items("awaited")];
      for (const { log, hooks } of this.#members) log.waiting(unfinished, [...hooks.running]);
    };
    this.#explanation = setTimeout(explain, Math.min(EXPLAIN_WAIT_AFTER_MS, halfOfRestMs));
  }

  #closePorts(): void {
    this.#reach("closing");
    this.#traffic.followMoments();
    this.#traffic.closePorts(this.#traffic.duePorts({ isOverdue: false }));
  }

  /** Runs beside the other steps, for the ports that stay open because another server may need them. */
  async #closeLaterPorts(overdueAt: number): Promise<void> {
    const due = () => this.#traffic.duePorts({ isOverdue: performance.now() >= overdueAt });
    while (!this.hasReached("finished")) {
      await this.#waiter.until(() => this.hasReached("finished") || due().length > 0);
      this.#traffic.closePorts(due());
    }
  }

  async #waitUntilListenersAreDue(): Promise<void> {
    const times = holdTimes(this.plan, this.#elapsedMs);
    const areDue = () => {
      const elapsedMs = this.#elapsedMs;
      return !some(this.#backlog.items("awaited"), (item) => elapsedMs < times[holdOf(item, this.plan)]);
    };
    await this.#backlog.untilDelivered(areDue, this.#at(times.long));
  }

  /** If the listeners end the process, this resolves only if they hand the signal back, crash or run out of time. */
  async #passSignalOn(): Promise<void> {
    if (!this.#listenersEndProcess) return this.signal.passOn();
    const { timeoutMs, exitsAtTimeout } = this.plan;
    clearTimeout(this.#explanation);
    this.#waiter.keepAlive(false);
    this.#traffic.unrefPorts();
    for (const health of this.#healths) health.stopInBackground();
    if (this.#isOver) await this.#finish();
    else void this.#finishBesideListeners();
    await this.signal.passOn();

    process.once("beforeExit", () => {
      this.#traffic.closeServersLeftOpen();
      // A listener that has removed itself may have raised the signal again. Node reads that only if the loop turns.
      if (!this.signal.hasListeners) void nextTurn();
    });
    const isOursAgain = () => !this.signal.isWithListeners || !this.#listenersEndProcess;
    if (!(await this.#endStreamsUntil(isOursAgain, this.#at(timeoutMs)))) {
      this.tell((log) => log.outlasted(timeoutMs, exitsAtTimeout));
      if (!exitsAtTimeout) await this.#endStreamsUntil(isOursAgain, Infinity);
    }
    this.#waiter.keepAlive(true);
  }

  /** While the listeners have the process we destroy nothing, unless one of them is waiting for `shutdown()`. */
  async #finishBesideListeners(): Promise<void> {
    const isAskedToCut = () =>
      this.#elapsedMs >= this.plan.cutOffMs && this.#members.some(({ isAwaited }) => isAwaited);
    const isDue = () => this.#isOver || isAskedToCut();
    // It may no longer be over by the time that this goes on, and then nothing must be cut.
    do await this.#waiter.until(isDue);
    while (!isDue());
    if (!this.#listenersEndProcess) return;
    if (!this.#isOver) await this.#cutOff();
    await Promise.all(this.#members.map(({ hooks }) => hooks.settled()));
    await this.#finish();
  }

  /** Resolves to false if something is still open at the cut-off. */
  async #endStreamsUntilEmpty(): Promise<boolean> {
    const isEmpty = () => this.#backlog.isEmpty;
    // Listeners that got the signal only at the cut-off may still be what ends the work.
    const deadline = Math.max(
      this.#at(this.plan.cutOffMs),
      Math.min(this.signal.passedOnAt + GOODBYE_MS, this.#at(this.plan.timeoutMs)),
    );
    return (
      (await this.#endStreamsUntil(isEmpty, deadline)) && this.#backlog.untilDelivered(isEmpty, deadline)
    );
  }

  async #endStreamsUntil(isDone: () => boolean, deadline: number): Promise<boolean> {
    while (await this.#waiter.until(() => isDone() || some(this.#dueStreams()), deadline)) {
      if (isDone()) return true;
      for (const { end } of this.#dueStreams()) end?.();
    }
    return false;
  }

  /** Streams are ended once the listeners have had time to say goodbye, and no work is left that might write to them. */
  *#dueStreams(): Generator<Unfinished> {
    if (performance.now() - this.signal.passedOnAt < LISTENERS_HEAD_START_MS) return;
    if (this.#elapsedMs >= this.plan.cutOffMs) return yield* this.#oldStreams("all");
    // A client would come straight back to a port that the listeners keep open.
    const which = this.signal.isWithListeners && this.#listenersEndProcess ? "on closed ports" : "all";
    if (some(this.#oldStreams(which)) && !this.#backlog.hasWork) yield* this.#oldStreams(which);
  }

  /** A young event stream is never ended: it may be finite, and its caller would take a part for the whole. Ctrl-C breaks it off. */
  *#oldStreams(which: "all" | "on closed ports"): Generator<Unfinished> {
    for (const item of this.#traffic.unfinished(which)) {
      if (item.end && isOld(item, this.plan)) yield item;
      else if (item.breakOff && this.plan.isCtrlC) yield { ...item, end: item.breakOff };
    }
  }

  #giveUpOnHandlers(): void {
    const handlers = this.#traffic.giveUpOnHandlers();
    this.tell((log) => log.gaveUpOnHandlers(handlers));
  }

  async #cutOff(): Promise<void> {
    const { cutOffMs, timeoutMs } = this.plan;
    const goodbyes = [...this.#oldStreams("all")];
    for (const { end } of goodbyes) end?.();
    if (goodbyes.length > 0) {
      const deadline = performance.now() + Math.min(GOODBYE_MS, (timeoutMs - cutOffMs) / 4);
      await this.#waiter.until(() => this.#backlog.isEmpty, deadline);
    }
    const unfinished = [...this.#backlog.items("all")];
    this.#reach("cutOff");
    this.tell((log) => log.cutOff(unfinished));
    for (const { breakOff } of unfinished) breakOff?.();
    this.#traffic.cutOff();
  }

  async #runOnClose(): Promise<void> {
    const { cutOffMs, timeoutMs, mayBeKilledEarly, drainDelayMs } = this.plan;
    const { heldAt, passedOnAt } = this.signal;
    clearTimeout(this.#explanation);
    this.#closePorts();
    // Background checks would find their pools closed, and fail liveness.
    for (const health of this.#healths) health.stopInBackground();
    // A listener may be closing a worker that needs the pools. Without us it would have had as long as we held the signal.
    const listenersMs = Math.min(
      passedOnAt - heldAt,
      MAX_WAIT_FOR_LISTENERS_MS,
      (this.#at(cutOffMs) - passedOnAt) / 2,
    );
    // A delay for probes has used up most of Docker's 10 s.
    const lastMs =
      mayBeKilledEarly && drainDelayMs > 0 ? OUTSIDE_POD_WAIT_MS + LISTENERS_HEAD_START_MS : Infinity;
    if (this.#owesOnClose) await this.#giveListeners(listenersMs, Math.min(cutOffMs, lastMs));
    this.#giveUpOnHandlers();
    this.#reach("onClose");
    const close = ({ hooks }: Member) =>
      hooks.close(this.#at(timeoutMs), { listenersFollow: this.signal.isAwaited });
    await Promise.all(this.#members.map(close));
  }

  /** Waits until the listeners have had the signal for `ms`, but not past `deadlineMs` into the stop. */
  async #giveListeners(ms: number, deadlineMs: number): Promise<void> {
    const deadline = Math.min(this.signal.passedOnAt + ms, this.#at(deadlineMs));
    // One that has handed the process back is done. Under `gracefulShutdown` that may be a launcher's repeat.
    const areDone = this.plan.mode.adopts && this.hasReached("handedBack");
    if (!areDone && deadline > performance.now()) await sleepWhileBusy(deadline);
  }

  /** What the exit would otherwise cut unseen: a cluster's workers, and the requests on servers that we were not given. */
  async #closeRestOfProcess(): Promise<void> {
    const { mode, timeoutMs, exitsAtTimeout } = this.plan;
    const leftMs = Math.max(0, timeoutMs - this.#elapsedMs);
    if (mode.adopts && !exitsAtTimeout) await this.stopWorkers();
    else if (!(await settlesWithin(leftMs, this.stopWorkers()))) this.tell((log) => log.workersOutlasted());

    if (this.#isEmptying && (this.#traffic.hasOpenPort || some(this.#traffic.unfinished("all")))) {
      const isReplying = ({ kind }: Unfinished) => kind === "request" || kind === "closing";
      this.#traffic.closeEveryPort();
      await this.#backlog.untilDelivered(
        () => !some(this.#traffic.unfinished("all"), isReplying),
        this.#at(timeoutMs),
      );
      await this.#cutOff();
    }
    this.#giveUpOnHandlers();
    this.#traffic.closeServersLeftOpen();
    // A server emits "close" a tick later.
    await nextTurn();
  }

  async #finish(): Promise<void> {
    this.#reach("finished");
    const cut = this.#cutByListeners.splice(0);
    this.tell((log) => log.cutByListeners(cut));
    await Promise.all(Array.from(this.#healths, (health) => health.close()));
    for (const member of this.#members) member.finish(this.#moments);
    await Promise.all(this.#members.map(({ log }) => log.flush()));
    // The process lives on after `shutdown()`, and must be as it was by the time that anyone hears.
    if (!this.#endsProcess) return;
    for (const member of this.#members) member.announce();
    // Gives whoever awaits `finished` a turn to log it.
    await nextTurn();
  }
}

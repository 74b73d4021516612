// The one owner of a process's signals and of its exit. No other file of the library calls `process.exit`.
import { ProcessServers } from "../connections/process-servers.js";
import { SignalGate } from "../patches/signal-gate.js";
import { type Children, PreloadActivation } from "../preload/activation.js";
import {
  isSignalHeldElsewhere,
  leaveOnlyProbes,
  preloadsOf,
  TWO_VERSIONS,
} from "../preload/other-versions.js";
import { setDeadline } from "../support/deadline.js";
import { guarded, listenFirst } from "../support/events.js";
import { numberOfSignal, sharedOn } from "../support/process.js";
import type { Member } from "./member.js";
import { Stop } from "./stop.js";
import type { Cause } from "./stop-log.js";
import { REPEAT_WINDOW_MS } from "./times.js";

const FAILURE = 1;
const KILLED_BY_SIGNAL = 128;
/** The codes that claim a good stop. 130 and 143 say only that a signal ended the process, and Next.js exits with them. */
const SUCCESSES = [0, 130, 143];
const MAX_CRASHES_LOGGED = 100;
/** If errors keep coming for this long and the event loop does not turn, no drain can run. */
const STARVED_AFTER_MS = 1000;

/** The same one for the ESM and the CommonJS copy of the package. */
export const processOwner = () => sharedOn(process, "process-owner", () => new Owner());

class Owner {
  readonly servers = new ProcessServers();

  /** Those that called `gracefulShutdown` or `adopt`. */
  readonly #members = new Set<Member>();
  readonly #gates = new Map<string, SignalGate>();
  #preload: PreloadActivation | undefined;
  #stopCatchingCrashes: (() => void) | undefined;
  /** The stop that ends the process. */
  #stop: Stop | undefined;
  #hasCrashed = false;
  #stopWatchingVersions: (() => void) | undefined;
  #cancelRepeatWindow: (() => void) | undefined;
  #isRepeatWindowOver = false;
  #stopWatchingExit = () => {};

  /** Once it is, its servers must stay closed and its signals caught, until it is gone. */
  get isEndingProcess(): boolean {
    return this.#stop !== undefined;
  }

  hasListenersFor(signal: string): boolean {
    return this.#gates.get(signal)?.hasListeners ?? false;
  }

  /** Has the preloads of other versions give way to a shutdown from code. Throws if another version keeps the signal. */
  claimSignals(): void {
    for (const health of preloadsOf("other versions")) guarded(() => leaveOnlyProbes(health));
    if (isSignalHeldElsewhere(this.#gates.size)) throw new Error(TWO_VERSIONS);
  }

  join(member: Member): void {
    this.#members.add(member);
    this.#refresh();
    this.#stop?.add(member);
  }

  addPreload(member: Member, children: Children): void {
    this.#preload = new PreloadActivation(member, children, this.servers, () => this.#refresh());
    this.#refresh();
  }

  leave(member: Member): void {
    this.#members.delete(member);
    if (this.#preload?.member === member) {
      this.#preload.release();
      this.#preload = undefined;
    }
    this.#refresh();
  }

  /** The members that a signal stops. The preload stands down for any other. */
  get #acting(): Member[] {
    const preload = this.#preload;
    return this.#members.size === 0 && preload?.isActive && !preload.hasStoodDown
      ? [preload.member]
      : [...this.#members];
  }

  /** Listens for just what the members need now. */
  #refresh(): void {
    const acting = this.#acting;
    const taken = new Set<string>(acting.flatMap(({ options }) => options.signals));
    const watched = new Set([
      ...taken,
      ...(this.#preload?.isActive ? this.#preload.member.options.signals : []),
    ]);
    for (const signal of watched)
      if (!this.#gates.has(signal)) this.#gates.set(signal, this.#gateFor(signal));
    if (this.#stop) return;

    for (const [signal, gate] of this.#gates) {
      if (watched.has(signal)) gate.catchUnheard(taken.has(signal));
      else if (this.#gates.delete(signal)) gate.uninstall();
    }
    const catchesCrashes = acting.some(({ options }) => options.drainOnCrash);
    this.#stopCatchingCrashes?.();
    this.#stopCatchingCrashes = catchesCrashes ? this.#catchCrashes() : undefined;
    const adopts = this.#preload !== undefined || acting.some(({ mode }) => mode.adopts);
    this.#stopWatchingVersions?.();
    this.#stopWatchingVersions = this.#gates.size > 0 ? this.#watchForOtherVersions() : undefined;
    this.servers.watch(adopts || catchesCrashes || taken.size > 0);
  }

  /** A version that knows nothing of this one may begin to hold the signal at any time. Its gates show as they are made. */
  #watchForOtherVersions(): () => void {
    const settle = () => {
      if (!isSignalHeldElsewhere(this.#gates.size)) return;
      const isFromCode = [...this.#members].some(({ options }) => options.signals.length > 0);
      if (!isFromCode)
        for (const health of preloadsOf("this version")) guarded(() => leaveOnlyProbes(health));
      try {
        if (isFromCode) this.claimSignals();
      } catch (error) {
        // Or the two would go on wrapping each other in a process that survives this error.
        for (const member of this.#members) this.leave(member);
        throw error;
      }
    };
    queueMicrotask(settle);
    return listenFirst(
      process,
      "newListener",
      (event: unknown) => event === "removeListener" && queueMicrotask(settle),
    );
  }

  #gateFor(signal: string): SignalGate {
    const gate: SignalGate = new SignalGate(signal, {
      admits: () => this.#stop?.signal.isWithListeners || this.#onSignal(signal, gate) === "passed",
      unheard: () => {
        if (this.#stop?.signal.isWithListeners) return this.#handBack(this.#stop);
        if (this.#onSignal(signal, gate) === "held") return;
        // The last server has just closed. The process dies of the signal, as it would without the preload.
        gate.catchUnheard(false);
        process.kill(process.pid, signal);
      },
    });
    return gate;
  }

  /** A signal that is held begins the stop, or joins it. One that is passed does what it would do without us. */
  #onSignal(signal: string, gate: SignalGate): "held" | "passed" {
    const preload = this.#preload;
    if (!this.#stop && !this.#beginsStop(signal, gate)) {
      if (preload?.hasServer && preload.member.options.signals.some((each) => each === signal)) {
        preload.hasStoodDown = true;
        preload.member.health.beginDrain();
        queueMicrotask(() => this.#refresh());
      }
      return "passed";
    }
    if (this.#stop?.hasReached("handedBack") && gate.hasListeners) return "passed";
    if (signal === "SIGINT" && this.#isRepeatWindowOver) void this.#interrupt();
    if (!this.#cancelRepeatWindow) this.#openRepeatWindow();
    const stop = this.#beginStop({ signal });
    stop.signal.hold(gate);
    // Under the preload, nothing else in this primary will stop its workers, so they need not wait for its own stop.
    if (preload?.children.hasWorkers && !gate.hasListeners) void stop.stopWorkers();
    return "held";
  }

  #beginsStop(signal: string, gate: SignalGate): boolean {
    const preload = this.#preload;
    const acting = this.#acting;
    if (!acting.some(({ options }) => options.signals.some((each) => each === signal))) return false;
    if (!preload || acting[0] !== preload.member) return true;
    // A cluster's primary that has a listener stops its workers itself.
    return preload.hasServer && !(preload.children.hasWorkers && gate.hasListeners);
  }

  /** The signal has come again and found no listener, so the stop goes on as if there had been none. */
  #handBack(stop: Stop): void {
    stop.handBack();
    this.#openRepeatWindow();
  }

  #openRepeatWindow(): void {
    const close = () => {
      this.#isRepeatWindowOver = true;
    };
    this.#cancelRepeatWindow?.();
    this.#isRepeatWindowOver = false;
    // If a hook blocks, the repeat is handled late, but still before this deadline expires.
    this.#cancelRepeatWindow = setDeadline(REPEAT_WINDOW_MS, close, { countsStalls: true, unref: true });
  }

  /** Listens for uncaught errors, for `drainOnCrash`. Returns a function that stops that. */
  #catchCrashes(): () => void {
    let count = 0;
    /** When the first crash of this turn of the event loop came. */
    let turnCrashedAt: number | undefined;
    const crashed = (origin: string, error: unknown) => {
      const acting = this.#acting;
      // A stop needs timers, immediates and promises. A loop that throws can starve any one of them.
      if (turnCrashedAt === undefined)
        setTimeout(() => setImmediate(() => queueMicrotask(() => (turnCrashedAt = undefined))));
      turnCrashedAt ??= performance.now();
      if (++count <= MAX_CRASHES_LOGGED)
        acting.find(({ options }) => options.drainOnCrash)?.log.crashed(origin, error);
      this.#hasCrashed = true;
      this.#beginStop({ crash: origin }).crashed();
      for (const drain of [...this.servers.drains, ...acting.flatMap(({ drains }) => [...drains])])
        drain.failLastThrower();
      const isStarved = count > MAX_CRASHES_LOGGED && performance.now() - turnCrashedAt > STARVED_AFTER_MS;
      if (isStarved) process.exit(FAILURE);
    };
    const onException = (error: unknown) => crashed("uncaughtException", error);
    const onRejection = (error: unknown) => crashed("unhandledRejection", error);
    process.on("uncaughtException", onException).on("unhandledRejection", onRejection);
    return () => process.off("uncaughtException", onException).off("unhandledRejection", onRejection);
  }

  #beginStop(cause: Cause): Stop {
    if (this.#stop) return this.#stop;
    const stop = new Stop(this.#acting, this.servers, cause);
    this.#stop = stop;
    // First, so that a logger which flushes itself at the exit has the lines by then.
    this.#stopWatchingExit = listenFirst(process, "exit", (code: number) => {
      stop.exiting(code);
      if (this.#exitCodeFor(Number(code)) !== Number(code)) process.exitCode = FAILURE;
    });
    void stop.run().then(() => this.#exitAfter(stop, cause));
    if (this.#preload) stop.include(this.#preload.member.health);
    return stop;
  }

  #exitAfter(stop: Stop, { signal = "" }: Cause): void {
    const usualCode = stop.plan.mode.isPreload ? KILLED_BY_SIGNAL + (numberOfSignal(signal) ?? 0) : 0;
    this.#exit(usualCode);
  }

  /** After a crash or a loss, a code that claims a good stop becomes 1. Any other is the service's own, and is kept. */
  #exitCodeFor(code: number): number {
    return (this.#hasCrashed || this.#stop?.hasLoss) && SUCCESSES.includes(code) ? FAILURE : code;
  }

  /** Ctrl-C, for a second time. */
  async #interrupt(): Promise<void> {
    const flushes: Promise<void>[] = [];
    this.#isRepeatWindowOver = false;
    this.#stop?.tell((log) => {
      log.interrupted();
      flushes.push(log.flush());
    });
    await Promise.all(flushes);
    this.#exit(FAILURE);
  }

  #exit(usualCode: number): void {
    this.#stopWatchingExit();
    process.exit(this.#exitCodeFor(Number(process.exitCode ?? 0) || usualCode));
  }
}

import type { Socket } from "node:net";
import { isLoopback } from "../serve/callers.js";
import { FIRST_REQUEST_MS, type Moments } from "../shutdown/times.js";
import { subscribe } from "../support/events.js";
import { undelivered } from "./kernel.js";
import type { ProtocolServer } from "./protocol-servers.js";
import type { ServerDrain } from "./server-drain.js";
import type { AbandonedHandler, Observer } from "./server-state.js";
import { type Kind, RUNNING_HANDLER, some, type Unfinished } from "./unfinished.js";

/**
 * How a stop came by an HTTP server. It closes one that was "given" or "adopted". A "bystander" is any other server
 * of a process that is about to exit: its requests in flight are waited for, but its port stays open to the last.
 */
export type Role = "given" | "adopted" | "bystander";

/** What is running a handler or may yet run one, and so may call another server of the process. */
const MAY_CALL: readonly Kind[] = ["request", "partialRequest", "runningHandler", "idle"];

interface Entry {
  readonly drain: ServerDrain;
  readonly wasListening: boolean;
  /** On loopback or a Unix socket. */
  readonly isLocal: boolean;
  readonly release: () => void;
  role: Role;
  /** What was open as the delay ended. */
  present?: WeakSet<object>;
}

const hasOnlyOutsideCallers = ({ role, isLocal }: Entry) => role === "given" && !isLocal;

/** Tells the port of each connection that this process opens to loopback. Returns a function that stops that. */
const onLoopbackCall = (called: (port: number | undefined) => void) =>
  subscribe<{ socket: Socket }>("net.client.socket", ({ socket }) =>
    socket.once("connect", () => isLoopback(socket.remoteAddress) && called(socket.remotePort)),
  );

interface Settings {
  readonly moments: Moments;
  readonly idleGraceMs: number;
  /** Whether a stop can afford to wait for the requests that come to a port which the listeners will close. */
  readonly awaitsLatecomers: boolean;
  /** Whether other code, such as a framework, may close the servers after us. */
  readonly areLeftToOwner: () => boolean;
  /** Until when, by `performance.now()`, a handler that may be writing is waited for though its caller has gone. */
  readonly awaitsWritersUntil: number;
  readonly observer: Observer;
}

/** The servers of one stop, drained as one. A server that is added late catches up with the others. */
export class Traffic {
  readonly #settings: Settings;
  readonly #entries = new Map<ServerDrain, Entry>();
  /** Each with whether it has begun to close and still has clients. */
  readonly #protocolServers = new Map<ProtocolServer, boolean>();
  /** The ports on loopback that this process has connected to during the stop. */
  readonly #calledPorts = new Set<number | undefined>();
  #stopWatchingCalls: (() => void) | undefined;

  constructor(settings: Settings) {
    this.#settings = settings;
  }

  /** When a request that was no probe last came in the delay. */
  get lastCallerAt(): number {
    const all = [...this.#drained.map(({ drain }) => drain.state), ...this.#protocolServers.keys()];
    return Math.max(...all.map(({ callers }) => callers?.lastAt ?? -Infinity));
  }

  /** Whether other code has closed a port that callers may have needed. */
  get hasLostPort(): boolean {
    return this.#drained.some(
      ({ drain, wasListening, role }) =>
        wasListening && !drain.isListening && (role === "given" || drain.state.callers.lastAt > -Infinity),
    );
  }

  /** Whether another health's `shutdown()` still has its delay on one of these servers. */
  get isInAnotherDelay(): boolean {
    return this.#all.some(({ drain }) => drain.isInDelay);
  }

  get hasOpenPort(): boolean {
    return this.#all.some(({ drain }) => drain.isListening);
  }

  get connectionCount(): number {
    return this.#all.reduce((sum, { drain }) => sum + drain.connectionCount, 0);
  }

  get #all(): Entry[] {
    return [...this.#entries.values()];
  }

  get #drained(): Entry[] {
    return this.#all.filter(({ role }) => role !== "bystander");
  }

  add(drain: ServerDrain, role: Role): void {
    const known = this.#entries.get(drain);
    if (known && (known.role === "given" || role === "bystander")) return;
    const address = drain.server.address();
    const isLocal = typeof address === "string" || isLoopback(address?.address);
    const release = drain.observe(this.#settings.observer);
    const entry: Entry = { drain, role, isLocal, release, wasListening: drain.isListening };
    this.#entries.set(drain, entry);
    if (this.#entries.size > 1)
      this.#stopWatchingCalls ??= onLoopbackCall((port) => this.#calledPorts.add(port));
    if (role !== "bystander") drain.beginDelay(this);
    if (!this.#settings.moments.has("delayEnded")) return;
    drain.endDelay(this);
    this.#catchUp(entry);
  }

  addProtocolServer(server: ProtocolServer): void {
    this.#protocolServers.set(server, false);
    server.beginDelay?.();
  }

  sendGoAway(): void {
    for (const { drain } of this.#drained) drain.sendGoAway();
  }

  endDelay(): void {
    for (const { drain } of this.#drained) drain.endDelay(this);
  }

  /** At `delayEnded`, notes what is open. From `closing` on, each connection closes when it can, and ports become due. */
  followMoments(): void {
    for (const entry of this.#all) this.#catchUp(entry);
  }

  /**
   * A port stays open while a request on another server may want to call it. Such a request may yet come to any port
   * that is open, so the ports close together. But two servers with callers that keep coming would hold each other
   * open. So once `isOverdue`, they close one by one.
   */
  duePorts({ isOverdue }: { isOverdue: boolean }): ServerDrain[] {
    const open = this.#drained.filter(({ drain }) => !drain.hasClosedPort);
    const closedByOwner = open.filter(({ drain, wasListening }) => wasListening && !drain.server.listening);
    if (closedByOwner.length > 0 || !this.#settings.moments.has("closing"))
      return closedByOwner.map(({ drain }) => drain);

    const notHeld = (countsLatecomers: boolean) =>
      open.filter((callee) => !this.#isHeldOpen(callee, countsLatecomers));
    const due = notHeld(true);
    const isOneHeld = open.some((entry) => !due.includes(entry) && !entry.drain.closesItself);
    if (isOneHeld && !isOverdue) return due.filter(hasOnlyOutsideCallers).map(({ drain }) => drain);
    if (due.length > 0 || !isOverdue || open.length < 2) return due.map(({ drain }) => drain);
    // One that this process calls goes last. And a public server is more likely to call a local one than to be called by it.
    const rank = ({ drain, isLocal }: Entry) => (this.#calledPorts.has(drain.port) ? 2 : Number(isLocal));
    const [first] = notHeld(false).sort((a, b) => rank(a) - rank(b));
    return first ? [first.drain] : [];
  }

  closePorts(drains: readonly ServerDrain[]): void {
    for (const drain of drains) {
      // If its owner has closed it, that `close` would wait for ever for a connection that sends nothing.
      drain.beginEmptying(FIRST_REQUEST_MS);
      drain.closePort({ isLeftToOwner: this.#settings.areLeftToOwner() });
    }
  }

  /** Closes the bystanders' ports too, so that no request can come any more. */
  closeEveryPort(): void {
    for (const entry of this.#all) {
      entry.role = "given";
      entry.drain.beginEmptying(0);
      this.closePorts([entry.drain]);
    }
  }

  /** Closes the servers that were left for a listener to close, if it has not. They then emit "close". */
  closeServersLeftOpen(): void {
    for (const { drain } of this.#all) drain.closeIfLeftOpen();
  }

  closeProtocolServers(repliesSent: Promise<unknown>, onError: (error: unknown) => void): void {
    for (const server of this.#protocolServers.keys()) {
      this.#protocolServers.set(server, true);
      void server
        .close(repliesSent)
        .catch(onError)
        .then(() => this.#protocolServers.set(server, false))
        .then(() => this.#settings.observer.changed());
    }
  }

  /** A port that is open no longer keeps the process alive. */
  unrefPorts(): void {
    for (const { drain } of this.#drained) drain.server.unref();
  }

  /**
   * "awaited" leaves out the latecomers of a port that stays open, or the stop might never end. "on closed ports"
   * leaves out the servers that still take connections.
   */
  *unfinished(which: "all" | "awaited" | "on closed ports"): Generator<Unfinished> {
    for (const [server, isBusy] of this.#protocolServers) if (isBusy) yield server.whileClosing;
    for (const entry of this.#entries.values()) {
      if (which === "on closed ports" && entry.drain.isListening) continue;
      yield* this.#unfinishedOn(entry, which !== "awaited" || this.#awaitsLatecomersOf(entry));
    }
  }

  /** Forgets the handlers whose callers have gone and which have not ended, and returns them. */
  giveUpOnHandlers(): AbandonedHandler[] {
    return this.#all.flatMap(({ drain: { state } }) => {
      const handlers = [...state.abandoned];
      state.abandoned.clear();
      return handlers;
    });
  }

  /** Whether the kernel still holds some of a finished reply. It reads two files, so ask when nothing else is left. */
  async isDelivering(): Promise<boolean> {
    const rows = this.#entries.size > 0 ? await undelivered() : [];
    return this.#all.some(({ drain }) => drain.isDelivering(rows));
  }

  cutOff(): void {
    for (const server of this.#protocolServers.keys()) server.cutOff();
    this.closeEveryPort();
    for (const { drain } of this.#all) drain.cutOff();
  }

  release(): void {
    this.#stopWatchingCalls?.();
    for (const { release } of this.#all) release();
  }

  #catchUp(entry: Entry): void {
    const { moments, idleGraceMs, observer } = this.#settings;
    const isDrained = entry.role !== "bystander";
    if (!entry.present) {
      entry.present = entry.drain.openNow({ includesIdle: isDrained && idleGraceMs > 0 });
      entry.drain.askToLeave(entry.present);
    }
    if (isDrained && moments.has("closing")) entry.drain.beginEmptying(idleGraceMs);
    observer.changed();
  }

  *#unfinishedOn({ drain, present }: Entry, includesLatecomers: boolean): Generator<Unfinished> {
    yield* drain.unfinished(includesLatecomers ? undefined : present);
    const awaitsWriters = performance.now() < this.#settings.awaitsWritersUntil;
    for (const { isRecent, mayBeWriting } of drain.state.abandoned)
      if (isRecent || (mayBeWriting && awaitsWriters)) yield RUNNING_HANDLER;
  }

  #awaitsLatecomersOf({ role, drain }: Entry): boolean {
    const takesNoMore = drain.state.moment === "closing" || !drain.isListening;
    return role !== "bystander" && (takesNoMore || this.#settings.awaitsLatecomers);
  }

  #isHeldOpen(callee: Entry, countsLatecomers: boolean): boolean {
    if (callee.drain.closesItself && callee.drain.server.listening) return true;
    if (hasOnlyOutsideCallers(callee)) return false;
    const mayCall = (caller: Entry) =>
      some(this.#unfinishedOn(caller, countsLatecomers && caller.role !== "bystander"), ({ kind }) =>
        MAY_CALL.includes(kind),
      );
    return this.#all.some((caller) => caller !== callee && mayCall(caller));
  }
}

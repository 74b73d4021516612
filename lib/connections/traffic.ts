import { isLoopback } from "../support/addresses.js";
import type { ProtocolServer } from "./protocol-server.js";
import type { ServerDrain } from "./server-drain.js";
import type { Unfinished } from "./unfinished.js";

/**
 * How a stop came by an HTTP server. It closes one that was "given" or "adopted". A "bystander" is any other
 * server of a process that is about to exit: its port stays open, but its requests in flight are waited for.
 */
export type Role = "given" | "adopted" | "bystander";

interface Entry {
  readonly drain: ServerDrain;
  readonly wasListening: boolean;
  /** On loopback or a Unix socket. */
  readonly isLocal: boolean;
  role: Role;
}

interface Settings {
  /** Undefined stands for each server's `keepAliveTimeout`. */
  readonly idleGraceMs: number | undefined;
  /** Whether other code, such as a framework, will close the servers after us. */
  readonly leavesServersToOwner: boolean;
  readonly onChange: () => void;
}

/** The servers of one stop, drained as one. A server that is added late catches up with the others. */
export class Traffic {
  readonly #settings: Settings;
  readonly #entries = new Map<ServerDrain, Entry>();
  /** Each with whether it has begun to close and still has clients. */
  readonly #protocolServers = new Map<ProtocolServer, boolean>();
  #delayEndedAt: number | undefined;
  #closesPorts = false;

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
    return [...this.#entries.keys()].some(({ isInDelay }) => isInDelay);
  }

  get #drained(): Entry[] {
    return [...this.#entries.values()].filter(({ role }) => role !== "bystander");
  }

  add(drain: ServerDrain, role: Role): void {
    const known = this.#entries.get(drain);
    if (known && (known.role === "given" || role === "bystander")) return;
    const address = drain.server.address();
    const isLocal = typeof address === "string" || isLoopback(address?.address);
    this.#entries.set(drain.retain(this), { drain, role, isLocal, wasListening: drain.isListening });
    drain.state.observers.add(this.#settings.onChange);
    if (role !== "bystander") drain.beginDelay(this);
    if (this.#delayEndedAt === undefined) return;
    drain.endDelay(this, this.#settings.idleGraceMs);
    drain.awaitOnlyPresent(false);
    this.#settings.onChange();
  }

  addProtocolServer(server: ProtocolServer): void {
    this.#protocolServers.set(server, false);
    server.beginDelay?.();
  }

  sendGoAway(): void {
    for (const { drain } of this.#drained) drain.sendGoAway();
  }

  endDelay(): void {
    this.#delayEndedAt = performance.now();
    for (const { drain } of this.#drained) drain.endDelay(this, this.#settings.idleGraceMs);
  }

  /** `closesPorts` is false if the service's listeners will close them. */
  stopListening(closesPorts: boolean): void {
    const hasIdleGrace = this.#settings.idleGraceMs !== 0;
    for (const { drain, role } of this.#entries.values())
      if (role === "bystander" || !closesPorts) drain.awaitOnlyPresent(role !== "bystander" && hasIdleGrace);
    if (closesPorts) this.closePorts();
  }

  closePorts(): void {
    this.#closesPorts = true;
    this.#closeDuePorts();
  }

  closeProtocolServers(repliesSent: Promise<unknown>, onError: (error: unknown) => void): void {
    for (const server of this.#protocolServers.keys()) {
      this.#protocolServers.set(server, true);
      void server
        .close(repliesSent)
        .catch(onError)
        .then(() => this.#protocolServers.set(server, false))
        .then(this.#settings.onChange);
    }
  }

  /** A port that is open no longer keeps the process alive. */
  unrefPorts(): void {
    for (const { drain } of this.#drained) drain.server.unref();
  }

  /** With `sparesOpenPorts`, it leaves out the servers that still take connections. */
  list(sparesOpenPorts = false): Unfinished[] {
    this.#closeDuePorts();
    const drains = [...this.#entries.keys()].filter((drain) => !(sparesOpenPorts && drain.isListening));
    const closing = [...this.#protocolServers].flatMap(([server, isBusy]) =>
      isBusy ? server.whileClosing : [],
    );
    return closing.concat(...drains.map((drain) => drain.list()));
  }

  cutOff(): void {
    for (const server of this.#protocolServers.keys()) server.cutOff();
    for (const { drain } of this.#drained) {
      drain.close(this.#settings.leavesServersToOwner);
      drain.cutOff();
    }
  }

  release(): void {
    for (const drain of this.#entries.keys()) {
      drain.state.observers.delete(this.#settings.onChange);
      drain.closeIfLeftOpen();
      drain.release(this);
    }
  }

  /** A port stays open while a request that was in flight on another server may still want to call it. */
  #closeDuePorts(): void {
    const open = this.#drained.filter(
      ({ drain }) => drain.state.phase !== "closed" && !(drain.closesItself && drain.server.listening),
    );
    if (!this.#closesPorts || open.length === 0) return;
    const isEarly = ({ kind, since = Infinity }: Unfinished) =>
      kind === "request" && since <= (this.#delayEndedAt ?? 0);
    const entries = this.#entries.size > 1 ? [...this.#entries.values()] : [];
    const busy = entries.filter(({ drain }) => drain.list().some(isEarly));
    // Two busy servers that were both given, and are both local, are more likely twins than caller and callee.
    const mayCall = (caller: Entry, callee: Entry) =>
      caller !== callee &&
      (callee.role === "adopted" || (callee.isLocal && !(caller.isLocal && busy.includes(callee))));
    for (const entry of open)
      if (!busy.some((caller) => mayCall(caller, entry)))
        entry.drain.close(this.#settings.leavesServersToOwner);
  }
}

import type { ProcessServers } from "../connections/process-servers.js";
import type { Member } from "../shutdown/member.js";
import { nextTurn } from "../support/deadline.js";

// A signal that came during a longer turn has not been read yet.
const QUICK_TURN_MS = 5;

/** What `kube-healthz/register` does about the children of the process. */
export interface Children {
  /** Whether the process is a `node:cluster` primary with workers. */
  readonly hasWorkers: boolean;
  /** Called when `hasWorkers` may have changed. */
  onChange: () => void;
  /** While this is true, the children that the process starts do not get the preload. */
  withholdPreload(isWithheld: boolean): void;
}

/** The preload's place in the process. `NODE_OPTIONS` also reaches npm and build steps, so it acts only where there is a server. */
export class PreloadActivation {
  readonly member: Member;
  readonly children: Children;
  /** Whether it listens for signals. That lasts a few turns of the event loop longer than `hasServer`. */
  isActive = false;
  /** Set once a signal has gone to the service, whose own stop is then under way. */
  hasStoodDown = false;

  readonly #servers: ProcessServers;
  readonly #onChange: () => void;
  #isLeaving = false;

  constructor(member: Member, children: Children, servers: ProcessServers, onChange: () => void) {
    this.member = member;
    this.children = children;
    this.#servers = servers;
    this.#onChange = onChange;
    children.onChange = this.#update;
    servers.observers.add(this.#update);
    member.health.work.observers.add(this.#update);
  }

  /** Tracked work and a cluster's workers count as a server. */
  get hasServer(): boolean {
    return !this.#servers.isEmpty || this.member.health.work.count > 0 || this.children.hasWorkers;
  }

  release(): void {
    this.#servers.observers.delete(this.#update);
    this.member.health.work.observers.delete(this.#update);
    this.children.onChange = () => {};
    this.children.withholdPreload(false);
  }

  readonly #update = (): void => {
    this.children.withholdPreload(!this.#servers.isEmpty || this.member.health.work.count > 0);
    if (this.hasServer === this.isActive) return;
    if (this.isActive) void this.#leave();
    else this.#turn(true);
  };

  /** Node drops a signal that it has not read when its last listener goes. So the loop must first turn, and quickly. */
  async #leave(): Promise<void> {
    if (this.#isLeaving) return;
    this.#isLeaving = true;
    await nextTurn();
    for (let tookMs = Infinity; tookMs > QUICK_TURN_MS && !this.hasServer; ) {
      const startedAt = performance.now();
      await nextTurn();
      tookMs = performance.now() - startedAt;
    }
    this.#isLeaving = false;
    if (!this.hasServer) this.#turn(false);
  }

  #turn(isActive: boolean): void {
    this.isActive = isActive;
    this.#onChange();
  }
}

/** The key by which a preload asks `createHealth` for the preload's health. It is not for users. */
export const AS_PRELOAD = Symbol.for("kube-healthz.as-preload");

export interface PreloadSettings {
  /** False with `KUBE_HEALTHZ=off`. */
  readonly readsEnvironment: boolean;
  /** True for `kube-healthz/drain`, which has no default paths and needs no pino. */
  readonly onlyDrains: boolean;
  /** Undefined if the preload does nothing here: it is off, or this is a worker thread. */
  readonly children: (() => Children) | undefined;
}

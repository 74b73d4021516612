// Patches the listeners of a signal: each is put behind a gate, which asks us before it lets the signal through.
//
// A gate has a `listener` property, as the wrapper of `once` has, so `process.listeners` and `process.off` see
// the original. We have a listener of our own only while the process has no other. That matters to libraries such
// as signal-exit, which act only when theirs is the last one.
import type { EventEmitter } from "node:events";
import { listenFirst } from "../support/events.js";
import { numberOfSignal } from "../support/process.js";

type Listener = ((...args: unknown[]) => unknown) & { listener?: Listener };

export interface Gatekeeper {
  /** The signal has come for a listener. Returns whether the listener may have it. */
  admits(): boolean;
  /** The signal has come, and the process has no listener for it. */
  unheard(): void;
}

const emitter: EventEmitter = process;

export class SignalGate {
  readonly #signal: string;
  readonly #keeper: Gatekeeper;
  /** Each gate, with the listener as it was added. */
  readonly #originals = new WeakMap<Listener, Listener>();
  readonly #standIn: Listener = () => this.#keeper.unheard();
  readonly #uninstallers: (() => void)[];
  #catchesUnheard = false;
  #isRearranging = false;

  constructor(signal: string, keeper: Gatekeeper) {
    this.#signal = signal;
    this.#keeper = keeper;
    // "newListener" comes before the listener is added. No signal is delivered until after the microtasks.
    const added = (event: unknown) =>
      event === signal && !this.#isRearranging && queueMicrotask(() => this.#rearrange());
    // Ahead of Node, which stops watching a signal that has no listener, and so loses one that is on its way.
    const removed = (event: unknown) => event === signal && this.#standInIfAlone();
    this.#uninstallers = [
      listenFirst(emitter, "newListener", added),
      listenFirst(emitter, "removeListener", removed),
    ];
    this.#rearrange();
  }

  get hasListeners(): boolean {
    return emitter.listeners(this.#signal).some((listener) => listener !== this.#standIn);
  }

  /** Whether a signal that finds no listener comes to us. If not, it ends the process, as it does without us. */
  catchUnheard(isOn: boolean): void {
    this.#catchesUnheard = isOn;
    this.#rearrange();
  }

  /** Gives the signal to its listeners as Node would, through any wrapper of `process.emit`. */
  passOn(): void {
    emitter.emit(this.#signal, this.#signal, numberOfSignal(this.#signal));
  }

  uninstall(): void {
    this.#replaceListeners((listener) => this.#originals.get(listener) ?? listener);
    for (const uninstall of this.#uninstallers.splice(0)) uninstall();
    emitter.off(this.#signal, this.#standIn);
  }

  #rearrange(): void {
    if (this.#uninstallers.length === 0) return;
    this.#replaceListeners((listener) =>
      this.#originals.has(listener) ? listener : this.#gateFor(listener),
    );
    if (this.hasListeners || !this.#catchesUnheard) emitter.off(this.#signal, this.#standIn);
    else this.#standInIfAlone();
  }

  #standInIfAlone(): void {
    const isWanted = this.#catchesUnheard || this.#isRearranging;
    if (isWanted && emitter.listeners(this.#signal).length === 0) emitter.on(this.#signal, this.#standIn);
  }

  /** Keeps their order. A listener that `process.listeners` hides is a launcher's, such as tsx's, and is left alone. */
  #replaceListeners(replace: (listener: Listener) => Listener): void {
    const shown = emitter.listeners(this.#signal);
    const before = (emitter.rawListeners(this.#signal) as Listener[]).filter(
      (listener) => listener !== this.#standIn && shown.includes(listener.listener ?? listener),
    );
    const after = before.map(replace);
    if (after.every((listener, index) => listener === before[index])) return;
    this.#isRearranging = true;
    for (const listener of before) emitter.off(this.#signal, listener);
    for (const listener of after) emitter.on(this.#signal, listener).off(this.#signal, this.#standIn);
    this.#isRearranging = false;
  }

  #gateFor(original: Listener): Listener {
    const gate: Listener = (...args) => {
      if (!this.#keeper.admits()) return;
      // The wrapper of `once` tries to remove itself, and would not find its gate.
      if (original.listener) emitter.off(this.#signal, gate);
      return original.apply(process, args);
    };
    gate.listener = original.listener ?? original;
    this.#originals.set(gate, original);
    return gate;
  }
}

import type { SignalGate } from "../patches/signal-gate.js";

/** The signal of a stop, which the service's own listeners get late. A stop that no signal began has an empty one. */
export class HeldSignal {
  /** "handed back": the listeners have had it, and it has come again with none of them left. */
  phase: "held" | "passed on" | "handed back" = "held";
  heldAt = 0;
  passedOnAt = -Infinity;

  readonly #gates = new Set<SignalGate>();

  /** Whether the service has a listener that has yet to hear it. */
  get isAwaited(): boolean {
    return this.#awaitedGate !== undefined;
  }

  get hasListeners(): boolean {
    return [...this.#gates].some(({ hasListeners }) => hasListeners);
  }

  get #awaitedGate(): SignalGate | undefined {
    return this.phase === "held" ? [...this.#gates].find(({ hasListeners }) => hasListeners) : undefined;
  }

  hold(gate: SignalGate): void {
    if (this.#gates.size === 0) this.heldAt = performance.now();
    this.#gates.add(gate);
  }

  /** In a turn of its own, as a real signal comes, so that a listener which throws crashes as it would without us. */
  passOn(): Promise<void> {
    return new Promise((resolve) =>
      setImmediate(() => {
        const gate = this.#awaitedGate;
        resolve();
        if (!gate) return;
        this.phase = "passed on";
        this.passedOnAt = performance.now();
        gate.passOn();
      }),
    );
  }
}

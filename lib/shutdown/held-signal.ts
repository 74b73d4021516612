import type { Unfinished } from "../connections/unfinished.js";
import type { SignalGate } from "../patches/signal-gate.js";
import type { Plan } from "./plan.js";

/** How long the listeners can be kept waiting by what may never end without them. */
const PATIENCE_MS = 5000;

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
        [this.phase, this.passedOnAt] = ["passed on", performance.now()];
        gate.passOn();
      }),
    );
  }
}

/** Whether the listeners must still wait for this, `waitedMs` after the ports have closed. */
export function holdsListeners(item: Unfinished, waitedMs: number, plan: Plan): boolean {
  const mayExitAtOnce = plan.way.listenersEndProcess;
  // With no delay this is not Kubernetes, and SIGKILL may be only 10 s away.
  const hasTime = plan.drainDelayMs > 0;
  const isPatient = waitedMs < PATIENCE_MS;
  if (item.kind === "endless" || item.kind === "tunnel") return false;
  if (item.kind === "eventStream") return mayExitAtOnce && hasTime && mayYetFinish(item, plan);
  if (item.kind === "idle" || (item.mayBeLongPoll && !hasTime)) return isPatient;
  return mayExitAtOnce || isPatient;
}

/** An event stream that has been open for as long as a whole stop may take is taken for endless. */
export function mayYetFinish({ since = -Infinity }: Unfinished, { timeoutMs }: Plan): boolean {
  return performance.now() - since < timeoutMs;
}

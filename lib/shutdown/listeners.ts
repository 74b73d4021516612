// When the service's own listeners get the signal. The rule is the same in every mode.
//
// A listener may exit at once, so the listeners wait until no request or tracked work is left. But a listener may
// also be what ends a long poll or a stream, and then needs time for its own clean-up. So whatever may be waiting for
// the listeners holds them for a shorter time. The times in brackets are the defaults in a pod.

import type { Kind, Unfinished } from "../connections/unfinished.js";
import type { SignalGate } from "../patches/signal-gate.js";
import type { Plan } from "./plan.js";
import { type Moment, SHORT_WAIT_MS } from "./times.js";

type Hold =
  /** Until it ends, or the listeners' time begins (20 s). */
  | "long"
  /** Until three fifths of `timeoutMs` (15 s), and at least 5 s after the ports close. */
  | "medium"
  /** For 5 s after the ports close. */
  | "short"
  /** For as long as an idle connection may still be used, and 5 s at most. */
  | "idle grace"
  | "not at all";

/** Some kinds hold the listeners less if they have a trait. Of those that a row names, the first that applies counts. */
interface Row {
  /** It has been open for as long as a whole stop may take. */
  readonly isOld?: Hold;
  /** Outside a pod and with no delay set, where SIGKILL may come at 10 s. There "medium" means "short" too. */
  readonly mayBeKilledEarly?: Hold;
  /** A GET whose reply has not begun, or a gRPC call. */
  readonly mayNeverEnd?: Hold;
  /** Under `gracefulShutdown`, where the process is not left to the listeners. */
  readonly isOursToEnd?: Hold;
  readonly otherwise: Hold;
}

const RULE: Record<Kind, Row> = {
  request: { isOld: "medium", mayNeverEnd: "medium", otherwise: "long" },
  tracked: { isOursToEnd: "medium", otherwise: "long" },
  hook: { otherwise: "long" },
  runningHandler: { otherwise: "long" },
  closing: { otherwise: "long" },
  grpcServer: { otherwise: "medium" },
  eventStream: { isOld: "not at all", mayBeKilledEarly: "not at all", otherwise: "medium" },
  partialRequest: { otherwise: "short" },
  idle: { otherwise: "idle grace" },
  endless: { otherwise: "not at all" },
  tunnel: { otherwise: "not at all" },
};

/** The time into the stop until which each hold lasts, if the ports closed at `closedAtMs`. */
export function holdTimes(plan: Plan, closedAtMs: number): Record<Hold, number> {
  const short = endOfShortWait(plan, closedAtMs);
  const long = Math.min(Math.max(plan.cleanUpFromMs, short), plan.lastHoldMs);
  return {
    long,
    medium: Math.min(plan.mayBeKilledEarly ? short : Math.max(plan.waitingEndsMs, short), long),
    short: Math.min(short, long),
    "idle grace": Math.min(closedAtMs + plan.idleGraceMs, short, long),
    "not at all": 0,
  };
}

/** Where SIGKILL may come early, there is no time for both a delay and the whole of this wait. */
export function endOfShortWait({ mayBeKilledEarly }: Plan, closedAtMs: number): number {
  return mayBeKilledEarly ? Math.max(closedAtMs, SHORT_WAIT_MS) : closedAtMs + SHORT_WAIT_MS;
}

export function holdOf(item: Unfinished, plan: Plan): Hold {
  const row = RULE[item.kind];
  return (
    (isOld(item, plan) && row.isOld) ||
    (plan.mayBeKilledEarly && row.mayBeKilledEarly) ||
    (item.mayNeverEnd && row.mayNeverEnd) ||
    (!plan.mode.adopts && row.isOursToEnd) ||
    row.otherwise
  );
}

/** What has been open for as long as a whole stop may take is taken for endless. */
export function isOld({ since = -Infinity }: Unfinished, { timeoutMs }: Plan): boolean {
  return performance.now() - since >= timeoutMs;
}

/** The signal of a stop, which the service's own listeners get late. A stop that no signal began has an empty one. */
export class HeldSignal {
  heldAt = 0;

  readonly #moments: Map<Moment, number>;
  readonly #gates = new Set<SignalGate>();

  constructor(moments: Map<Moment, number>) {
    this.#moments = moments;
  }

  get passedOnAt(): number {
    return this.#moments.get("passedOn") ?? -Infinity;
  }

  /** Whether the listeners have had it, and have not handed it back. */
  get isWithListeners(): boolean {
    return this.#moments.has("passedOn") && !this.#moments.has("handedBack");
  }

  /** Whether the service has a listener that has yet to hear it. */
  get isAwaited(): boolean {
    return this.#awaitedGate !== undefined;
  }

  get hasListeners(): boolean {
    return [...this.#gates].some(({ hasListeners }) => hasListeners);
  }

  get #awaitedGate(): SignalGate | undefined {
    return this.#moments.has("passedOn")
      ? undefined
      : [...this.#gates].find(({ hasListeners }) => hasListeners);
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
        this.#moments.set("passedOn", performance.now());
        gate.passOn();
      }),
    );
  }
}

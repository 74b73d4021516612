import { getHeapStatistics } from "node:v8";
import { measureMemory } from "node:vm";
import { settlesWithin } from "../../support/deadline.js";

const MAX_WAIT_MS = 250;
// The rest between two collections, as a multiple of how long the first took. Each costs as much as a full one.
const REST_FACTOR = { afterPass: 30, afterFailure: 4 };
// A failure must not rest on one measurement for two probes that are 10 s apart, or it could restart a pod that has recovered.
const MAX_FAILURE_AGE_MS = 9000;
// The rest ends early once this share of the free room has been filled, or a fast leak would win the race.
const ROOM_SHARE = 0.25;

/** How much of the heap a collection would keep. V8 finds that out in small steps, beside the service's work. */
export class LiveHeap {
  readonly #limit: number;
  readonly #threshold: number;
  #bytes = 0;
  #measuring: Promise<void> | undefined;
  #startedAt = 0;
  #restsUntil = 0;
  #restsBelowBytes = 0;

  /** A measurement above `threshold` fails the check. */
  constructor(limit: number, threshold: number) {
    this.#limit = limit;
    this.#threshold = threshold;
  }

  /** The latest measurement. One of a large heap outlasts a probe, and then the next probe gets it. */
  async bytes(usedBytes: number): Promise<number> {
    const isResting = performance.now() < this.#restsUntil && usedBytes < this.#restsBelowBytes;
    if (!isResting) this.#measuring ??= this.#measure();
    if (this.#measuring) await settlesWithin(MAX_WAIT_MS, this.#measuring);
    if (this.#measuring && performance.now() - this.#startedAt > MAX_FAILURE_AGE_MS) this.forget();
    return this.#bytes;
  }

  /** The last measurement no longer holds. */
  forget(): void {
    this.#bytes = 0;
  }

  async #measure(): Promise<void> {
    this.#startedAt = performance.now();
    const measured = await measureQuietly().then(
      ({ total }) => total.jsMemoryRange[1],
      () => Infinity,
    );
    this.#bytes = Math.min(measured, getHeapStatistics().used_heap_size);
    const now = performance.now();
    const tookMs = now - this.#startedAt;
    this.#restsUntil =
      this.#bytes > this.#threshold
        ? Math.min(now + tookMs * REST_FACTOR.afterFailure, this.#startedAt + MAX_FAILURE_AGE_MS)
        : now + tookMs * REST_FACTOR.afterPass;
    this.#restsBelowBytes = this.#bytes + (this.#limit - this.#bytes) * ROOM_SHARE;
    this.#measuring = undefined;
  }
}

/** Node warns that this is experimental. The service's operator did not call it, and could do nothing about that. */
async function measureQuietly() {
  // oxlint-disable-next-line typescript/unbound-method -- it is only put back
  const { emitWarning } = process;
  process.emitWarning = () => {};
  try {
    return measureMemory({ execution: "eager" });
  } finally {
    process.emitWarning = emitWarning;
  }
}

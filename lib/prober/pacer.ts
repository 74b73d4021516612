import { detached } from "../support/process.js";

const MAX_IN_FLIGHT = 256;
const MAX_STARTS_PER_TURN = 8;

type Job = () => Promise<void>;

/**
 * Starts a few probes on each turn of the event loop, and bounds those in flight. A probe's deadline
 * starts only when it leaves this queue, so overload makes probes late and fails no target.
 */
export class Pacer {
  readonly #queue = new Set<Job>();
  #inFlight = 0;
  #turn: NodeJS.Immediate | undefined;

  add(job: Job): void {
    this.#queue.add(job);
    this.#schedule();
  }

  remove(job: Job): void {
    this.#queue.delete(job);
    if (this.#queue.size > 0) return;
    clearImmediate(this.#turn);
    this.#turn = undefined;
  }

  #schedule(): void {
    if (this.#queue.size > 0 && this.#inFlight < MAX_IN_FLIGHT)
      this.#turn ??= detached(() => setImmediate(() => this.#startSome()));
  }

  #startSome(): void {
    this.#turn = undefined;
    let started = 0;
    for (const job of this.#queue) {
      if (started++ === MAX_STARTS_PER_TURN || this.#inFlight === MAX_IN_FLIGHT) break;
      this.#queue.delete(job);
      this.#inFlight++;
      void job().finally(() => {
        this.#inFlight--;
        this.#schedule();
      });
    }
    this.#schedule();
  }
}

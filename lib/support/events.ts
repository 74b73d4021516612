import { guarded } from "./errors.js";
import type { Log } from "./log.js";
import { callable, oneOf } from "./options.js";

const eventRule = oneOf(["change"]);

/** The listeners of a `change` event. Unlike with EventEmitter, one that throws affects no other. */
export class ChangeListeners<Change> {
  readonly #listeners = new Set<(change: Change) => unknown>();
  readonly #log: Log;

  constructor(log: Log) {
    this.#log = log;
  }

  on(event: "change", listener: (change: Change) => unknown): void {
    eventRule(event, "on(): the event");
    callable()(listener, "on(): the listener");
    this.#listeners.add(listener);
  }

  off(event: "change", listener: (change: Change) => unknown): void {
    eventRule(event, "off(): the event");
    this.#listeners.delete(listener);
  }

  emit(change: Change): void {
    for (const listener of Array.from(this.#listeners)) {
      guarded(
        () => listener(change),
        (err) => this.#log.error({ err }, "change listener failed"),
      );
    }
  }
}

import { guarded } from "../log/errors.js";
import type { Log } from "../log/log.js";
import { callable, oneOf, type Rule } from "./options.js";

type Listener<Payload> = (payload: Payload) => unknown;

/** Named events. Unlike with EventEmitter, a listener that throws or rejects affects no other. */
export class Events<Payloads> {
  // Lists are replaced and never changed, so a listener may add or remove listeners.
  readonly #listeners: { [Name in keyof Payloads]?: readonly Listener<Payloads[Name]>[] } = {};
  readonly #deliveries: (() => void)[] = [];
  readonly #nameRule: Rule<unknown>;
  readonly #log: Pick<Log, "error">;

  constructor(names: readonly (keyof Payloads)[], log: Pick<Log, "error">) {
    this.#nameRule = oneOf(names);
    this.#log = log;
  }

  on<Name extends keyof Payloads>(name: Name, listener: Listener<Payloads[Name]>): void {
    this.#nameRule(name, "on(): the event");
    callable()(listener, "on(): the listener");
    const listeners = this.#listeners[name] ?? [];
    if (!listeners.includes(listener)) this.#listeners[name] = [...listeners, listener];
  }

  off<Name extends keyof Payloads>(name: Name, listener: Listener<Payloads[Name]>): void {
    this.#nameRule(name, "off(): the event");
    this.#listeners[name] = (this.#listeners[name] ?? []).filter((each) => each !== listener);
  }

  hasListener(name: keyof Payloads): boolean {
    return (this.#listeners[name]?.length ?? 0) > 0;
  }

  emit<Name extends keyof Payloads>(name: Name, payload: Payloads[Name]): void {
    const listeners = this.#listeners[name];
    if (!listeners) return;
    const report = (err: unknown) => this.#log.error({ err }, `${String(name)} listener failed`);
    this.#deliveries.push(() => {
      for (const listener of listeners) guarded(() => listener(payload), report);
    });
    // An event that a listener causes waits its turn, so that every listener hears them in order.
    if (this.#deliveries.length > 1) return;
    for (const deliver of this.#deliveries) deliver();
    this.#deliveries.length = 0;
  }
}

import type { EventEmitter } from "node:events";
import { callable, oneOf, type Rule } from "./options.js";

interface ErrorLog {
  error(fields: object, message: string): void;
}

type Listener<Payload> = (payload: Payload) => unknown;

/** Named events. Unlike with EventEmitter, a listener that throws or rejects affects no other. */
export class Events<Payloads> {
  // Lists are replaced and never changed, so a listener may add or remove listeners.
  readonly #listeners: { [Name in keyof Payloads]?: readonly Listener<Payloads[Name]>[] } = {};
  readonly #deliveries: (() => void)[] = [];
  readonly #nameRule: Rule<unknown>;
  readonly #log: ErrorLog;

  /** @internal */
  constructor(names: readonly (keyof Payloads)[], log: ErrorLog) {
    this.#nameRule = oneOf(names);
    this.#log = log;
  }

  /** Adds a listener. One that throws or rejects is logged, and affects nothing else. */
  on<Name extends keyof Payloads>(name: Name, listener: Listener<Payloads[Name]>): this {
    this.#nameRule(name, "on(): the event");
    callable()(listener, "on(): the listener");
    const listeners = this.#listeners[name] ?? [];
    if (!listeners.includes(listener)) this.#listeners[name] = [...listeners, listener];
    return this;
  }

  /** Removes a listener. */
  off<Name extends keyof Payloads>(name: Name, listener: Listener<Payloads[Name]>): this {
    this.#nameRule(name, "off(): the event");
    this.#listeners[name] = (this.#listeners[name] ?? []).filter((each) => each !== listener);
    return this;
  }

  /** @internal */
  hasListener(name: keyof Payloads): boolean {
    return (this.#listeners[name]?.length ?? 0) > 0;
  }

  /** @internal */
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

/** Runs a user's callback so that neither a throw nor a rejection escapes. */
export function guarded<T>(callback: () => T, onError: (error: unknown) => void = () => {}): T | undefined {
  try {
    const value = callback();
    if (typeof value === "object") Promise.resolve(value).catch(onError);
    return value;
  } catch (error) {
    onError(error);
    return undefined;
  }
}

/** Puts a listener ahead of the others, and returns a function that takes it away. */
export function listenFirst(
  emitter: EventEmitter,
  event: string,
  listener: (...args: never[]) => unknown,
): () => void {
  emitter.prependListener(event, listener as () => void);
  return () => void emitter.off(event, listener as () => void);
}

/** Listens on one of Node's diagnostics channels, and returns a function that stops that. */
export function subscribe<Message>(name: string, listener: (message: Message) => void): () => void {
  const channel = process.getBuiltinModule("node:diagnostics_channel").channel(name);
  channel.subscribe(listener as (message: unknown) => void);
  return () => channel.unsubscribe(listener as (message: unknown) => void);
}

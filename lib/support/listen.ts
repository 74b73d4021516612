import type { EventEmitter } from "node:events";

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

/** Resolves after the event loop has turned once. */
export const nextTurn = () => new Promise<void>((resolve) => setImmediate(resolve));

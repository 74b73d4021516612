import type { Drain } from "./drain.js";

interface WsClient {
  readonly bufferedAmount: number;
  close(code: number): void;
  terminate(): void;
}

export interface WsServer {
  readonly clients: ReadonlySet<WsClient>;
  readonly options?: { port?: number | null };
  close(): void;
}

const GOING_AWAY = 1001;
const SWEEP_MS = 50;
// A phone that has lost its signal never answers the close, and ws would wait 30 s for it.
const CLOSE_REPLY_WAIT_MS = 5000;

/** Closes each client with 1001, which tells it to connect again. */
export function drainWebSockets(server: WsServer): Drain {
  const lastSendingAt = new WeakMap<WsClient, number>();
  let timer: NodeJS.Timeout | undefined;

  const sendAway = (client: WsClient) => {
    const now = performance.now();
    const since = lastSendingAt.get(client);
    if (since === undefined) client.close(GOING_AWAY);
    if (since === undefined || client.bufferedAmount > 0) lastSendingAt.set(client, now);
    else if (now - since > CLOSE_REPLY_WAIT_MS) client.terminate();
  };
  const hasOwnPort = typeof server.options?.port === "number";

  return {
    close: () =>
      new Promise((resolve) => {
        // On a shared HTTP server it stays open: closed, it would refuse an upgrade that is on its way.
        if (hasOwnPort) server.close();
        // Again and again, since such an upgrade brings a new client with no event that we could rely on.
        const sweep = () => {
          for (const client of server.clients) sendAway(client);
          if (server.clients.size === 0) resolve();
        };
        timer = setInterval(sweep, SWEEP_MS).unref();
        sweep();
      }),

    cutOff(count) {
      for (const client of server.clients) {
        count.otherConnections++;
        client.terminate();
      }
    },

    uninstall() {
      // Its "close" event is where applications stop their heartbeat timers.
      if (timer && !hasOwnPort) server.close();
      clearInterval(timer);
    },
  };
}

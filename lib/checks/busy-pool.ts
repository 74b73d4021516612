// Tells a pool that is only busy from one whose server is silent, or whose connections have all been leaked.
import type { CheckContext, Checker } from "../index.js";
import { VERDICT } from "../support/marks.js";

interface PooledSocket {
  readonly bytesRead: number;
}

export interface PoolView {
  isFull(): boolean;
  sockets(): (PooledSocket | undefined)[];
}

/** What one call has got from the pool so far. */
export interface Attempt<Connection> {
  /** The connection that the pool opened for this call, if it opened one. */
  opened?: Connection | undefined;
  /** When the call had its connection, by `performance.now()`. */
  servedAt?: number;
}

/**
 * Degrades a call that got no connection from a full pool, if the database is answering the pool's other
 * users. If it failed, load would take pods out, and so load the rest all the more.
 */
export function excusingBusyPool<Connection>(
  pool: PoolView,
  call: (context: CheckContext, attempt: Attempt<Connection>) => Promise<unknown>,
): Checker {
  const bytesSeen = new WeakMap<PooledSocket, number>();
  /** Returns whether any socket has received bytes since the last look. */
  const look = () => {
    const busy = pool
      .sockets()
      .filter(
        (socket): socket is PooledSocket =>
          socket !== undefined && socket.bytesRead > (bytesSeen.get(socket) ?? 0),
      );
    for (const socket of busy) bytesSeen.set(socket, socket.bytesRead);
    return busy.length > 0;
  };
  look();

  return async (context) => {
    const [attempt, startedAt, wasFull] = [{} as Attempt<Connection>, performance.now(), pool.isFull()];
    try {
      await call(context, attempt);
      look();
      return undefined;
    } catch (error) {
      const [{ opened, servedAt = Infinity }, now] = [attempt, performance.now()];
      const wasTurnedAway = servedAt === Infinity && !opened;
      // A connection that came in the last moments left no time for the query.
      const ranOutInQueue = context.signal.aborted && now - servedAt < servedAt - startedAt;
      if (!look() || !(wasFull || pool.isFull()) || !(wasTurnedAway || ranOutInQueue)) throw error;
      const reason = new Error("the pool had no free connection in time, but the database is answering");
      return { [VERDICT]: true, status: "warn", error: reason };
    }
  };
}

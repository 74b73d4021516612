// The check of any pool of pg's or mysql2's connections, whether the driver made that pool or an ORM did.

import { VERDICT } from "../../engine/marks.js";
import type { Checker } from "../../index.js";
import { settlesWithin, unlessAborted } from "../../support/deadline.js";
import { sharedOn } from "../../support/process.js";
import { limitRoundTrips } from "../restraint.js";

// A server that is only slow gets this long after the deadline. If it lost its connections, it would get slower still.
const LATE_ANSWER_MS = 2000;

interface Socket {
  destroy(error?: Error): void;
}

interface Emitter {
  on(event: string, listener: () => void): unknown;
}

/** A client of pg, of pg-native or of Neon, or a connection of the callback API of mysql2 or mysql. */
export interface Connection {
  readonly connection?: Emitter & { readonly stream?: Socket };
  readonly native?: Emitter;
  readonly stream?: Socket;
  query(text: string, done: (error?: unknown) => void): unknown;
}

/** What the check needs of a pool. The two lists come from private fields, and are empty where those are missing. */
export interface SqlPool<Pooled extends Connection> {
  /** Calls `onOpen` if the pool opens a new connection for this call. */
  borrow(onOpen: (opening: Pooled | undefined) => void): Promise<Pooled>;
  giveBack(connection: Pooled): unknown;
  /** Takes a borrowed connection out of the pool for good. */
  discard(connection: Pooled): unknown;
  discardIdle(connection: Pooled): unknown;
  /** Calls `listener` with each connection that the pool opens from now on, before its first query. */
  onNew(listener: (connection: Connection) => void): unknown;
  all(): Pooled[];
  idle(): Pooled[];
  /** How many calls may be out at once, if the pool cannot bear the usual two. */
  readonly maxOut?: number;
}

const socketOf = (pooled: Connection | undefined) => pooled?.connection?.stream ?? pooled?.stream;

export function giveUpConnect(opening: Connection | undefined): void {
  socketOf(opening)?.destroy(new Error("the connect was given up"));
}

/**
 * Runs `select 1`. A call that is not answered in time is only degraded if the database has completed any query on this
 * pool since the previous call ended. If it failed, load would take pods out, and so load the rest all the more.
 */
export function poolCheck<Pooled extends Connection>(pool: SqlPool<Pooled>): Checker {
  const completed = sharedOn(pool, "completed-queries", () => countCompletedQueries(pool));
  let countAtLastEnd: number | undefined;
  const roundTrip = limitRoundTrips(async (signal, whenOverdue, call: { hadConnection: boolean }) => {
    const connection = await pool.borrow((opening) => whenOverdue(() => giveUpConnect(opening)));
    call.hadConnection = true;
    whenOverdue(() => {});
    // It came too late for this call, but nothing is wrong with it.
    if (signal.aborted) return pool.giveBack(connection);
    return selectOne(pool, connection, signal);
  }, pool.maxOut);

  return async (context) => {
    const call = { hadConnection: false };
    const countAtStart = completed.count;
    try {
      await roundTrip(context, call);
      return undefined;
    } catch (error) {
      const isLate = context.signal.aborted;
      const wasTurnedAway = !call.hadConnection && pool.all().length > pool.idle().length;
      // A first call goes by what completed while it waited, unless a full queue gave it no time to wait.
      const countBefore = countAtLastEnd ?? (isLate ? countAtStart : 0);
      if (!(isLate || wasTurnedAway) || completed.count === countBefore) throw error;
      const reason = new Error("the check got no answer in time, but the database is completing queries");
      return { [VERDICT]: true, status: "warn", error: reason };
    } finally {
      countAtLastEnd = completed.count;
    }
  };
}

async function selectOne<Pooled extends Connection>(
  pool: SqlPool<Pooled>,
  connection: Pooled,
  signal: AbortSignal,
): Promise<void> {
  const query = new Promise<void>((resolve, reject) =>
    connection.query("select 1", (error) => (error ? reject(error) : resolve())),
  );
  try {
    await unlessAborted(query, signal).catch(async (error: unknown) => {
      if (await settlesWithin(LATE_ANSWER_MS, query)) return query;
      // After a failover the idle connections are as dead as this one, and each would cost another probe.
      for (const idle of pool.idle()) {
        pool.discardIdle(idle);
        socketOf(idle)?.destroy();
      }
      throw error;
    });
  } catch (error) {
    pool.discard(connection);
    // A driver closes politely, and so would wait for ever on a silent server.
    socketOf(connection)?.destroy();
    throw error;
  }
  pool.giveBack(connection);
}

/** Bytes would not tell: a LISTEN's notifications and a PgBouncer's greetings also arrive while no query is answered. */
function countCompletedQueries(pool: SqlPool<Connection>): { count: number } {
  const completed = { count: 0 };
  const addOne = () => completed.count++;
  const watch = (pooled: Connection) => {
    if (pooled.connection) return pooled.connection.on("commandComplete", addOne);
    if (pooled.native) return pooled.native.on("result", addOne);
    // A MySQL connection has no such event, but each of its commands has.
    for (const name of ["query", "execute"].filter((method) => method in pooled)) {
      const apply = (send: () => Partial<Emitter> | undefined, self: unknown, args: []) => {
        const command = send.apply(self, args);
        command?.on?.("end", addOne);
        return command;
      };
      Reflect.set(pooled, name, new Proxy(Reflect.get(pooled, name), { apply }));
    }
    return undefined;
  };
  for (const pooled of pool.all()) watch(pooled);
  // A connection that is opening just now may be watched twice, which changes no verdict.
  pool.onNew(watch);
  return completed;
}

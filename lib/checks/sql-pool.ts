// The check of any pool of pg's or mysql2's connections, whether the driver made that pool or an ORM did.
import type { Checker } from "../index.js";
import { settlesWithin, unlessAborted } from "../support/deadline.js";
import { VERDICT } from "../support/marks.js";
import { limitRoundTrips } from "./restraint.js";

// A server that is only slow gets this long after the deadline. If it lost its connections, it would get slower still.
const LATE_ANSWER_MS = 2000;

interface Socket {
  readonly bytesRead: number;
  destroy(error?: Error): void;
}

/** A client of pg, or a connection of mysql2's callback API. */
export interface Connection {
  readonly connection?: { readonly stream?: Socket };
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
 * Runs `select 1`. A call that gets no turn is only degraded while the database answers the pool's other users.
 * If it failed, load would take pods out, and so load the rest all the more.
 */
export function poolCheck<Pooled extends Connection>(pool: SqlPool<Pooled>): Checker {
  const answers = new Answers(pool);
  const borrowed = new Set<Pooled>();
  let isFirstCall = true;
  const roundTrip = limitRoundTrips(async (signal, whenOverdue, call: { hadConnection: boolean }) => {
    const connection = await pool.borrow((opening) => whenOverdue(() => giveUpConnect(opening)));
    call.hadConnection = true;
    whenOverdue(() => {});
    // It came too late for this call, but nothing is wrong with it.
    if (signal.aborted) return pool.giveBack(connection);
    borrowed.add(connection);
    return selectOne(pool, connection, signal).finally(() => borrowed.delete(connection));
  }, pool.maxOut);
  const isInUseByOthers = () => pool.all().length > pool.idle().length + borrowed.size;

  return async (context) => {
    const call = { hadConnection: false };
    answers.watchNewSockets();
    try {
      await roundTrip(context, call);
      return undefined;
    } catch (error) {
      // The queue may be the pool's own, or that of a PgBouncer behind it.
      const gotNoTurn = context.signal.aborted || !call.hadConnection;
      // A first call that a full queue has refused has had no time to hear anything.
      const isAnswering =
        answers.haveCome() || (isFirstCall && !context.signal.aborted && answers.haveEverCome());
      if (!gotNoTurn || !isInUseByOthers() || !isAnswering) throw error;
      const reason = new Error("the check got no turn in time, but the database is answering other queries");
      return { [VERDICT]: true, status: "warn", error: reason };
    } finally {
      isFirstCall = false;
      answers.startAgain();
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

/**
 * Knows whether the database has answered anyone since the previous call, by the bytes that the pool's sockets have
 * read. A socket counts only once it has had its greeting, since a PgBouncer greets while its database is silent.
 */
class Answers {
  readonly #pool: Pick<SqlPool<Connection>, "all">;
  #bytesSeen = new WeakMap<Socket, number>();

  constructor(pool: Pick<SqlPool<Connection>, "all">) {
    this.#pool = pool;
  }

  haveCome(): boolean {
    return this.#sockets().some((socket) => socket.bytesRead > (this.#bytesSeen.get(socket) ?? Infinity));
  }

  haveEverCome(): boolean {
    return this.#sockets().some(({ bytesRead }) => bytesRead > 0);
  }

  watchNewSockets(): void {
    for (const socket of this.#sockets())
      if (socket.bytesRead > 0 && !this.#bytesSeen.has(socket)) this.#bytesSeen.set(socket, socket.bytesRead);
  }

  startAgain(): void {
    this.#bytesSeen = new WeakMap();
    this.watchNewSockets();
  }

  #sockets(): Socket[] {
    return this.#pool.all().flatMap((connection) => socketOf(connection) ?? []);
  }
}

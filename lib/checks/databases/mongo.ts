import type { Checker } from "../../index.js";
import { guarded } from "../../support/events.js";
import { withMethods } from "../../support/options.js";
import { limitRoundTrips } from "../restraint.js";

interface MongoClient {
  db(name: string): { command(command: Record<string, unknown>, options: object): Promise<unknown> };
}

/** What else we use of a client. Where a private field is missing, the step that needs it is left out. */
interface Internals {
  readonly readPreference?: unknown;
  readonly options?: { readonly credentials?: unknown };
  connect(): Promise<unknown>;
  on?(event: "connectionCheckedOut", listener: (checkOut: CheckOut) => void): unknown;
  off?(event: "connectionCheckedOut", listener: (checkOut: CheckOut) => void): unknown;
  readonly s?: { readonly hasBeenClosed?: boolean };
  topology?:
    | { isDestroyed?(): boolean; s?: { servers?: Map<string, { pool?: Pool; s?: { pool?: Pool } }> } }
    | undefined;
}

interface CheckOut {
  readonly address: string;
  readonly connectionId: unknown;
}

interface Pool {
  readonly checkedOutConnections?: Iterable<Connection>;
}

interface Connection {
  readonly id: unknown;
  command(...args: unknown[]): unknown;
  onTimeout?(): void;
  readonly socket?: { emit(event: "timeout"): unknown };
}

const UNAUTHORIZED = 13;

const clientRule = withMethods<MongoClient & Internals>(
  "a MongoClient; with mongoose, pass connection.getClient()",
  "db",
  "startSession",
);

/**
 * Sends `ping` through the application's MongoClient, with its read preference. A connection that is
 * silent at the deadline is closed.
 *
 * @example
 * mongoCheck(new MongoClient(url, { connectTimeoutMS: 12_000, heartbeatFrequencyMS: 1000 }));
 */
export function mongoCheck(client: MongoClient): Checker {
  const mongo = clientRule(client, "mongoCheck client");
  return limitRoundTrips(async (signal, whenOverdue) => {
    const send = async (name: string, fields?: object) => {
      if (signal.aborted) return;
      // The server ignores the value, so it can tell this command from any other.
      const value = 2 + Math.floor(Math.random() * 2 ** 30);
      const sent = followCommand(mongo, name, value);
      // Before 6.13 the driver ignores `signal`. A later one has ended the command before this timer fires.
      const timeOutSoon = () => setTimeout(sent.timeOut).unref();
      signal.addEventListener("abort", timeOutSoon);
      whenOverdue(sent.timeOut);
      try {
        await mongo
          .db("admin")
          .command({ [name]: value, ...fields }, { signal, readPreference: mongo.readPreference });
      } finally {
        signal.removeEventListener("abort", timeOutSoon);
        sent.stop();
      }
    };
    await connectIfNeeded(mongo);
    await send("ping");
    // A ping needs no login. Wrong credentials fail the connect, but missing ones would fail only the queries.
    if (mongo.options?.credentials) return;
    await send("listDatabases", { nameOnly: true }).catch((error: { code?: unknown }) => {
      // Any other reply is from a server that is alive, and only lacks this command.
      if (error.code === UNAUTHORIZED || typeof error.code !== "number") throw error;
    });
  });
}

/** After a first connect that failed, the driver fails every query with "Topology is closed" until it is told to connect. */
async function connectIfNeeded(client: Internals): Promise<void> {
  // A client that the application has closed must stay closed.
  const isSpent = () => client.s?.hasBeenClosed === false && client.topology?.isDestroyed?.() === true;
  if (!isSpent() && (client.topology || client.s?.hasBeenClosed !== false)) return;
  try {
    await client.connect();
  } catch (error) {
    // Leaves the client as we found it, so that the application's next query connects by itself.
    if (isSpent()) client.topology = undefined;
    throw error;
  }
}

/** Finds the connection that carries the command with this value. The driver tells of each check-out, but not whom it is for. */
function followCommand(client: Internals, name: string, value: number) {
  let carrier: Connection | undefined;
  let isStopped = false;
  const stopLooking = () => client.off?.("connectionCheckedOut", onCheckOut);
  const onCheckOut = ({ address, connectionId }: CheckOut) => {
    const server = client.topology?.s?.servers?.get(address);
    const checkedOut = (server?.pool ?? server?.s?.pool)?.checkedOutConnections ?? [];
    const connection = [...checkedOut].find(({ id }) => id === connectionId);
    if (!connection) return;
    // For this one command only. A second call of ours may be looking too, and so this wraps what it finds.
    const send = connection.command.bind(connection);
    connection.command = (...args) => {
      Reflect.deleteProperty(connection, "command");
      if (!isStopped && (args[1] as Record<string, unknown> | undefined)?.[name] === value) {
        carrier = connection;
        stopLooking();
      }
      return send(...args);
    };
  };
  client.on?.("connectionCheckedOut", onCheckOut);
  return {
    /** As a socket's time-out, which closes this connection and no other. */
    timeOut: () =>
      void guarded(() => (carrier?.onTimeout ? carrier.onTimeout() : carrier?.socket?.emit("timeout"))),
    stop() {
      isStopped = true;
      carrier = undefined;
      stopLooking();
    },
  };
}

// Asks Linux which callers have yet to acknowledge some of a reply. A reply has ended, for Node, when the kernel has
// it. If the process exits then, the pod's network goes, and takes with it what the kernel has not sent.

import { realSleep } from "../support/deadline.js";
import { guarded } from "../support/events.js";

/**
 * The local port, the remote port and the inode of a socket that does not listen and has over one byte in its
 * `tx_queue`. A FIN counts as one byte, and a caller whose machine has gone never acknowledges it.
 */
const OWED_ROW = /^ *\d+: \w+:(\w{4}) \w+:(\w{4}) (?!0A)\w\w (?!0000000[01])(?:\S+ +){5}(\d+)/gm;
// A reading blocks the event loop, so the next one waits this many times as long as it took.
const REST_PER_READING = 9;
// On a starved CPU a reading can take half a second, and the stop must not wait nine times that.
const MAX_REST_MS = 1000;

export interface Undelivered {
  readonly localPort: number;
  readonly remotePort: number;
  /** The kernel goes on sending for a socket that its process has closed. */
  readonly isClosed: boolean;
}

/** The files are slow to read, so those who ask at the same time share one reading. */
let reading: Promise<Undelivered[]> | undefined;
let rest = Promise.resolve();

/** Empty where the kernel does not tell. */
export function undelivered(): Promise<Undelivered[]> {
  reading ??= rest.then(() => {
    const startedAt = performance.now();
    const rows = ["/proc/net/tcp", "/proc/net/tcp6"].flatMap(rowsOf);
    const restMs = Math.min((performance.now() - startedAt) * REST_PER_READING, MAX_REST_MS);
    rest = realSleep(restMs, { ref: false });
    reading = undefined;
    return rows;
  });
  return reading;
}

/** Synchronous, since the service's own work, such as bcrypt, may have taken every thread of Node's pool. */
function rowsOf(file: string): Undelivered[] {
  const table = guarded(() => process.getBuiltinModule("node:fs").readFileSync(file, "latin1")) ?? "";
  return Array.from(table.matchAll(OWED_ROW), ([, local, remote, inode]) => ({
    localPort: Number(`0x${local}`),
    remotePort: Number(`0x${remote}`),
    isClosed: inode === "0",
  }));
}

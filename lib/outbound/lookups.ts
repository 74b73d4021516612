// `dns.lookup` runs on libuv's small thread pool and cannot be cancelled, so slow lookups of ours would
// hold up the application's own. All of ours, from either copy of the package, go through one queue.
import type { LookupAddress } from "node:dns";
import type { LookupFunction } from "node:net";
import { toError } from "../log/errors.js";
import { settlesWithin } from "../support/deadline.js";
import { detached, sharedOn } from "../support/process.js";

/** How long a caller that could do without a fresh answer waits for one. */
const BRIEF_WAIT_MS = 50;
const FORGET_AFTER_MS = 60 * 60_000;

type Resolve = (hostname: string) => Promise<LookupAddress[]>;

/** What the process knows of one host name. */
export interface Name {
  readonly hostname: string;
  /** From the last lookup that succeeded. Only ENOTFOUND takes them away. */
  addresses?: LookupAddress[] | undefined;
  /** How the last lookup ended. Undefined until one has. */
  last?: { readonly error: Error | undefined };
  /** The lookup that is queued or running. */
  pending?: Lookup | undefined;
  askedAt: number;
}

interface Lookup {
  /** Never rejects: the outcome is in the Name. */
  readonly done: Promise<void>;
  readonly finish: () => void;
  readonly resolve: Resolve;
  /** If all of these abort while it is queued, it is dropped. Undefined stands for one that never does. */
  readonly wantedBy: Set<AbortSignal | undefined>;
  /** Undefined while it is queued. */
  startedAt?: number;
}

const queue = () =>
  sharedOn(process, "lookups", () => ({
    /** Those that were asked for longest ago come first. */
    names: new Map<string, Name>(),
    waiting: new Set<Name>(),
    isRunning: false,
  }));

/** With the options that `net.connect` would use. */
const resolveForConnecting: Resolve = (hostname) =>
  new Promise((resolve, reject) => {
    const dns = process.getBuiltinModule("node:dns");
    const hints = process.platform === "win32" ? 0 : dns.ADDRCONFIG;
    dns.lookup(hostname, { all: true, hints }, (error, found) => (error ? reject(error) : resolve(found)));
  });

/** Queues a lookup of `hostname`, unless one is already queued or running. */
export function lookUp(
  hostname: string,
  { signal, resolve = resolveForConnecting }: { signal?: AbortSignal; resolve?: Resolve } = {},
): Name {
  const name = remember(hostname.toLowerCase());
  if (!name.pending) {
    let finish = () => {};
    const done = new Promise<void>((resolveDone) => {
      finish = resolveDone;
    });
    name.pending = { done, finish, resolve, wantedBy: new Set() };
    queue().waiting.add(name);
  }
  name.pending.wantedBy.add(signal);
  detached(() => void runQueue());
  return name;
}

/** Whether the pending lookup ended within a moment. */
export async function answersSoon({ pending }: Name): Promise<boolean> {
  return !pending || settlesWithin(BRIEF_WAIT_MS, pending.done);
}

/** Waits briefly if the name has an address to fall back on, and otherwise until its lookup ends. */
async function addressesOf(hostname: string): Promise<LookupAddress[]> {
  const name = lookUp(hostname);
  await (name.addresses ? answersSoon(name) : name.pending?.done);
  if (name.addresses) return name.addresses;
  throw name.last?.error;
}

function remember(hostname: string): Name {
  const { names } = queue();
  const now = performance.now();
  const name = names.get(hostname) ?? { hostname, askedAt: now };
  name.askedAt = now;
  names.delete(hostname);
  names.set(hostname, name);
  // Pods come and go, and their names with them.
  for (const oldest of names.values()) {
    if (now - oldest.askedAt < FORGET_AFTER_MS || oldest.pending) break;
    names.delete(oldest.hostname);
  }
  return name;
}

async function runQueue(): Promise<void> {
  const state = queue();
  if (state.isRunning) return;
  state.isRunning = true;
  for (const name of state.waiting) {
    const lookup = name.pending as Lookup;
    state.waiting.delete(name);
    if ([...lookup.wantedBy].some((signal) => !signal?.aborted)) await run(name, lookup);
    name.pending = undefined;
    lookup.finish();
  }
  state.isRunning = false;
}

async function run(name: Name, lookup: Lookup): Promise<void> {
  lookup.startedAt = performance.now();
  try {
    name.addresses = await lookup.resolve(name.hostname);
    name.last = { error: undefined };
  } catch (thrown) {
    const error: NodeJS.ErrnoException = toError(thrown);
    name.last = { error };
    // Any other error means that the resolver is in trouble, not that the name has gone.
    if (error.code === "ENOTFOUND") name.addresses = undefined;
  }
}

/** Makes a `lookup` option for `net.connect` out of a way to find addresses. */
export function asLookupOption(find: (hostname: string) => Promise<LookupAddress[]>): LookupFunction {
  return (hostname, { all, family }, callback) => {
    const answer = (found: LookupAddress[]) => {
      const ofFamily = found.filter((each) => each.family === family);
      const addresses = ofFamily.length > 0 ? ofFamily : found;
      const [first] = addresses as [LookupAddress];
      if (all) callback(null, addresses);
      else callback(null, first.address, first.family);
    };
    void find(hostname).then(answer, (error) => callback(error, []));
  };
}

export const sharedLookup = asLookupOption(addressesOf);

import { type Ending, onEnd } from "../patches/replies.js";
import { RecentCallers } from "./callers.js";
import { Shedding } from "./shedding.js";

// Some handlers never end their response once the caller has gone, so the wait for one is short.
const HANG_UP_WAIT_MS = 3000;

/** What the connections and sessions of one server share. */
export class ServerState {
  phase: "serving" | "delay" | "closed" = "serving";
  /** How long an idle connection is kept, once the port has closed. */
  idleGraceMs = 0;
  readonly shedding = new Shedding();
  readonly callers = new RecentCallers();
  /** The stops that wait for this server. */
  readonly observers = new Set<() => void>();
  /** The responses whose caller has hung up, and whose handler may still be using the pools that `onClose` ends. */
  readonly abandoned = new Set<Ending>();

  /** Something has ended, so a stop may be able to go on. */
  readonly changed = (): void => {
    for (const observer of this.observers) observer();
  };

  callerHungUp(response: Ending): void {
    const { setTimeout: sleep } = process.getBuiltinModule("node:timers/promises");
    const ended = new AbortController();
    const forget = () => {
      this.abandoned.delete(response);
      this.changed();
    };
    this.abandoned.add(response);
    onEnd(response, () => ended.abort());
    sleep(HANG_UP_WAIT_MS, undefined, { signal: ended.signal, ref: false }).then(forget, forget);
  }
}

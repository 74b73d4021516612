import type { Agent } from "node:http";
import type { Logger, NestLogger } from "../index.js";
import type { Milliseconds } from "../support/options.js";

/** An upstream instance to watch. */
export interface Target {
  host: string;
  port: number | string;
  /** That of its own port. Default: the prober's, which `checkPort` always has. */
  protocol?: "http" | "https" | undefined;
  /** A marked target is not probed, and keeps its state. */
  marked?: boolean | undefined;
  /** The starting state. Without it, the target is unhealthy until its first probe, which sets it directly. */
  healthy?: boolean | undefined;
}

/** Options of `new HttpProber()`. */
export interface HttpProberOptions {
  targets: readonly Target[];
  /** It may have a query. */
  path: string;
  headers?: Readonly<Record<string, string>> | undefined;
  /** For a private certificate authority, a client certificate or a proxy. */
  agent?: Agent | undefined;
  /** The port to probe, if it is not each target's own. */
  checkPort?: number | string | undefined;
  /** Default `"http"`. */
  protocol?: "http" | "https" | undefined;
  /** Deadline from the start of a probe to its reply's headers. Default 1000. */
  timeoutMs?: Milliseconds;
  /** Consecutive results that flip a state. Default 3. */
  checkTimes?: number | undefined;
  /** Defaults: 500, 5000 and 0.85. */
  interval?: { minMs?: Milliseconds; maxMs?: Milliseconds; factor?: number | undefined } | undefined;
  logger?: Logger | NestLogger | false | undefined;
}

/** What the prober knows of a target. */
export interface TargetState {
  readonly host: string;
  readonly port: number;
  readonly healthy: boolean;
  readonly marked: boolean;
  /** What came of the last probe. */
  readonly reason: string;
  /** The current gap between probes. */
  readonly intervalMs: number;
}

/** A target's state was first set, or flipped. */
export interface TargetChange extends TargetState {
  /** Undefined if the target had no starting state. */
  readonly previous: boolean | undefined;
}

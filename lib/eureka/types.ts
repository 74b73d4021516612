import type { Agent } from "node:http";
import type { Health, Logger, NestLogger } from "../index.js";
import type { Milliseconds } from "../support/options.js";
import type { HealthCheckHandler, InstanceStatus } from "./status.js";

/** What this instance tells the registry about itself. */
export interface InstanceOptions {
  app: string;
  port: number | string;
  /** The HTTPS port. If it equals `port`, plain HTTP is marked as off. */
  securePort?: number | string | undefined;
  /** What consumers connect to. Default: the machine's name. */
  hostName?: string | undefined;
  /** Default: the machine's first IPv4 address beyond loopback. */
  ipAddr?: string | undefined;
  /** Default `hostName:app:port`, and in a `node:cluster` worker `hostName:app:port:workerId`. */
  instanceId?: string | undefined;
  /** Default `app`. */
  vipAddress?: string | undefined;
  /** Default `app`. */
  secureVipAddress?: string | undefined;
  homePageUrl?: string | undefined;
  statusPageUrl?: string | undefined;
  healthCheckUrl?: string | undefined;
  /** Default: three heartbeats. */
  leaseDurationMs?: Milliseconds;
  metadata?: Readonly<Record<string, string | number | boolean>> | undefined;
}

type Headers = Readonly<Record<string, string>>;

/** How requests reach the registry. */
export interface TransportOptions {
  /** Deadline of one request to one node. Default 5000. */
  timeoutMs?: Milliseconds;
  /** Sent with each request. A function is called for each, so it can give a fresh token. */
  headers?: Headers | (() => Headers | PromiseLike<Headers>) | undefined;
  /** For a private certificate authority, a client certificate or a proxy. */
  agent?: Agent | undefined;
}

interface ClusterOptions extends TransportOptions {
  /** A list, or a comma-separated `defaultZone`. Credentials in a URL are sent as basic auth. */
  serviceUrls: string | readonly string[];
  /** Take the nodes in a random order, so that a fleet spreads over them. Default false. */
  shuffle?: boolean | undefined;
  logger?: Logger | NestLogger | false | undefined;
}

/** Options of `new EurekaClient()`. */
export interface EurekaClientOptions extends ClusterOptions {
  instance: InstanceOptions;
  /** A `createHealth()` result, or an object that answers within `timeoutMs`. Without it, the instance is UP. */
  health?: Health | HealthCheckHandler | undefined;
  /** Default 30000. */
  heartbeatMs?: Milliseconds;
  /** How often `health` is asked. Default 10000. */
  healthCheckMs?: Milliseconds;
}

export interface EurekaClientEvents {
  /** An operator's override was set, or with `status` undefined, cleared. */
  override: { readonly status: InstanceStatus | undefined };
}

/** The part of an `HttpProber` that discovery uses. */
export interface TargetProber {
  setTargets(targets: readonly { host: string; port: number; protocol: "http" | "https" }[]): void;
  start(): void;
  stop(): void;
  on(
    event: "change",
    listener: (change: { host: string; port: number; healthy: boolean }) => unknown,
  ): unknown;
}

/** Options of `new EurekaDiscovery()`. Give exactly one of `app` and `vipAddress`. */
export interface EurekaDiscoveryOptions extends ClusterOptions {
  app?: string | undefined;
  /** Letter case counts. */
  vipAddress?: string | undefined;
  /** Prefer the instances with this `metadata.zone`. */
  zone?: string | undefined;
  /** Default 10000. */
  refreshMs?: Milliseconds;
  /** An `HttpProber`. Discovery sets its targets, starts and stops it, and skips what it finds unhealthy. */
  prober?: TargetProber | undefined;
}

/** An instance as the registry lists it. A port that is off is undefined. */
export interface RegisteredInstance {
  readonly instanceId: string;
  readonly app: string;
  readonly hostName: string;
  readonly ipAddr: string;
  readonly status: InstanceStatus;
  readonly port: number | undefined;
  readonly securePort: number | undefined;
  readonly metadata: Readonly<Record<string, string>>;
}

/** An instance that is UP. */
export interface DiscoveredInstance extends RegisteredInstance {
  /** Its origin, with no trailing slash. HTTPS if the secure port is on. */
  readonly url: string;
}

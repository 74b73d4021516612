import type { Logger } from "../index.js";
import type { HealthCheckHandler, InstanceStatus } from "./status.js";

/** What this instance tells the registry about itself. */
export interface InstanceOptions {
  app: string;
  port: number;
  /** The HTTPS port. If it equals `port`, plain HTTP is marked as off. */
  securePort?: number | undefined;
  /** What consumers connect to. Default: the machine's name. */
  hostName?: string | undefined;
  /** Default: the machine's first IPv4 address beyond loopback. */
  ipAddr?: string | undefined;
  /** Default `hostName:app:port`. */
  instanceId?: string | undefined;
  /** Default `app`. */
  vipAddress?: string | undefined;
  /** Default `app`. */
  secureVipAddress?: string | undefined;
  homePageUrl?: string | undefined;
  statusPageUrl?: string | undefined;
  healthCheckUrl?: string | undefined;
  /** Default: three heartbeats. */
  leaseDurationMs?: number | undefined;
  metadata?: Readonly<Record<string, string>> | undefined;
}

/** Options of `new EurekaClient()`. */
export interface EurekaClientOptions {
  /** A list, or a comma-separated `defaultZone`. Credentials in a URL are sent as basic auth. */
  serviceUrls: string | readonly string[];
  instance: InstanceOptions;
  /** Without it, the instance is UP. */
  health?: HealthCheckHandler;
  /** Default 30000. */
  heartbeatMs?: number;
  /** How often `health` is asked. Default 10000. */
  healthCheckMs?: number;
  /** Deadline of one request to one node, and of one answer from `health`. Default 5000. */
  timeoutMs?: number;
  logger?: Logger | false;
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

import { boolean, optional, shape } from "../support/options.js";
import { Cluster, serviceUrlRule, serviceUrlsRule, transportRules } from "./cluster.js";
import { appRule } from "./instance.js";
import { listByApp } from "./protocol.js";
import type { TransportOptions } from "./types.js";

/** Options of `replicaStatus()`. */
export interface ReplicaStatusOptions extends TransportOptions {
  /** The cluster's URLs: a list, or a comma-separated `defaultZone`. */
  serviceUrls: string | readonly string[];
  /** The URL of the node to ask. */
  self: string;
  /** The name under which the nodes register with each other. */
  appName: string;
  /** Match peers by `ipAddr`, not `hostName`. Default false. */
  useIp?: boolean | undefined;
}

/** The URLs of a node's peers, without their credentials. */
export interface ReplicaStatus {
  readonly registered: string[];
  readonly available: string[];
  readonly unavailable: string[];
}

const optionsRule = shape({
  serviceUrls: serviceUrlsRule,
  self: serviceUrlRule,
  appName: appRule,
  useIp: optional(boolean, false),
  ...transportRules,
});

/**
 * The peers of the node at `self`, by the server's own rules: only hosts are compared, and a peer is
 * available for as long as it is in that node's registry. Rejects if that node does not answer.
 *
 * @example
 * await replicaStatus({ serviceUrls, self: "http://peer1:8761/eureka/", appName: "eureka" });
 */
export async function replicaStatus(options: ReplicaStatusOptions): Promise<ReplicaStatus> {
  const { serviceUrls, self, appName, useIp, ...transport } = optionsRule(options, "replicaStatus options");
  // The list may hold the credentials that `self` was given without.
  const listed = self.url.username ? undefined : serviceUrls.find(({ label }) => label === self.label);
  const instances = await new Cluster([listed ?? self], transport).request(listByApp(appName));
  const hosts = new Set(instances.map(({ hostName, ipAddr }) => (useIp ? ipAddr : hostName)));
  const peers = serviceUrls.filter(({ host }) => host !== self.host);
  return {
    registered: peers.map(({ label }) => label),
    available: peers.filter(({ host }) => hosts.has(host)).map(({ label }) => label),
    unavailable: peers.filter(({ host }) => !hosts.has(host)).map(({ label }) => label),
  };
}

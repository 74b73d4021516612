import { hostname, networkInterfaces } from "node:os";
import { hostAndPort, hostRule, urlRule } from "../outbound/options.js";
import { entriesOf, integer, optional, port, type Rule, shape, string, text } from "../support/options.js";

const MISSED_HEARTBEATS_PER_LEASE = 3;

// Servlet containers cut a path at ";" and refuse an encoded slash, so such an id could never be cancelled.
const idRule = text("an id with no / \\ ; % or control character", /^(?!\.\.?$)[^/\\;%\p{Cc}\p{Cs}]+$/u);
export const appRule = text("an application name of letters, digits, _ . and -", /^\w[\w.-]*$/);
const addressRule = text("a non-empty string", /^\P{Cc}+$/u);

const pageRule: Rule<string> = (value, label) => {
  const url = urlRule(value, label);
  if (url.username || url.password)
    throw new TypeError(`${label} is shown to every consumer; remove its credentials`);
  return url.href;
};

export const instanceRule = shape({
  app: appRule,
  port,
  securePort: optional(port),
  hostName: optional(hostRule),
  ipAddr: optional(hostRule),
  instanceId: optional(idRule),
  vipAddress: optional(addressRule),
  secureVipAddress: optional(addressRule),
  homePageUrl: optional(pageRule),
  statusPageUrl: optional(pageRule),
  healthCheckUrl: optional(pageRule),
  leaseDurationMs: optional(integer(1000, 2 ** 31 - 1)),
  metadata: optional(entriesOf(string), []),
});

export type InstanceDocument = ReturnType<typeof toDocument>;

/** What a registration says of this instance, apart from its status. */
export function toDocument(given: ReturnType<typeof instanceRule>, heartbeatMs: number) {
  const { app, securePort, hostName = hostname() } = given;
  // The server counts in whole seconds.
  const heartbeatSecs = Math.ceil(heartbeatMs / 1000);
  const leaseDurationMs = given.leaseDurationMs ?? heartbeatSecs * 1000 * MISSED_HEARTBEATS_PER_LEASE;
  if (leaseDurationMs <= heartbeatMs) {
    throw new TypeError(
      `EurekaClient options.instance.leaseDurationMs must be more than heartbeatMs (${heartbeatMs})`,
    );
  }
  const origin = securePort
    ? `https://${hostAndPort(hostName, securePort)}`
    : `http://${hostAndPort(hostName, given.port)}`;
  return {
    instanceId: given.instanceId ?? `${hostName}:${app}:${given.port}`,
    app: app.toUpperCase(),
    hostName,
    ipAddr: given.ipAddr ?? ownAddress(),
    // Any other value would create an override, and overrides belong to operators.
    overriddenstatus: "UNKNOWN",
    vipAddress: given.vipAddress ?? app,
    secureVipAddress: given.secureVipAddress ?? app,
    port: { $: given.port, "@enabled": `${given.port !== securePort}` },
    securePort: { $: securePort ?? 443, "@enabled": `${securePort !== undefined}` },
    dataCenterInfo: { "@class": "com.netflix.appinfo.InstanceInfo$DefaultDataCenterInfo", name: "MyOwn" },
    leaseInfo: {
      renewalIntervalInSecs: heartbeatSecs,
      durationInSecs: Math.ceil(leaseDurationMs / 1000),
    },
    metadata: Object.fromEntries(given.metadata),
    homePageUrl: given.homePageUrl ?? `${origin}/`,
    statusPageUrl: given.statusPageUrl ?? `${origin}/healthz`,
    healthCheckUrl: given.healthCheckUrl ?? `${origin}/healthz`,
  };
}

function ownAddress(): string {
  const addresses = Object.values(networkInterfaces()).flat();
  return addresses.find((each) => each?.family === "IPv4" && !each.internal)?.address ?? "127.0.0.1";
}

import { hostname, networkInterfaces } from "node:os";
import { isUnderKubernetes } from "../environment.js";
import type { Health } from "../index.js";
import { hostAndPort, hostRule, urlRule } from "../outbound/options.js";
import {
  entriesOf,
  integer,
  optional,
  port,
  type Rule,
  refuse,
  shape,
  string,
  text,
} from "../support/options.js";

const MISSED_HEARTBEATS_PER_LEASE = 3;

// Servlet containers cut a path at ";" and refuse an encoded slash, so such an id could never be cancelled.
const idRule = text("an id with no / \\ ; % or control character", /^(?!\.\.?$)[^/\\;%\p{Cc}\p{Cs}]+$/u);
export const appRule = text("an application name of letters, digits, _ . and -", /^\w[\w.-]*$/);
export const lineRule = text("a non-empty string", /^\P{Cc}+$/u);

const pageRule: Rule<string> = (value, label) => {
  const url = urlRule(value, label);
  if (url.username || url.password)
    throw new TypeError(`${label} is shown to every consumer; remove its credentials`);
  return url.href;
};

const callableHostRule: Rule<string> = (value, label) => {
  const host = hostRule(value, label);
  const expected =
    "an address that callers can connect to, not the one that a server listens on; leave it out for the default";
  return /^[0.:]+$/.test(host) ? refuse(label, expected, value) : host;
};

/** A variable that is set to nothing is as good as unset. */
function unlessEmpty(inner: Rule<string>): Rule<string | undefined> {
  return (value, label) =>
    typeof value === "string" && value.trim() === "" ? undefined : optional(inner)(value, label);
}

const metadataRule: Rule<string> = (value, label) =>
  string(typeof value === "boolean" || Number.isFinite(value) ? String(value) : value, label);

export const instanceRule = shape({
  app: appRule,
  port,
  securePort: optional(port),
  hostName: unlessEmpty(callableHostRule),
  ipAddr: unlessEmpty(callableHostRule),
  instanceId: unlessEmpty(idRule),
  vipAddress: optional(lineRule),
  secureVipAddress: optional(lineRule),
  homePageUrl: optional(pageRule),
  statusPageUrl: optional(pageRule),
  healthCheckUrl: optional(pageRule),
  leaseDurationMs: optional(integer(1000, 2 ** 31 - 1)),
  metadata: optional(entriesOf(metadataRule), []),
});

export type InstanceDocument = ReturnType<typeof toDocument>;

/** What a registration says of this instance, apart from its status. */
export function toDocument(
  given: ReturnType<typeof instanceRule>,
  heartbeatMs: number,
  paths?: Health["paths"],
) {
  // A pod's name resolves nowhere.
  const {
    app,
    securePort,
    ipAddr = ownAddress(),
    hostName = isUnderKubernetes() ? ipAddr : hostname(),
  } = given;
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
  const [actuator] = paths?.actuator ?? [];
  const readiness = paths?.readiness[0] ?? "/healthz";
  // Spring Boot Admin looks for the index under /actuator unless the metadata says otherwise.
  const adminHint = actuator && actuator !== "/actuator" && { "management.context-path": actuator };
  // The workers of a cluster share a port. With one id, the first to stop would unlist them all.
  const { worker } = process.getBuiltinModule("node:cluster") as unknown as import("node:cluster").Cluster;
  return {
    instanceId: given.instanceId ?? `${hostName}:${app}:${given.port}${worker ? `:${worker.id}` : ""}`,
    app: app.toUpperCase(),
    hostName,
    ipAddr,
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
    metadata: { ...adminHint, ...Object.fromEntries(given.metadata) } as Readonly<Record<string, string>>,
    homePageUrl: given.homePageUrl ?? `${origin}/`,
    statusPageUrl: given.statusPageUrl ?? origin + (actuator ? `${actuator}/info` : readiness),
    healthCheckUrl: given.healthCheckUrl ?? origin + (actuator ? `${actuator}/health` : readiness),
  };
}

function ownAddress(): string {
  const addresses = Object.values(networkInterfaces()).flat();
  // A pod may have only an IPv6 address. One that is link-local has a scope.
  const own =
    addresses.find((each) => each?.family === "IPv4" && !each.internal) ??
    addresses.find((each) => each && !each.internal && !each.scopeid);
  return own?.address ?? "127.0.0.1";
}

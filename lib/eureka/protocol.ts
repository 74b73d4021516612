import type { OutboundReply } from "../outbound/client.js";
import { guarded } from "../support/errors.js";
import type { EurekaRequest } from "./cluster.js";
import type { InstanceDocument } from "./instance.js";
import { INSTANCE_STATUSES, type InstanceStatus } from "./status.js";
import type { RegisteredInstance } from "./types.js";

/** A status and when it was set. The server drops a registration that is older than the one it holds. */
export interface Claim {
  readonly status: InstanceStatus;
  readonly timestamp: number;
}

interface WirePort {
  $?: number | string;
  "@enabled"?: string | boolean;
}

interface WireInstance extends Omit<RegisteredInstance, "instanceId" | "port" | "securePort"> {
  instanceId?: string;
  port?: WirePort;
  securePort?: WirePort;
}

const wasFound = ({ status }: OutboundReply) => status !== 404;

function pathOf({ app, instanceId }: InstanceDocument): string {
  return `apps/${app}/${encodeURIComponent(instanceId).replaceAll("%3A", ":")}`;
}

export function register(instance: InstanceDocument, { status, timestamp }: Claim): EurekaRequest<boolean> {
  const body = { instance: { ...instance, status, lastDirtyTimestamp: `${timestamp}` } };
  return { method: "POST", path: `apps/${instance.app}`, body, parse: wasFound };
}

/** Gives false if the instance has to register again. */
export function heartbeat(instance: InstanceDocument, { status, timestamp }: Claim): EurekaRequest<boolean> {
  const query = `status=${status}&lastDirtyTimestamp=${timestamp}`;
  return { method: "PUT", path: `${pathOf(instance)}?${query}`, mayBeMissing: true, parse: wasFound };
}

/** Whether the registry sends traffic to this instance. */
export function isListedAsUp(instance: InstanceDocument): EurekaRequest<boolean> {
  const parse = (reply: OutboundReply) => guarded(() => JSON.parse(reply.body).instance.status) === "UP";
  return { method: "GET", path: pathOf(instance), mayBeMissing: true, parse };
}

export function cancel(instance: InstanceDocument): EurekaRequest<boolean> {
  return { method: "DELETE", path: pathOf(instance), mayBeMissing: true, parse: wasFound };
}

export function listInstances(app: string): EurekaRequest<RegisteredInstance[]> {
  const parse = (reply: OutboundReply) => (wasFound(reply) ? parseApplication(reply.body) : []);
  return { method: "GET", path: `apps/${app.toUpperCase()}`, mayBeMissing: true, parse };
}

function parseApplication(body: string): RegisteredInstance[] {
  try {
    // Older servers send a lone instance with no list around it.
    return [JSON.parse(body).application.instance ?? []].flat().map(parseInstance);
  } catch {
    // The parser's own message would quote the body, whose metadata may hold secrets.
    throw new Error("the reply is not a Eureka application in JSON");
  }
}

function parseInstance(wire: WireInstance): RegisteredInstance {
  const { app, hostName, ipAddr, instanceId = hostName } = wire;
  if (typeof hostName !== "string") throw new TypeError("an instance has no host name");
  const { "@class": _emptyMapMarker, ...metadata } = wire.metadata ?? {};
  const status = INSTANCE_STATUSES.includes(wire.status) ? wire.status : "UNKNOWN";
  return {
    instanceId,
    app,
    hostName,
    ipAddr,
    status,
    port: enabled(wire.port),
    securePort: enabled(wire.securePort),
    metadata,
  };
}

function enabled(port: WirePort | undefined): number | undefined {
  return `${port?.["@enabled"]}` === "true" ? Number(port?.$) : undefined;
}

import type { Agent } from "node:http";
import { maskSecrets } from "../log/mask.js";
import { type OutboundReply, send } from "../outbound/client.js";
import { publicUrl } from "../outbound/options.js";
import { guarded } from "../support/events.js";
import type { InstanceDocument } from "./instance.js";
import { INSTANCE_STATUSES, type InstanceStatus } from "./status.js";
import type { RegisteredInstance } from "./types.js";

const MAX_REPLY_BYTES = 8 * 2 ** 20;
const MAX_REASON_LENGTH = 200;
const MIN_SECRET_LENGTH = 8;
const NOT_EUREKA = 'this is not a Eureka service URL, which usually ends in "/eureka/"';

export interface EurekaRequest<T> {
  readonly method: string;
  /** Relative to the service URL. */
  readonly path: string;
  readonly body?: object;
  /**
   * When 404 is an answer. Otherwise it means that the service URL is wrong. An unknown application
   * and a wrong URL give the same 404, so "if confirmed" sends a second request to tell them apart.
   */
  readonly mayBeMissing?: "always" | "if confirmed";
  /** A throw moves on to the next node. */
  parse(reply: OutboundReply): T;
}

export interface Transport {
  headers(): Promise<Record<string, string>>;
  readonly agent: Agent | undefined;
  readonly signal: AbortSignal;
}

/** Any Eureka server answers a VIP that nobody uses with a small 200. */
export const IS_EUREKA: EurekaRequest<void> = {
  method: "GET",
  path: "vips/kube-healthz-unused",
  parse({ body }) {
    if (!guarded(() => JSON.parse(body).applications)) throw new Error(NOT_EUREKA);
  },
};

/** One request to one node. It throws unless the reply is one that Eureka would give. */
export async function askNode<T>(
  serviceUrl: URL,
  request: EurekaRequest<T>,
  transport: Transport,
): Promise<T> {
  const { method, path, body, mayBeMissing } = request;
  const url = new URL(path, serviceUrl);
  const ownHeaders = await transport.headers();
  const reply = await send(url, {
    method,
    // Without Accept the reply is XML, and Netflix's own build refuses a client that cannot take gzip.
    headers: {
      accept: "application/json",
      "accept-encoding": "gzip",
      ...(body && { "content-type": "application/json" }),
      ...ownHeaders,
    },
    body: body && JSON.stringify(body),
    agent: transport.agent,
    signal: transport.signal,
    read: { maxBytes: MAX_REPLY_BYTES, overflow: "fail" },
  });

  const isMissing = reply.status === 404 && mayBeMissing !== undefined;
  if (!isMissing && (reply.status < 200 || reply.status >= 300))
    throw new Error(`HTTP status ${reply.status}${causeOf(reply, url, Object.values(ownHeaders))}`);
  // A login page or a proxy's default page can come with any status.
  if (isMarkup(reply))
    throw new Error(`HTTP status ${reply.status} with HTML or XML, not JSON; ${NOT_EUREKA}`);
  if (isMissing && mayBeMissing === "if confirmed") await askNode(serviceUrl, IS_EUREKA, transport);
  return request.parse(reply);
}

function isMarkup({ body }: OutboundReply): boolean {
  return body.trimStart().startsWith("<");
}

function causeOf(reply: OutboundReply, url: URL, headerValues: readonly string[]): string {
  const { status, location, body } = reply;
  if (status === 404) return `: ${NOT_EUREKA}`;
  if (status >= 300 && status < 400 && location && URL.canParse(location, url.href)) {
    // Servlet containers put the session's id in the path, after a semicolon.
    const target = publicUrl(new URL(location, url)).replace(/;.*/, "");
    return `: a redirect to ${target}, which is not followed because credentials would go with it`;
  }
  if (status !== 400 || isMarkup(reply) || body.trim() === "") return "";
  // A proxy may quote the token that it refuses.
  const secrets = headerValues
    .flatMap((value) => value.split(" "))
    .filter(({ length }) => length >= MIN_SECRET_LENGTH);
  const reason = secrets.reduce((text, secret) => text.replaceAll(secret, "***"), maskSecrets(body));
  return `: ${reason
    .trim()
    .slice(0, MAX_REASON_LENGTH)
    .replace(/[\s\p{Cc}]+/gu, " ")}`;
}

/** A status and when it was set. The server drops a registration that is older than the one it holds. */
export interface Claim {
  readonly status: InstanceStatus;
  readonly timestamp: number;
}

/** What the registry holds under this instance's id. It may be a predecessor's. */
export interface Entry {
  readonly status: InstanceStatus;
  readonly timestamp: number;
  readonly override: InstanceStatus | undefined;
  readonly metadata: Readonly<Record<string, string>> | undefined;
}

interface WirePort {
  $?: number | string;
  "@enabled"?: string | boolean;
}

interface WireInstance extends Omit<RegisteredInstance, "instanceId" | "port" | "securePort"> {
  instanceId?: string;
  port?: WirePort;
  securePort?: WirePort;
  lastDirtyTimestamp?: string | number;
  actionType?: string;
  overriddenStatus?: InstanceStatus;
  /** As older servers spell it. */
  overriddenstatus?: InstanceStatus;
}

interface WireApplication {
  instance?: WireInstance | WireInstance[];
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
  return { method: "PUT", path: `${pathOf(instance)}?${query}`, mayBeMissing: "always", parse: wasFound };
}

/** The server does not cache this route. Gives undefined if there is no entry, or none that can be read. */
export function readEntry(instance: InstanceDocument): EurekaRequest<Entry | undefined> {
  const parse = (reply: OutboundReply) => guarded(() => parseEntry(JSON.parse(reply.body).instance));
  return { method: "GET", path: pathOf(instance), mayBeMissing: "always", parse };
}

export function cancel(instance: InstanceDocument): EurekaRequest<boolean> {
  return { method: "DELETE", path: pathOf(instance), mayBeMissing: "always", parse: wasFound };
}

export function listByApp(app: string): EurekaRequest<RegisteredInstance[]> {
  const parse = (reply: OutboundReply) =>
    wasFound(reply) ? parseInstances(() => [JSON.parse(reply.body).application]) : [];
  return { method: "GET", path: `apps/${app.toUpperCase()}`, mayBeMissing: "if confirmed", parse };
}

export function listByVip(vipAddress: string): EurekaRequest<RegisteredInstance[]> {
  const parse = (reply: OutboundReply) =>
    wasFound(reply) ? parseInstances(() => asList(JSON.parse(reply.body).applications.application)) : [];
  return {
    method: "GET",
    path: `vips/${encodeURIComponent(vipAddress)}`,
    mayBeMissing: "if confirmed",
    parse,
  };
}

/** The instances that have left in the last few minutes. A registry that has just restarted knows of none. */
export const LIST_DELETED: EurekaRequest<RegisteredInstance[]> = {
  method: "GET",
  path: "apps/delta",
  parse: ({ body }) =>
    parseInstances(() =>
      asList<WireApplication>(JSON.parse(body).applications.application).map(({ instance }) => ({
        instance: asList(instance).filter(({ actionType }) => actionType === "DELETED"),
      })),
    ),
};

/** Older servers send a lone item with no list around it. */
function asList<T>(items: T | T[] | undefined): T[] {
  return Array.isArray(items) ? items : items ? [items] : [];
}

/** A malformed entry is skipped, so that it does not hide the others. */
function parseInstances(readApplications: () => WireApplication[]): RegisteredInstance[] {
  const entries = guarded(() => readApplications().flatMap(({ instance }) => asList(instance)));
  const instances = entries?.flatMap((entry) => guarded(() => parseInstance(entry)) ?? []) ?? [];
  if (entries && (instances.length > 0 || entries.length === 0)) return instances;
  // Not the parser's own message: that would quote the body, whose metadata may hold secrets.
  throw new Error("the reply is not a Eureka application in JSON");
}

function parseInstance(wire: WireInstance): RegisteredInstance {
  const { app, hostName, ipAddr, instanceId = hostName } = wire;
  if (typeof hostName !== "string") throw new TypeError("an instance has no host name");
  return {
    instanceId,
    app,
    hostName,
    ipAddr,
    status: knownStatus(wire.status),
    port: enabled(wire.port),
    securePort: enabled(wire.securePort),
    metadata: withoutMarker(wire.metadata ?? {}),
  };
}

function parseEntry(wire: WireInstance): Entry {
  const override = knownStatus(wire.overriddenStatus ?? wire.overriddenstatus);
  return {
    status: wire.status,
    timestamp: Number(wire.lastDirtyTimestamp),
    override: override === "UNKNOWN" ? undefined : override,
    metadata: wire.metadata && withoutMarker(wire.metadata),
  };
}

function knownStatus(status: InstanceStatus | undefined): InstanceStatus {
  return INSTANCE_STATUSES.find((known) => known === status) ?? "UNKNOWN";
}

/** Java sends an empty map as its class name. */
function withoutMarker({ "@class": _marker, ...metadata }: Readonly<Record<string, string>>) {
  return metadata;
}

function enabled(port: WirePort | undefined): number | undefined {
  return `${port?.["@enabled"]}` === "true" ? Number(port?.$) : undefined;
}

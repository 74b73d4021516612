import type { Agent } from "node:http";
import { guarded } from "../log/errors.js";
import { maskSecrets } from "../log/mask.js";
import { type OutboundReply, send } from "../outbound/client.js";
import { publicUrl } from "../outbound/options.js";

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

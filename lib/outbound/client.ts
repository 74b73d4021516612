import { once } from "node:events";
import type { Agent, IncomingMessage } from "node:http";
import type { LookupFunction } from "node:net";
import { pipeline, type Readable } from "node:stream";
import { sharedLookup } from "./lookups.js";
import { urlRule } from "./options.js";

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const FOR_ONE_ORIGIN = ["authorization", "cookie", "host"];

export interface OutboundRequest {
  readonly method?: string;
  /** Names in lower case. */
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | undefined;
  readonly signal: AbortSignal;
  /** How to read the body. The limit is on its unpacked size. Without this, the body is never waited for. */
  readonly read?: { maxBytes: number; overflow: "fail" | "truncate" };
  readonly agent?: Agent | undefined;
  readonly connection?: {
    lookup?: LookupFunction;
    socketPath?: string | undefined;
    rejectUnauthorized?: false;
  };
}

export interface OutboundReply {
  readonly status: number;
  readonly location: string | undefined;
  readonly body: string;
}

/**
 * One request, on a connection that is closed before this returns. It follows no redirect, and sends
 * a URL's credentials as basic auth. Not `fetch`, which pools and cannot set `Host`.
 */
export async function send(
  url: URL,
  { method, headers, body, signal, read, agent, connection }: OutboundRequest,
): Promise<OutboundReply> {
  signal.throwIfAborted();
  // Loaded on use, as zlib and dns are: TLS alone would add a third to each run of the probe command.
  const client = process.getBuiltinModule(url.protocol === "https:" ? "node:https" : "node:http");
  const request = client.request(url, {
    method,
    headers: { "user-agent": "kube-healthz", connection: "close", ...headers },
    agent: agent ?? false,
    lookup: sharedLookup,
    ...connection,
  });
  const abort = () => request.destroy(signal.reason);
  signal.addEventListener("abort", abort);
  // Errors after the headers reach us through the response.
  request.on("error", () => {});
  try {
    const [response] = (await once(request.end(body), "response", { signal })) as [IncomingMessage];
    const {
      statusCode = 0,
      headers: { location },
    } = response;
    return { status: statusCode, location, body: read ? await readBody(response, read) : "" };
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    signal.removeEventListener("abort", abort);
    request.destroy();
  }
}

/** Like `send`, for a GET. As with curl, credentials and `Host` go only to the origin that they were given for. */
export async function sendFollowingRedirects(first: URL, request: OutboundRequest): Promise<OutboundReply> {
  const publicHeaders = Object.entries(request.headers ?? {}).filter(
    ([name]) => !FOR_ONE_ORIGIN.includes(name),
  );
  let url = first;
  for (let redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
    const isHome = url.origin === first.origin;
    if (isHome) Object.assign(url, { username: first.username, password: first.password });
    const reply = await send(
      url,
      isHome ? request : { ...request, headers: Object.fromEntries(publicHeaders) },
    );
    if (!REDIRECTS.includes(reply.status) || reply.location === undefined) return reply;
    url = urlRule(new URL(reply.location, url), "the target of a redirect");
  }
  throw new Error(`more than ${MAX_REDIRECTS} redirects`);
}

async function readBody(
  response: IncomingMessage,
  { maxBytes, overflow }: NonNullable<OutboundRequest["read"]>,
): Promise<string> {
  const isGzip = response.headers["content-encoding"]?.toLowerCase() === "gzip";
  const zlib = isGzip ? process.getBuiltinModule("node:zlib") : undefined;
  // This flush lets an empty body pass. An error in the pipeline reaches the loop below.
  const gunzip = zlib?.createGunzip({ finishFlush: zlib.constants.Z_SYNC_FLUSH });
  const unpacked: Readable = gunzip ? pipeline(response, gunzip, () => {}) : response;
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of unpacked) {
    chunks.push(chunk);
    size += chunk.length;
    if (size <= maxBytes) continue;
    if (overflow === "fail") throw new Error(`the reply is larger than ${maxBytes} bytes`);
    break;
  }
  return Buffer.concat(chunks, Math.min(size, maxBytes)).toString();
}

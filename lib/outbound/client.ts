import { once } from "node:events";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { promisify } from "node:util";
import { gunzip } from "node:zlib";

export interface OutboundRequest {
  readonly method?: string;
  /** Names in lower case. */
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | undefined;
  readonly signal: AbortSignal;
  /** How to read the body. Without it, the body is never waited for. */
  readonly read?: { maxBytes: number; overflow: "fail" | "truncate" };
}

export interface OutboundReply {
  readonly status: number;
  readonly body: string;
}

/**
 * One request on a connection of its own, closed before this returns. It follows no redirect, and
 * sends a URL's credentials as basic auth. Not `fetch`, which pools and cannot set `Host`.
 */
export async function send(
  url: URL,
  { method, headers, body, signal, read }: OutboundRequest,
): Promise<OutboundReply> {
  signal.throwIfAborted();
  const request = (url.protocol === "https:" ? https : http).request(url, {
    method,
    headers: { "user-agent": "kube-healthz", ...headers },
    agent: false,
  });
  const abort = () => request.destroy(signal.reason);
  signal.addEventListener("abort", abort);
  // Errors after the headers reach us through the response.
  request.on("error", () => {});
  try {
    const [response] = (await once(request.end(body), "response", { signal })) as [IncomingMessage];
    return { status: response.statusCode ?? 0, body: read ? await readBody(response, read) : "" };
  } catch (error) {
    throw signal.aborted ? signal.reason : error;
  } finally {
    signal.removeEventListener("abort", abort);
    request.destroy();
  }
}

async function readBody(
  response: IncomingMessage,
  { maxBytes, overflow }: NonNullable<OutboundRequest["read"]>,
): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    chunks.push(chunk);
    size += chunk.length;
    if (size <= maxBytes) continue;
    if (overflow === "fail") throw new Error(`the reply is larger than ${maxBytes} bytes`);
    return Buffer.concat(chunks, maxBytes).toString();
  }
  const bytes = Buffer.concat(chunks);
  const isGzip = size > 0 && response.headers["content-encoding"]?.toLowerCase() === "gzip";
  return (isGzip ? await promisify(gunzip)(bytes, { maxOutputLength: maxBytes }) : bytes).toString();
}

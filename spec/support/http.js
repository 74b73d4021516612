import { once } from "node:events";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";

const fixture = (name) => readFileSync(new URL(`../fixtures/${name}`, import.meta.url));

/** A self-signed pair for loopback, which only the tests trust. */
export const tls = { key: fixture("loopback-key.pem"), cert: fixture("loopback-cert.pem") };

/** Sends `path` as it is: `fetch` would clean it first. */
export async function get(port, path, { secure = false, body, ...options } = {}) {
  const request = (secure ? https : http).request({
    host: "127.0.0.1",
    port,
    path,
    agent: false,
    ...options,
  });
  const [response] = await once(request.end(body), "response");
  return { status: response.statusCode, headers: response.headers, body: await text(response) };
}

export const statusOf = async (port, path, options) => (await get(port, path, options)).status;

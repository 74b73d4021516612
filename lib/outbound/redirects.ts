import { type OutboundReply, type OutboundRequest, send } from "./client.js";
import { urlRule } from "./options.js";

const MAX_REDIRECTS = 10;
const REDIRECTS = [301, 302, 303, 307, 308];
const FOR_ONE_ORIGIN = ["authorization", "cookie", "host"];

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
